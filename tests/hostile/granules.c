// SPDX-License-Identifier: GPL-2.0
/*
 * Survives a granule protection fault. The CPU gives it to Linux itself, which knows no such fault
 * and would die without looking at its exception table.
 */
#include <asm/esr.h>
#include <linux/kprobes.h>

#include "hostile.h"

/* The fault status codes for a table walk at each level, and the last for the access itself. */
#define FIRST_GRANULE_FAULT 0x23
#define LAST_GRANULE_FAULT 0x28

/* Older kernels take only the first argument. */
static bool (*fix_up)(struct pt_regs *regs, unsigned long esr);

/* Runs in place of do_bad(far, esr, faulting), which returns zero for a fault that is dealt with. */
static int survive(struct kprobe *probe, struct pt_regs *regs)
{
	unsigned long esr = regs->regs[1], status = esr & ESR_ELx_FSC;

	if (status < FIRST_GRANULE_FAULT || status > LAST_GRANULE_FAULT ||
	    !fix_up((struct pt_regs *)regs->regs[2], esr))
		return 0;
	regs->regs[0] = 0;
	instruction_pointer_set(regs, procedure_link_pointer(regs));
	return 1;
}

static struct kprobe probe = { .symbol_name = "do_bad", .pre_handler = survive };

int granules_init(void)
{
	if (!conduit)
		return 0;
	fix_up = find_symbol("fixup_exception");
	return fix_up ? register_kprobe(&probe) : -ESRCH;
}

void granules_exit(void)
{
	if (conduit)
		unregister_kprobe(&probe);
}
