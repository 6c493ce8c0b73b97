// SPDX-License-Identifier: GPL-2.0 OR MIT
/* The machine's own events: the start, clock steps, gaps, shutdown and panic. */
#include "lane.h"

#include <linux/math64.h>
#include <linux/panic_notifier.h>
#include <linux/pid_namespace.h>
#include <linux/reboot.h>
#include <linux/utsname.h>

/* Less is the slewing of a second or two. */
#define CLOCK_STEP_NANOS (2 * NSEC_PER_MSEC)
/* Less is rounding, and following it could turn the order of two records' times. */
#define CLOCK_DRIFT_NANOS (20 * NSEC_PER_USEC)
#define LONGEST_GAP_JIFFIES (3600 * HZ)
#define MAX_SYSTEM_TEXT_BYTES 1024

/* Unix time less the monitor's, in nanoseconds. */
s64 hk_wall_offset __read_mostly;

static atomic64_t lost[HK_GAP_PROBE_SKIPPED + 1];

static void put_system(struct hk_lane *lane, u8 event, s64 value, const char *text)
{
	u8 *at = hk_put_byte(hk_begin(lane), event);

	at = hk_put_signed(at, value);
	at = hk_put_bytes(at, text, strnlen(text, MAX_SYSTEM_TEXT_BYTES));
	hk_commit(lane, HK_RECORD_SYSTEM, at);
}

void hk_record_system(u8 event, s64 value, const char *text, u32 how)
{
	struct hk_lane *lane = hk_open(HK_AS(SYSTEM) | HK_COUNTED | HK_UNFILTERED | how, 0);

	if (!lane)
		return;
	/* Without this, the reader would blame the thread that recorded last on this CPU. */
	if (how & HK_ANONYMOUS) {
		lane->speaker = NULL;
		hk_commit(lane, HK_RECORD_SWITCH, hk_put_number(hk_begin(lane), 0));
	}
	put_system(lane, event, value, text);
	hk_close(lane);
}

static s64 measure_wall_offset(void)
{
	struct system_time_snapshot now;
	u64 ticks;

	/* One reading gives both clocks, so a stall cannot look like a step. */
	ktime_get_snapshot(&now);
	ticks = now.cs_id == CSID_ARM_ARCH_COUNTER ? now.cycles - hk_clock.origin : hk_ticks();
	return now.real - mul_u64_u64_shr(ticks, hk_clock.scale, 32);
}

/* Follows the wall clock, and records a step as the current thread's or as nobody's. */
void hk_check_clock(bool by_current)
{
	s64 old = READ_ONCE(hk_wall_offset), new = measure_wall_offset();
	bool stepped = abs(new - old) >= CLOCK_STEP_NANOS;

	if (abs(new - old) < CLOCK_DRIFT_NANOS || !READ_ONCE(hk_recording))
		return;
	/* What is pending happened by the old clock. */
	if (stepped)
		hk_seal_everything();
	if (try_cmpxchg(&hk_wall_offset, &old, new) && stepped)
		hk_record_system(HK_SYSTEM_CLOCK_STEP, new - old, "",
				 by_current ? 0 : HK_ANONYMOUS);
}

void hk_count_lost(u8 cause, u64 count)
{
	atomic64_add(count, &lost[cause]);
}

static bool record_gap(u8 cause)
{
	struct hk_lane *lane;
	u64 count;

	if (!atomic64_read(&lost[cause]))
		return false;
	lane = hk_open(HK_AS(GAP) | HK_ANONYMOUS | HK_VITAL, 0);
	if (!lane)
		return false;
	count = atomic64_xchg(&lost[cause], 0);
	if (count)
		hk_commit(lane, HK_RECORD_GAP,
			  hk_put_number(hk_put_byte(hk_begin(lane), cause), count));
	hk_close(lane);
	return true;
}

/* While the disk is full, each gap takes from its reserve, so they come ever more seldom. */
void hk_record_gaps(bool now)
{
	static unsigned long last, pause;
	bool recorded = false;

	if (hk_space() < HK_SPACE_BLOCK)
		pause = 0;
	if (!now && pause && time_before(jiffies, last + pause))
		return;
	for (u8 cause = 0; cause < ARRAY_SIZE(lost); cause++)
		recorded |= record_gap(cause);
	if (recorded) {
		last = jiffies;
		pause = clamp_t(unsigned long, 2 * pause, HZ, LONGEST_GAP_JIFFIES);
	}
}

static int on_shutdown(struct notifier_block *block, unsigned long how, void *command)
{
	const char *name = how == SYS_POWER_OFF ? "power_off" : how == SYS_HALT ? "halt" : "reboot";

	if (!READ_ONCE(hk_recording))
		return NOTIFY_DONE;
	hk_count_skipped_probes();
	hk_record_gaps(true);
	hk_record_system(HK_SYSTEM_SHUTDOWN, 0, name, HK_VITAL);
	hk_seal_everything();
	/* The monitor sees no halt or kexec, nor a power-off or reset that goes through a PMIC. */
	hk_monitor_drain();
	return NOTIFY_DONE;
}

/* The other CPUs have stopped wherever they were, so the monitor takes their lanes itself. */
static int on_panic(struct notifier_block *block, unsigned long unused, void *message)
{
	struct hk_lane *lane = this_cpu_read(hk_own_lane);

	if (!READ_ONCE(hk_recording))
		return NOTIFY_DONE;
	/* Writing may wake the worker or set a timer, whose locks a stopped CPU may hold. */
	if (!arch_spin_is_locked(&lane->lock)) {
		lane->timer_armed = true;
		hk_worker_mute();
		hk_record_gaps(true);
		hk_record_system(HK_SYSTEM_PANIC, 0, message, HK_ANONYMOUS | HK_VITAL);
	}
	hk_monitor_drain();
	return NOTIFY_DONE;
}

static void record_found(struct task_struct *task)
{
	struct hk_lane *lane;

	/* With this lock and an address space, the task keeps all that its description reads. */
	task_lock(task);
	lane = task->mm ? hk_open_for(task, HK_AS(SYSTEM) | HK_COUNTED, 0) : NULL;
	if (lane) {
		put_system(lane, HK_SYSTEM_PROCESS_FOUND, 0, "");
		hk_close(lane);
	}
	task_unlock(task);
}

/* Begins recording. */
void hk_system_start(void)
{
	static struct notifier_block shutdown = { .notifier_call = on_shutdown };
	static struct notifier_block panic = { .notifier_call = on_panic };
	struct task_struct *task;

	hk_wall_offset = measure_wall_offset();
	register_reboot_notifier(&shutdown);
	hk_watch_addresses();
	atomic_notifier_chain_register(&panic_notifier_list, &panic);
	smp_store_release(&hk_recording, true);

	hk_record_system(HK_SYSTEM_COLLECTOR_STARTED, 0, init_utsname()->release,
			 HK_ANONYMOUS | HK_VITAL);
	guard(rcu)();
	for_each_process(task)
		record_found(task);
}
