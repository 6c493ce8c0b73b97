// SPDX-License-Identifier: GPL-2.0 OR MIT
/* The hot path: each system call's entry and exit. */
#include "lane.h"

#include <linux/binfmts.h>
#include <linux/compat.h>
#include <linux/file.h>

#define MAX_ARGS 6

/* For a number past the table. */
static const struct hk_recipe unknown_call = {
	.arg_count = MAX_ARGS,
	.fds = { HK_NO_ARG, HK_NO_ARG },
};

/* For a thread that is in no call. */
static const struct hk_recipe no_call = { .flags = HK_RECIPE_EXCLUDED };

static __always_inline const struct hk_recipe *recipe_of(u32 number, bool arm32)
{
	return likely(number < HK_CALLS) ? &hk_recipes[arm32][number] : &unknown_call;
}

const struct hk_recipe *hk_current_recipe(void)
{
	const struct pt_regs *regs = current_pt_regs();

	if (current->flags & (PF_KTHREAD | PF_USER_WORKER | PF_EXITING) || !in_syscall(regs))
		return &no_call;
	return recipe_of(regs->syscallno, compat_user_mode(regs));
}

static __always_inline u64 argument(const struct pt_regs *regs, unsigned int index, u64 width)
{
	/* The result has taken the first one's register. */
	return (index ? regs->regs[index] : regs->orig_x0) & width;
}

static __always_inline u64 width_of(const struct pt_regs *regs)
{
	return compat_user_mode(regs) ? U32_MAX : U64_MAX;
}

u64 hk_argument(const struct pt_regs *regs, unsigned int index)
{
	return argument(regs, index, width_of(regs));
}

static __always_inline u8 call_tag(u8 tag, const struct pt_regs *regs, int slot)
{
	return tag | hk_file_tag(slot) | (compat_user_mode(regs) ? HK_TAG_ARM32 : 0);
}

/* Puts the number, the file, and the arguments that differ from those of the call's last time. */
static __always_inline u8 *put_call(struct hk_lane *lane, const struct hk_recipe *recipe,
				    const struct pt_regs *regs, int slot)
{
	u32 number = regs->syscallno, count = recipe->arg_count;
	struct hk_history *last = &lane->history[number % HK_HISTORY_SLOTS];
	u64 owner = hk_pair(lane->starts << 1 | compat_user_mode(regs), number);
	u8 *mask = hk_put_file(hk_put_number(hk_begin(lane), number), slot);
	u64 width = width_of(regs);
	u8 *at = mask + 1;
	u8 changed = 0;

	if (unlikely(last->owner != owner))
		*last = (struct hk_history){ .owner = owner };
#pragma GCC unroll 6
	for (u32 index = 0; index < MAX_ARGS; index++) {
		u64 value;

		if (index >= count)
			break;
		value = argument(regs, index, width);
		if (value == last->args[index])
			continue;
		at = hk_put_signed(at, value - last->args[index]);
		last->args[index] = value;
		changed |= BIT(index);
	}
	*mask = changed;
	return at;
}

static __always_inline int slot_of_argument(struct hk_lane *lane, const struct pt_regs *regs,
					    u8 index)
{
	int fd;

	if (index == HK_NO_ARG)
		return HK_NO_FILE;
	fd = argument(regs, index, U32_MAX);
	return fd < 0 ? HK_NO_FILE : hk_slot_of_fd(lane, fd);
}

static noinline void record_second_file(struct hk_lane *lane, const struct pt_regs *regs, u8 index)
{
	int slot = slot_of_argument(lane, regs, index);

	if (slot >= 0)
		hk_commit(lane, HK_RECORD_DESCRIPTOR,
			  hk_put_byte(hk_put_byte(hk_begin(lane), index), slot));
}

/* futimens is utimensat with a null path. */
static bool names_no_path(const struct hk_recipe *recipe, const struct pt_regs *regs)
{
	return !recipe->paths ||
	       (is_power_of_2(recipe->paths) && !hk_argument(regs, __ffs(recipe->paths)));
}

/* A call is left out by its file only if it has no other subject, and is not critical. */
static __always_inline bool is_excluded_file(struct hk_lane *lane, const struct hk_recipe *recipe,
					const struct pt_regs *regs, int slot)
{
	return unlikely(hk_slot_rules(lane, slot) & HK_RULE_EXCLUDE_PATH) &&
	       names_no_path(recipe, regs) &&
	       recipe->fds[1] == HK_NO_ARG && !(recipe->flags & HK_RECIPE_CRITICAL);
}

static noinline void record_entry(const struct hk_recipe *recipe, const struct pt_regs *regs)
{
	u32 counted = recipe->flags & HK_RECIPE_NEVER_RETURNS ? HK_COUNTED : 0;
	struct hk_lane *lane = hk_open(HK_AS(SYSCALL) | counted, 0);
	int slot;

	if (!lane)
		return;
	slot = slot_of_argument(lane, regs, recipe->fds[0]);
	hk_commit(lane, call_tag(HK_RECORD_ENTER, regs, slot), put_call(lane, recipe, regs, slot));
	if (unlikely(recipe->fds[1] != HK_NO_ARG))
		record_second_file(lane, regs, recipe->fds[1]);
	if (is_excluded_file(lane, recipe, regs, slot))
		hk_record_excluded(lane);
	hk_close(lane);
	/* An exec can do nothing before its arguments are copied, and is sealed with them. */
	if (unlikely(recipe->flags & HK_RECIPE_CRITICAL) && recipe->special != HK_SPECIAL_EXEC)
		hk_seal_everything();
}

HK_PROBE(1, void, sys_enter, const struct pt_regs *, regs)
{
	const struct hk_recipe *recipe = recipe_of(regs->syscallno, compat_user_mode(regs));

	if (static_branch_unlikely(&hk_watching) && !(recipe->flags & HK_RECIPE_EXCLUDED))
		hk_watch_call(regs);
	if (!(recipe->flags & (HK_RECIPE_QUERY | HK_RECIPE_EXCLUDED)))
		record_entry(recipe, regs);
}

static __always_inline void close_call(struct hk_lane *lane)
{
	if (unlikely(lane->crowded))
		hk_hold(lane, lane->speaker);
	hk_close(lane);
}

static noinline void record_query(const struct hk_recipe *recipe, const struct pt_regs *regs,
				  long ret)
{
	struct hk_lane *lane = hk_open(HK_AS(SYSCALL) | HK_COUNTED, 0);
	int slot;

	if (!lane)
		return;
	if (unlikely(recipe->fds[1] != HK_NO_ARG))
		record_second_file(lane, regs, recipe->fds[1]);
	slot = slot_of_argument(lane, regs, recipe->fds[0]);
	if (!is_excluded_file(lane, recipe, regs, slot))
		hk_commit(lane, call_tag(HK_RECORD_QUERY, regs, slot),
			  hk_put_signed(put_call(lane, recipe, regs, slot), ret));
	close_call(lane);
}

static noinline void record_exit(u32 how, u32 number, const struct pt_regs *regs, long ret, int fd)
{
	struct hk_lane *lane = hk_open(HK_AS(SYSCALL) | HK_FRAGMENT | HK_COUNTED | how, 0);
	int slot;
	u8 *at;

	if (!lane)
		return;
	slot = fd < 0 ? HK_NO_FILE : hk_slot_of_fd(lane, fd);
	at = hk_put_number(hk_begin(lane), number);
	at = hk_put_file(at, slot);
	hk_commit(lane, call_tag(HK_RECORD_EXIT, regs, slot), hk_put_signed(at, ret));
	close_call(lane);
}

/*
 * An exec clears every register but keeps the call's number, which means another call if the new
 * program is of the other ABI.
 */
static __always_inline bool has_execed(const struct pt_regs *regs)
{
	u32 number = regs->syscallno;

	return unlikely(!regs->orig_x0) && !regs->regs[8] && !regs->regs[7] &&
	       (recipe_of(number, false)->special == HK_SPECIAL_EXEC ||
		recipe_of(number, true)->special == HK_SPECIAL_EXEC);
}

/* Of a call that has replaced the registers, so that only its entry can name it. */
static noinline void record_nameless_exit(const struct pt_regs *regs, long ret, u32 number, u32 how)
{
	if (!(recipe_of(number, false)->flags & HK_RECIPE_EXCLUDED))
		record_exit(how, HK_UNSET, regs, ret, -1);
}

/* What comes before a call's last record. */
static noinline void record_late_subjects(const struct hk_recipe *recipe,
					  const struct pt_regs *regs, long ret)
{
	if (recipe->special == HK_SPECIAL_SET_GROUPS && !ret)
		hk_record_groups();
	else
		hk_record_strings(recipe, regs, ret);
}

static noinline void note_opened(unsigned int fd)
{
	CLASS(fd, opened)(fd);

	if (!fd_empty(opened) && fd_file(opened)->f_mode & FMODE_WRITER)
		hk_hash_forget(file_inode(fd_file(opened)));
}

/* What follows from a call, whether or not the call itself is recorded. */
static noinline void record_effects(u8 special, const struct pt_regs *regs, long ret)
{
	if (ret < 0)
		return;
	switch (special) {
	case HK_SPECIAL_WRITE:
	case HK_SPECIAL_WRITE_VECTOR:
		return hk_record_write(regs, special == HK_SPECIAL_WRITE_VECTOR, ret);
	case HK_SPECIAL_OPEN:
		return note_opened(ret);
	case HK_SPECIAL_SET_CLOCK:
		return hk_check_clock(true);
	case HK_SPECIAL_MOUNT:
		return hk_mounts_changed();
	}
}

HK_PROBE(2, void, sys_exit, const struct pt_regs *, regs, long, ret)
{
	u32 number = regs->syscallno;
	const struct hk_recipe *recipe = recipe_of(number, compat_user_mode(regs));

	if (unlikely(!in_syscall(regs)))
		return record_nameless_exit(regs, ret, __NR_rt_sigreturn, 0);
	/* The entry was the old program's, so the result is due even if the new one is excluded. */
	if (has_execed(regs))
		return record_nameless_exit(regs, ret, __NR_execve, HK_UNFILTERED);

	if (likely(!(recipe->flags & HK_RECIPE_EXCLUDED))) {
		if (unlikely(recipe->texts || (recipe->paths && ret < 0) ||
			     recipe->special == HK_SPECIAL_SET_GROUPS))
			record_late_subjects(recipe, regs, ret);
		if (recipe->flags & HK_RECIPE_QUERY)
			return record_query(recipe, regs, ret);
		record_exit(0, number, regs, ret, recipe->flags & HK_RECIPE_RETURNS_FD ? ret : -1);
	}
	if (recipe->special)
		record_effects(recipe->special, regs, ret);
}

HK_PROBE(1, void, sched_process_fork, struct task_struct *, child)
{
	hk_record_target(child);
}

HK_PROBE(1, void, sched_process_exec, pid_t, old_tid)
{
	struct hk_lane *lane;

	if (old_tid == current->pid)
		return;
	lane = hk_open(HK_AS(SYSCALL) | HK_UNFILTERED, 0);
	if (!lane)
		return;
	hk_commit(lane, HK_RECORD_RENUMBERED, hk_put_number(hk_begin(lane), old_tid));
	hk_close(lane);
}

HK_PROBE(1, void, sched_process_exit, struct task_struct *, task)
{
	struct hk_lane *lane = hk_open(HK_AS(SYSCALL), 0);

	if (!lane)
		return;
	hk_commit(lane, HK_RECORD_ENDED, hk_put_number(hk_begin(lane), (u32)task->exit_code));
	hk_close(lane);
}
