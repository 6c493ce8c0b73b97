// SPDX-License-Identifier: GPL-2.0 OR MIT
/* The thread that lends the daemon's consumer its time, and does what is due once a second. */
#include "hitchhiker.h"

#include <linux/kthread.h>

#define FIRST_POLL_NANOS (100 * NSEC_PER_USEC)
#define LONGEST_POLL_NANOS (2 * NSEC_PER_MSEC)

enum { NEWS_SEALED, NEWS_URGENT };

static unsigned long news;
static struct task_struct *worker;
static bool worker_has_run;

bool hk_is_worker(const struct task_struct *task)
{
	return task == worker;
}

/* Returns whether the worker has had a CPU since this was last asked. */
bool hk_worker_has_run(void)
{
	return xchg(&worker_has_run, false);
}

/* Has the consumer run at once, or else in good time for the durability lag. */
void hk_worker_wake(bool urgent)
{
	int bit = urgent ? NEWS_URGENT : NEWS_SEALED;

	if (!test_bit(bit, &news) && !test_and_set_bit(bit, &news))
		wake_up_process(worker);
}

/* From now on, hk_worker_wake() finds its news told already. For a panic. */
void hk_worker_mute(void)
{
	WRITE_ONCE(news, BIT(NEWS_SEALED) | BIT(NEWS_URGENT));
}

/* Runs the consumer once, and returns when to run it again. */
static ktime_t consume(u64 *poll_nanos)
{
	u64 idle_nanos;
	u64 outcome = hk_run_daemon(HK_CONTEXT_CONSUMER, 0, &idle_nanos);

	hk_advance_generation();
	hk_release_held();
	if (outcome != HK_OUTCOME_INTERRUPTED)
		hk_consumer_has_run();
	switch (outcome) {
	case HK_OUTCOME_MORE:
		*poll_nanos = 0;
		fallthrough;
	case HK_OUTCOME_INTERRUPTED:
		return 0;
	case HK_OUTCOME_WAITING:
	case HK_OUTCOME_BUSY:
		*poll_nanos = clamp_t(u64, *poll_nanos * 3 / 2, FIRST_POLL_NANOS,
				      LONGEST_POLL_NANOS);
		return ktime_add_ns(ktime_get(), *poll_nanos);
	default:
		*poll_nanos = 0;
		return outcome == HK_OUTCOME_IDLE && idle_nanos ?
			       ktime_add_ns(ktime_get(), idle_nanos) : KTIME_MAX;
	}
}

/* Returns whether the consumer has work. */
static bool beat(void)
{
	hk_check_clock(false);
	hk_count_skipped_probes();
	hk_check_agent_frozen();
	hk_record_gaps(false);
	hk_users_refresh();
	return hk_monitor_heartbeat();
}

static int work(void *unused)
{
	/* Each entry to the daemon has a price, so seals wait for company. */
	u64 batch_nanos = hk_handoff->locked.durability_nanos / 4;
	ktime_t next_run = KTIME_MAX, next_beat = 0;
	u64 poll_nanos = 0;

	/* The kernel then lets nobody change this thread's CPUs or its cgroup. */
	current->flags |= PF_NO_SETAFFINITY;
	while (!kthread_should_stop()) {
		unsigned long seen = READ_ONCE(news);
		ktime_t now = ktime_get(), wake;

		WRITE_ONCE(worker_has_run, true);
		if (now >= next_beat) {
			next_beat = ktime_add_ms(now, HK_HEARTBEAT_MILLIS);
			if (READ_ONCE(hk_recording) && beat())
				next_run = now;
			hk_release_held();
		}
		if (seen & BIT(NEWS_URGENT))
			next_run = now;
		else if (seen & BIT(NEWS_SEALED))
			next_run = min(next_run, (ktime_t)ktime_add_ns(now, batch_nanos));

		if (now >= next_run) {
			xchg(&news, 0);
			next_run = consume(&poll_nanos);
			cond_resched();
			continue;
		}
		wake = min(next_run, next_beat);
		set_current_state(TASK_IDLE);
		if (READ_ONCE(news) == seen)
			schedule_hrtimeout(&wake, HRTIMER_MODE_ABS);
		__set_current_state(TASK_RUNNING);
	}
	return 0;
}

int hk_worker_init(void)
{
	worker = kthread_run(work, NULL, "hitchhiker");
	return PTR_ERR_OR_ZERO(worker);
}

/* Puts it ahead of every ordinary producer, or a busy machine would miss the durability lag. */
void hk_worker_prioritize(void)
{
	sched_set_fifo_low(worker);
}

void hk_worker_exit(void)
{
	kthread_stop(worker);
}
