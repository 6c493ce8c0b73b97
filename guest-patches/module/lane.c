// SPDX-License-Identifier: GPL-2.0 OR MIT
/* The lanes, and the part of the writer that is off the hot path. */
#include "lane.h"

#include <linux/cpuhotplug.h>
#include <linux/slab.h>

DEFINE_PER_CPU(struct hk_lane *, hk_own_lane);
struct hk_lane *hk_lanes[HK_ABI_MAX_CPUS];
bool hk_seal_each_record __read_mostly;

static int hotplug_state;

/* Runs on each CPU as it comes online, before any task can. */
static int claim_lane(unsigned int cpu)
{
	struct hk_lane *lane;
	u64 position;
	int number;

	if (per_cpu(hk_own_lane, cpu))
		return 0;
	number = hk_monitor_lane(&position);
	if (number < 0)
		return number;
	lane = kvzalloc_node(sizeof(*lane), GFP_KERNEL, cpu_to_node(cpu));
	if (!lane)
		return -ENOMEM;

	lane->lock = (arch_spinlock_t)__ARCH_SPIN_LOCK_UNLOCKED;
	lane->number = number;
	lane->cpu = cpu;
	lane->counter_has_erratum = has_erratum_handler(read_cntvct_el0);
	lane->ring = hk_pool + number * hk_handoff->lane_bytes;
	lane->mask = hk_handoff->lane_bytes - 1;
	lane->position = lane->sealed = lane->generation_start = position;
	lane->generation = 1;
	hk_timer_init(lane);
	per_cpu(hk_own_lane, cpu) = lane;
	smp_store_release(&hk_lanes[number], lane);
	return 0;
}

static void free_lanes(void)
{
	for (int number = 0; number < HK_ABI_MAX_CPUS; number++)
		kvfree(hk_lanes[number]);
}

int hk_lanes_init(void)
{
	hk_seal_each_record = hk_handoff->locked.policy == HK_POLICY_SYNC;
	hotplug_state = cpuhp_setup_state(CPUHP_AP_ONLINE_DYN, "hitchhiker", claim_lane, NULL);
	if (hotplug_state >= 0)
		return 0;
	free_lanes();
	return hotplug_state;
}

void hk_lanes_exit(void)
{
	cpuhp_remove_state(hotplug_state);
	free_lanes();
}

static bool is_excluded_thread(const struct hk_thread *thread)
{
	return thread && thread->rules & HK_RULE_EXCLUDE_PROGRAM;
}

static bool may_write_when_full(const struct task_struct *task, const struct hk_thread *thread,
				u32 how, u64 space)
{
	if (how & HK_VITAL)
		return true;
	/* A thread that is about to be held adds one call, for which the store keeps room. */
	return space == HK_SPACE_BLOCK && thread && !hk_is_never_held(task, thread);
}

static bool make_room(struct hk_lane *lane, u32 size)
{
	/* Each piece of a text has a length of two bytes. */
	s64 needed = HK_OPEN_BYTES + size + size / 512;

	if (lane->position - lane->sealed + size >= HK_BATCH_BYTES)
		hk_seal(lane, 0);
	return hk_room(lane) >= needed + HK_ABI_PAGE_BYTES &&
	       lane->position - lane->sealed + needed <= HK_SEAL_MAX_BYTES;
}

static void record_start(struct hk_lane *lane)
{
	u8 *at = hk_begin(lane);

	at = hk_put_byte(at, HK_RECORD_VERSION);
	at = hk_put_number(at, hk_clock.scale);
	at = hk_put_number(at, lane->counter - hk_clock.origin);
	lane->elapsed = 0;
	hk_commit(lane, HK_RECORD_START, at);
	lane->starts++;
}

/* Like hk_open(), for any task that cannot go away meanwhile, or for none. */
struct hk_lane *hk_open_for(struct task_struct *task, u32 how, u32 size)
{
	struct hk_thread *thread;
	struct hk_lane *lane;
	u64 waiting_since = 0;
	bool full, waited = false;
	u64 space;

	for (;;) {
		lane = hk_lock_own();
		if (!READ_ONCE(hk_recording))
			goto refuse;
		thread = task ? hk_identify(lane, task) : NULL;
		if (is_excluded_thread(thread) && !(how & HK_UNFILTERED))
			goto refuse;

		space = hk_space();
		full = space >= HK_SPACE_BLOCK;
		if (full && !may_write_when_full(task, thread, how, space))
			goto lose;
		if (make_room(lane, size))
			break;
		lane->hopeless |= waited;
		if (full || lane->hopeless)
			goto lose;
		hk_unlock(lane);
		hk_worker_wake(true);
		waited = !hk_run_for_room(&waiting_since);
	}

	lane->hopeless = false;
	lane->crowded = space == HK_SPACE_BLOCK || hk_past_high_water(lane);
	lane->kinds |= (u16)how;
	hk_read_clock(lane);
	if (lane->position == lane->sealed) {
		record_start(lane);
		hk_timer_arm(lane);
	}
	if (thread && thread != lane->speaker)
		hk_introduce(lane, thread, task);
	/* In these cases each record comes this way, and so is weighed by itself. */
	if (full || lane->crowded || is_excluded_thread(lane->speaker))
		lane->easy_end = 0;
	else
		lane->easy_end = lane->sealed + HK_BATCH_BYTES;
	return lane;

lose:
	if (how & HK_COUNTED)
		hk_count_lost(full ? HK_GAP_DISK_FULL : HK_GAP_POOL_FULL, 1);
	/* Hold the thread all the same, or it would lose all its later calls too. */
	if (task == current && how & HK_COUNTED &&
	    (!full || may_write_when_full(task, thread, 0, space)))
		hk_hold(lane, thread);
refuse:
	hk_unlock(lane);
	return NULL;
}

/* Moves the fields in the scratch to the ring, and returns where further ones go. */
static u8 *spill(struct hk_lane *lane, u8 *at)
{
	u8 *fields = lane->scratch + 1;
	u64 offset = (lane->position + 1 + lane->spilled) & lane->mask;
	size_t len = at - fields;
	size_t before_wrap = min_t(size_t, len, lane->mask + 1 - offset);

	memcpy(lane->ring + offset, fields, before_wrap);
	memcpy(lane->ring, fields + before_wrap, len - before_wrap);
	lane->spilled += len;
	return fields;
}

void hk_commit_scratch(struct hk_lane *lane, u8 tag, u8 *at)
{
	spill(lane, at);
	/* As in hk_commit(). */
	smp_store_release(&lane->ring[lane->position & lane->mask], tag);
	lane->position += 1 + lane->spilled;
	lane->spilled = 0;
}

/* For a record from hk_begin_long(). It stops at a page that is absent, leaving the rest. */
u8 *hk_put_pieces(struct hk_lane *lane, u8 *at, struct iov_iter *bytes)
{
	pagefault_disable();
	while (iov_iter_count(bytes)) {
		size_t len = min_t(size_t, iov_iter_count(bytes), HK_MAX_PIECE_BYTES);
		u8 *piece = hk_put_number(at, len);

		if (_copy_from_iter(piece, len, bytes) != len)
			break;
		at = spill(lane, piece + len);
	}
	pagefault_enable();
	return hk_put_byte(at, 0);
}

u8 *hk_put_text(struct hk_lane *lane, u8 *at, struct iov_iter *text, u8 flags)
{
	if (flags & HK_TEXT_OMITTED)
		return hk_put_byte(hk_put_byte(at, 0), HK_TEXT_OMITTED);
	at = hk_put_pieces(lane, at, text);
	return hk_put_byte(at, flags | (iov_iter_count(text) ? HK_TEXT_TRUNCATED : 0));
}
