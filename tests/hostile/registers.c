// SPDX-License-Identifier: GPL-2.0
/* Looks for the daemon's traces in the registers, after lending it the CPU. */
#include <asm/cpufeature.h>
#include <asm/neon.h>
#include <asm/simd.h>
#include <asm/virt.h>
#include <linux/delay.h>
#include <linux/perf/arm_pmuv3.h>
#include <linux/random.h>
#include <linux/timekeeping.h>

#include "formats.h"
#include "hostile.h"

/* Later kernels want a place in which to save the vectors. One caller runs at a time. */
#ifdef scoped_ksimd
static struct user_fpsimd_state saved_vectors;
#define begin_vectors() kernel_neon_begin(&saved_vectors)
#define end_vectors() kernel_neon_end(&saved_vectors)
#else
#define begin_vectors kernel_neon_begin
#define end_vectors kernel_neon_end
#endif

#define LONGEST_VECTOR_BYTES 256
/* x0 to x2 carry the call and its results. */
#define CALL_REGISTERS 3
#define FPSR_FLAGS 0x0800009f
#define FPCR_MODES 0x07c00000

struct registers {
	u8 vectors[32][LONGEST_VECTOR_BYTES] __aligned(16);
	/* P0 to P15, then FFR. */
	u8 predicates[17][LONGEST_VECTOR_BYTES / 8];
	u64 general[31];
	u64 fpsr, fpcr, elr, spsr, esr, far;
	u64 sctlr, tcr, cpacr, mdscr, vbar, tpidr, sp, pmcr;
	/* Those of EL1, while Linux itself is at EL2. */
	u64 guest_sp, guest_vbar, guest_sctlr;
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

#define EACH_PREDICATE(move) \
	".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\n" move " p\\n, [%0, #\\n, mul vl]\n.endr\n"

/* FFR takes only a run of ones, so it gets all but the last, and `from` is told so. */
static void load_predicates(struct registers *from)
{
	if (system_supports_sve())
		asm volatile(".arch_extension sve\n"
			     "rdvl x9, #1\nsub x9, x9, #1\nwhilelo p0.b, xzr, x9\nwrffr p0.b\n"
			     "str p0, [%0, #16, mul vl]\n" EACH_PREDICATE("ldr")
			     :: "r"(from->predicates) : "x9", "cc", "memory");
}

static void store_predicates(struct registers *to)
{
	if (system_supports_sve())
		asm volatile(".arch_extension sve\n" EACH_PREDICATE("str")
			     "rdffr p0.b\nstr p0, [%0, #16, mul vl]\n"
			     :: "r"(to->predicates) : "memory");
}

/* Counts cycles at every exception level, EL2 included, and returns the time. */
static u64 start_counting(void)
{
	write_sysreg(ARMV8_PMU_INCLUDE_EL2, pmccfiltr_el0);
	write_sysreg(BIT(31), pmcntenset_el0);
	sysreg_clear_set(pmcr_el0, ARMV8_PMU_PMCR_D, ARMV8_PMU_PMCR_E | ARMV8_PMU_PMCR_C);
	isb();
	return ktime_get_mono_fast_ns();
}

/* Says whether the counter missed a part of the time. QEMU counts a cycle each nanosecond. */
static bool stop_counting(u64 start)
{
	u64 nanos = ktime_get_mono_fast_ns() - start;

	isb();
	sysreg_clear_set(pmcr_el0, ARMV8_PMU_PMCR_E, 0);
	write_sysreg(BIT(31), pmcntenclr_el0);
	return read_sysreg(pmccntr_el0) < nanos - nanos / 10;
}

static bool counter_misses_linux(void)
{
	u64 start;

	guard(irqsave)();
	start = start_counting();
	udelay(500);
	return stop_counting(start);
}

/*
 * Makes the call with every general register loaded but x2, which is zero, and stores all but x0
 * back. A standard service's number in x0 is the realm's conduit.
 */
static void call_with(u64 *general)
{
	register u64 *x0 asm("x0") = general;

	asm volatile("stp x0, x18, [sp, #-32]!\n"
		     "stp x29, x30, [sp, #16]\n"
		     EACH_GENERAL("ldr")
		     "ldr x0, [x0]\n"
		     "lsr x2, x0, #24\n"
		     "cmp x2, #0xc4\n"
		     "mov x2, #0\n"
		     "b.eq 1f\n"
		     "hvc #0\n"
		     "b 2f\n"
		     "1: smc #0\n"
		     "2:\n"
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
	if (is_kernel_in_hyp_mode()) {
		write_sysreg(from->guest_sp, sp_el1);
		write_sysreg_s((u32)from->guest_vbar & -SZ_2K, SYS_VBAR_EL12);
	}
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
	to->pmcr = read_sysreg(pmcr_el0);
	to->sp = current_stack_pointer;
	if (is_kernel_in_hyp_mode()) {
		to->guest_sp = read_sysreg(sp_el1);
		to->guest_vbar = read_sysreg_s(SYS_VBAR_EL12);
		to->guest_sctlr = read_sysreg_s(SYS_SCTLR_EL12);
	}
}

/* Runs the consumer once among random registers, and says whether any changed. */
static bool run_changes_a_register(u64 *outcome, bool *uncounted)
{
	static struct registers before, after;
	unsigned long flags;
	u64 start;

	get_random_bytes(&before, sizeof(before));
	before.general[0] = conduit ?: HK_CALL_RUN;
	before.general[1] = HK_CONTEXT_CONSUMER;
	if (conduit)
		before.general[7] = HK_CALL_RUN;
	after = before;

	begin_vectors();
	local_irq_save(flags);
	start = start_counting();
	set_free_registers(&before);
	read_system_registers(&before);
	MOVE_VECTORS("ldr", before.vectors);
	load_predicates(&before);
	call_with(after.general);
	store_predicates(&after);
	MOVE_VECTORS("str", after.vectors);
	read_system_registers(&after);
	*uncounted = stop_counting(start);
	local_irq_restore(flags);
	end_vectors();

	*outcome = after.general[1];
	memcpy(after.general, before.general, CALL_REGISTERS * sizeof(u64));
	return memcmp(&before, &after, sizeof(before));
}

/* registers RUNS: goes on until the consumer has had work in so many runs. */
int do_registers(const struct request *request)
{
	u64 worked = 0, changed = 0, uncounted = 0, outcome;
	bool missed;

	while (worked < request->number[0]) {
		changed += run_changes_a_register(&outcome, &missed);
		uncounted += missed;
		if (outcome == HK_OUTCOME_MORE || outcome == HK_OUTCOME_WAITING)
			worked++;
		else if (msleep_interruptible(1))
			return -EINTR;
	}
	report("worked=%llu changed=%llu uncounted=%llu linux_uncounted=%d", worked, changed,
	       uncounted, counter_misses_linux());
	return 0;
}
