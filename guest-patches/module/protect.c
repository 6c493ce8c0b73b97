// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Keeps root from stopping the recording by ordinary means, and records each attempt. */
#include "lane.h"

#include <linux/bpf.h>
#include <linux/cgroup.h>
#include <linux/file.h>
#include <linux/filter.h>
#include <linux/magic.h>
#include <linux/module.h>
#include <linux/ptrace.h>

/* The process that began the recording. The reference keeps a later one from passing for it. */
static struct pid *agent;
/* While these are held, the probes stay attached. */
static struct file *links[HK_MAX_PROBES];
static u32 link_count;
/* PID 1 has signalled the agent, as it does at shutdown. */
static bool agent_may_end;

/* A module that another uses cannot be removed, even by force. This one is its own user. */
static void pin_module(void)
{
	static struct module_use use = { .source = THIS_MODULE, .target = THIS_MODULE };

	__module_get(THIS_MODULE);
	INIT_LIST_HEAD(&use.target_list);
	list_add_rcu(&use.source_list, &THIS_MODULE->source_list);
}

static const struct bpf_link *link_of(const struct file *file)
{
	const char *name;

	if (!file || file_inode(file)->i_sb->s_magic != ANON_INODE_FS_MAGIC)
		return NULL;
	/* The kernel spells it one way for a new link, and the other for one found by its id. */
	name = file->f_path.dentry->d_name.name;
	return !strcmp(name, "bpf_link") || !strcmp(name, "bpf-link") ? file->private_data : NULL;
}

int hk_protect_start(const struct hk_start *start)
{
	for (u32 index = 0; index < start->link_count; index++) {
		links[index] = fget(start->links[index]);
		if (link_of(links[index]))
			continue;
		do {
			if (links[index])
				fput(links[index]);
		} while (index--);
		return -EBADF;
	}
	link_count = start->link_count;
	agent = get_pid(task_tgid(current));
	pin_module();
	return 0;
}

bool hk_is_agent(const struct task_struct *task)
{
	return task->signal->pids[PIDTYPE_TGID] == agent && agent;
}

void hk_record_tamper(const char *what)
{
	hk_record_system(HK_SYSTEM_TAMPER, 0, what, 0);
}

/* Records tampering that is known by its effect, so that no thread is blamed for it. */
void hk_record_finding(const char *what)
{
	hk_record_system(HK_SYSTEM_TAMPER, 0, what, HK_ANONYMOUS);
}

/* Called as each thread exits. The OOM killer, cgroup.kill, sysrq and BPF pass no security hook. */
void hk_check_agent_killed(void)
{
	const int signal = current->exit_code & 0x7f;

	if (signal && hk_is_agent(current) && thread_group_leader(current) &&
	    !READ_ONCE(agent_may_end))
		hk_record_finding("agent_killed");
}

static bool is_agent_frozen(void)
{
	struct task_struct *task;

	guard(rcu)();
	task = pid_task(agent, PIDTYPE_PID);
	if (!task)
		return false;
	/* The freezer of cgroup v1 uses the same state as a suspend. */
	return cgroup_task_frozen(task) ||
	       (READ_ONCE(task->__state) & TASK_FROZEN && task_css(task, freezer_cgrp_id)->parent);
}

void hk_check_agent_frozen(void)
{
	static bool was_frozen;
	bool frozen = is_agent_frozen();

	if (frozen && !was_frozen)
		hk_record_finding("agent_frozen");
	was_frozen = frozen;
}

/* BPF skips a probe that would nest within itself, and only counts that. */
void hk_count_skipped_probes(void)
{
	static atomic64_t counted;
	s64 skipped = 0, before = atomic64_read(&counted);
	int cpu;

	for (u32 index = 0; index < link_count; index++) {
		const struct bpf_prog *probe = link_of(links[index])->prog;

		for_each_possible_cpu(cpu)
			skipped += u64_stats_read(&per_cpu_ptr(probe->stats, cpu)->misses);
	}
	if (skipped > before && atomic64_try_cmpxchg(&counted, &before, skipped))
		hk_count_lost(HK_GAP_PROBE_SKIPPED, skipped - before);
}

/* Each of the probes below returns whether to refuse. */

static bool is_attack_on_agent(const struct task_struct *target)
{
	return READ_ONCE(hk_recording) && hk_is_agent(target) && !hk_is_agent(current);
}

HK_PROBE(3, long, task_kill, struct task_struct *, target, int, signal, const struct cred *, sender)
{
	hk_note_fired(HK_HOOK_LSM);
	/* A driver sends it for someone else, perhaps from an interrupt. */
	if (sender)
		return false;
	hk_record_target(target);
	if (!signal || !(is_attack_on_agent(target) || hk_is_worker(target)))
		return false;
	/* PID 1 must be able to end all processes at shutdown. The worker ignores every signal. */
	if (is_global_init(current)) {
		if (hk_is_agent(target))
			WRITE_ONCE(agent_may_end, true);
		return false;
	}
	hk_record_tamper(hk_is_worker(target) ? "signal_worker" : "signal_agent");
	return true;
}

/* The agent's calls are not recorded, so nobody may make it run their code. */
HK_PROBE(2, long, ptrace_access_check, struct task_struct *, target, unsigned int, mode)
{
	if (hk_current_recipe()->special == HK_SPECIAL_TRACE)
		hk_record_target(target);
	if (!(mode & PTRACE_MODE_ATTACH) || !is_attack_on_agent(target))
		return false;
	hk_record_tamper("trace_agent");
	return true;
}

static bool is_our_link(u32 fd)
{
	CLASS(fd, link)(fd);

	/* One link can be behind many files. */
	for (u32 index = 0; index < link_count; index++)
		if (link_of(links[index]) == link_of(fd_file(link)))
			return true;
	return false;
}

HK_PROBE(2, long, bpf, int, command, const union bpf_attr *, attr)
{
	/* Both commands start with the link's descriptor. */
	if ((command != BPF_LINK_DETACH && command != BPF_LINK_UPDATE) ||
	    !READ_ONCE(hk_recording) || !is_our_link(attr->link_detach.link_fd))
		return false;
	hk_record_tamper("detach_probe");
	return true;
}

/* Called before anyone gets a descriptor of a BPF program. It returns an error, or zero. */
HK_PROBE(1, long, bpf_prog, const struct bpf_prog *, program)
{
	if (!smp_load_acquire(&hk_recording))
		return 0;
	/*
	 * With a probe's descriptor, root could replace its code or run it with any arguments.
	 * Tools that list programs ask for each one, and pass over this error quietly.
	 */
	for (u32 index = 0; index < link_count; index++)
		if (link_of(links[index])->prog == program)
			return -ENOENT;
	/* By returning a positive number, such a program would skip these guards yet allow the call. */
	if (program->type != BPF_PROG_TYPE_TRACING ||
	    program->expected_attach_type != BPF_MODIFY_RETURN ||
	    !str_has_prefix(program->aux->attach_func_name, "security_bpf"))
		return 0;
	hk_record_tamper("override_guard");
	return -EPERM;
}
