// SPDX-License-Identifier: GPL-2.0 OR MIT
/* What keeps the module and its probes in place, and what makes each kind of hook fire. */
#include "hitchhiker.h"

#include <linux/bpf.h>
#include <linux/cgroup.h>
#include <linux/filter.h>
#include <linux/ftrace.h>
#include <linux/kprobes.h>
#include <linux/kthread.h>
#include <linux/magic.h>
#include <linux/module.h>
#include <linux/reboot.h>
#include <net/inet_common.h>

/* A module that another uses cannot be removed, even by force. This one is its own user. */
void hk_pin_module(void)
{
	/* This is the kernel's struct module_use, which newer ones keep private. */
	static struct {
		struct list_head source_list, target_list;
		struct module *source, *target;
	} use = { .target_list = LIST_HEAD_INIT(use.target_list), THIS_MODULE, THIS_MODULE };

	__module_get(THIS_MODULE);
	list_add_rcu(&use.source_list, &THIS_MODULE->source_list);
}

/* An emergency restart, such as sysrq's, tells no reboot notifier. */
static void on_restart(unsigned long ip, unsigned long caller, struct ftrace_ops *ops, struct ftrace_regs *regs)
{
	hk_drain();
}

/*
 * Every probe but those on tracepoints is called through ftrace. The kernel refuses to set
 * kernel.ftrace_enabled to 0 while ftrace has a permanent user, which this registers.
 */
int hk_pin_ftrace(void)
{
	static struct ftrace_ops user = { .func = on_restart, .flags = FTRACE_OPS_FL_PERMANENT };
	int error = 0;

	if (!(user.flags & FTRACE_OPS_FL_ENABLED))
		error = ftrace_set_filter_ip(&user, (unsigned long)emergency_restart, false, true) ?:
				register_ftrace_function(&user);
	if (error)
		pr_err("cannot keep the function tracer on: error %d\n", error);
	return error;
}

/* The kernel does not export its look-up, and /proc/kallsyms is slow to read. A kprobe finds it. */
u64 hk_find_symbol(const char *name)
{
	static struct kprobe lookup = { .symbol_name = "kallsyms_lookup_name", .flags = KPROBE_FLAG_DISABLED };

	if (!lookup.addr && !register_kprobe(&lookup))
		unregister_kprobe(&lookup);
	return lookup.addr ? ((unsigned long (*)(const char *))lookup.addr)(name) : 0;
}

struct pid *hk_hold_current_process(void)
{
	return get_pid(task_tgid(current));
}

/* Negative if the process is gone, and positive if it is frozen. */
int hk_process_state(struct pid *pid)
{
	struct task_struct *task;

	guard(rcu)();
	task = pid_task(pid, PIDTYPE_PID);
	if (!task || task->exit_state)
		return -ESRCH;
	/* The freezer of cgroup v1 uses the same state as a suspend. */
	return cgroup_task_frozen(task) ||
	       (READ_ONCE(task->__state) & TASK_FROZEN && task_css(task, freezer_cgrp_id)->parent);
}

bool hk_names_worker(pid_t tid)
{
	guard(rcu)();
	return hk_is_worker(pid_task(find_vpid(tid), PIDTYPE_PID));
}

/* Null unless the file is a BPF link. */
struct bpf_prog *hk_link_program(const struct file *file)
{
	const char *name = file->f_path.dentry->d_name.name;

	/* The kernel spells it one way for a new link, and the other for one found by its id. */
	if (file_inode(file)->i_sb->s_magic != ANON_INODE_FS_MAGIC ||
	    (strcmp(name, "bpf_link") && strcmp(name, "bpf-link")))
		return NULL;
	return ((struct bpf_link *)file->private_data)->prog;
}

u64 hk_program_misses(const struct bpf_prog *program)
{
	u64 misses = 0;
	int cpu;

	for_each_possible_cpu(cpu)
		misses += u64_stats_read(&per_cpu_ptr(program->stats, cpu)->misses);
	return misses;
}

static int do_nothing(void *unused)
{
	return 0;
}

bool hk_provoke_tracepoint(void)
{
	struct task_struct *thread = kthread_create(do_nothing, NULL, "hitchhiker-test");

	if (!IS_ERR(thread))
		kthread_stop(thread);
	return !IS_ERR(thread);
}

bool hk_provoke_fentry(void)
{
	return !inet_release(&(struct socket){});
}

bool hk_provoke_fexit(void)
{
	return inet_dgram_connect(&(struct socket){}, (void *)&(struct sockaddr){}, 0, 0) == -EINVAL;
}

/* Another security module may refuse this before the probe's turn comes. */
bool hk_provoke_lsm(void)
{
	return !kill_pid(task_pid(current), 0, false);
}
