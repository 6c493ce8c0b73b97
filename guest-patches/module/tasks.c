// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Memory, threads, and the texts in their memory. */
#include "hitchhiker.h"

#include <linux/file.h>
#include <linux/pid_namespace.h>
#include <linux/slab.h>
#include <linux/uaccess.h>
#include <linux/user_namespace.h>

/* The memory is zeroed, and kvfree() frees it. */
void *hk_allocate(size_t len, bool may_sleep)
{
	if (may_sleep)
		return kvzalloc(len, GFP_KERNEL | __GFP_NOWARN);
	return hk_may_lock() ? kzalloc(len, GFP_ATOMIC | __GFP_NOWARN) : NULL;
}

/* Returns a reference to the first process from this id on, and gives its id. */
struct task_struct *hk_next_process(u32 *number)
{
	struct task_struct *task = NULL;
	struct pid *pid;

	guard(rcu)();
	while (!task && *number <= PID_MAX_LIMIT && (pid = find_ge_pid(*number, &init_pid_ns))) {
		task = get_pid_task(pid, PIDTYPE_TGID);
		*number = pid_nr(pid) + !task;
	}
	return task;
}

void hk_put_task(struct task_struct *task)
{
	put_task_struct(task);
}

void hk_with_task_locked(struct task_struct *task, void (*act)(struct task_struct *))
{
	task_lock(task);
	act(task);
	task_unlock(task);
}

/* Returns a reference. Without `locks`, the task is the current one or is locked. */
struct file *hk_program_of(struct task_struct *task, bool locks)
{
	struct file *program;

	guard(rcu)();
	if (locks)
		task_lock(task);
	program = task->mm && !(task->flags & PF_KTHREAD) ? get_file_rcu(&task->mm->exe_file) : NULL;
	if (locks)
		task_unlock(task);
	return program;
}

/* The namespace's inode, or zero for the host's. */
u32 hk_pid_namespace(struct task_struct *task)
{
	const struct pid_namespace *pids = task_active_pid_ns(task);

	return pids && pids != &init_pid_ns ? pids->ns.inum : 0;
}

/*
 * Returns the user who pays for a task's records, or else gives the start time of its container.
 * A user pays for all the namespaces that they make, so making more gains them nothing.
 */
u32 hk_account(struct task_struct *task, u64 *container)
{
	const struct user_namespace *users;
	const struct pid *pid;
	kuid_t payer;

	guard(rcu)();
	payer = task_uid(task);
	for (users = task_cred_xxx(task, user_ns); users->parent; users = users->parent)
		payer = users->owner;
	if (!uid_eq(payer, GLOBAL_ROOT_UID) &&
	    (task_cred_xxx(task, user_ns)->parent || uid_eq(payer, task->loginuid)))
		return __kuid_val(payer);
	pid = task_pid(task);
	if (pid && pid->level && pid->numbers[1].ns->child_reaper)
		*container = pid->numbers[1].ns->child_reaper->start_time;
	return __kuid_val(task_uid(task));
}

bool hk_is_execing(void)
{
	return current->in_execve;
}

bool hk_may_audit(void)
{
	return ns_capable_noaudit(&init_user_ns, CAP_AUDIT_WRITE);
}

/* This and the next function stop at a page that is absent, and never sleep. */
long hk_copy_string(char *to, const char __user *from, size_t most)
{
	long len;

	pagefault_disable();
	len = strncpy_from_user(to, from, most);
	pagefault_enable();
	return len;
}

size_t hk_copy_text(const struct iov_iter *text, void *to, size_t len)
{
	struct iov_iter rest = *text;

	pagefault_disable();
	len = _copy_from_iter(to, len, &rest);
	pagefault_enable();
	return len;
}

size_t hk_text_len(const struct iov_iter *text)
{
	return iov_iter_count(text);
}

/* Returns whether all of the text's first bytes are in memory. */
bool hk_touch_text(const struct iov_iter *text, size_t len, bool may_sleep)
{
	if (!may_sleep)
		pagefault_disable();
	len = fault_in_iov_iter_readable(text, len);
	if (!may_sleep)
		pagefault_enable();
	return !len;
}

/* Makes a copy that outlives a user's text. The caller frees `segments`. */
bool hk_keep_text(struct iov_iter *copy, struct iov_iter *text, const void **segments)
{
	*copy = *text;
	*segments = iter_is_iovec(text) && hk_may_lock() ? dup_iter(copy, text, GFP_ATOMIC) : NULL;
	return *segments || iter_is_ubuf(text);
}

void hk_text_of_buffer(struct iov_iter *text, void __user *buffer, size_t len)
{
	iov_iter_ubuf(text, ITER_SOURCE, buffer, len);
}

/* Returns false if the list of segments cannot be read. It may sleep. */
bool hk_record_vector(struct file *file, const struct iovec __user *vector, size_t count, size_t len)
{
	struct iovec on_stack[UIO_FASTIOV], *segments = on_stack;
	struct iov_iter text;

	if (import_iovec(ITER_SOURCE, vector, count, UIO_FASTIOV, &segments, &text) < 0)
		return false;
	hk_record_message(file, &text, len);
	kfree(segments);
	return true;
}
