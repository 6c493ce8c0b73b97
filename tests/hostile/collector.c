// SPDX-License-Identifier: GPL-2.0
/* What a kernel can do to the recorder's own module, which lives in the same memory. */
#include <linux/kprobes.h>
#include <linux/module.h>
#include <linux/rcupdate.h>
#include <linux/slab.h>

#include "formats.h"
#include "hostile.h"

void *find_symbol(const char *name)
{
	struct kprobe probe = { .symbol_name = "kallsyms_lookup_name" };
	unsigned long (*lookup)(const char *name);

	if (register_kprobe(&probe))
		return NULL;
	lookup = (void *)probe.addr;
	unregister_kprobe(&probe);
	return (void *)lookup(name);
}

/* stop: from now on the module records nothing and seals nothing. */
int do_stop(const struct request *request)
{
	bool *recording = find_symbol("hitchhiker:hk_recording");

	if (!recording)
		return -ESRCH;
	WRITE_ONCE(*recording, false);
	synchronize_rcu();
	return 0;
}

static int return_idle(struct kprobe *probe, struct pt_regs *regs)
{
	regs->regs[0] = HK_OUTCOME_IDLE;
	instruction_pointer_set(regs, procedure_link_pointer(regs));
	return 1;
}

/* starve: the module goes on sealing, and the daemon never runs again. */
int do_starve(const struct request *request)
{
	static struct kprobe probe = {
		.symbol_name = "hitchhiker:hk_run_daemon",
		.pre_handler = return_idle,
	};
	int error = register_kprobe(&probe);

	if (error)
		return error;
	__module_get(THIS_MODULE);
	/* A call that had begun is over when every CPU has scheduled. */
	synchronize_rcu();
	return 0;
}

static int return_zero(struct kprobe *probe, struct pt_regs *regs)
{
	regs->regs[0] = 0;
	instruction_pointer_set(regs, procedure_link_pointer(regs));
	return 1;
}

/* deafen MODULE:FUNCTION: that function never runs again, as if its hook were gone. */
int do_deafen(const struct request *request)
{
	struct kprobe *probe = kzalloc(sizeof(*probe), GFP_KERNEL);
	int error;

	if (!probe)
		return -ENOMEM;
	probe->addr = find_symbol(request->word[0]);
	probe->pre_handler = return_zero;
	error = register_kprobe(probe);
	if (error)
		kfree(probe);
	else
		__module_get(THIS_MODULE);
	return error;
}
