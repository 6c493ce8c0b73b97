/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* Generated from formats/ by `HK_UPDATE=1 cargo test -p hk-module`. Do not edit. */
#ifndef HK_FORMATS_H
#define HK_FORMATS_H

#include <linux/build_bug.h>
#include <linux/stddef.h>
#include <linux/types.h>

#define HK_ABI_VERSION 1
#define HK_ABI_PAGE_BYTES 4096
#define HK_ABI_MAX_CPUS 512

#define HK_COMPATIBLE "hitchhiker,monitor-v1"
#define HK_HANDOFF_BYTES 65536
#define HK_SETTINGS_OFFSET 8192
#define HK_RELAY_BYTES 262144
#define HK_HEARTBEAT_MILLIS 1000

#define HK_SEAL_MAX_BYTES 262144

#define HK_SEAL_COPY 1

#define HK_RUN_ATOMIC 1

#define HK_STATUS_OK 0
#define HK_STATUS_UNKNOWN -1
#define HK_STATUS_BAD_ARGUMENT -3
#define HK_STATUS_BAD_STATE -4
#define HK_STATUS_BUSY -5
#define HK_STATUS_FAILED -6

#define HK_CALL_VERSION 0xc6004800
#define HK_CALL_REGISTER 0xc6004801
#define HK_CALL_LANE 0xc6004802
#define HK_CALL_SEAL 0xc6004803
#define HK_CALL_GENERATION 0xc6004804
#define HK_CALL_RUN 0xc6004805
#define HK_CALL_DRAIN 0xc6004806
#define HK_CALL_HEARTBEAT 0xc6004807

#define HK_CONTEXT_CONSUMER 0
#define HK_CONTEXT_MANAGER 1

#define HK_OUTCOME_IDLE 0
#define HK_OUTCOME_MORE 1
#define HK_OUTCOME_WAITING 2
#define HK_OUTCOME_INTERRUPTED 3
#define HK_OUTCOME_BUSY 4
#define HK_OUTCOME_DEAD 5

#define HK_SPACE_ENOUGH 0
#define HK_SPACE_LOW 1
#define HK_SPACE_BLOCK 2
#define HK_SPACE_DROP_NEW 3

#define HK_KIND_SYSCALL 0
#define HK_KIND_APP 1
#define HK_KIND_NET 2
#define HK_KIND_AUTH 3
#define HK_KIND_SYSTEM 4
#define HK_KIND_VIOLATION 5
#define HK_KIND_GAP 6
#define HK_KIND_ATTEST 7

#define HK_POLICY_DEADLINE 0
#define HK_POLICY_CRITICAL 1
#define HK_POLICY_SYNC 2

#define HK_OWNER_KERNEL 0
#define HK_OWNER_MONITOR 1
#define HK_OWNER_AUTO 2

#define HK_WHEN_FULL_BLOCK 0
#define HK_WHEN_FULL_DROP_NEW 1

struct hk_clock {
	u64 origin;
	u64 scale;
};
static_assert(sizeof(struct hk_clock) == 16);

struct hk_locked {
	u8 policy;
	u8 seal;
	u8 deadline_owner;
	u8 when_full;
	u8 bus;
	u8 hop_count;
	u16 flags;
	u32 deadline_nanos;
	u32 lane_bytes;
	u64 durability_nanos;
	u64 controller;
	u8 hops[8];
	u64 epoch_seconds;
	u64 epoch_bytes;
	u64 minimum_age_seconds;
	u64 image_version;
	u8 host_id[32];
	u32 vendor_calls[8];
};
static_assert(sizeof(struct hk_locked) == 136);

struct hk_handoff {
	u32 version;
	u32 lanes;
	u64 pool;
	u64 lane_bytes;
	u64 relay;
	u64 settings_len;
	struct hk_clock clock;
	struct hk_locked locked;
	u64 space;
	u64 limits[512];
};
static_assert(sizeof(struct hk_handoff) == 4296);

#define HK_LOCKED_DEFAULT { .policy = 1, .deadline_nanos = 1000000, \
	.lane_bytes = 1048576, .durability_nanos = 100000000 }

#define HK_RECORD_VERSION 2

#define HK_TAG_FILE 64
#define HK_TAG_ARM32 128
#define HK_HISTORY_SLOTS 128
#define HK_MAX_PIECE_BYTES 2000
#define HK_MAX_ARGV_BYTES 163840
#define HK_MAX_MESSAGE_BYTES 131072
#define HK_MAX_PATH_BYTES 4096
#define HK_MAX_GROUPS 256
#define HK_UNSET 4294967295

#define HK_FILE_DELETED 1
#define HK_FILE_MEMORY 2
#define HK_FILE_TRUNCATED 4

#define HK_TEXT_TRUNCATED 1
#define HK_TEXT_OMITTED 2

#define HK_RECORD_START 1
#define HK_RECORD_THREAD 2
#define HK_RECORD_SWITCH 3
#define HK_RECORD_FILE 4
#define HK_RECORD_SOCKET 5
#define HK_RECORD_ENTER 6
#define HK_RECORD_EXIT 7
#define HK_RECORD_QUERY 8
#define HK_RECORD_NAME 9
#define HK_RECORD_DESCRIPTOR 10
#define HK_RECORD_ADDRESS 11
#define HK_RECORD_TARGET 12
#define HK_RECORD_MODULE 13
#define HK_RECORD_GROUPS 14
#define HK_RECORD_ARGV 15
#define HK_RECORD_CODE 16
#define HK_RECORD_EXCLUDED 17
#define HK_RECORD_RENUMBERED 18
#define HK_RECORD_ENDED 19
#define HK_RECORD_SUBMIT 20
#define HK_RECORD_SUBMIT_NAME 21
#define HK_RECORD_COMPLETE 22
#define HK_RECORD_MESSAGE 23
#define HK_RECORD_NET 24
#define HK_RECORD_QUESTION 25
#define HK_RECORD_AUTH 26
#define HK_RECORD_SYSTEM 27
#define HK_RECORD_GAP 28
#define HK_RECORD_EDGE 29
#define HK_RECORD_TRACE 30
#define HK_RECORD_DENIED 31

#define HK_DENIER_SECCOMP 0
#define HK_DENIER_PTRACE 1

#define HK_HOOK_SYS_ENTER 0
#define HK_HOOK_SYS_EXIT 1
#define HK_HOOK_RAW_TRACEPOINT 2
#define HK_HOOK_FENTRY 3
#define HK_HOOK_FEXIT 4
#define HK_HOOK_LSM 5

#define HK_CODE_PROGRAM 0
#define HK_CODE_INTERPRETER 1
#define HK_CODE_LIBRARY 2
#define HK_CODE_MODULE 3

#define HK_NET_BIND 0
#define HK_NET_LISTEN 1
#define HK_NET_CONNECT 2
#define HK_NET_ACCEPT 3
#define HK_NET_CLOSE 4
#define HK_NET_SEND 5
#define HK_NET_RECEIVE 6

#define HK_SYSTEM_COLLECTOR_STARTED 0
#define HK_SYSTEM_PROCESS_FOUND 1
#define HK_SYSTEM_CLOCK_STEP 2
#define HK_SYSTEM_SHUTDOWN 3
#define HK_SYSTEM_PANIC 4
#define HK_SYSTEM_TAMPER 5
#define HK_SYSTEM_POLICY_INSTALLED 6

#define HK_GAP_POOL_FULL 0
#define HK_GAP_DISK_FULL 1
#define HK_GAP_PROBE_SKIPPED 2

#define HK_PLACE_PROGRAM 0
#define HK_PLACE_LIBRARY 1
#define HK_PLACE_ANONYMOUS 2

#define HK_TRACE_BY_POLICY 0
#define HK_TRACE_BY_ORDER 1
#define HK_TRACE_TIME 2
#define HK_TRACE_VOLUME 3
#define HK_TRACE_NO_PROCESS 4
#define HK_TRACE_BUSY 5
#define HK_TRACE_UNSUITABLE 6

#define HK_DEVICE_NAME "hitchhiker"
#define HK_DEVICE_PREPARE 1091614981
#define HK_DEVICE_START 1084799233
#define HK_DEVICE_RUN_MANAGER 2148579586
#define HK_DEVICE_IS_STARTED 47363
#define HK_DEVICE_DIRECT 1081129220

#define HK_MAX_PROBES 40
#define HK_MAX_RULES 256
#define HK_MAX_RULE_PATH_BYTES 256
#define HK_MAX_EXCLUDED_USERS 32
#define HK_CALLS 512
#define HK_NO_ARG 255

#define HK_FOUND_FTRACE_OFF 1
#define HK_FOUND_AUDIT_OFF 2

#define HK_RECIPE_QUERY 1
#define HK_RECIPE_CRITICAL 2
#define HK_RECIPE_EXCLUDED 4
#define HK_RECIPE_RETURNS_FD 8
#define HK_RECIPE_NEVER_RETURNS 16

#define HK_RULE_APP_LOG 1
#define HK_RULE_NOT_APP_LOG 2
#define HK_RULE_EXCLUDE_PATH 4
#define HK_RULE_EXCLUDE_PROGRAM 8
#define HK_RULE_OMIT_ARGV 16
#define HK_RULE_OMIT_MESSAGES 32
#define HK_RULE_NEVER_HOLD 64

#define HK_SPECIAL_NONE 0
#define HK_SPECIAL_WRITE 1
#define HK_SPECIAL_WRITE_VECTOR 2
#define HK_SPECIAL_SET_CLOCK 3
#define HK_SPECIAL_SET_GROUPS 4
#define HK_SPECIAL_MOUNT 5
#define HK_SPECIAL_TRACE 6
#define HK_SPECIAL_DELETE_MODULE 7
#define HK_SPECIAL_EXEC 8
#define HK_SPECIAL_OPEN 9

#define HK_FIELD_MOUNT_PARENT 0
#define HK_FIELD_MOUNT_POINT 1
#define HK_FIELD_MOUNT_PUBLIC 2
#define HK_FIELD_MOUNT_INSTANCE 3
#define HK_FIELD_MOUNT_NAMESPACE 4
#define HK_FIELD_NAMESPACE_COMMON 5
#define HK_FIELD_LOOKUP_NAME 6
#define HK_FIELD_LOOKUP_FOLDER 7
#define HK_FIELD_OPEN_NAME 8
#define HK_FIELD_OPEN_FOLDER 9
#define HK_FIELD_STATX_NAME 10
#define HK_FIELD_STATX_FOLDER 11
#define HK_FIELD_UNLINK_NAME 12
#define HK_FIELD_UNLINK_FOLDER 13
#define HK_FIELD_MKDIR_NAME 14
#define HK_FIELD_MKDIR_FOLDER 15
#define HK_FIELD_XATTR_NAME 16
#define HK_FIELD_RENAME_OLD 17
#define HK_FIELD_RENAME_OLD_FOLDER 18
#define HK_FIELD_RENAME_NEW 19
#define HK_FIELD_RENAME_NEW_FOLDER 20
#define HK_FIELD_LINK_OLD 21
#define HK_FIELD_LINK_OLD_FOLDER 22
#define HK_FIELD_LINK_NEW 23
#define HK_FIELD_LINK_NEW_FOLDER 24
#define HK_FIELD_CLOSE_FILE 25
#define HK_FIELD_WRITE_DATA 26

#define HK_DIRECTIVE_VERSION 1
#define HK_DIRECTIVE_MAX_PROGRAMS 16
#define HK_DIRECTIVE_MAX_STEPS 256
#define HK_DIRECTIVE_MAX_SECONDS 600
#define HK_DIRECTIVE_MAX_EDGES 10000000

#define HK_PURPOSE_WATCH 1
#define HK_PURPOSE_TRACE 2

struct hk_directive {
	u8 version;
	u8 purpose;
	u16 program_count;
	u32 pid;
	u32 seconds;
	u32 edges;
	u8 policy_sha256[32];
	u64 ordered[8];
};
static_assert(sizeof(struct hk_directive) == 112);

struct hk_program {
	u8 sha256[32];
	u64 calls[8];
	u64 step_count;
	u32 steps[256];
};
static_assert(sizeof(struct hk_program) == 1128);

struct hk_ran {
	u64 outcome;
	u64 nanos;
};
static_assert(sizeof(struct hk_ran) == 16);

struct hk_setup {
	u64 recipes;
	u64 rules;
	u32 rule_count;
	u32 hashes;
	u32 excluded_user_count;
	u32 reserved;
	u32 excluded_users[32];
	u32 offsets[28];
};
static_assert(sizeof(struct hk_setup) == 272);

struct hk_start {
	u32 found;
	u32 link_count;
	s32 links[40];
};
static_assert(sizeof(struct hk_start) == 168);

struct hk_recipe {
	u8 flags;
	u8 special;
	u8 arg_count;
	u8 paths;
	u8 texts;
	u8 fds[2];
	u8 folders;
};
static_assert(sizeof(struct hk_recipe) == 8);

struct hk_rule {
	u16 flags;
	u16 len;
	u8 path[256];
};
static_assert(sizeof(struct hk_rule) == 260);

#endif
