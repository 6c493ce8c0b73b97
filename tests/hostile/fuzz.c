// SPDX-License-Identifier: GPL-2.0
/* Seeded random hypercalls and SMCs, from two CPUs at once. */
#include <linux/io.h>
#include <linux/prandom.h>
#include <linux/sched.h>
#include <linux/workqueue.h>
#include <uapi/linux/psci.h>

#include "formats.h"
#include "hostile.h"

#define CPUS 2
/* What is left of a function id without the bits that choose among its forms. */
#define FAMILY(function) ((u32)(function) & ~(PSCI_0_2_64BIT | ARM_SMCCC_1_3_SVE_HINT))
#define PSCI_SYSTEM_OFF2 PSCI_0_2_FN(21)

struct fuzzer {
	struct work_struct work;
	struct rnd_state random;
	u64 calls, made, accepted;
};

static u32 below(struct fuzzer *fuzzer, u32 bound)
{
	return prandom_u32_state(&fuzzer->random) % bound;
}

static u64 any(struct fuzzer *fuzzer)
{
	u64 high = prandom_u32_state(&fuzzer->random);

	return high << 32 | prandom_u32_state(&fuzzer->random);
}

static bool ends_the_machine(u64 function)
{
	switch (FAMILY(function)) {
	case PSCI_0_2_FN_CPU_OFF:
	case PSCI_0_2_FN_SYSTEM_OFF:
	case PSCI_0_2_FN_SYSTEM_RESET:
	case PSCI_1_1_FN_SYSTEM_RESET2:
	case PSCI_SYSTEM_OFF2:
		return true;
	}
	return false;
}

/* These take up to milliseconds, so they are drawn less often. */
static bool is_slow(u64 function)
{
	switch (FAMILY(function)) {
	case FAMILY(HK_CALL_REGISTER):
	case FAMILY(HK_CALL_GENERATION):
	case FAMILY(HK_CALL_RUN):
	case FAMILY(HK_CALL_DRAIN):
	case PSCI_0_2_FN_CPU_SUSPEND:
		return true;
	}
	return false;
}

static u64 any_function(struct fuzzer *fuzzer)
{
	switch (below(fuzzer, 8)) {
	case 0 ... 3:
		return HK_CALL_VERSION + below(fuzzer, 10);
	case 4:
		/* Where the daemon's own calls are. */
		return HK_CALL_VERSION + below(fuzzer, 256);
	case 5:
		return PSCI_0_2_FN(below(fuzzer, 32)) | (below(fuzzer, 2) ? PSCI_0_2_64BIT : 0);
	case 6:
		/* The first functions of every owner and calling convention. */
		return below(fuzzer, 256) << 24 | below(fuzzer, 256);
	default:
		return any(fuzzer);
	}
}

/* Most values are close to valid ones, or the monitor's first check would refuse them all. */
static u64 any_argument(struct fuzzer *fuzzer, u64 position)
{
	switch (below(fuzzer, 8)) {
	case 0 ... 2:
		return below(fuzzer, 3);
	case 3:
		return position + below(fuzzer, 2 * PAGE_SIZE) - PAGE_SIZE;
	case 4:
		return BIT_ULL(below(fuzzer, 64)) - below(fuzzer, 2);
	case 5:
		return -(u64)below(fuzzer, 3) << below(fuzzer, 32);
	case 6:
		return virt_to_phys(scratch) + ((u64)below(fuzzer, 1 << 20) << PAGE_SHIFT) - SZ_2G;
	default:
		return any(fuzzer);
	}
}

static void fuzz(struct work_struct *work)
{
	struct fuzzer *fuzzer = container_of(work, struct fuzzer, work);
	u64 position = 0;

	while (fuzzer->made < fuzzer->calls) {
		struct arm_smccc_1_2_regs in = { any_function(fuzzer) }, out;
		bool is_ours = FAMILY(in.a0) >> 8 == FAMILY(HK_CALL_VERSION) >> 8;
		/* One call in eight takes the wrong conduit. */
		bool smc = is_ours == !below(fuzzer, 8);

		if (ends_the_machine(in.a0) || (is_slow(in.a0) && below(fuzzer, 256)))
			continue;
		in.a1 = any_argument(fuzzer, position);
		in.a2 = any_argument(fuzzer, position);
		in.a3 = any_argument(fuzzer, position);
		in.a4 = any_argument(fuzzer, position);
		in.a5 = any_argument(fuzzer, position);
		in.a6 = any_argument(fuzzer, position);
		out = smc ? call_out(true, in) : call_monitor(in);
		if (in.a0 == HK_CALL_LANE && !out.a0)
			position = out.a2;
		fuzzer->accepted += (s32)out.a0 >= 0;
		fuzzer->made++;
		cond_resched();
	}
}

/* fuzz SEED CALLS */
int do_fuzz(const struct request *request)
{
	static struct fuzzer fuzzers[CPUS];
	u64 made = 0, accepted = 0;

	/* A random CPU_ON would start an offline CPU at a random address. */
	if (num_online_cpus() < CPUS || num_online_cpus() < num_present_cpus())
		return -ENODEV;
	for (int cpu = 0; cpu < CPUS; cpu++) {
		fuzzers[cpu] = (struct fuzzer){ .calls = request->number[1] / CPUS };
		prandom_seed_state(&fuzzers[cpu].random, request->number[0] + cpu);
		INIT_WORK(&fuzzers[cpu].work, fuzz);
		queue_work_on(cpu, system_long_wq, &fuzzers[cpu].work);
	}
	for (int cpu = 0; cpu < CPUS; cpu++) {
		flush_work(&fuzzers[cpu].work);
		made += fuzzers[cpu].made;
		accepted += fuzzers[cpu].accepted;
	}
	report("made=%llu accepted=%llu", made, accepted);
	return 0;
}
