// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Calls that the kernel never ran. For one that seccomp stops, the kernel skips the sys_enter
 * tracepoint but still reaches sys_exit, with whatever is in the result's register.
 */
#include "lane.h"

#include <linux/seccomp.h>

/* The kernel keeps this name private. It is the mode of a thread that seccomp is killing. */
#define HK_SECCOMP_MODE_DEAD (SECCOMP_MODE_FILTER + 1)

/* The number that the program passed, which a tracer overwrites in `syscallno` to skip a call. */
static int number_passed(const struct pt_regs *regs)
{
	return regs->regs[compat_user_mode(regs) ? 7 : 8];
}

bool hk_is_skipped_by_tracer(const struct pt_regs *regs)
{
	return !in_syscall(regs) && number_passed(regs) != NO_SYSCALL;
}

/* Called at the exit of a call whose entry was not seen. */
noinline void hk_call_denied(const struct pt_regs *regs, u64 stage)
{
	bool by_seccomp = current->seccomp.mode && stage != HK_STAGE_SKIPPED &&
			  !test_thread_flag(TIF_SYSCALL_EMU);
	/* A trap or a kill leaves the first argument in place, and a tracer may answer later. */
	bool answered = by_seccomp && in_syscall(regs) &&
			!(task_sigpending(current) && regs->regs[0] == regs->orig_x0);

	hk_record_denied(regs, in_syscall(regs) ? regs->syscallno : number_passed(regs),
			 by_seccomp ? HK_DENIER_SECCOMP : HK_DENIER_PTRACE, answered);
}

/* Strict mode and SECCOMP_RET_KILL_THREAD end the thread inside its call, so no exit comes. */
void hk_check_killed_in_call(void)
{
	const struct pt_regs *regs = current_pt_regs();

	if (current->seccomp.mode == HK_SECCOMP_MODE_DEAD && in_syscall(regs))
		hk_record_denied(regs, regs->syscallno, HK_DENIER_SECCOMP, false);
}
