// SPDX-License-Identifier: GPL-2.0 OR MIT
/* When records leave Linux's reach: by the timer, for a critical call, and between generations. */
#include "lane.h"

#include <linux/smp.h>

/* Below this a copy is cheaper than a flip, and leaves the rest of its page in use. */
#define SMALL_SEAL_BYTES SZ_16K
/* The timer flips far sooner, but a few records are not worth a page and every CPU's TLB. */
#define TINY_SEAL_BYTES SZ_1K
#define RETRY_NANOS (20 * NSEC_PER_USEC)

#define GENERATION_BYTES SZ_2M
#define GENERATION_JIFFIES (60 * HZ)
#define LOCK_TRIES 2000

#define for_each_lane(lane)                                        \
	for (u32 number = 0; number < hk_handoff->lanes; number++) \
		if (((lane) = smp_load_acquire(&hk_lanes[number])))

/* The caller holds the lane. Returns the monitor's status. */
int hk_seal(struct hk_lane *lane, u64 flags)
{
	u64 next;
	int status;

	if (lane->position == lane->sealed)
		return HK_STATUS_OK;
	if (!READ_ONCE(hk_recording))
		return HK_STATUS_BAD_STATE;
	status = hk_monitor_seal(lane, flags, &next);
	if (status != HK_STATUS_OK)
		return status;

	/* The rest of a flipped page is no part of the generation's size. */
	lane->generation_start += next - lane->position;
	lane->unconsumed += lane->position - lane->sealed;
	lane->position = lane->sealed = next;
	lane->easy_end = 0;
	lane->speaker = NULL;
	lane->kinds = 0;
	lane->pids = 0;

	/* A copy fills the staging ring and not the lane, so both are watched. */
	if (lane->unconsumed > lane->mask / 4 || hk_room(lane) < (s64)(lane->mask / 4 * 3)) {
		lane->unconsumed = 0;
		hk_worker_wake(true);
	} else {
		hk_worker_wake(false);
	}
	return HK_STATUS_OK;
}

static enum hrtimer_restart on_deadline(struct hrtimer *timer)
{
	struct hk_lane *lane = container_of(timer, struct hk_lane, timer);
	bool tiny, again;

	arch_spin_lock(&lane->lock);
	tiny = lane->position - lane->sealed < TINY_SEAL_BYTES;
	again = hk_seal(lane, tiny ? HK_SEAL_COPY : 0) == HK_STATUS_BUSY;
	lane->timer_armed = again;
	arch_spin_unlock(&lane->lock);
	if (!again)
		return HRTIMER_NORESTART;
	hrtimer_forward_now(timer, RETRY_NANOS);
	return HRTIMER_RESTART;
}

void hk_timer_init(struct hk_lane *lane)
{
	hrtimer_init(&lane->timer, CLOCK_MONOTONIC, HRTIMER_MODE_REL_PINNED_HARD);
	lane->timer.function = on_deadline;
}

/* A timer that is left from before an early seal only makes the next seal early too. */
void hk_timer_arm(struct hk_lane *lane)
{
	u64 nanos = hk_handoff->locked.deadline_nanos;

	if (lane->timer_armed)
		return;
	/* The monitor's own timer then finds nothing left to take, while Linux is well. */
	if (hk_handoff->locked.deadline_owner == HK_OWNER_MONITOR)
		nanos = nanos * 2 / 5;
	lane->timer_armed = true;
	hrtimer_start(&lane->timer, nanos, HRTIMER_MODE_REL_PINNED_HARD);
}

static int seal_from_here(struct hk_lane *lane)
{
	bool flip = lane->cpu == smp_processor_id() &&
		    lane->position - lane->sealed >= SMALL_SEAL_BYTES;

	return hk_seal(lane, flip ? 0 : HK_SEAL_COPY);
}

static int lock_and_seal(struct hk_lane *lane)
{
	unsigned long flags;
	int status;

	local_irq_save(flags);
	arch_spin_lock(&lane->lock);
	status = seal_from_here(lane);
	arch_spin_unlock(&lane->lock);
	local_irq_restore(flags);
	return status;
}

static void seal_on_own_cpu(void *lane)
{
	lock_and_seal(lane);
}

/* Seals what is pending on every CPU. The caller holds no lane, and has interrupts on. */
void hk_seal_everything(void)
{
	struct hk_lane *lane;

	for_each_lane(lane) {
		if (READ_ONCE(lane->position) == READ_ONCE(lane->sealed))
			continue;
		/* The staging ring has no room for a copy, and only its own CPU can flip a lane. */
		if (lock_and_seal(lane) == HK_STATUS_BUSY)
			smp_call_function_single(lane->cpu, seal_on_own_cpu, lane, true);
	}
}

static bool generation_is_due(unsigned long began)
{
	struct hk_lane *lane;
	s64 bytes = 0;

	for_each_lane(lane)
		bytes += READ_ONCE(lane->position) - READ_ONCE(lane->generation_start);
	return bytes >= GENERATION_BYTES ||
	       (bytes > 0 && time_after(jiffies, began + GENERATION_JIFFIES));
}

/*
 * One who holds a lane must not wait long for another: that lane's holder may be waiting for a
 * lock whose owner the first lane's timer has interrupted.
 */
static bool try_lane(struct hk_lane *lane)
{
	for (int tries = 0; tries < LOCK_TRIES; tries++) {
		if (arch_spin_trylock(&lane->lock))
			return true;
		cpu_relax();
	}
	return false;
}

/* Starts a generation if one is due and it can be done at once. The worker asks again soon. */
void hk_advance_generation(void)
{
	static unsigned long began = INITIAL_JIFFIES;
	DECLARE_BITMAP(held, HK_ABI_MAX_CPUS) = {};
	struct hk_lane *lane;
	bool ready = true;

	if (!generation_is_due(began))
		return;
	local_irq_disable();
	for_each_lane(lane) {
		if (ready && try_lane(lane))
			__set_bit(lane->number, held);
		else
			ready = false;
	}
	for_each_lane(lane)
		ready = ready && test_bit(lane->number, held) &&
			seal_from_here(lane) == HK_STATUS_OK;
	ready = ready && hk_monitor_generation();
	for_each_lane(lane) {
		if (!test_bit(lane->number, held))
			continue;
		if (ready) {
			lane->generation++;
			lane->generation_start = lane->position;
			began = jiffies;
		}
		arch_spin_unlock(&lane->lock);
	}
	local_irq_enable();
}
