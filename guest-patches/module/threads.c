// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Describes each thread to a lane's reader on first use, and again when it changes. Every call
 * compares the thread with its description, so no way of changing it can be overlooked.
 */
#include "lane.h"

#include <linux/cgroup.h>
#include <linux/file.h>
#include <linux/fs_struct.h>
#include <linux/pid_namespace.h>
#include <linux/tty.h>
#include <linux/unaligned.h>

#define MAX_CGROUP_BYTES 1024

/* Grows when any description may be stale: the names of users, or the mounts, have changed. */
atomic_t hk_identity_changes;

/* Changes with the executable, and when that is unlinked. */
static __always_inline u64 exe_word(const struct mm_struct *mm)
{
	const struct file *exe = mm ? rcu_dereference_raw(mm->exe_file) : NULL;
	/* A file that is replaced meanwhile stays a file, but may be blank. */
	const struct dentry *dentry = exe ? READ_ONCE(exe->f_path.dentry) : NULL;

	return dentry ? (unsigned long)dentry | d_unhashed(dentry) : 0;
}

/* The caller has interrupts off, which holds RCU, and keeps the task from exiting further. */
static __always_inline struct hk_identity identity_of(const struct task_struct *task)
{
	const struct cred *cred = rcu_dereference_raw(task->real_cred);
	const struct fs_struct *fs = task->fs;

	return (struct hk_identity){ {
		[HK_TID] = task->pid,
		[HK_STARTED] = task->start_time,
		hk_pair(rcu_dereference_raw(task->real_parent)->tgid,
			atomic_read(&hk_identity_changes)),
		hk_pair(__kgid_val(cred->gid), __kuid_val(cred->uid)),
		hk_pair(__kgid_val(cred->sgid), __kuid_val(cred->suid)),
		hk_pair(__kgid_val(cred->egid), __kuid_val(cred->euid)),
		hk_pair(__kgid_val(cred->fsgid), __kuid_val(cred->fsuid)),
		cred->cap_effective.val,
		hk_pair(task->sessionid, __kuid_val(task->loginuid)),
		get_unaligned((const u64 *)task->comm),
		get_unaligned((const u64 *)task->comm + 1),
		task->self_exec_id,
		exe_word(task->mm),
		fs ? (unsigned long)fs->pwd.dentry : 0,
		(unsigned long)task->signal->tty,
		(unsigned long)rcu_access_pointer(task->cgroups),
		(unsigned long)task->nsproxy,
	} };
}

static __always_inline bool is_same(const struct hk_thread *thread, const struct task_struct *task)
{
	const struct hk_identity identity = identity_of(task);
	u64 difference = 0;

#pragma GCC unroll 32
	for (int word = 0; word < ARRAY_SIZE(identity.words); word++)
		difference |= thread->identity.words[word] ^ identity.words[word];
	return !difference;
}

/* Of the current thread. */
bool hk_is_unchanged(const struct hk_thread *thread)
{
	return is_same(thread, current);
}

static struct hk_path exe_path(struct hk_lane *lane, struct task_struct *task)
{
	struct hk_path path = { "" };
	struct file *exe;

	guard(rcu)();
	exe = task->mm ? get_file_rcu(&task->mm->exe_file) : NULL;
	if (exe) {
		path = hk_host_path(lane, &exe->f_path);
		fput(exe);
	}
	return path;
}

static bool is_excluded_user(kuid_t uid)
{
	for (u32 index = 0; index < hk_setup.excluded_user_count; index++)
		if (hk_setup.excluded_users[index] == __kuid_val(uid))
			return true;
	return false;
}

static u16 rules_for_thread(struct hk_lane *lane, struct task_struct *task)
{
	const struct cred *cred = rcu_dereference_raw(task->real_cred);
	struct hk_path exe = exe_path(lane, task);
	u16 rules = exe.len ? hk_rules_for(exe.text, exe.len) : 0;

	/* Both, so that a set-user-id program is no way to hide. */
	if (is_excluded_user(cred->uid) && is_excluded_user(cred->euid))
		rules |= HK_RULE_EXCLUDE_PROGRAM;
	if (hk_is_agent(task) || task->flags & PF_KTHREAD)
		rules |= HK_RULE_EXCLUDE_PROGRAM | HK_RULE_NEVER_HOLD;
	if (is_global_init(task))
		rules |= HK_RULE_NEVER_HOLD;
	return rules;
}

/* Finds the task's slot, and makes it current. It writes no record. */
struct hk_thread *hk_identify(struct hk_lane *lane, struct task_struct *task)
{
	struct hk_thread *thread = &lane->threads[(u32)task->pid % HK_THREAD_SLOTS];
	const u64 *words = thread->identity.words;
	bool known = words[HK_TID] == task->pid && words[HK_STARTED] == task->start_time;

	/* An exiting thread has lost its executable, so what was said of it is better. */
	if (known && (!task->mm || is_same(thread, task)))
		return thread;
	thread->identity = identity_of(task);
	thread->rules = rules_for_thread(lane, task);
	thread->generation = 0;
	if (lane->speaker == thread)
		lane->speaker = NULL;
	return thread;
}

static u8 *put_ids(u8 *at, struct task_struct *task, u32 auid)
{
	const struct cred *cred = rcu_dereference(task->real_cred);
	struct pid_namespace *pids = task_active_pid_ns(task);
	const u64 ids[] = {
		task->pid,
		task->tgid,
		rcu_dereference(task->real_parent)->tgid,
		task->group_leader->start_time,
		__kuid_val(cred->uid), __kgid_val(cred->gid),
		__kuid_val(cred->suid), __kgid_val(cred->sgid),
		__kuid_val(cred->euid), __kgid_val(cred->egid),
		__kuid_val(cred->fsuid), __kgid_val(cred->fsgid),
		auid,
		task->sessionid,
		cred->cap_effective.val,
		pids && pids != &init_pid_ns ? pids->ns.inum : 0,
		hk_mount_namespace(task),
	};

	for (int index = 0; index < ARRAY_SIZE(ids); index++)
		at = hk_put_number(at, ids[index]);
	return at;
}

static u8 *put_tty(u8 *at, struct task_struct *task)
{
	const char *name;

	if (!task->mm || !READ_ONCE(task->signal->tty))
		return hk_put_bytes(at, "", 0);
	guard(spinlock)(&task->sighand->siglock);
	name = task->signal->tty ? task->signal->tty->name : "";
	return hk_put_bytes(at, name, strlen(name));
}

static u8 *put_cgroup(struct hk_lane *lane, u8 *at, struct task_struct *task)
{
	int len = cgroup_path(task_dfl_cgroup(task), lane->path, MAX_CGROUP_BYTES);

	return hk_put_bytes(at, lane->path, len > 0 ? strnlen(lane->path, MAX_CGROUP_BYTES) : 0);
}

static u8 *put_folder(struct hk_lane *lane, u8 *at, struct fs_struct *fs, bool root)
{
	struct hk_path path = { "" };

	if (fs) {
		struct path folder = hk_folder(fs, root);

		path = hk_host_path(lane, &folder);
	}
	return hk_put_bytes(at, path.text, path.len);
}

static void describe(struct hk_lane *lane, struct task_struct *task)
{
	u32 auid = __kuid_val(READ_ONCE(task->loginuid));
	u8 *at = hk_begin(lane);
	struct hk_path exe;

	guard(rcu)();
	at = put_ids(at, task, auid);
	at = put_tty(at, task);
	at = hk_put_user_name(at, __kuid_val(__task_cred(task)->uid));
	at = put_cgroup(lane, at, task);
	at = put_folder(lane, at, task->fs, true);
	at = put_folder(lane, at, task->fs, false);
	exe = exe_path(lane, task);
	at = hk_put_bytes(at, exe.text, exe.len);
	at = hk_put_byte(at, exe.flags);
	at = hk_put_bytes(at, task->comm, strnlen(task->comm, TASK_COMM_LEN));
	if (auid != HK_UNSET)
		at = hk_put_user_name(at, auid);
	hk_commit(lane, HK_RECORD_THREAD, at);
}

/* Makes the thread the lane's speaker. */
void hk_introduce(struct hk_lane *lane, struct hk_thread *thread, struct task_struct *task)
{
	lane->speaker = thread;
	lane->pids |= hk_pid_bit(task);
	if (thread->generation == lane->generation)
		return hk_commit(lane, HK_RECORD_SWITCH, hk_put_number(hk_begin(lane), task->pid));
	thread->generation = lane->generation;
	describe(lane, task);
}
