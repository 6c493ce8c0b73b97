// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Keeps the worker's work going. Root cannot lower its priority or confine it, and if real-time
 * tasks leave it no CPU, a timer interrupt does what cannot wait.
 */
#include "lane.h"

#define WATCHDOG_NANOS (HK_HEARTBEAT_MILLIS * NSEC_PER_MSEC)
/* The worker runs at least once a heartbeat, so one period without it can be chance. */
#define STAND_IN_AFTER_NANOS (2 * WATCHDOG_NANOS)
#define STAND_IN_NANOS (5 * NSEC_PER_MSEC)
#define ALARM_AFTER_NANOS (5 * WATCHDOG_NANOS)

static void stand_in_for_worker(void)
{
	u64 idle_nanos;

	hk_record_gaps(false);
	hk_monitor_heartbeat();
	hk_run_daemon(HK_CONTEXT_CONSUMER, HK_RUN_ATOMIC, &idle_nanos);
	hk_release_held();
}

static enum hrtimer_restart on_watchdog(struct hrtimer *timer)
{
	/* Periods are summed, so a pause of the whole machine does not count as starvation. */
	static u64 starved, period;

	starved = hk_worker_has_run() || !READ_ONCE(hk_recording) ? 0 : starved + period;
	if (starved == ALARM_AFTER_NANOS)
		hk_record_finding("worker_starved");
	period = starved < STAND_IN_AFTER_NANOS ? WATCHDOG_NANOS : STAND_IN_NANOS;
	if (starved >= STAND_IN_AFTER_NANOS)
		stand_in_for_worker();
	hrtimer_forward_now(timer, period);
	return HRTIMER_RESTART;
}

void hk_watchdog_start(void)
{
	static struct hrtimer timer;

	hrtimer_init(&timer, CLOCK_MONOTONIC, HRTIMER_MODE_REL_PINNED_HARD);
	timer.function = on_watchdog;
	hrtimer_start(&timer, WATCHDOG_NANOS, HRTIMER_MODE_REL_PINNED_HARD);
}

HK_PROBE(1, long, task_setscheduler, struct task_struct *, target)
{
	if (!READ_ONCE(hk_recording) || !hk_is_worker(target))
		return false;
	hk_record_tamper("reschedule_worker");
	return true;
}

/* The kernel refuses these moves itself, before any security hook, so the probes only record. */
static void note_move(pid_t number)
{
	guard(rcu)();
	if (hk_is_worker(pid_task(find_vpid(number), PIDTYPE_PID)))
		hk_record_tamper("confine_worker");
}

HK_PROBE(1, void, sched_setaffinity, pid_t, number)
{
	note_move(number);
}

HK_PROBE(1, void, cgroup_procs_write_start, const char *, number)
{
	note_move(simple_strtol(skip_spaces(number), NULL, 0));
}
