/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* What the module's files offer one another, apart from the writer in lane.h. */
#ifndef HK_HITCHHIKER_H
#define HK_HITCHHIKER_H

#undef pr_fmt
#define pr_fmt(format) "hitchhiker.ko: " format

#include <linux/btf.h>
#include <linux/syscalls.h>
#include <linux/task_work.h>
#include <linux/uio.h>

#include <asm/arch_timer.h>

#include "formats.h"

struct fs_struct;
struct hk_lane;
struct hk_thread;
struct socket;

/*
 * Defines the kfunc that the probe of the same name calls, in the manner of SYSCALL_DEFINE. The
 * suffix tells the verifier to pass each argument as it is. That is safe because main.c offers the
 * kfuncs to no program once recording has begun.
 */
#define HK_PROBE(count, type, name, ...)                                                  \
	static __always_inline type on_##name(__MAP(count, __SC_DECL, __VA_ARGS__));      \
	type hk_on_##name(__MAP(count, HK_UNCHECKED_DECL, __VA_ARGS__));                  \
	__bpf_kfunc type hk_on_##name(__MAP(count, HK_UNCHECKED_DECL, __VA_ARGS__))       \
	{                                                                                 \
		return on_##name(__MAP(count, HK_UNCHECKED_ARG, __VA_ARGS__));            \
	}                                                                                 \
	static __always_inline type on_##name(__MAP(count, __SC_DECL, __VA_ARGS__))
#define HK_UNCHECKED_DECL(type, name) type name##__ign
#define HK_UNCHECKED_ARG(type, name) name##__ign

/* device.c: what the agent said. None of it changes once recording has begun. */
extern struct hk_setup hk_setup;
extern struct hk_recipe hk_recipes[2][HK_CALLS];
extern struct hk_rule *hk_rules;
/* The flags that any rule has. */
extern u16 hk_rules_in_use;
/* While this is false, nothing touches the pool or calls the monitor unasked. */
extern bool hk_recording;
int hk_device_init(void);
bool hk_started(void);
void hk_consumer_has_run(void);

/* A member of a structure that the kernel's headers keep private. */
#define hk_member(type, object, field) ((type *)((void *)(object) + hk_setup.offsets[field]))

/* monitor.c */
extern const struct hk_handoff *hk_handoff;
extern struct hk_clock hk_clock;
/* There is no monitor: the pool is ordinary memory, and a seal discards. */
extern bool hk_unprotected;
extern u8 *hk_pool;
int hk_monitor_init(void);
void hk_monitor_exit(void);
int hk_monitor_lane(u64 *position);
int hk_monitor_seal(struct hk_lane *lane, u64 flags, u64 *next);
bool hk_monitor_generation(void);
bool hk_monitor_heartbeat(void);
void hk_monitor_drain(void);
u64 hk_run_daemon(u64 context, u64 flags, u64 *idle_nanos);
u64 hk_space(void);

/* Ticks since the monitor started. */
static __always_inline u64 hk_ticks(void)
{
	return __arch_counter_get_cntvct_stable() - hk_clock.origin;
}

/* seal.c */
void hk_seal_everything(void);
void hk_advance_generation(void);

/* worker.c */
int hk_worker_init(void);
void hk_worker_exit(void);
void hk_worker_wake(bool urgent);
void hk_worker_mute(void);
void hk_worker_prioritize(void);
bool hk_worker_has_run(void);
bool hk_is_worker(const struct task_struct *task);

/* watchdog.c */
void hk_watchdog_start(void);

/* hold.c */
void hk_hold(struct hk_lane *lane, const struct hk_thread *thread);
void hk_wait_for_room(void);
void hk_release_held(void);
bool hk_run_for_room(u64 *since);
void *hk_defer(size_t size, task_work_func_t work);

/* reach.c */
void hk_watch_addresses(void);
bool hk_is_never_held(const struct task_struct *task, const struct hk_thread *thread);

/* paths.c */
extern atomic_t hk_mount_changes;
struct hk_path {
	const char *text;
	u32 len;
	u8 flags;
};
struct hk_path hk_host_path(struct hk_lane *lane, const struct path *path);
u16 hk_rules_for(const char *path, u32 len);
struct path hk_folder(struct fs_struct *fs, bool root);
struct path hk_host_root(void);
void hk_mounts_changed(void);
u32 hk_mount_namespace(struct task_struct *task);

/* threads.c */
extern atomic_t hk_identity_changes;

/* users.c */
void hk_users_touched(void);
void hk_users_refresh(void);
void hk_users_settle(void);
u8 *hk_put_user_name(u8 *at, u32 uid);

/* calls.c */
int hk_calls_attach(void);
const struct hk_recipe *hk_current_recipe(void);
u64 hk_argument(const struct pt_regs *regs, unsigned int index);
void hk_record_denied(const struct pt_regs *regs, u32 number, u8 by, bool answered);

/* How far a thread's call has got. A thread that the module has not seen yet has the first. */
enum { HK_STAGE_IN_CALL, HK_STAGE_RETURNED, HK_STAGE_SKIPPED };

/* The kernel uses this word only in the frame of an SDEI event, and never in a thread's own. */
static __always_inline u64 *hk_stage(struct pt_regs *regs)
{
	return &regs->sdei_ttbr1;
}

/* denied.c */
bool hk_is_skipped_by_tracer(const struct pt_regs *regs);
void hk_call_denied(const struct pt_regs *regs, u64 stage);
void hk_check_killed_in_call(void);

/* subjects.c */
struct hk_lane *hk_open_subject(u32 size);
void hk_close_subject(struct hk_lane *lane);
int hk_name_base(struct hk_lane *lane, int folder, const char *name, bool in_root);
void hk_record_address(const void *address, int len);
void hk_record_target(struct task_struct *task);
void hk_record_strings(const struct hk_recipe *recipe, const struct pt_regs *regs, long ret);
void hk_record_groups(void);
void hk_record_excluded(struct hk_lane *lane);

/* code.c, hashes.c */
#define HK_DIGEST_BYTES 32
struct hk_hash {
	bool known, fresh;
	u8 digest[HK_DIGEST_BYTES];
};
void hk_code_start(void);
void hk_hashes_start(void);
struct hk_hash hk_hash_file(struct file *file);
struct hk_hash hk_hash_quietly(struct file *file);
struct hk_hash hk_hash_bytes(const void *bytes, size_t len);
void hk_hash_forget(const struct inode *inode);

/* messages.c */
void hk_record_message(struct file *file, const struct iov_iter *text);
void hk_record_message_soon(struct file *file, const struct iov_iter *text);
void hk_record_write(const struct pt_regs *regs, bool vector, size_t written);
bool hk_is_log_file(struct file *file);
bool hk_is_log_socket(struct socket *socket, const struct msghdr *message);

/* system.c */
extern s64 hk_wall_offset;
void hk_system_start(void);
void hk_record_system(u8 event, s64 value, const char *text, u32 how);
void hk_check_clock(bool by_current);
void hk_count_lost(u8 cause, u64 count);
void hk_record_gaps(bool now);

/* watch.c, trace.c */
DECLARE_STATIC_KEY_FALSE(hk_watching);
int hk_direct(const struct hk_directive __user *from);
void hk_watch_program(const struct file *file, const struct hk_hash *hash);
void hk_watch_call(const struct pt_regs *regs);
void hk_trace(struct task_struct *task, u8 cause, u32 seconds, u32 edges);
void hk_record_trace(u8 turn, u32 pid, u64 count);
bool hk_was_traced(const struct task_struct *task);
struct file *hk_exe_of(struct task_struct *task);

/* protect.c */
int hk_protect_start(const struct hk_start *start);
bool hk_is_agent(const struct task_struct *task);
void hk_record_tamper(const char *what);
void hk_record_finding(const char *what);
void hk_count_skipped_probes(void);
void hk_check_agent_frozen(void);
void hk_check_agent_killed(void);

/* switches.c */
int hk_pin_ftrace(void);
void hk_switches_start(u32 found);

/* selftest.c */
extern bool hk_fired[HK_HOOK_LSM + 1];
void hk_selftest_prepare(void);
int hk_selftest(void);
void hk_selftest_start(void);
void hk_selftest_this_call(void);

/* One probe of each kind calls this. It reads first, so that CPUs can share the cache line. */
static inline void hk_note_fired(u8 hook)
{
	if (!READ_ONCE(hk_fired[hook]))
		WRITE_ONCE(hk_fired[hook], true);
}

#endif
