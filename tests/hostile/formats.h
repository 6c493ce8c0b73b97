/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* Generated from formats/ by `HK_UPDATE=1 cargo test -p hk-record`. Do not edit. */
#ifndef HK_FORMATS_H
#define HK_FORMATS_H

#include <linux/build_bug.h>
#include <linux/stddef.h>
#include <linux/types.h>

#define HK_ABI_VERSION 2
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
#define HK_CALL_WATCH 0xc6004808

#define HK_CONTEXT_CONSUMER 0
#define HK_CONTEXT_MANAGER 1
#define HK_CONTEXT_FIRST_COMPRESSOR 2
#define HK_CONTEXT_SECOND_COMPRESSOR 3
#define HK_CONTEXT_THIRD_COMPRESSOR 4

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

struct hk_room {
	u64 left;
	u64 capacity;
};
static_assert(sizeof(struct hk_room) == 16);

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
	struct hk_room room;
	u64 limits[512];
	u64 conduit;
};
static_assert(sizeof(struct hk_handoff) == 4320);

#endif
