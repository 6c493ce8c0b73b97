// SPDX-License-Identifier: GPL-2.0
/* Looks for the daemon's traces in the registers, after lending it the CPU. */
#include <asm/neon.h>
#include <linux/delay.h>
#include <linux/random.h>

#include "formats.h"
#include "hostile.h"

struct registers {
	u64 simd[64];
	/* x4 to x28, but for x18. */
	u64 general[24];
};

#define GENERAL "4,5,6,7,8,9,10,11,12,13,14,15,16,17,19,20,21,22,23,24,25,26,27,28"
#define SIMD "0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31"
#define EACH(move)                                               \
	".irp n," SIMD "\n" move " q\\n, [x3], #16\n.endr\n"     \
	".irp n," GENERAL "\n" move " x\\n, [x3], #8\n.endr\n"

/* Runs the consumer with `registers` loaded, stores them back, and returns the outcome. */
static u64 run_consumer(struct registers *registers)
{
	register u64 x0 asm("x0") = HK_CALL_RUN;
	register u64 x1 asm("x1") = HK_CONTEXT_CONSUMER;
	register u64 x2 asm("x2") = 0;
	register void *x3 asm("x3") = registers;

	asm volatile("str x3, [sp, #-16]!\n"
		     EACH("ldr")
		     "hvc #0\n"
		     "ldr x3, [sp], #16\n"
		     EACH("str")
		     : "+r"(x0), "+r"(x1), "+r"(x2), "+r"(x3)
		     :
		     : "x4", "x5", "x6", "x7", "x8", "x9", "x10", "x11", "x12", "x13", "x14", "x15",
		       "x16", "x17", "x19", "x20", "x21", "x22", "x23", "x24", "x25", "x26", "x27",
		       "x28", "cc", "memory");
	return x1;
}

/* registers RUNS: goes on until the consumer has had work in so many runs. */
int do_registers(const struct request *request)
{
	static struct registers before, after;
	u64 worked = 0, changed = 0, outcome;

	while (worked < request->number[0]) {
		get_random_bytes(&before, sizeof(before));
		after = before;
		kernel_neon_begin();
		outcome = run_consumer(&after);
		kernel_neon_end();
		changed += !!memcmp(&before, &after, sizeof(before));
		if (outcome == HK_OUTCOME_MORE || outcome == HK_OUTCOME_WAITING)
			worked++;
		else if (msleep_interruptible(1))
			return -EINTR;
	}
	report("worked=%llu changed=%llu", worked, changed);
	return 0;
}
