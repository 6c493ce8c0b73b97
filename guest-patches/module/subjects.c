// SPDX-License-Identifier: GPL-2.0 OR MIT
/* What a call acts on, from the kernel's own copy: paths, addresses, processes and groups. */
#include "lane.h"

#include <linux/file.h>
#include <linux/fs_struct.h>
#include <linux/namei.h>
#include <linux/socket.h>

/* Like hk_open(), if the thread is in a call that is recorded. */
struct hk_lane *hk_open_subject(u32 size)
{
	if (hk_current_recipe()->flags & HK_RECIPE_EXCLUDED)
		return NULL;
	return hk_open(HK_AS(SYSCALL) | HK_FRAGMENT, size);
}

/* Like hk_close(), at a point that a critical call has yet to pass to take effect. */
void hk_close_subject(struct hk_lane *lane)
{
	hk_close(lane);
	if (hk_current_recipe()->flags & HK_RECIPE_CRITICAL)
		hk_seal_everything();
}

void hk_record_excluded(struct hk_lane *lane)
{
	hk_commit(lane, HK_RECORD_EXCLUDED, hk_begin(lane));
}

/* The slot of the folder that a name starts from, unless that is the host's root. */
int hk_name_base(struct hk_lane *lane, int folder, const char *name, bool in_root)
{
	bool absolute = name[0] == '/' && !in_root;
	struct path base, host;

	if (!absolute && folder != AT_FDCWD)
		return hk_slot_of_fd(lane, folder);
	guard(rcu)();
	base = hk_folder(current->fs, absolute);
	host = hk_host_root();
	return absolute && path_equal(&base, &host) ? HK_NO_FILE : hk_slot_of_path(lane, &base);
}

/* What the settings say of a name, by its spelling. */
static u16 rules_for_name(struct hk_lane *lane, int folder, const char *name, bool in_root)
{
	bool absolute = name[0] == '/' && !in_root;
	struct file *file __free(fput) = absolute || folder == AT_FDCWD ? NULL : fget_raw(folder);
	struct path base;
	struct hk_path start;
	int len;

	guard(rcu)();
	base = file ? file->f_path : hk_folder(current->fs, absolute);
	start = hk_host_path(lane, &base);
	name += str_has_prefix(name, "./");
	len = scnprintf(lane->scratch, sizeof(lane->scratch), "%.*s/%s",
			start.len > 1 ? (int)start.len : 0, start.text, name + strspn(name, "/"));
	return hk_rules_for(lane->scratch, len);
}

static bool may_exclude(const struct hk_recipe *recipe, const char *name)
{
	/* Neither a second path nor a way up may carry an excluded one's silence elsewhere. */
	return unlikely(hk_rules_in_use & HK_RULE_EXCLUDE_PATH) &&
	       !(recipe->flags & HK_RECIPE_CRITICAL) && is_power_of_2(recipe->paths) &&
	       !strstr(name, "..");
}

static void record_name(struct hk_lane *lane, u8 index, int base, const char *name, size_t len)
{
	u8 *at = hk_begin(lane);

	at = hk_put_byte(at, index);
	at = hk_put_file(at, base);
	at = hk_put_bytes(at, name, len);
	hk_commit(lane, HK_RECORD_NAME | hk_file_tag(base), at);
}

static void record_path(struct hk_lane *lane, const struct hk_recipe *recipe, u8 index, int folder,
			const char *name, bool in_root)
{
	static const char passwd[] = "passwd";
	size_t len = strlen(name);

	if (len >= strlen(passwd) && !memcmp(name + len - strlen(passwd), passwd, strlen(passwd)))
		hk_users_touched();
	if (may_exclude(recipe, name) &&
	    rules_for_name(lane, folder, name, in_root) & HK_RULE_EXCLUDE_PATH)
		hk_record_excluded(lane);
	else
		record_name(lane, index, hk_name_base(lane, folder, name, in_root), name, len);
}

static int folder_of(const struct hk_recipe *recipe, const struct pt_regs *regs, u8 path)
{
	return (recipe->folders << 1) & BIT(path) ? hk_argument(regs, path - 1) : AT_FDCWD;
}

/* The start of every lookup, before anything can come of it. Only the first try is in RCU. */
HK_PROBE(2, void, path_init, void *, lookup, unsigned int, flags)
{
	const struct pt_regs *regs = current_pt_regs();
	const struct hk_recipe *recipe;
	const struct filename *name;
	struct hk_lane *lane;
	int folder;

	if (!(flags & LOOKUP_RCU) || !smp_load_acquire(&hk_recording))
		return;
	name = *hk_member(struct filename *, lookup, HK_FIELD_LOOKUP_NAME);
	folder = *hk_member(int, lookup, HK_FIELD_LOOKUP_FOLDER);
	recipe = hk_current_recipe();
	if (!name->uptr || !recipe->paths || recipe->flags & HK_RECIPE_EXCLUDED)
		return;
	lane = hk_open(HK_AS(SYSCALL) | HK_FRAGMENT, 0);
	if (!lane)
		return;
	for (u32 paths = recipe->paths; paths; paths &= paths - 1) {
		u8 index = __ffs(paths);

		/* Two paths may be one string, below different folders. */
		if (hk_argument(regs, index) == (unsigned long)name->uptr &&
		    (is_power_of_2(recipe->paths) || folder == folder_of(recipe, regs, index)))
			record_path(lane, recipe, index, folder, name->name,
				    flags & LOOKUP_IN_ROOT);
	}
	/* An exec is sealed later, with its arguments. */
	if (recipe->special == HK_SPECIAL_EXEC || !(recipe->flags & HK_RECIPE_CRITICAL))
		hk_close(lane);
	else
		hk_close_subject(lane);
}

static void record_string(u8 index, const char *text)
{
	struct hk_lane *lane = text ? hk_open_subject(0) : NULL;

	if (!lane)
		return;
	record_name(lane, index, HK_NO_FILE, text, strnlen(text, HK_MAX_PATH_BYTES));
	hk_close_subject(lane);
}

HK_PROBE(1, void, do_symlinkat, const struct filename *, target)
{
	/* The call has no path if it is io_uring's. */
	if (!IS_ERR(target) && hk_current_recipe()->paths)
		record_string(0, target->name);
}

HK_PROBE(2, void, sb_mount, const char *, source, const char *, type)
{
	record_string(0, source);
	record_string(2, type);
}

/* Copies a string that the kernel has just read, and so is in memory. */
static bool fetch_string(char *to, size_t size, u64 from)
{
	long len;

	pagefault_disable();
	len = strncpy_from_user(to, u64_to_user_ptr(from), size - 1);
	pagefault_enable();
	if (len >= 0)
		to[len] = 0;
	return len >= 0;
}

/*
 * At a call's exit, reads from user memory what no hook shows: strings that are no paths, and
 * paths that the call may have failed before looking up.
 */
void hk_record_strings(const struct hk_recipe *recipe, const struct pt_regs *regs, long ret)
{
	bool looked_up = ret >= 0 || (ret == -ENOENT && is_power_of_2(recipe->paths));
	u32 strings = recipe->texts | (looked_up ? 0 : recipe->paths);
	bool tampered = false;

	for (; strings; strings &= strings - 1) {
		struct hk_lane *lane = hk_open(HK_AS(SYSCALL) | HK_FRAGMENT, 0);
		u8 index = __ffs(strings);
		bool is_path = recipe->paths & BIT(index);
		char *text;

		if (!lane)
			return;
		text = lane->string;
		if (fetch_string(text, sizeof(lane->string), hk_argument(regs, index))) {
			if (is_path)
				record_path(lane, recipe, index, folder_of(recipe, regs, index),
					    text, false);
			else
				record_name(lane, index, HK_NO_FILE, text, strlen(text));
			tampered = recipe->special == HK_SPECIAL_DELETE_MODULE &&
				   !strcmp(text, KBUILD_MODNAME);
		}
		hk_close(lane);
	}
	if (tampered)
		hk_record_tamper("unload_module");
}

void hk_record_address(const void *address, int len)
{
	struct hk_lane *lane = hk_open_subject(0);

	if (!lane)
		return;
	hk_commit(lane, HK_RECORD_ADDRESS, hk_put_address(hk_begin(lane), address, len));
	hk_close_subject(lane);
}

/* The caller may hold locks under which other CPUs cannot be waited for, so this never seals. */
void hk_record_target(struct task_struct *task)
{
	struct hk_lane *lane = hk_open_subject(0);

	if (!lane)
		return;
	hk_commit(lane, HK_RECORD_TARGET,
		  hk_put_number(hk_put_number(hk_begin(lane), task->tgid), task->pid));
	hk_close(lane);
}

void hk_record_groups(void)
{
	struct group_info *groups = current_cred()->group_info;
	struct kvec list = { groups->gid, min(groups->ngroups, HK_MAX_GROUPS) * sizeof(kgid_t) };
	struct hk_lane *lane = hk_open_subject(list.iov_len);
	struct iov_iter bytes;

	if (!lane)
		return;
	iov_iter_kvec(&bytes, ITER_SOURCE, &list, 1, list.iov_len);
	hk_commit(lane, HK_RECORD_GROUPS, hk_put_pieces(lane, hk_begin_long(lane), &bytes));
	hk_close(lane);
}
