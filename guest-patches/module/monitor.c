// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Every call into the monitor, and what stands in for each when there is none. */
#include "lane.h"

#include <linux/acpi.h>
#include <linux/arm-smccc.h>
#include <linux/io.h>
#include <linux/module.h>
#include <linux/of_address.h>
#include <linux/vmalloc.h>

const struct hk_handoff *hk_handoff __read_mostly;
struct hk_clock hk_clock __read_mostly;
u8 *hk_pool;

bool hk_unprotected __read_mostly;
module_param_named(unprotected, hk_unprotected, bool, 0444);
MODULE_PARM_DESC(unprotected, "Without a monitor, capture and discard, to measure the cost");

static struct hk_handoff stand_in = { .locked = HK_LOCKED_DEFAULT };
static bool daemon_is_dead;

#define hypercall(...)                                   \
	({                                               \
		struct arm_smccc_res result;             \
		arm_smccc_1_1_hvc(__VA_ARGS__, &result); \
		result;                                  \
	})

static size_t pool_bytes(void)
{
	return hk_handoff->lanes * hk_handoff->lane_bytes;
}

static int init_unprotected(void)
{
	stand_in.lanes = min_t(u32, nr_cpu_ids, HK_ABI_MAX_CPUS);
	stand_in.lane_bytes = stand_in.locked.lane_bytes;
	for (u32 lane = 0; lane < stand_in.lanes; lane++)
		stand_in.limits[lane] = stand_in.lane_bytes;
	hk_clock.scale = ((u64)NSEC_PER_SEC << 32) / arch_timer_get_cntfrq();
	hk_handoff = &stand_in;
	hk_pool = vmalloc(pool_bytes());
	pr_warn("there is no monitor: records are captured and discarded\n");
	return hk_pool ? 0 : -ENOMEM;
}

static s64 register_pool(void)
{
	u64 since = 0;
	s64 status;

	/* After a kexec, what the last kernel left unsealed has to find room first. */
	do
		status = hypercall(HK_CALL_REGISTER, (unsigned long)hk_pool).a0;
	while (status == HK_STATUS_BUSY && hk_run_for_room(&since));
	return status;
}

static int claim_pool(void)
{
	s64 status;

	if (hk_handoff->version != HK_ABI_VERSION) {
		pr_err("the monitor has interface %u, and this module %u\n", hk_handoff->version,
		       HK_ABI_VERSION);
		return -EPROTO;
	}
	if (!request_mem_region(hk_handoff->pool, pool_bytes(), "hitchhiker pool")) {
		pr_err("another driver has claimed the pool\n");
		return -EBUSY;
	}
	hk_clock = hk_handoff->clock;
	hk_pool = memremap(hk_handoff->pool, pool_bytes(), MEMREMAP_WB);
	if (hk_pool) {
		status = register_pool();
		if (status == HK_STATUS_OK)
			return 0;
		pr_err("the monitor refused the pool's address: status %lld\n", status);
		memunmap(hk_pool);
	}
	release_mem_region(hk_handoff->pool, pool_bytes());
	return hk_pool ? -EPERM : -ENOMEM;
}

/* The handoff's address, from the device tree or an ACPI table; zero if there is no monitor. */
static phys_addr_t find_handoff(void)
{
	struct device_node *node __free(device_node) =
		of_find_compatible_node(NULL, NULL, HK_COMPATIBLE);
	struct {
		struct acpi_table_header header;
		u32 reserved;
		u64 handoff;
	} *table;
	struct resource handoff;

	if (node)
		return of_address_to_resource(node, 0, &handoff) ? 0 : handoff.start;
	if (acpi_disabled || ACPI_FAILURE(acpi_get_table("HIKE", 0, (void *)&table)))
		return 0;
	handoff.start = table->handoff;
	acpi_put_table(&table->header);
	return handoff.start;
}

int hk_monitor_init(void)
{
	phys_addr_t handoff = find_handoff();
	int error;

	if (!handoff && hk_unprotected)
		return init_unprotected();
	if (!handoff) {
		pr_err("Linux was not started by the monitor, so nothing is recorded\n");
		return -ENODEV;
	}
	/* Or the command line could turn protection off. */
	hk_unprotected = false;

	if (PAGE_SIZE != HK_ABI_PAGE_BYTES) {
		pr_err("the kernel must have 4 KiB pages\n");
		return -EINVAL;
	}
	hk_handoff = memremap(handoff, HK_HANDOFF_BYTES, MEMREMAP_WB);
	if (!hk_handoff)
		return -ENOMEM;
	error = claim_pool();
	if (error)
		memunmap((void *)hk_handoff);
	return error;
}

void hk_monitor_exit(void)
{
	if (hk_unprotected)
		return vfree(hk_pool);
	memunmap(hk_pool);
	release_mem_region(hk_handoff->pool, pool_bytes());
	memunmap((void *)hk_handoff);
}

/* The calling CPU's lane. */
int hk_monitor_lane(u64 *position)
{
	struct arm_smccc_res lane = { .a1 = raw_smp_processor_id() };

	if (!hk_unprotected)
		lane = hypercall(HK_CALL_LANE);
	*position = lane.a2;
	return lane.a0 == HK_STATUS_OK && lane.a1 < hk_handoff->lanes ? lane.a1 : -ENODEV;
}

int hk_monitor_seal(struct hk_lane *lane, u64 flags, u64 *next)
{
	struct arm_smccc_res sealed = { .a1 = lane->position };

	if (hk_unprotected)
		stand_in.limits[lane->number] = lane->position + stand_in.lane_bytes;
	else
		sealed = hypercall(HK_CALL_SEAL, lane->number, lane->position, flags, lane->kinds,
				   lane->pids, READ_ONCE(hk_wall_offset));
	*next = sealed.a1;
	return sealed.a0;
}

bool hk_monitor_generation(void)
{
	return hk_unprotected || hypercall(HK_CALL_GENERATION).a0 == HK_STATUS_OK;
}

/* Returns whether the consumer has work. */
bool hk_monitor_heartbeat(void)
{
	return !hk_unprotected && hypercall(HK_CALL_HEARTBEAT).a1;
}

void hk_monitor_drain(void)
{
	if (!hk_unprotected)
		hypercall(HK_CALL_DRAIN);
}

/* Returns the outcome. The tests of a starved daemon put a kprobe here. */
noinline __noclone u64 hk_run_daemon(u64 context, u64 flags, u64 *idle_nanos)
{
	struct arm_smccc_res ran = { .a1 = HK_OUTCOME_IDLE };

	if (!hk_unprotected)
		ran = hypercall(HK_CALL_RUN, context, flags);
	*idle_nanos = ran.a2;
	if (ran.a0 != HK_STATUS_OK)
		return HK_OUTCOME_BUSY;
	if (ran.a1 == HK_OUTCOME_DEAD && context == HK_CONTEXT_CONSUMER)
		WRITE_ONCE(daemon_is_dead, true);
	return ran.a1;
}

u64 hk_space(void)
{
	u64 space = READ_ONCE(hk_handoff->space);

	if (space >= HK_SPACE_BLOCK || !READ_ONCE(daemon_is_dead))
		return space;
	return hk_handoff->locked.when_full == HK_WHEN_FULL_BLOCK ? HK_SPACE_BLOCK :
								    HK_SPACE_DROP_NEW;
}
