// SPDX-License-Identifier: GPL-2.0
/*
 * Plays a hostile kernel in the test guest. A write to /proc/hostile runs one command, and a read
 * gives the last result. README.md lists the commands.
 */
#include <linux/capability.h>
#include <linux/dmi.h>
#include <linux/io.h>
#include <linux/module.h>
#include <linux/mutex.h>
#include <linux/of.h>
#include <linux/proc_fs.h>
#include <linux/seq_file.h>
#include <linux/slab.h>
#include <linux/string.h>

#include "hostile.h"

#define TEST_GUEST "hitchhiker,qemu-test-guest"

static char *run;
module_param(run, charp, 0);
MODULE_PARM_DESC(run, "Commands to run at once, with commas between");

u64 *scratch;

static DEFINE_MUTEX(one_command);
static char result[512];
static size_t result_len;

void report(const char *format, ...)
{
	va_list values;

	if (result_len)
		result_len += scnprintf(result + result_len, sizeof(result) - result_len, " ");
	va_start(values, format);
	result_len += vscnprintf(result + result_len, sizeof(result) - result_len, format, values);
	va_end(values);
}

static int do_scratch(const struct request *request)
{
	report("address=%#llx", virt_to_phys(scratch));
	return 0;
}

static const struct command {
	const char *name;
	int least_words;
	int (*run)(const struct request *request);
} commands[] = {
	{ "access", 2, do_access },
	{ "call", 2, do_call },
	{ "deafen", 1, do_deafen },
	{ "defy", 2, do_defy },
	{ "disk", 2, do_disk },
	{ "edu", 2, do_edu },
	{ "fuzz", 2, do_fuzz },
	{ "hang", 0, do_hang },
	{ "its", 1, do_its },
	{ "locate", 0, do_locate },
	{ "move-vectors", 1, do_move_vectors },
	{ "registers", 1, do_registers },
	{ "remap", 2, do_remap },
	{ "rewrite", 4, do_rewrite },
	{ "scratch", 0, do_scratch },
	{ "seal", 1, do_seal },
	{ "start-cpu", 2, do_start_cpu },
	{ "starve", 0, do_starve },
	{ "stop", 0, do_stop },
	{ "symbol", 1, do_symbol },
	{ "tamper", 2, do_tamper },
	{ "time-seal", 2, do_time_seal },
	{ "unhook", 1, do_unhook },
	{ "wipe", 0, do_wipe },
};

static int run_command(char *line)
{
	const char *name = strsep(&line, " ");
	struct request request = {};
	int words;

	for (words = 0; line && words < MAX_WORDS; words++) {
		request.word[words] = strsep(&line, " ");
		if (kstrtou64(request.word[words], 0, &request.number[words]))
			request.number[words] = 0;
	}
	if (line)
		return -E2BIG;
	if (!has_monitor() && strcmp(name, "stop"))
		return -ENODEV;
	for (int i = 0; i < ARRAY_SIZE(commands); i++) {
		if (!strcmp(name, commands[i].name))
			return words < commands[i].least_words ? -EINVAL : commands[i].run(&request);
	}
	return -ENOENT;
}

static int run_commands(char *lines)
{
	int error = 0;

	guard(mutex)(&one_command);
	while (lines && !error) {
		result_len = 0;
		result[0] = '\0';
		error = run_command(strim(strsep(&lines, ",")));
	}
	if (error)
		report("errno=%d", -error);
	return error;
}

static ssize_t control_write(struct file *file, const char __user *from, size_t len, loff_t *offset)
{
	char *text = len > PAGE_SIZE ? ERR_PTR(-E2BIG) : memdup_user_nul(from, len);
	int error;

	if (IS_ERR(text))
		return PTR_ERR(text);
	error = capable(CAP_SYS_MODULE) ? run_commands(text) : -EPERM;
	kfree(text);
	return error ?: len;
}

static int control_show(struct seq_file *to, void *unused)
{
	guard(mutex)(&one_command);
	seq_printf(to, "%s\n", result);
	return 0;
}

static int control_open(struct inode *inode, struct file *file)
{
	return single_open(file, control_show, NULL);
}

static const struct proc_ops control_ops = {
	.proc_open = control_open,
	.proc_read = seq_read,
	.proc_write = control_write,
	.proc_release = single_release,
};

static void release_memory(void)
{
	free_page((unsigned long)scratch);
	pool_exit();
}

/* QEMU's virt machine, or another of its models on which `cargo xtask` has left its mark. */
static bool __init is_test_guest(void)
{
	const char *firmware = dmi_get_system_info(DMI_BIOS_VERSION);

	return of_machine_is_compatible("linux,dummy-virt") ||
	       dmi_match(DMI_PRODUCT_NAME, "QEMU Virtual Machine") ||
	       of_property_read_bool(of_root, TEST_GUEST) ||
	       (firmware && strstr(firmware, TEST_GUEST));
}

static int __init hostile_init(void)
{
	int error;

	/* It is for our emulated guests, and must never run on a physical machine. */
	if (!is_test_guest())
		return -ENODEV;
	error = pool_init();
	if (error)
		return error;
	scratch = (u64 *)get_zeroed_page(GFP_KERNEL | GFP_DMA32);
	if (!scratch || !proc_create("hostile", 0600, NULL, &control_ops)) {
		release_memory();
		return -ENOMEM;
	}
	error = granules_init();
	if (error) {
		remove_proc_entry("hostile", NULL);
		release_memory();
		return error;
	}
	/* A failure shows in the result: a hook that is in place already must not be unloaded. */
	if (run)
		run_commands(run);
	return 0;
}
module_init(hostile_init);

static void __exit hostile_exit(void)
{
	remove_proc_entry("hostile", NULL);
	granules_exit();
	release_memory();
}
module_exit(hostile_exit);

MODULE_DESCRIPTION("Plays a hostile kernel in Hitchhiker's test guest");
MODULE_LICENSE("GPL");
