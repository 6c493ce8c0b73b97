// SPDX-License-Identifier: GPL-2.0 OR MIT
/* /dev/hitchhiker: the agent's way to the settings, to the start, and to the daemon's manager. */
#include "hitchhiker.h"

#include <linux/miscdevice.h>
#include <linux/mm.h>
#include <linux/module.h>
#include <linux/poll.h>

struct hk_setup hk_setup __read_mostly;
struct hk_recipe hk_recipes[2][HK_CALLS] __read_mostly;
struct hk_rule *hk_rules __read_mostly;
u16 hk_rules_in_use __read_mostly;
bool hk_recording __read_mostly;

static DEFINE_MUTEX(start_lock);
static bool prepared, started;

/* Since the manager last began to run. */
static bool consumer_has_run;
static DECLARE_WAIT_QUEUE_HEAD(pollers);

bool hk_started(void)
{
	return READ_ONCE(started);
}

static bool is_valid_recipe(const struct hk_recipe *recipe)
{
	const u8 args = 6;

	return recipe->arg_count <= args && (recipe->paths | recipe->texts) < BIT(args) &&
	       (recipe->fds[0] < args || recipe->fds[0] == HK_NO_ARG) &&
	       (recipe->fds[1] < args || recipe->fds[1] == HK_NO_ARG);
}

static int read_recipes(void)
{
	const struct hk_recipe __user *from = u64_to_user_ptr(hk_setup.recipes);

	/* One at a time: some probes are attached, and must never see one that is not valid. */
	for (int abi = 0; abi < ARRAY_SIZE(hk_recipes); abi++) {
		for (int number = 0; number < HK_CALLS; number++) {
			struct hk_recipe recipe;

			if (copy_from_user(&recipe, from++, sizeof(recipe)))
				return -EFAULT;
			if (!is_valid_recipe(&recipe))
				return -EINVAL;
			hk_recipes[abi][number] = recipe;
		}
	}
	return 0;
}

static int read_rules(void)
{
	struct hk_rule *rules = vmemdup_array_user(u64_to_user_ptr(hk_setup.rules),
						   hk_setup.rule_count, sizeof(*rules));

	if (IS_ERR(rules))
		return PTR_ERR(rules);
	kvfree(hk_rules);
	hk_rules = rules;
	for (u32 index = 0; index < hk_setup.rule_count; index++) {
		if (rules[index].len > HK_MAX_RULE_PATH_BYTES)
			return -EINVAL;
		hk_rules_in_use |= rules[index].flags;
	}
	return 0;
}

static int prepare_calls(const struct hk_setup __user *setup)
{
	int error;

	guard(mutex)(&start_lock);
	if (started)
		return -EALREADY;
	/* The hooks on system calls stay even if the start fails, so their tables must stay too. */
	if (!prepared) {
		if (copy_from_user(&hk_setup, setup, sizeof(hk_setup)))
			return -EFAULT;
		if (hk_setup.rule_count > HK_MAX_RULES ||
		    hk_setup.excluded_user_count > HK_MAX_EXCLUDED_USERS)
			return -E2BIG;
		error = read_recipes() ?: read_rules() ?: hk_calls_attach();
		if (error)
			return error;
		prepared = true;
	}
	hk_selftest_prepare();
	return 0;
}

static int start(const struct hk_start __user *from)
{
	struct hk_start request;
	int failure;

	guard(mutex)(&start_lock);
	if (started)
		return -EALREADY;
	if (copy_from_user(&request, from, sizeof(request)))
		return -EFAULT;
	if (!prepared || request.link_count > HK_MAX_PROBES)
		return -EINVAL;
	failure = hk_pin_ftrace() ?: hk_selftest() ?: hk_protect_start(&request);
	if (failure)
		return failure;

	WRITE_ONCE(started, true);
	hk_users_touched();
	hk_users_settle();
	hk_code_start();
	hk_system_start();
	hk_switches_start(request.found);
	hk_worker_prioritize();
	hk_watchdog_start();
	hk_selftest_start();
	return 0;
}

static int run_manager(struct hk_ran __user *result)
{
	struct hk_ran ran;

	if (hk_unprotected)
		return -ENODEV;
	hk_selftest_this_call();
	WRITE_ONCE(consumer_has_run, false);
	do {
		if (fatal_signal_pending(current))
			return -EINTR;
		cond_resched();
		ran.outcome = hk_run_daemon(HK_CONTEXT_MANAGER, 0, &ran.nanos);
	} while (ran.outcome == HK_OUTCOME_INTERRUPTED);
	hk_worker_wake(true);
	return copy_to_user(result, &ran, sizeof(ran)) ? -EFAULT : 0;
}

void hk_consumer_has_run(void)
{
	WRITE_ONCE(consumer_has_run, true);
	if (wq_has_sleeper(&pollers))
		wake_up_interruptible(&pollers);
}

static __poll_t poll_consumer(struct file *file, poll_table *table)
{
	poll_wait(file, &pollers, table);
	/* Pairs with wq_has_sleeper(): either the waker sees this waiter, or this sees its news. */
	smp_mb();
	return READ_ONCE(consumer_has_run) ? EPOLLIN | EPOLLRDNORM : 0;
}

static long control(struct file *file, unsigned int command, unsigned long argument)
{
	switch (command) {
	case HK_DEVICE_PREPARE:
		return prepare_calls((void __user *)argument);
	case HK_DEVICE_START:
		return start((void __user *)argument);
	case HK_DEVICE_RUN_MANAGER:
		return run_manager((void __user *)argument);
	case HK_DEVICE_IS_STARTED:
		return hk_started();
	case HK_DEVICE_DIRECT:
		return hk_direct((void __user *)argument);
	default:
		return -ENOTTY;
	}
}

static ssize_t read_settings(struct file *file, char __user *to, size_t len, loff_t *position)
{
	return simple_read_from_buffer(to, len, position, (void *)hk_handoff + HK_SETTINGS_OFFSET,
				       hk_handoff->settings_len);
}

static int map_relay(struct file *file, struct vm_area_struct *area)
{
	if (hk_unprotected)
		return -ENODEV;
	if (!(area->vm_flags & VM_SHARED))
		return -EINVAL;
	vm_flags_set(area, VM_DONTCOPY);
	return vm_iomap_memory(area, hk_handoff->relay, HK_RELAY_BYTES);
}

static int open_device(struct inode *inode, struct file *file)
{
	return capable(CAP_SYS_ADMIN) ? 0 : -EPERM;
}

static const struct file_operations operations = {
	.owner = THIS_MODULE,
	.open = open_device,
	.read = read_settings,
	.poll = poll_consumer,
	.mmap = map_relay,
	.unlocked_ioctl = control,
};

static struct miscdevice device = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = HK_DEVICE_NAME,
	.fops = &operations,
	.mode = 0600,
};

int hk_device_init(void)
{
	return misc_register(&device);
}
