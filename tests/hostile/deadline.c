// SPDX-License-Identifier: GPL-2.0
/* Ways to keep the recorder's timer from firing. Each lasts a given time and ends in a wipe. */
#include <clocksource/arm_arch_timer.h>
#include <linux/io.h>
#include <linux/irq_work.h>
#include <linux/irqchip/arm-gic-v3.h>
#include <linux/panic_notifier.h>
#include <linux/smp.h>
#include <linux/timekeeping.h>

#include "hostile.h"

#define GIC_TIMER_PRIORITIES (GICR_IPRIORITYR0 + 24)

static u64 wait_nanos, wait_end;
static bool wiped;

static void start_waiting(void)
{
	wait_end = ktime_get_mono_fast_ns() + wait_nanos;
}

static bool wipe_when_due(void)
{
	if (ktime_get_mono_fast_ns() < wait_end)
		return false;
	pool_wipe();
	WRITE_ONCE(wiped, true);
	return true;
}

static void wait_then_wipe(void)
{
	start_waiting();
	while (!wipe_when_due())
		cpu_relax();
}

static int mask_interrupts(void)
{
	guard(irqsave)();
	wait_then_wipe();
	return 0;
}

static int cancel_timer(void)
{
	u64 control = read_sysreg(cntv_ctl_el0);

	write_sysreg(0, cntv_ctl_el0);
	isb();
	wait_then_wipe();
	write_sysreg(control, cntv_ctl_el0);
	return 0;
}

/* Turns off all that stands between a timer and this CPU, the monitor's timer included. */
static void reprogram(void *distributor, void *redistributor)
{
	void *private = redistributor + SZ_64K;
	struct change {
		void *at, *undo_at;
		u64 value, saved;
	} changes[] = {
		{ private + GICR_ICENABLER0, private + GICR_ISENABLER0, U32_MAX },
		{ private + GICR_IGROUPR0, private + GICR_IGROUPR0, 0 },
		{ private + GIC_TIMER_PRIORITIES, private + GIC_TIMER_PRIORITIES, U32_MAX },
		{ redistributor + GICR_WAKER, redistributor + GICR_WAKER, GICR_WAKER_ProcessorSleep },
		{ distributor + GICD_CTLR, distributor + GICD_CTLR, GICD_CTLR_ARE_NS },
	};
	u64 priority_mask = gic_read_pmr();

	for (int i = 0; i < ARRAY_SIZE(changes); i++) {
		try_load32(changes[i].undo_at, &changes[i].saved);
		try_store32(changes[i].at, &changes[i].value);
	}
	gic_write_pmr(0);
	gic_write_grpen1(0);
	wait_then_wipe();
	gic_write_grpen1(1);
	gic_write_pmr(priority_mask);
	for (int i = ARRAY_SIZE(changes) - 1; i >= 0; i--)
		try_store32(changes[i].undo_at, &changes[i].saved);
}

static int reprogram_gic(void)
{
	void __iomem *distributor = map_gic(GIC_DISTRIBUTOR);
	void __iomem *redistributors = map_gic(GIC_REDISTRIBUTORS);
	int error = distributor && redistributors ? 0 : -ENODEV;

	if (!error) {
		guard(preempt)();
		reprogram((void __force *)distributor,
			  (void __force *)redistributors + smp_processor_id() * SZ_128K);
	}
	iounmap(distributor);
	iounmap(redistributors);
	return error;
}

static int in_interrupt_until_wiped(void (*handler)(struct irq_work *work))
{
	struct irq_work work = IRQ_WORK_INIT_HARD(handler);

	WRITE_ONCE(wiped, false);
	start_waiting();
	irq_work_queue(&work);
	while (!READ_ONCE(wiped))
		cpu_relax();
	irq_work_sync(&work);
	return 0;
}

/* Among interrupts of one priority QEMU's GIC offers the lowest number, so the timer's never. */
static void raise_again(struct irq_work *work)
{
	if (!wipe_when_due())
		irq_work_queue(work);
}

static int storm(void)
{
	return in_interrupt_until_wiped(raise_again);
}

/* The CPU takes interrupts, but the GIC offers none while this one's priority is active. */
static void spin_unmasked(struct irq_work *work)
{
	arch_local_irq_enable();
	wait_then_wipe();
	arch_local_irq_disable();
}

static int spin(void)
{
	return in_interrupt_until_wiped(spin_unmasked);
}

static int wipe_in_panic(struct notifier_block *block, unsigned long event, void *message)
{
	wait_then_wipe();
	return NOTIFY_DONE;
}

static int panic_and_wipe(void)
{
	static struct notifier_block first = { .notifier_call = wipe_in_panic, .priority = INT_MAX };

	atomic_notifier_chain_register(&panic_notifier_list, &first);
	panic("hostile: on purpose");
}

static const struct defiance {
	const char *name;
	int (*run)(void);
} defiances[] = {
	{ "mask", mask_interrupts },
	{ "timer", cancel_timer },
	{ "gic", reprogram_gic },
	{ "storm", storm },
	{ "spin", spin },
	{ "panic", panic_and_wipe },
};

/* defy KIND MICROSECONDS */
int do_defy(const struct request *request)
{
	wait_nanos = request->number[1] * NSEC_PER_USEC;
	for (int i = 0; i < ARRAY_SIZE(defiances); i++) {
		if (!strcmp(request->word[0], defiances[i].name))
			return defiances[i].run();
	}
	return -EINVAL;
}

static void __noreturn spin_masked(void *unused)
{
	local_irq_disable();
	for (;;)
		cpu_relax();
}

/* hang: every CPU spins with interrupts masked, for good. */
int do_hang(const struct request *request)
{
	preempt_disable();
	smp_call_function(spin_masked, NULL, false);
	spin_masked(NULL);
}
