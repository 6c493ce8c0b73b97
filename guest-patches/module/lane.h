/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/*
 * The writer. Records are written between hk_open() and hk_close(), which hold the CPU's lane with
 * interrupts off, so nothing nests and nothing may sleep:
 *
 *	lane = hk_open(HK_AS(APP), 0);
 *	at = hk_begin(lane);
 *	at = hk_put_number(at, 7);
 *	hk_commit(lane, HK_RECORD_..., at);
 *	hk_close(lane);
 */
#ifndef HK_LANE_H
#define HK_LANE_H

#include "hitchhiker.h"

#include <linux/hrtimer.h>
#include <linux/sizes.h>

/* The longest record but for those that hold pieces: a thread with its three paths. */
#define HK_RECORD_BYTES SZ_16K
/* What one hk_open() may write beyond its size: a thread, three files and two names. */
#define HK_OPEN_BYTES (3 * SZ_16K)
/* This much is sealed without waiting for the timer. */
#define HK_BATCH_BYTES SZ_64K

#define HK_THREAD_SLOTS 256
#define HK_FILE_SLOT_BITS 8

/* In place of a slot. */
#define HK_NO_FILE (-1)

/* How to open a lane: a kind, and the flags below. */
#define HK_AS(kind) BIT(HK_KIND_##kind)
/* This completes a call or an event, so that its loss counts in a gap. */
#define HK_COUNTED BIT(16)
/* Written even for a thread that the settings exclude. */
#define HK_UNFILTERED BIT(17)
/* Written even when the disk is full. */
#define HK_VITAL BIT(18)
/* Of no thread. */
#define HK_ANONYMOUS BIT(19)
/* Of a call whose entry or query has the thread's description, so this needs only its id. */
#define HK_FRAGMENT BIT(20)

/* All that a thread's description depends on, in whole words so that it compares quickly. */
struct hk_identity {
	u64 words[17];
};

/* The words that name a thread for good. */
enum { HK_TID, HK_STARTED };

struct hk_thread {
	struct hk_identity identity;
	/* In which it was last described. */
	u32 generation;
	u16 rules;
};

struct hk_file_key {
	u64 words[7];
};

struct hk_file {
	struct hk_file_key key;
	u32 generation;
	u16 rules;
};

/* The arguments that a call had last. */
struct hk_history {
	u64 owner;
	u64 args[6];
} __aligned(64);

struct hk_lane {
	/* Other CPUs take it only for critical calls and generations, so its line stays here. */
	arch_spinlock_t lock;
	u16 kinds;
	/* Past the high-water mark, or the disk is full: producers are to be held. */
	bool crowded;
	bool timer_armed;
	bool counter_has_erratum;
	unsigned long irq_flags;
	u8 *ring;
	u64 mask;
	u64 position;
	/* Below this, writing needs no check of room, start or timer. A seal clears it. */
	u64 easy_end;
	/* The thread that the reader takes the next record to be of. */
	struct hk_thread *speaker;
	u64 pids;
	/* The CPU's counter at the last record, and the ticks from there to the next. */
	u64 counter, elapsed;
	/* Where the record under way is being built, and how much of it has left the scratch. */
	u8 *record;
	u32 spilled;
	/* Counts from 1, so that a slot of zeros is never current. */
	u32 generation;
	u64 starts;
	u64 sealed;
	u64 generation_start;
	/* Bytes sealed since this lane last hurried the worker. */
	u64 unconsumed;
	u32 number;
	int cpu;
	/* Running the daemon made no room, so do not wait for it again until there is some. */
	bool hopeless;
	struct hrtimer timer;

	struct hk_history history[HK_HISTORY_SLOTS];
	struct hk_thread threads[HK_THREAD_SLOTS];
	struct hk_file files[1 << HK_FILE_SLOT_BITS];
	/* For a record that may wrap round the ring. */
	u8 scratch[HK_RECORD_BYTES];
	/* For hk_host_path(). */
	char path[HK_MAX_PATH_BYTES];
	/* For a string from user memory. */
	char string[HK_MAX_PATH_BYTES];
};

DECLARE_PER_CPU(struct hk_lane *, hk_own_lane);
extern struct hk_lane *hk_lanes[HK_ABI_MAX_CPUS];
extern bool hk_seal_each_record;

/* lane.c */
int hk_lanes_init(void);
void hk_lanes_exit(void);
struct hk_lane *hk_open_for(struct task_struct *task, u32 how, u32 size);
u8 *hk_put_pieces(struct hk_lane *lane, u8 *at, struct iov_iter *bytes);
u8 *hk_put_text(struct hk_lane *lane, u8 *at, struct iov_iter *text, u8 flags);
void hk_commit_scratch(struct hk_lane *lane, u8 tag, u8 *at);

/* seal.c */
void hk_timer_init(struct hk_lane *lane);
void hk_timer_arm(struct hk_lane *lane);
int hk_seal(struct hk_lane *lane, u64 flags);

/* threads.c */
struct hk_thread *hk_identify(struct hk_lane *lane, struct task_struct *task);
bool hk_is_unchanged(const struct hk_thread *thread);
void hk_introduce(struct hk_lane *lane, struct hk_thread *thread, struct task_struct *task);

/* files.c: each hk_slot_of_ describes if need be, and returns a slot or HK_NO_FILE. */
int hk_slot_of_path(struct hk_lane *lane, const struct path *path);
int hk_slot_of_socket(struct hk_lane *lane, struct socket *socket);
int hk_slot_of_file(struct hk_lane *lane, struct file *file);
int hk_slot_of_fd(struct hk_lane *lane, unsigned int fd);
u16 hk_rules_of_path(struct hk_lane *lane, const struct path *path);
u8 *hk_put_address(u8 *at, const void *address, int len);

static __always_inline u64 hk_pair(u32 high, u32 low)
{
	return (u64)high << 32 | low;
}

/* In the summary of a seal. */
static inline u64 hk_pid_bit(const struct task_struct *task)
{
	return BIT_ULL((u32)task->tgid % BITS_PER_TYPE(u64));
}

static inline u16 hk_slot_rules(const struct hk_lane *lane, int slot)
{
	return slot < 0 ? 0 : lane->files[slot].rules;
}

/* Bytes that the monitor lets this lane write. */
static inline s64 hk_room(const struct hk_lane *lane)
{
	return smp_load_acquire(&hk_handoff->limits[lane->number]) - READ_ONCE(lane->position);
}

static inline bool hk_past_high_water(const struct hk_lane *lane)
{
	return hk_room(lane) < (s64)(lane->mask / 2);
}

static __always_inline struct hk_lane *hk_lock_own(void)
{
	struct hk_lane *lane;
	unsigned long flags;

	local_irq_save(flags);
	lane = __this_cpu_read(hk_own_lane);
	arch_spin_lock(&lane->lock);
	lane->irq_flags = flags;
	return lane;
}

static __always_inline void hk_unlock(struct hk_lane *lane)
{
	unsigned long flags = lane->irq_flags;

	arch_spin_unlock(&lane->lock);
	local_irq_restore(flags);
}

static __always_inline void hk_read_clock(struct hk_lane *lane)
{
	u64 now = unlikely(lane->counter_has_erratum) ? __arch_counter_get_cntvct_stable() :
							arch_timer_read_cntvct_el0();

	lane->elapsed = now - lane->counter;
	lane->counter = now;
}

/* Whether the reader takes the next record to be the current thread's, as it is now. */
static __always_inline bool hk_is_speaker(const struct hk_lane *lane, u32 how)
{
	const struct hk_thread *speaker = lane->speaker;

	return speaker && speaker->identity.words[HK_TID] == current->pid &&
	       (how & HK_FRAGMENT || hk_is_unchanged(speaker));
}

/*
 * Makes room for HK_OPEN_BYTES and `size` more, and says that the current thread speaks. Returns
 * NULL if nothing is to be written. This is hk_open_for(), less all that is seldom needed.
 */
static __always_inline struct hk_lane *hk_open(u32 how, u32 size)
{
	struct hk_lane *lane = hk_lock_own();

	if (likely(lane->position + size < lane->easy_end && READ_ONCE(hk_recording) &&
		   !(how & HK_ANONYMOUS) && hk_is_speaker(lane, how))) {
		lane->kinds |= (u16)how;
		hk_read_clock(lane);
		return lane;
	}
	hk_unlock(lane);
	return hk_open_for(how & HK_ANONYMOUS ? NULL : current, how, size);
}

static __always_inline void hk_close(struct hk_lane *lane)
{
	if (unlikely(hk_seal_each_record))
		hk_seal(lane, HK_SEAL_COPY);
	hk_unlock(lane);
}

static __always_inline u8 *hk_put_byte(u8 *at, u8 byte)
{
	*at = byte;
	return at + 1;
}

static __always_inline u8 *hk_put_number(u8 *at, u64 number)
{
	for (; unlikely(number >= 0x80); number >>= 7)
		*at++ = number | 0x80;
	return hk_put_byte(at, number);
}

static __always_inline u8 *hk_put_signed(u8 *at, s64 number)
{
	return hk_put_number(at, ((u64)number << 1) ^ (number >> 63));
}

static inline u8 *hk_put_bytes(u8 *at, const void *bytes, size_t len)
{
	at = hk_put_number(at, len);
	memcpy(at, bytes, len);
	return at + len;
}

/* Puts a slot that may be absent. The record's tag takes hk_file_tag() of the same. */
static __always_inline u8 *hk_put_file(u8 *at, int slot)
{
	return slot < 0 ? at : hk_put_byte(at, slot);
}

static __always_inline u8 hk_file_tag(int slot)
{
	return slot < 0 ? 0 : HK_TAG_FILE;
}

/* Begins a record in the scratch, as one that holds pieces must be. */
static __always_inline u8 *hk_begin_long(struct hk_lane *lane)
{
	lane->record = lane->scratch;
	return lane->scratch + 1;
}

/* Returns where the record's fields go: straight into the pool, unless it might wrap. */
static __always_inline u8 *hk_begin(struct hk_lane *lane)
{
	u64 offset = lane->position & lane->mask;

	if (unlikely(offset + HK_RECORD_BYTES > lane->mask))
		return hk_begin_long(lane);
	lane->record = lane->ring + offset;
	return lane->record + 1;
}

static __always_inline void hk_commit(struct hk_lane *lane, u8 tag, u8 *at)
{
	u8 *record = lane->record;

	at = hk_put_number(at, lane->elapsed + 1);
	lane->elapsed = 0;
	if (unlikely(record == lane->scratch))
		return hk_commit_scratch(lane, tag, at);
	/* The monitor may copy the lane at any moment: one that sees the tag must see the rest. */
	smp_store_release(record, tag);
	lane->position += at - record;
}

#endif
