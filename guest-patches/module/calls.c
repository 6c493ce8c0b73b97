// SPDX-License-Identifier: GPL-2.0 OR MIT
/* The hot path: each system call's entry and exit. */
#include "lane.h"

#include <linux/binfmts.h>
#include <linux/compat.h>
#include <linux/fdtable.h>
#include <linux/file.h>
#include <linux/tracepoint.h>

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

/* Passed by value to inlined functions, so that each ABI gets code of its own. */
struct call {
	const struct pt_regs *regs;
	const struct hk_recipe *recipe;
	u32 number;
	bool arm32;
};

static __always_inline struct call call_of(const struct pt_regs *regs, u32 number, bool arm32)
{
	return (struct call){ regs, recipe_of(number, arm32), number, arm32 };
}

static __always_inline u64 argument(const struct pt_regs *regs, unsigned int index, bool arm32)
{
	/* The result has taken the first one's register. */
	u64 value = index ? regs->regs[index] : regs->orig_x0;

	return arm32 ? (u32)value : value;
}

u64 hk_argument(const struct pt_regs *regs, unsigned int index)
{
	return argument(regs, index, compat_user_mode(regs));
}

static __always_inline u8 call_tag(u8 tag, bool arm32, int slot)
{
	return tag | hk_file_tag(slot) | (arm32 ? HK_TAG_ARM32 : 0);
}

/* Puts the number, the file, and the arguments that differ from those of the call's last time. */
static __always_inline u8 *put_call(struct hk_lane *lane, const struct call call, int slot)
{
	struct hk_history *last = &lane->history[call.number % HK_HISTORY_SLOTS];
	u64 owner = hk_pair(lane->starts << 1 | call.arm32, call.number);
	u32 count = call.recipe->arg_count, changed = 0;
	u8 *mask = hk_put_file(hk_put_number(hk_begin(lane), call.number), slot);
	u8 *at = mask + 1;

	/* Or the compiler works the address out again for each argument. */
	OPTIMIZER_HIDE_VAR(last);
	if (unlikely(last->owner != owner))
		*last = (struct hk_history){ .owner = owner };
#pragma GCC unroll 6
	for (u32 index = 0; index < MAX_ARGS; index++) {
		u64 value, before;

		if (index >= count)
			break;
		value = argument(call.regs, index, call.arm32);
		before = last->args[index];
		if (value == before)
			continue;
		last->args[index] = value;
		at = hk_put_signed(at, value - before);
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
	fd = argument(regs, index, false);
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
static __always_inline bool is_excluded_file(struct hk_lane *lane, const struct call call, int slot)
{
	return unlikely(hk_slot_rules(lane, slot) & HK_RULE_EXCLUDE_PATH) &&
	       names_no_path(call.recipe, call.regs) && call.recipe->fds[1] == HK_NO_ARG &&
	       !(call.recipe->flags & HK_RECIPE_CRITICAL);
}

static __always_inline void record_entry(const struct call call)
{
	const struct hk_recipe *recipe = call.recipe;
	u32 counted = recipe->flags & HK_RECIPE_NEVER_RETURNS ? HK_COUNTED : 0;
	struct hk_lane *lane = hk_open(HK_AS(SYSCALL) | counted, 0);
	int slot;

	if (!lane)
		return;
	slot = slot_of_argument(lane, call.regs, recipe->fds[0]);
	hk_commit(lane, call_tag(HK_RECORD_ENTER, call.arm32, slot), put_call(lane, call, slot));
	if (unlikely(recipe->fds[1] != HK_NO_ARG))
		record_second_file(lane, call.regs, recipe->fds[1]);
	if (is_excluded_file(lane, call, slot))
		hk_record_excluded(lane);
	hk_close(lane);
	/* An exec can do nothing before its arguments are copied, and is sealed with them. */
	if (unlikely(recipe->flags & HK_RECIPE_CRITICAL) && recipe->special != HK_SPECIAL_EXEC)
		hk_seal_everything();
}

static __always_inline void enter(const struct call call)
{
	if (static_branch_unlikely(&hk_watching) && !(call.recipe->flags & HK_RECIPE_EXCLUDED))
		hk_watch_call(call.regs);
	if (!(call.recipe->flags & (HK_RECIPE_QUERY | HK_RECIPE_EXCLUDED)))
		record_entry(call);
}

static noinline void enter_unusual(struct pt_regs *regs)
{
	if (hk_is_skipped_by_tracer(regs))
		*hk_stage(regs) = HK_STAGE_SKIPPED;
	else
		enter(call_of(regs, regs->syscallno, compat_user_mode(regs)));
}

static void on_entry(void *unused, struct pt_regs *regs, long number)
{
	*hk_stage(regs) = HK_STAGE_IN_CALL;
	if (unlikely(compat_user_mode(regs) || (u32)number >= HK_CALLS))
		return enter_unusual(regs);
	enter(call_of(regs, number, false));
}

static __always_inline void close_call(struct hk_lane *lane)
{
	if (unlikely(lane->crowded))
		hk_hold(lane, lane->speaker);
	hk_close(lane);
}

static __always_inline void record_query(const struct call call, long ret)
{
	struct hk_lane *lane = hk_open(HK_AS(SYSCALL) | HK_COUNTED, 0);
	int slot;

	if (!lane)
		return;
	if (unlikely(call.recipe->fds[1] != HK_NO_ARG))
		record_second_file(lane, call.regs, call.recipe->fds[1]);
	slot = slot_of_argument(lane, call.regs, call.recipe->fds[0]);
	if (!is_excluded_file(lane, call, slot))
		hk_commit(lane, call_tag(HK_RECORD_QUERY, call.arm32, slot),
			  hk_put_signed(put_call(lane, call, slot), ret));
	close_call(lane);
}

static __always_inline void record_exit(u32 how, u32 number, bool arm32, long ret, int fd)
{
	struct hk_lane *lane = hk_open(HK_AS(SYSCALL) | HK_FRAGMENT | HK_COUNTED | how, 0);
	int slot;
	u8 *at;

	if (!lane)
		return;
	slot = fd < 0 ? HK_NO_FILE : hk_slot_of_fd(lane, fd);
	at = hk_put_number(hk_begin(lane), number);
	at = hk_put_file(at, slot);
	hk_commit(lane, call_tag(HK_RECORD_EXIT, arm32, slot), hk_put_signed(at, ret));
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
		record_exit(how, HK_UNSET, compat_user_mode(regs), ret, -1);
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

/* Spares most writes a reference. With preemption off, a closed file's inode is still there. */
static __always_inline bool is_regular_file(unsigned int fd)
{
	const struct file *file = files_lookup_fd_raw(current->files, fd);
	const struct inode *inode = file ? READ_ONCE(file->f_inode) : NULL;

	return inode && S_ISREG(inode->i_mode);
}

/* What follows from a call that succeeded, whether or not the call itself is recorded. */
static __always_inline void record_effects(u8 special, const struct pt_regs *regs, long ret)
{
	switch (special) {
	case HK_SPECIAL_WRITE:
	case HK_SPECIAL_WRITE_VECTOR:
		if (is_regular_file(argument(regs, 0, false)))
			hk_record_write(regs, special == HK_SPECIAL_WRITE_VECTOR, ret);
		return;
	case HK_SPECIAL_OPEN:
		return note_opened(ret);
	case HK_SPECIAL_SET_CLOCK:
		return hk_check_clock(true);
	case HK_SPECIAL_MOUNT:
		return hk_mounts_changed();
	}
}

static __always_inline void leave(const struct call call, long ret)
{
	const struct hk_recipe *recipe = call.recipe;
	const u8 flags = recipe->flags;

	if (likely(!(flags & HK_RECIPE_EXCLUDED))) {
		if (unlikely(recipe->texts || (ret < 0 && recipe->paths) ||
			     recipe->special == HK_SPECIAL_SET_GROUPS))
			record_late_subjects(recipe, call.regs, ret);
		if (flags & HK_RECIPE_QUERY)
			return record_query(call, ret);
		if (flags & HK_RECIPE_RETURNS_FD)
			record_exit(0, call.number, call.arm32, ret, ret);
		else
			record_exit(0, call.number, call.arm32, ret, -1);
	}
	if (recipe->special && ret >= 0)
		record_effects(recipe->special, call.regs, ret);
}

static noinline void leave_arm32(const struct pt_regs *regs, long ret)
{
	leave(call_of(regs, regs->syscallno, true), ret);
}

void hk_record_denied(const struct pt_regs *regs, u32 number, u8 by, bool answered)
{
	const struct call call = call_of(regs, number, compat_user_mode(regs));
	long answer = call.arm32 ? (s32)regs->regs[0] : regs->regs[0];
	struct hk_lane *lane;
	int slot;
	u8 *at;

	if (call.recipe->flags & HK_RECIPE_EXCLUDED)
		return;
	if (current->mm)
		hk_record_strings(call.recipe, regs, -EPERM);
	lane = hk_open(HK_AS(SYSCALL) | HK_COUNTED, 0);
	if (!lane)
		return;
	if (call.recipe->fds[1] != HK_NO_ARG)
		record_second_file(lane, regs, call.recipe->fds[1]);
	slot = slot_of_argument(lane, regs, call.recipe->fds[0]);
	if (is_excluded_file(lane, call, slot))
		hk_record_excluded(lane);
	at = hk_put_byte(hk_put_byte(put_call(lane, call, slot), by), answered);
	hk_commit(lane, call_tag(HK_RECORD_DENIED, call.arm32, slot),
		  answered ? hk_put_signed(at, answer) : at);
	close_call(lane);
}

static void on_exit(void *unused, struct pt_regs *regs, long ret)
{
	u64 stage = *hk_stage(regs);

	*hk_stage(regs) = HK_STAGE_RETURNED;
	if (unlikely(stage != HK_STAGE_IN_CALL))
		return hk_call_denied(regs, stage);
	if (unlikely(!in_syscall(regs)))
		return record_nameless_exit(regs, ret, __NR_rt_sigreturn, 0);
	/* The entry was the old program's, so the result is due even if the new one is excluded. */
	if (has_execed(regs))
		return record_nameless_exit(regs, ret, __NR_execve, HK_UNFILTERED);
	if (unlikely(compat_user_mode(regs)))
		return leave_arm32(regs, ret);
	leave(call_of(regs, regs->syscallno, false), ret);
}

static struct tracepoint *entry_point, *exit_point;

static void find_tracepoints(struct tracepoint *point, void *unused)
{
	if (!strcmp(point->name, "sys_enter"))
		entry_point = point;
	else if (!strcmp(point->name, "sys_exit"))
		exit_point = point;
}

/* These two hooks have no eBPF probe, whose way in would add a third to a call's cost. */
int hk_calls_attach(void)
{
	int error;

	for_each_kernel_tracepoint(find_tracepoints, NULL);
	if (!entry_point || !exit_point) {
		pr_err("the kernel has no tracepoints for system calls\n");
		return -ENOENT;
	}
	error = tracepoint_probe_register(entry_point, on_entry, NULL);
	if (error)
		return error;
	error = tracepoint_probe_register(exit_point, on_exit, NULL);
	if (error)
		tracepoint_probe_unregister(entry_point, on_entry, NULL);
	return error;
}

HK_PROBE(1, void, sched_process_fork, struct task_struct *, child)
{
	hk_note_fired(HK_HOOK_RAW_TRACEPOINT);
	if (current->flags & PF_KTHREAD || !READ_ONCE(hk_recording))
		return;
	/* The child starts in user space without passing sys_exit. */
	*hk_stage(task_pt_regs(child)) = HK_STAGE_RETURNED;
	hk_record_target(child);
	hk_selftest_this_call();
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
	struct hk_lane *lane;

	hk_check_killed_in_call();
	hk_check_agent_killed();
	lane = hk_open(HK_AS(SYSCALL), 0);
	if (!lane)
		return;
	hk_commit(lane, HK_RECORD_ENDED, hk_put_number(hk_begin(lane), (u32)task->exit_code));
	hk_close(lane);
}
