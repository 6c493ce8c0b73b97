/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/*
 * What the module's two halves offer each other. The C half has only what needs the kernel's
 * headers. The Rust half, ebpf-collector/module, declares the same functions in linux/sys.rs.
 */
#ifndef HK_HITCHHIKER_H
#define HK_HITCHHIKER_H

#undef pr_fmt
#define pr_fmt(format) "hitchhiker.ko: " format

#include <linux/fs.h>
#include <linux/irq_work.h>
#include <linux/sched.h>
#include <linux/uio.h>
#include <linux/version.h>

#define SINCE(major, minor) (LINUX_VERSION_CODE >= KERNEL_VERSION(major, minor, 0))
#if !SINCE(6, 12) || !defined(CONFIG_BPF_LSM) || !defined(CONFIG_FTRACE_SYSCALLS)
#error "Hitchhiker needs Linux 6.12 or later, with CONFIG_BPF_LSM and CONFIG_FTRACE_SYSCALLS"
#endif

/* On a real-time kernel, spin locks and the allocator sleep. */
#define hk_may_lock() (!IS_ENABLED(CONFIG_PREEMPT_RT) || preemptible())

#define HK_QUEUES 4
#define HK_JOBS 10
#define HK_VERSION_WORDS 5

struct bpf_prog;
struct io_kiocb;
struct linux_binprm;
struct sk_buff;
struct sock;

/* As in linux/areas.rs. */
struct hk_area {
	u64 start, end, offset;
	struct file *file;
	const struct path *path;
	bool is_code, is_vdso;
};

/* The Rust half. */
int hk_attach_monitor(bool unprotected, bool recorder);
void hk_detach_monitor(void);
int hk_claim_lane(u32 cpu, bool counter_has_erratum);
const void *hk_settings(size_t *len);
u64 hk_relay(size_t *len);
long hk_control(u32 command, u64 argument);
bool hk_has_started(void);
bool hk_consumer_has_run(void);
int hk_work(void *unused);
u32 hk_job_count(void);
void hk_run_job(u32 job);
void hk_run_deferred(struct callback_head *head);
u64 hk_on_watchdog(void);
u64 hk_on_deadline(u32 cpu);
void hk_seal_own_lane(void *unused);
void hk_on_entry(void *unused, struct pt_regs *regs, long number);
void hk_on_exit(void *unused, struct pt_regs *regs, long result);
long hk_on_report(const void *report);
void hk_on_module(const char *name);
void hk_on_print(struct irq_work *work);
void hk_on_socket_state(void *unused, const struct sock *sk, int old, int new);
void hk_on_segment(struct sock *sk, const struct sk_buff *segment, u32 sequence, u32 len);
void hk_on_host_address(void);
void hk_on_shutdown(const char *how);
void hk_on_panic(const char *message);
void hk_drain(void);
void hk_record_message(struct file *file, const struct iov_iter *text, size_t len);

/* main.c */
void hk_log(const char *message);
int hk_find_monitor(u64 *handoff);
void *hk_claim_pool(u64 start, size_t len);
void hk_release_pool(void *pool, u64 start, size_t len);
u32 hk_cpu_count(void);

/* hooks.c */
int hk_register_kfuncs(void);
int hk_attach_calls(void);
void hk_attach_notifiers(void);
const char *hk_kernel_release(void);

/* device.c */
int hk_register_device(void);
void hk_lock_control(void);
void hk_unlock_control(void);
int hk_copy_from_user(void *to, const void __user *from, size_t len);
int hk_copy_to_user(void __user *to, const void *from, size_t len);
int hk_install_file(struct file *file);

/* threads.c */
extern struct task_struct *hk_worker;
extern struct wait_queue_head hk_queues[HK_QUEUES];
int hk_threads_init(void);
u64 hk_stable_counter(void);
s64 hk_wall_clock(u64 *counter);
void hk_arm_timer(u64 nanos);
void hk_seal_on(u32 cpu);
void hk_start_watchdog(u64 nanos);
void hk_wake_worker(void);
void hk_sleep_worker(const u32 *word, u32 seen, u64 until);
bool hk_is_worker(const struct task_struct *task);
bool hk_yield(void);
bool hk_wait(u32 queue, u32 state, u32 millis, bool (*is_over)(void *), void *argument);
void hk_wake(u32 queue);
void hk_schedule_job(u32 job, u32 millis);
void hk_finish_job(u32 job);
int hk_add_task_work(struct task_struct *task, struct callback_head *head);

/* tasks.c */
void *hk_allocate(size_t len, bool may_sleep);
struct task_struct *hk_next_process(u32 *pid);
void hk_put_task(struct task_struct *task);
void hk_with_task_locked(struct task_struct *task, void (*act)(struct task_struct *));
struct file *hk_program_of(struct task_struct *task, bool locks);
u32 hk_pid_namespace(struct task_struct *task);
u32 hk_account(struct task_struct *task, u64 *container);
bool hk_is_execing(void);
bool hk_may_audit(void);
long hk_copy_string(char *to, const char __user *from, size_t most);
size_t hk_copy_text(const struct iov_iter *text, void *to, size_t len);
size_t hk_text_len(const struct iov_iter *text);
bool hk_touch_text(const struct iov_iter *text, size_t len, bool may_sleep);
bool hk_keep_text(struct iov_iter *copy, struct iov_iter *text, const void **segments);
void hk_text_of_buffer(struct iov_iter *text, void __user *buffer, size_t len);
bool hk_record_vector(struct file *file, const struct iovec __user *vector, size_t count, size_t len);

/* files.c */
void hk_get_file(struct file *file);
struct fs_struct *hk_host_folders(void);
const char *hk_own_name(const struct path *path, char *buffer);
size_t hk_unix_name(struct sock *sk, bool of_peer, void *name);
struct dentry *hk_real_entry(struct dentry *dentry);
void hk_watch_stream(struct sock *sk);
struct file *hk_registered_file(const struct io_kiocb *request, u32 index, u32 node_offset);
struct task_struct *hk_submitter(const struct io_kiocb *request);
struct file *hk_open_passwd(u64 *version);

/* code.c */
bool hk_start_hashing(void);
bool hk_can_hash(const struct file *file);
bool hk_file_version(struct inode *inode, u64 *version);
int hk_hash_file(struct file *file, loff_t position, loff_t end, u8 *digest);
bool hk_hash_bytes(const void *bytes, size_t len, u8 *digest);
size_t hk_copy_new_stack(struct linux_binprm *exec, u64 address, void *to, size_t most);
bool hk_find_area(struct mm_struct *mm, u64 address, struct hk_area *found);
bool hk_is_superseded(const struct file *file);
struct file *hk_open_mapped(struct file *file);

/* guards.c */
void hk_pin_module(void);
int hk_pin_ftrace(void);
u64 hk_find_symbol(const char *name);
struct pid *hk_hold_current_process(void);
int hk_process_state(struct pid *pid);
bool hk_names_worker(pid_t tid);
struct bpf_prog *hk_link_program(const struct file *file);
u64 hk_program_misses(const struct bpf_prog *program);
bool hk_provoke_tracepoint(void);
bool hk_provoke_fentry(void);
bool hk_provoke_fexit(void);
bool hk_provoke_lsm(void);

#endif
