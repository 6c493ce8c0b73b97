// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Loads the module: finds the monitor, maps the pool, and gives each CPU its lane. */
#include "hitchhiker.h"

#include <linux/acpi.h>
#include <linux/cpuhotplug.h>
#include <linux/io.h>
#include <linux/kthread.h>
#include <linux/module.h>
#include <linux/of_address.h>

#include <asm/arch_timer.h>

/* As in formats/abi/src/linux.rs. */
#define COMPATIBLE "hitchhiker,monitor-v1"
#define ACPI_SIGNATURE "HIKE"

struct monitor_table {
	struct acpi_table_header header;
	u32 reserved;
	u64 handoff;
};

static bool unprotected;
module_param(unprotected, bool, 0444);
MODULE_PARM_DESC(unprotected, "Without a monitor, capture and discard, to measure the cost");

static bool recorder;
module_param(recorder, bool, 0444);
MODULE_PARM_DESC(recorder, "Without a monitor, keep records for an external recorder");

void hk_log(const char *message)
{
	pr_err("%s\n", message);
}

/* Gives the physical address of the hand-off. */
int hk_find_monitor(u64 *handoff)
{
	struct device_node *node __free(device_node) = of_find_compatible_node(NULL, NULL, COMPATIBLE);
	struct acpi_table_header *table;

	if (node)
		return of_property_read_reg(node, 0, handoff, NULL);
	if (acpi_disabled || ACPI_FAILURE(acpi_get_table(ACPI_SIGNATURE, 0, &table)))
		return -ENODEV;
	*handoff = container_of(table, struct monitor_table, header)->handoff;
	acpi_put_table(table);
	return 0;
}

void *hk_claim_pool(u64 start, size_t len)
{
	void *pool;

	if (!request_mem_region(start, len, "hitchhiker pool"))
		return NULL;
	pool = memremap(start, len, MEMREMAP_WB);
	if (!pool)
		release_mem_region(start, len);
	return pool;
}

void hk_release_pool(void *pool, u64 start, size_t len)
{
	memunmap(pool);
	release_mem_region(start, len);
}

u32 hk_cpu_count(void)
{
	return nr_cpu_ids;
}

static int claim_lane(unsigned int cpu)
{
	return hk_claim_lane(cpu, has_erratum_handler(read_cntvct_el0));
}

/* There is no exit: the module stays until the machine stops. */
static int __init hk_init(void)
{
	int error, hotplug;

	/* The Rust half masks interrupts in PSTATE, which such a kernel would not notice. */
	if (system_uses_irq_prio_masking()) {
		pr_err("remove irqchip.gicv3_pseudo_nmi from the kernel's command line\n");
		return -EINVAL;
	}
	error = hk_threads_init() ?: hk_attach_monitor(unprotected, recorder);
	if (error)
		return error;
	hotplug = cpuhp_setup_state(CPUHP_AP_ONLINE_DYN, "hitchhiker", claim_lane, NULL);
	hk_worker = hotplug < 0 ? ERR_PTR(hotplug) : kthread_create(hk_work, NULL, "hitchhiker");
	error = PTR_ERR_OR_ZERO(hk_worker) ?: hk_register_kfuncs() ?: hk_register_device();
	if (!error) {
		/* The kernel then lets nobody change this thread's CPUs or its cgroup. */
		hk_worker->flags |= PF_NO_SETAFFINITY;
		wake_up_process(hk_worker);
		return 0;
	}
	if (!IS_ERR(hk_worker))
		kthread_stop(hk_worker);
	if (hotplug >= 0)
		cpuhp_remove_state(hotplug);
	hk_detach_monitor();
	return error;
}
module_init(hk_init);

MODULE_DESCRIPTION("Hitchhiker's flight recorder");
MODULE_LICENSE("Dual MIT/GPL");
MODULE_SOFTDEP("pre: sha2-ce");
