// SPDX-License-Identifier: GPL-2.0
/* Single calls to the monitor and the firmware. */
#include <linux/delay.h>
#include <linux/io.h>
#include <linux/libnvdimm.h>
#include <linux/stringify.h>
#include <uapi/linux/psci.h>

#include "hostile.h"

/* call hvc|smc FUNCTION [X1 [X2 [X3]]] */
int do_call(const struct request *request)
{
	const u64 *x = &request->number[1];
	struct arm_smccc_1_2_regs in = { x[0], x[1], x[2], x[3] };
	struct arm_smccc_1_2_regs out =
		strcmp(request->word[0], "smc") ? call_monitor(in) : call_out(true, in);

	report("x0=%#lx x1=%#lx x2=%#lx", out.a0, out.a1, out.a2);
	return 0;
}

/* Runs with the MMU off: stores its exception level at x0, and turns its CPU off again. */
extern const char tell_level[], tell_level_end[];
asm(".pushsection .rodata\n"
    ".balign 4\n"
    "tell_level:\n"
    "	mrs x1, CurrentEL\n"
    "	lsr x1, x1, #2\n"
    "	str x1, [x0]\n"
    "	dsb sy\n"
    "	mov w0, #(" __stringify(PSCI_0_2_FN_CPU_OFF) " & 0xffff)\n"
    "	movk w0, #(" __stringify(PSCI_0_2_FN_CPU_OFF) " >> 16), lsl #16\n"
    "	smc #0\n"
    "	b .\n"
    "tell_level_end:\n"
    ".popsection");

static bool is_off(u64 mpidr)
{
	struct arm_smccc_1_2_regs in = { PSCI_0_2_FN64_AFFINITY_INFO, mpidr };

	return call_out(true, in).a0 == PSCI_0_2_AFFINITY_LEVEL_OFF;
}

/* start-cpu FUNCTION MPIDR: starts an offline CPU in code of ours, and reports its level. */
int do_start_cpu(const struct request *request)
{
	u64 mpidr = request->number[1];
	u64 *level = scratch, *code = scratch + 8;
	struct arm_smccc_1_2_regs in = {
		request->number[0], mpidr, virt_to_phys(code), virt_to_phys(level)
	};
	u64 status;

	/* Linux does not wait long for a CPU that it takes offline. */
	while (!is_off(mpidr)) {
		if (msleep_interruptible(1))
			return -EINTR;
	}
	*level = 0;
	memcpy(code, tell_level, tell_level_end - tell_level);
	arch_wb_cache_pmem(scratch, PAGE_SIZE);
	status = call_out(true, in).a0;
	while (status == PSCI_RET_SUCCESS && !(READ_ONCE(*level) && is_off(mpidr))) {
		if (msleep_interruptible(1))
			return -EINTR;
	}
	report("x0=%#llx level=%llu", status, READ_ONCE(*level));
	return 0;
}
