// SPDX-License-Identifier: GPL-2.0 OR MIT
/* The kernel's switches that recording depends on: the function tracer, the audit and timers. */
#include "lane.h"

#include <linux/ftrace.h>
#include <linux/reboot.h>

/* An emergency restart, such as sysrq's, tells no reboot notifier. */
static void on_emergency_restart(unsigned long ip, unsigned long caller, struct ftrace_ops *ops,
				 struct ftrace_regs *regs)
{
	if (READ_ONCE(hk_recording))
		hk_monitor_drain();
}

/*
 * Every probe but those on tracepoints is called through ftrace. The kernel refuses to set
 * kernel.ftrace_enabled to 0 while ftrace has a permanent user, which this registers.
 */
int hk_pin_ftrace(void)
{
	static struct ftrace_ops user = {
		.func = on_emergency_restart,
		.flags = FTRACE_OPS_FL_PERMANENT,
	};
	int error;

	if (user.flags & FTRACE_OPS_FL_ENABLED)
		return 0;
	error = ftrace_set_filter_ip(&user, (unsigned long)emergency_restart, false, true) ?:
			register_ftrace_function(&user);
	if (error)
		pr_err("cannot keep the function tracer on: error %d\n", error);
	return error;
}

HK_PROBE(2, void, proc_sys_write, const struct kiocb *, write, ssize_t, result)
{
	if (result == -EBUSY && !strcmp(file_dentry(write->ki_filp)->d_name.name, "ftrace_enabled"))
		hk_record_tamper("disable_ftrace");
}

/* Records what was switched off before recording began. */
void hk_switches_start(u32 found)
{
	if (found & HK_FOUND_FTRACE_OFF)
		hk_record_finding("ftrace_was_off");
	if (found & HK_FOUND_AUDIT_OFF)
		hk_record_finding("audit_off");
	/* With highres=off the seal timer fires only at a tick, which is later than the deadline. */
	if (hrtimer_resolution > hk_handoff->locked.deadline_nanos) {
		WRITE_ONCE(hk_seal_each_record, true);
		hk_record_finding("coarse_timers");
	}
}
