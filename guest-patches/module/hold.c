// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Back-pressure: a producer sleeps on its way back to user space, where it holds no lock. */
#include "lane.h"

#include <linux/slab.h>
#include <linux/task_work.h>
#include <linux/wait.h>

/* Long enough for a slow disk, and short enough not to look like a lockup. */
#define RUN_FOR_ROOM_NANOS (2ULL * NSEC_PER_SEC)

struct hold {
	struct callback_head head;
	struct hk_lane *lane;
	bool for_disk;
};

static DECLARE_WAIT_QUEUE_HEAD(held);

/*
 * Has `work` run when the current thread next leaves the kernel, and returns its argument: `size`
 * bytes that start with the callback_head, for the caller to fill and for `work` to free.
 */
void *hk_defer(size_t size, task_work_func_t work)
{
	struct callback_head *head = kzalloc(size, GFP_ATOMIC | __GFP_NOWARN);

	if (!head)
		return NULL;
	init_task_work(head, work);
	if (!task_work_add(current, head, TWA_RESUME))
		return head;
	kfree(head);
	return NULL;
}

static bool may_go_on(const struct hk_lane *lane, bool for_disk)
{
	u64 space = hk_space();

	if (!READ_ONCE(hk_recording) || space == HK_SPACE_DROP_NEW)
		return true;
	return space == HK_SPACE_BLOCK ? !for_disk : !hk_past_high_water(lane);
}

static void wait_for(const struct hk_lane *lane, bool for_disk)
{
	if (may_go_on(lane, for_disk))
		return;
	hk_worker_wake(true);
	wait_event_state(held, may_go_on(lane, for_disk), (TASK_KILLABLE | TASK_FREEZABLE));
}

static void sleep_held(struct callback_head *head)
{
	struct hold *hold = container_of(head, struct hold, head);

	if (!(current->flags & PF_EXITING))
		wait_for(hold->lane, hold->for_disk);
	kfree(hold);
}

/* Holds the current thread until the lane has room, and the disk too unless it is exempt. */
void hk_hold(struct hk_lane *lane, const struct hk_thread *thread)
{
	struct hold *hold = hk_defer(sizeof(*hold), sleep_held);

	if (!hold)
		return;
	hold->lane = lane;
	hold->for_disk = !hk_is_never_held(current, thread);
}

/* For one who may sleep and has a long record to write. */
void hk_wait_for_room(void)
{
	if (!hk_is_agent(current))
		wait_for(this_cpu_read(hk_own_lane), false);
}

void hk_release_held(void)
{
	if (wq_has_sleeper(&held))
		wake_up_all(&held);
}

/*
 * The last resort of one who cannot sleep and finds no room: a step of the consumer. `since` starts
 * as zero. Returns false when it is time to give up.
 */
bool hk_run_for_room(u64 *since)
{
	u64 now = ktime_get_mono_fast_ns(), idle_nanos;
	u64 outcome = hk_run_daemon(HK_CONTEXT_CONSUMER, HK_RUN_ATOMIC, &idle_nanos);

	if (!*since)
		*since = now;
	return outcome != HK_OUTCOME_DEAD && now - *since < RUN_FOR_ROOM_NANOS;
}
