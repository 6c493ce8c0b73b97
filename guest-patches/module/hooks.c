// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Registers the ways in which the kernel and the probes call the Rust half. */
#include "hitchhiker.h"

#include <linux/bpf.h>
#include <linux/btf_ids.h>
#include <linux/inetdevice.h>
#include <linux/module.h>
#include <linux/panic_notifier.h>
#include <linux/reboot.h>
#include <linux/tracepoint.h>
#include <linux/utsname.h>
#include <net/addrconf.h>

/*
 * The suffix tells the verifier to pass the argument as it is. That is safe because the kfuncs are
 * offered to no program once recording has begun.
 */
__bpf_kfunc_start_defs();
__bpf_kfunc long hk_report(const void *report__ign)
{
	return hk_on_report(report__ign);
}

__bpf_kfunc long hk_report_and_sleep(const void *report__ign)
{
	might_sleep();
	return hk_on_report(report__ign);
}
__bpf_kfunc_end_defs();

BTF_KFUNCS_START(kfunc_ids)
BTF_ID_FLAGS(func, hk_report)
BTF_ID_FLAGS(func, hk_report_and_sleep, KF_SLEEPABLE)
BTF_KFUNCS_END(kfunc_ids)

static int refuse_once_started(const struct bpf_prog *program, u32 kfunc)
{
	return hk_has_started() ? -EACCES : 0;
}

int hk_register_kfuncs(void)
{
	static const struct btf_kfunc_id_set kfuncs = { THIS_MODULE, &kfunc_ids, refuse_once_started };

	/* A raw tracepoint can call only the kfuncs that are for programs of every type. */
	return register_btf_kfunc_id_set(BPF_PROG_TYPE_UNSPEC, &kfuncs);
}

/* The kernel prints under any lock, so the message is read a moment later. */
static void on_console(void *unused, const char *text, size_t len)
{
	static DEFINE_IRQ_WORK(printed, hk_on_print);

	irq_work_queue(&printed);
}

/* Through eBPF the first two would cost more, and the others be skipped when an interrupt nests them. */
static const struct {
	const char *name;
	void *probe;
} tracepoints[] = { { "sys_enter", hk_on_entry }, { "sys_exit", hk_on_exit },
		    { "inet_sock_set_state", hk_on_socket_state }, { "console", on_console } };

static void attach(struct tracepoint *point, void *count)
{
	for (int i = 0; i < ARRAY_SIZE(tracepoints); i++)
		if (!strcmp(point->name, tracepoints[i].name))
			*(int *)count += !tracepoint_probe_register(point, tracepoints[i].probe, NULL);
}

int hk_attach_calls(void)
{
	static int count;

	for_each_kernel_tracepoint(attach, &count);
	return count == ARRAY_SIZE(tracepoints) ? 0 : -ENOENT;
}

#define NOTIFIER(name, argument, action)                                             \
	static int name(struct notifier_block *block, unsigned long event, void *data) \
	{                                                                            \
		argument = data;                                                     \
		action;                                                              \
		return NOTIFY_DONE;                                                  \
	}                                                                            \
	static struct notifier_block name##_block = { .notifier_call = name }

static void note_address(const struct net_device *device, unsigned long event, bool is_global)
{
	if (event == NETDEV_UP && is_global && net_eq(dev_net(device), &init_net))
		hk_on_host_address();
}

NOTIFIER(on_ipv4, const struct in_ifaddr *new, note_address(new->ifa_dev->dev, event, !new->ifa_scope));
NOTIFIER(on_ipv6, const struct inet6_ifaddr *new, note_address(new->idev->dev, event, !new->scope));
NOTIFIER(on_module, const struct module *module, if (event != MODULE_STATE_LIVE) hk_on_module(module->name));
NOTIFIER(on_panic, const char *message, hk_on_panic(message));
NOTIFIER(on_shutdown, __always_unused void *command,
	 hk_on_shutdown(event == SYS_POWER_OFF ? "power_off" : event == SYS_HALT ? "halt" : "reboot"));

void hk_attach_notifiers(void)
{
	register_inetaddr_notifier(&on_ipv4_block);
	register_inet6addr_notifier(&on_ipv6_block);
	register_module_notifier(&on_module_block);
	register_reboot_notifier(&on_shutdown_block);
	atomic_notifier_chain_register(&panic_notifier_list, &on_panic_block);
}

const char *hk_kernel_release(void)
{
	return init_utsname()->release;
}
