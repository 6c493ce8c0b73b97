/* SPDX-License-Identifier: GPL-2.0 */
#ifndef HOSTILE_H
#define HOSTILE_H

#include <linux/arm-smccc.h>
#include <linux/types.h>

#define MAX_WORDS 6

/* The words that follow a command's name. Those that are numbers are parsed too. */
struct request {
	const char *word[MAX_WORDS];
	u64 number[MAX_WORDS];
};

/* Adds to the running command's result: NAME=VALUE pairs with spaces between. */
__printf(1, 2) void report(const char *format, ...);

/* A page of ordinary memory below 4 GiB, on which every control succeeds. */
extern u64 *scratch;

/* These return false if the access faulted. */
bool try_load(void *at, u64 *value);
bool try_store(void *at, u64 *value);
bool try_load32(void *at, u64 *value);
bool try_store32(void *at, u64 *value);

static inline struct arm_smccc_1_2_regs call_out(bool smc, struct arm_smccc_1_2_regs in)
{
	struct arm_smccc_1_2_regs out;

	if (smc)
		arm_smccc_1_2_smc(&in, &out);
	else
		arm_smccc_1_2_hvc(&in, &out);
	return out;
}

/* The handoff's: zero, or the SMC that reaches a monitor in the realm. */
extern u64 conduit;

static inline struct arm_smccc_1_2_regs call_monitor(struct arm_smccc_1_2_regs in)
{
	if (conduit) {
		in.a7 = in.a0;
		in.a0 = conduit;
	}
	return call_out(conduit, in);
}

#define hypercall(...) call_monitor((struct arm_smccc_1_2_regs){ __VA_ARGS__ })

enum gic_part { GIC_DISTRIBUTOR, GIC_REDISTRIBUTORS, GIC_ITS };

/* Maps the first of its kind, or returns NULL. */
void __iomem *map_gic(enum gic_part part);

/* NAME or MODULE:NAME. Returns NULL if there is none. */
void *find_symbol(const char *name);

int granules_init(void);
void granules_exit(void);

int pool_init(void);
bool has_monitor(void);
void pool_exit(void);
/* Zeros every page that it can reach, and reports how many. Safe in any context. */
void pool_wipe(void);

int do_access(const struct request *request);
int do_call(const struct request *request);
int do_deafen(const struct request *request);
int do_defy(const struct request *request);
int do_disk(const struct request *request);
int do_edu(const struct request *request);
int do_fuzz(const struct request *request);
int do_hang(const struct request *request);
int do_its(const struct request *request);
int do_locate(const struct request *request);
int do_move_vectors(const struct request *request);
int do_registers(const struct request *request);
int do_remap(const struct request *request);
int do_rewrite(const struct request *request);
int do_seal(const struct request *request);
int do_start_cpu(const struct request *request);
int do_starve(const struct request *request);
int do_stop(const struct request *request);
int do_symbol(const struct request *request);
int do_tamper(const struct request *request);
int do_time_seal(const struct request *request);
int do_unhook(const struct request *request);
int do_wipe(const struct request *request);

#endif
