// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Holds the watched programs to the administrator's policy. The verdict is hkctl's, from the log.
 * All that is decided here is when to start a trace, which has to be before the process goes on.
 */
#include "lane.h"

#include <linux/bsearch.h>
#include <linux/file.h>
#include <linux/sched/mm.h>

#define THREAD_SLOTS 1024

struct policy {
	struct rcu_head head;
	/* Only compared, so no reference is held. A stale one starts a needless trace at worst. */
	const struct inode *inodes[HK_DIRECTIVE_MAX_PROGRAMS];
	struct hk_directive directive;
	struct hk_program programs[];
};

/* A thread's last ordered call. Where two share a slot, a pair goes unchecked until the verdict. */
struct last_call {
	u64 owner;
	u32 number;
};

DEFINE_STATIC_KEY_FALSE(hk_watching);
static struct policy __rcu *installed;
static struct last_call last_calls[THREAD_SLOTS];
static DEFINE_MUTEX(directing);

/* Called with each program that is about to run. */
void hk_watch_program(const struct file *file, const struct hk_hash *hash)
{
	struct policy *policy;

	guard(rcu)();
	policy = rcu_dereference(installed);
	for (u32 index = 0; policy && index < policy->directive.program_count; index++) {
		if (hash->known &&
		    !memcmp(policy->programs[index].sha256, hash->digest, HK_DIGEST_BYTES))
			WRITE_ONCE(policy->inodes[index], file_inode(file));
		else if (READ_ONCE(policy->inodes[index]) == file_inode(file))
			WRITE_ONCE(policy->inodes[index], NULL);
	}
}

static int compare_steps(const void *one, const void *other)
{
	return (int)*(const u32 *)one - (int)*(const u32 *)other;
}

static bool is_allowed(const struct policy *policy, const struct hk_program *program, u32 number)
{
	struct last_call *last = &last_calls[(u32)current->pid % THREAD_SLOTS];
	/* A new thread and a new program both start with no call before. */
	u64 owner = hk_pair(current->pid, current->start_time + current->self_exec_id);
	u32 step = last->number << 16 | number;
	bool follows = last->owner == owner;

	if (number >= HK_CALLS || !test_bit(number, (const unsigned long *)program->calls))
		return false;
	if (!test_bit(number, (const unsigned long *)policy->directive.ordered))
		return true;
	*last = (struct last_call){ owner, number };
	return !follows ||
	       bsearch(&step, program->steps, program->step_count, sizeof(step), compare_steps);
}

struct escalation {
	struct callback_head head;
	u32 seconds, edges;
};

static void escalate(struct callback_head *head)
{
	struct escalation *limits = container_of(head, struct escalation, head);

	hk_trace(current, HK_TRACE_BY_POLICY, limits->seconds, limits->edges);
	kfree(limits);
}

void hk_watch_call(const struct pt_regs *regs)
{
	const struct policy *policy;
	struct escalation *limits;
	const struct file *exe;

	guard(rcu)();
	policy = rcu_dereference(installed);
	exe = current->mm ? rcu_dereference(current->mm->exe_file) : NULL;
	if (!policy || !exe || compat_user_mode(regs))
		return;
	for (u32 index = 0; index < policy->directive.program_count; index++) {
		if (READ_ONCE(policy->inodes[index]) != file_inode(exe))
			continue;
		if (is_allowed(policy, &policy->programs[index], regs->syscallno) ||
		    hk_was_traced(current))
			return;
		limits = hk_defer(sizeof(*limits), escalate);
		if (limits) {
			limits->seconds = policy->directive.seconds;
			limits->edges = policy->directive.edges;
		}
		return;
	}
}

/* The programs that are running already. */
static void watch_running(void)
{
	for (int number = 1;; number++) {
		struct task_struct *task;
		struct hk_hash hash;
		struct file *exe;
		struct pid *pid;

		scoped_guard(rcu)
			pid = get_pid(find_ge_pid(number, &init_pid_ns));
		if (!pid)
			return;
		number = pid_nr(pid);
		task = get_pid_task(pid, PIDTYPE_TGID);
		put_pid(pid);
		if (!task)
			continue;
		exe = hk_exe_of(task);
		put_task_struct(task);
		if (!exe)
			continue;
		hash = hk_hash_quietly(exe);
		hk_watch_program(exe, &hash);
		fput(exe);
	}
}

static int install(const struct hk_directive *directive, const struct hk_program __user *programs)
{
	u32 count = directive->program_count;
	struct policy *policy __free(kfree) =
		kzalloc(struct_size(policy, programs, count), GFP_KERNEL);
	struct policy *old;
	char digest[2 * HK_DIGEST_BYTES + 1] = "";

	if (!policy)
		return -ENOMEM;
	policy->directive = *directive;
	if (copy_from_user(policy->programs, programs, flex_array_size(policy, programs, count)))
		return -EFAULT;
	for (u32 index = 0; index < count; index++)
		if (policy->programs[index].step_count > HK_DIRECTIVE_MAX_STEPS)
			return -E2BIG;

	guard(mutex)(&directing);
	old = rcu_replace_pointer(installed, no_free_ptr(policy), true);
	if (old)
		kfree_rcu(old, head);
	if (count)
		watch_running();
	static_branch_enable(&hk_watching);
	bin2hex(digest, directive->policy_sha256, HK_DIGEST_BYTES);
	hk_record_system(HK_SYSTEM_POLICY_INSTALLED, count, digest, HK_ANONYMOUS);
	return 0;
}

static int trace(const struct hk_directive *directive)
{
	struct task_struct *task;

	scoped_guard(rcu)
		task = get_pid_task(find_pid_ns(directive->pid, &init_pid_ns), PIDTYPE_TGID);
	if (!task) {
		hk_record_trace(HK_TRACE_NO_PROCESS, directive->pid, 0);
		return 0;
	}
	hk_trace(task, HK_TRACE_BY_ORDER, directive->seconds, directive->edges);
	put_task_struct(task);
	return 0;
}

/* The daemon has checked the administrator's signature, and only the agent carries its word. */
int hk_direct(const struct hk_directive __user *from)
{
	struct hk_directive directive;

	if (!hk_started() || !hk_is_agent(current))
		return -EPERM;
	if (copy_from_user(&directive, from, sizeof(directive)))
		return -EFAULT;
	if (directive.version != HK_DIRECTIVE_VERSION ||
	    directive.program_count > HK_DIRECTIVE_MAX_PROGRAMS ||
	    directive.seconds > HK_DIRECTIVE_MAX_SECONDS || directive.edges > HK_DIRECTIVE_MAX_EDGES)
		return -EINVAL;
	if (directive.purpose == HK_PURPOSE_TRACE)
		return trace(&directive);
	return install(&directive, (const struct hk_program __user *)(from + 1));
}
