// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Whom a full disk must not hold. Only an administrator can free the disk, so a host that boots
 * full has to get as far as its network.
 */
#include "lane.h"

#include <linux/inetdevice.h>
#include <net/addrconf.h>

/* For the routes, which follow the first address. */
#define SETTLE_NANOS (30ULL * NSEC_PER_SEC)
/* A host that has no address by then is waited for by nobody. */
#define LONGEST_BOOT_NANOS (600ULL * NSEC_PER_SEC)

/* When the host got its first address. */
static u64 addressed = LONGEST_BOOT_NANOS;

static int note_address(const struct net_device *device, unsigned long event, bool is_global)
{
	if (event == NETDEV_UP && is_global && net_eq(dev_net(device), &init_net))
		WRITE_ONCE(addressed, min(READ_ONCE(addressed), ktime_get_ns()));
	return NOTIFY_DONE;
}

static int on_ipv4_address(struct notifier_block *block, unsigned long event, void *argument)
{
	const struct in_ifaddr *address = argument;

	return note_address(address->ifa_dev->dev, event, address->ifa_scope == RT_SCOPE_UNIVERSE);
}

static int on_ipv6_address(struct notifier_block *block, unsigned long event, void *argument)
{
	const struct inet6_ifaddr *address = argument;

	return note_address(address->idev->dev, event, !address->scope);
}

void hk_watch_addresses(void)
{
	static struct notifier_block ipv4 = { .notifier_call = on_ipv4_address };
	static struct notifier_block ipv6 = { .notifier_call = on_ipv6_address };

	register_inetaddr_notifier(&ipv4);
	register_inet6addr_notifier(&ipv6);
}

/* Whether the task belongs to a service that was started before the host had an address. */
static bool is_bringing_up_network(const struct task_struct *task)
{
	u64 since = READ_ONCE(addressed);
	const struct task_struct *parent;

	if (ktime_get_mono_fast_ns() > since + SETTLE_NANOS)
		return false;
	guard(rcu)();
	while (pid_alive(task) && (parent = rcu_dereference(task->real_parent))->tgid > 1)
		task = parent;
	return task->start_time < since;
}

/* Its records are counted as lost instead. */
bool hk_is_never_held(const struct task_struct *task, const struct hk_thread *thread)
{
	return thread->rules & HK_RULE_NEVER_HOLD || is_bringing_up_network(task);
}
