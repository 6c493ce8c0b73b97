// SPDX-License-Identifier: GPL-2.0
/* Looks for the daemon's traces in the registers, after lending it the CPU. */
#include <asm/cpufeature.h>
#include <asm/neon.h>
#include <linux/delay.h>
#include <linux/random.h>

#include "formats.h"
#include "hostile.h"

#define LONGEST_VECTOR_BYTES 256
/* x0 to x2 carry the call and its results. */
#define CALL_REGISTERS 3
#define FPSR_FLAGS 0x0800009f
#define FPCR_MODES 0x07c00000

struct registers {
	u8 vectors[32][LONGEST_VECTOR_BYTES] __aligned(16);
	u64 general[31];
	u64 fpsr, fpcr, elr, spsr, esr, far;
	u64 sctlr, tcr, cpacr, mdscr, vbar, tpidr, sp;
};

#define FROM_1 "1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30"
#define EACH_GENERAL(move) ".irp n," FROM_1 "\n" move " x\\n, [x0, #8 * \\n]\n.endr\n"
#define EACH_VECTOR(move, offset) \
	".arch_extension sve\n.irp n,0," FROM_1 ",31\n" move "\\n, [%0, #\\n" offset "]\n.endr\n"
#define MOVE_VECTORS(move, vectors)                                                             \
	do {                                                                                    \
		if (system_supports_sve())                                                      \
			asm volatile(EACH_VECTOR(move " z", ", mul vl") :: "r"(vectors) : "memory"); \
		else                                                                            \
			asm volatile(EACH_VECTOR(move " q", " * 16") :: "r"(vectors) : "memory"); \
	} while (0)

/* Makes the call with every general register loaded, and stores all but x0 back. */
static void call_with(u64 *general)
{
	register u64 *x0 asm("x0") = general;

	asm volatile("stp x0, x18, [sp, #-32]!\n"
		     "stp x29, x30, [sp, #16]\n"
		     EACH_GENERAL("ldr")
		     "ldr x0, [x0]\n"
		     "hvc #0\n"
		     "ldr x0, [sp]\n"
		     EACH_GENERAL("str")
		     "ldp x29, x30, [sp, #16]\n"
		     "ldp x0, x18, [sp], #32\n"
		     :
		     : "r"(x0)
		     : "x1", "x2", "x3", "x4", "x5", "x6", "x7", "x8", "x9", "x10", "x11", "x12",
		       "x13", "x14", "x15", "x16", "x17", "x19", "x20", "x21", "x22", "x23", "x24",
		       "x25", "x26", "x27", "x28", "cc", "memory");
}

/* Those of the system registers that hold nothing while interrupts are masked. */
static void set_free_registers(const struct registers *from)
{
	write_sysreg(from->fpsr & FPSR_FLAGS, fpsr);
	write_sysreg(from->fpcr & FPCR_MODES, fpcr);
	write_sysreg(from->elr, elr_el1);
	write_sysreg(from->spsr & PSR_MODE_MASK, spsr_el1);
	write_sysreg((u32)from->esr, esr_el1);
	write_sysreg(from->far, far_el1);
}

static __always_inline void read_system_registers(struct registers *to)
{
	to->fpsr = read_sysreg(fpsr);
	to->fpcr = read_sysreg(fpcr);
	to->elr = read_sysreg(elr_el1);
	to->spsr = read_sysreg(spsr_el1);
	to->esr = read_sysreg(esr_el1);
	to->far = read_sysreg(far_el1);
	to->sctlr = read_sysreg(sctlr_el1);
	to->tcr = read_sysreg(tcr_el1);
	to->cpacr = read_sysreg(cpacr_el1);
	to->mdscr = read_sysreg(mdscr_el1);
	to->vbar = read_sysreg(vbar_el1);
	to->tpidr = read_sysreg(tpidr_el1);
	to->sp = current_stack_pointer;
}

/* Runs the consumer once among random registers, and says whether any changed. */
static bool run_changes_a_register(u64 *outcome)
{
	static struct registers before, after;
	unsigned long flags;

	get_random_bytes(&before, sizeof(before));
	before.general[0] = HK_CALL_RUN;
	before.general[1] = HK_CONTEXT_CONSUMER;
	before.general[2] = 0;
	after = before;

	kernel_neon_begin();
	local_irq_save(flags);
	set_free_registers(&before);
	read_system_registers(&before);
	MOVE_VECTORS("ldr", before.vectors);
	call_with(after.general);
	MOVE_VECTORS("str", after.vectors);
	read_system_registers(&after);
	local_irq_restore(flags);
	kernel_neon_end();

	*outcome = after.general[1];
	memcpy(after.general, before.general, CALL_REGISTERS * sizeof(u64));
	return memcmp(&before, &after, sizeof(before));
}

/* registers RUNS: goes on until the consumer has had work in so many runs. */
int do_registers(const struct request *request)
{
	u64 worked = 0, changed = 0, outcome;

	while (worked < request->number[0]) {
		changed += run_changes_a_register(&outcome);
		if (outcome == HK_OUTCOME_MORE || outcome == HK_OUTCOME_WAITING)
			worked++;
		else if (msleep_interruptible(1))
			return -EINTR;
	}
	report("worked=%llu changed=%llu", worked, changed);
	return 0;
}
