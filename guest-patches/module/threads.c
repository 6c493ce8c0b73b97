// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Clocks, timers, the worker, and the ways to wait and to put work off. */
#include "hitchhiker.h"

#include <linux/hrtimer.h>
#include <linux/kprobes.h>
#include <linux/task_work.h>
#include <linux/workqueue.h>

#include <asm/arch_timer.h>

#if !SINCE(6, 13)
#define hrtimer_setup(timer, act, clock, mode) (hrtimer_init(timer, clock, mode), (timer)->function = act)
#endif
#if !SINCE(6, 17)
#define system_dfl_wq system_unbound_wq
#endif

struct deadline {
	struct hrtimer timer;
	/* The timer moves when this CPU goes off line. */
	u32 cpu;
};

struct task_struct *hk_worker;
struct wait_queue_head hk_queues[HK_QUEUES];
static DEFINE_PER_CPU(struct deadline, deadlines);
static struct hrtimer watchdog;
static struct delayed_work jobs[HK_JOBS];
static typeof(task_work_add) *add_task_work __ro_after_init;

u64 hk_stable_counter(void)
{
	guard(preempt)();
	return __arch_counter_get_cntvct_stable();
}

/* One reading gives both clocks, so a stall cannot look like a step. */
s64 hk_wall_clock(u64 *counter)
{
	struct system_time_snapshot now;
#if SINCE(7, 2)
	s64 real = (ktime_get_snapshot_id(CLOCK_REALTIME, &now), now.systime);
#else
	s64 real = (ktime_get_snapshot(&now), now.real);
#endif

	*counter = now.cs_id == CSID_ARM_ARCH_COUNTER ? now.cycles : hk_stable_counter();
	return real;
}

static enum hrtimer_restart on_timer(struct hrtimer *timer)
{
	u64 nanos = timer == &watchdog ? hk_on_watchdog() :
					 hk_on_deadline(container_of(timer, struct deadline, timer)->cpu);

	if (!nanos)
		return HRTIMER_NORESTART;
	hrtimer_forward_now(timer, nanos);
	return HRTIMER_RESTART;
}

void hk_arm_timer(u64 nanos)
{
	hrtimer_start(&this_cpu_ptr(&deadlines)->timer, nanos, HRTIMER_MODE_REL_PINNED_HARD);
}

void hk_seal_on(u32 cpu)
{
	smp_call_function_single(cpu, hk_seal_own_lane, NULL, true);
}

/* Also puts the worker ahead of every ordinary producer, or a busy machine would miss the lag. */
void hk_start_watchdog(u64 nanos)
{
	sched_set_fifo_low(hk_worker);
	hrtimer_start(&watchdog, nanos, HRTIMER_MODE_REL_PINNED_HARD);
}

void hk_wake_worker(void)
{
	wake_up_process(hk_worker);
}

void hk_sleep_worker(const u32 *word, u32 seen, u64 until)
{
	ktime_t wake = until;

	set_current_state(TASK_IDLE);
	if (READ_ONCE(*word) == seen)
		schedule_hrtimeout(&wake, HRTIMER_MODE_ABS);
	__set_current_state(TASK_RUNNING);
}

bool hk_is_worker(const struct task_struct *task)
{
	return task == hk_worker;
}

/* Returns false if the thread has been killed. */
bool hk_yield(void)
{
	cond_resched();
	return !fatal_signal_pending(current);
}

/* Zero milliseconds are for ever. Returns whether the wait is over, and was not cut short. */
bool hk_wait(u32 queue, u32 state, u32 millis, bool (*is_over)(void *), void *argument)
{
	long left = millis ? msecs_to_jiffies(millis) : MAX_SCHEDULE_TIMEOUT;
	DEFINE_WAIT(entry);
	bool over;

	for (;;) {
		prepare_to_wait(&hk_queues[queue], &entry, state);
		over = is_over(argument);
		if (over || !left || signal_pending_state(state, current))
			break;
		left = schedule_timeout(left);
	}
	finish_wait(&hk_queues[queue], &entry);
	return over;
}

/* A real-time kernel's watchdog cannot do this, but there the worker follows soon. */
void hk_wake(u32 queue)
{
	if (wq_has_sleeper(&hk_queues[queue]) && hk_may_lock())
		wake_up_all(&hk_queues[queue]);
}

static void run_job(struct work_struct *work)
{
	hk_run_job(to_delayed_work(work) - jobs);
}

void hk_schedule_job(u32 job, u32 millis)
{
	mod_delayed_work(system_dfl_wq, &jobs[job], msecs_to_jiffies(millis));
}

void hk_finish_job(u32 job)
{
	flush_delayed_work(&jobs[job]);
}

int hk_add_task_work(struct task_struct *task, struct callback_head *head)
{
	init_task_work(head, hk_run_deferred);
	return add_task_work(task, head, TWA_RESUME);
}

int hk_threads_init(void)
{
	/* Only patched kernels export this function. A kprobe that is never armed finds it in all. */
	struct kprobe finder = { .symbol_name = "task_work_add", .flags = KPROBE_FLAG_DISABLED };
	int cpu, error = register_kprobe(&finder);

	if (error)
		return error;
	add_task_work = (void *)finder.addr;
	unregister_kprobe(&finder);
	if (WARN_ON(hk_job_count() > HK_JOBS))
		return -EINVAL;
	for_each_possible_cpu(cpu) {
		per_cpu(deadlines, cpu).cpu = cpu;
		hrtimer_setup(&per_cpu(deadlines, cpu).timer, on_timer, CLOCK_MONOTONIC,
			      HRTIMER_MODE_REL_PINNED_HARD);
	}
	hrtimer_setup(&watchdog, on_timer, CLOCK_MONOTONIC, HRTIMER_MODE_REL_PINNED_HARD);
	for (int queue = 0; queue < HK_QUEUES; queue++)
		init_waitqueue_head(&hk_queues[queue]);
	for (int job = 0; job < HK_JOBS; job++)
		INIT_DELAYED_WORK(&jobs[job], run_job);
	return 0;
}
