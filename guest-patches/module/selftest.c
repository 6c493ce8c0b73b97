// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Proves that each kind of hook fires, at the start and at intervals. A probe can be attached and
 * still never run, as when the BPF LSM is off.
 */
#include "lane.h"

#include <linux/kthread.h>
#include <linux/workqueue.h>
#include <net/inet_common.h>

#define SELFTEST_JIFFIES (10 * HZ)

bool hk_fired[HK_HOOK_LSM + 1];

/* A bit for each kind that failed its last test. */
static unsigned long silent_hooks;
static bool calls_are_due;

static void judge_hook(u8 hook, bool fires)
{
	if (fires)
		clear_bit(hook, &silent_hooks);
	else if (!test_and_set_bit(hook, &silent_hooks))
		hk_record_system(HK_SYSTEM_TAMPER, hook + 1, "hook_silent", HK_ANONYMOUS);
}

static int do_nothing(void *unused)
{
	return 0;
}

/* Does something harmless that has such a hook. Returns false if it could not be done. */
static bool provoke(u8 hook)
{
	struct socket empty = {};
	struct sockaddr nowhere = {};
	struct task_struct *thread;

	switch (hook) {
	case HK_HOOK_RAW_TRACEPOINT:
		thread = kthread_create(do_nothing, NULL, "hitchhiker-test");
		if (!IS_ERR(thread))
			kthread_stop(thread);
		return !IS_ERR(thread);
	case HK_HOOK_FENTRY:
		return !inet_release(&empty);
	case HK_HOOK_FEXIT:
		return inet_dgram_connect(&empty, &nowhere, 0, 0) == -EINVAL;
	default:
		/* Another security module may refuse this before the probe's turn comes. */
		return !kill_pid(task_pid(current), 0, false);
	}
}

static void test_probes(void)
{
	for (u8 hook = HK_HOOK_RAW_TRACEPOINT; hook <= HK_HOOK_LSM; hook++)
		if (READ_ONCE(hk_fired[hook]) || provoke(hook))
			judge_hook(hook, xchg(&hk_fired[hook], false));
}

static void test_exit(struct callback_head *head)
{
	bool fired = *hk_stage(current_pt_regs()) != HK_STAGE_IN_CALL;

	/* A thread that is traced or dying may run this before its call has ended. */
	if (fired || !(current->ptrace || current->flags & PF_EXITING))
		judge_hook(HK_HOOK_SYS_EXIT, fired);
	kfree(head);
}

static void test_entry(void)
{
	judge_hook(HK_HOOK_SYS_ENTER, *hk_stage(current_pt_regs()) == HK_STAGE_IN_CALL);
}

/* The kernel cannot make a system call itself, so the test uses one that is under way. */
void hk_selftest_this_call(void)
{
	if (!READ_ONCE(calls_are_due) || !xchg(&calls_are_due, false))
		return;
	test_entry();
	hk_defer(sizeof(struct callback_head), test_exit);
}

static void test_again(struct work_struct *work)
{
	if (READ_ONCE(hk_recording)) {
		test_probes();
		WRITE_ONCE(calls_are_due, true);
	}
	queue_delayed_work(system_unbound_wq, to_delayed_work(work), SELFTEST_JIFFIES);
}

/* Called in the agent's call before the one that starts the recording. */
void hk_selftest_prepare(void)
{
	set_bit(HK_HOOK_SYS_EXIT, &silent_hooks);
	hk_defer(sizeof(struct callback_head), test_exit);
}

/* Returns a bit for each kind of hook that is not proved to fire. */
int hk_selftest(void)
{
	for (u8 hook = HK_HOOK_RAW_TRACEPOINT; hook <= HK_HOOK_LSM; hook++) {
		WRITE_ONCE(hk_fired[hook], false);
		set_bit(hook, &silent_hooks);
	}
	test_entry();
	test_probes();
	return READ_ONCE(silent_hooks);
}

void hk_selftest_start(void)
{
	static DECLARE_DELAYED_WORK(work, test_again);

	queue_delayed_work(system_unbound_wq, &work, SELFTEST_JIFFIES);
}
