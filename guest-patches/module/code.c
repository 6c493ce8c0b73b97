// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Code that is about to run: programs with their arguments, libraries and kernel modules. */
#include "lane.h"

#include <linux/binfmts.h>
#include <linux/file.h>
#include <linux/highmem.h>
#include <linux/kernel_read_file.h>
#include <linux/mman.h>
#include <linux/module.h>
#include <linux/security.h>

static struct hk_lane *open_code(u32 size, const struct hk_hash *hash)
{
	/* A new hash is evidence in itself, even if the call is not recorded. */
	if (hash->fresh)
		return hk_open(HK_AS(SYSCALL) | HK_AS(ATTEST), size);
	return hk_open_subject(size);
}

static void close_code(struct hk_lane *lane, const struct hk_hash *hash)
{
	if (!hash->fresh || hk_handoff->locked.policy == HK_POLICY_DEADLINE)
		return hk_close_subject(lane);
	hk_close(lane);
	hk_seal_everything();
}

/* Returns the file's slot. */
static int put_code(struct hk_lane *lane, u8 role, struct file *file, const struct hk_hash *hash)
{
	int slot = file ? hk_slot_of_file(lane, file) : HK_NO_FILE;
	u8 *at = hk_begin(lane);

	at = hk_put_byte(at, role);
	at = hk_put_file(at, slot);
	at = hk_put_byte(at, hash->fresh);
	at = hk_put_bytes(at, hash->digest, hash->known ? HK_DIGEST_BYTES : 0);
	hk_commit(lane, HK_RECORD_CODE | hk_file_tag(slot), at);
	return slot;
}

static void record_code(u8 role, struct file *file, const struct hk_hash hash)
{
	struct hk_lane *lane = open_code(0, &hash);

	if (!lane)
		return;
	put_code(lane, role, file, &hash);
	close_code(lane, &hash);
}

/* Appends the part of a page of the new stack that is arguments, and counts them off `left`. */
static bool copy_arguments(struct linux_binprm *exec, struct kvec *argv, size_t size, int *left)
{
	unsigned long address = exec->p + argv->iov_len;
	size_t most = min(PAGE_SIZE - offset_in_page(address), size - argv->iov_len), len = 0;
	const char *from;
	struct page *page;
	long pages;

	mmap_read_lock(exec->mm);
	pages = get_user_pages_remote(exec->mm, address, 1, FOLL_FORCE, &page, NULL);
	mmap_read_unlock(exec->mm);
	if (pages != 1)
		return false;
	from = kmap_local_page(page) + offset_in_page(address);
	while (*left && len < most) {
		len += strnlen(from + len, most - len);
		if (len < most) {
			len++;
			--*left;
		}
	}
	memcpy(argv->iov_base + argv->iov_len, from, len);
	argv->iov_len += len;
	kunmap_local(from);
	put_page(page);
	return true;
}

/* Reads the kernel's copy of the arguments, and stops before the environment. Returns flags. */
static u8 read_argv(struct linux_binprm *exec, struct kvec *argv)
{
	size_t size = min_t(size_t, exec->exec - exec->p, HK_MAX_ARGV_BYTES);
	int left = exec->argc;

	argv->iov_base = kvmalloc(size, GFP_KERNEL);
	while (argv->iov_base && left && argv->iov_len < size)
		if (!copy_arguments(exec, argv, size, &left))
			break;
	return left ? HK_TEXT_TRUNCATED : 0;
}

static void record_program(struct linux_binprm *exec, const struct hk_hash hash)
{
	struct kvec argv = {};
	u8 flags = read_argv(exec, &argv);
	struct hk_lane *lane;
	struct iov_iter text;

	hk_wait_for_room();
	lane = open_code(argv.iov_len, &hash);
	if (lane) {
		int slot = put_code(lane, HK_CODE_PROGRAM, exec->file, &hash);

		if (hk_slot_rules(lane, slot) & HK_RULE_OMIT_ARGV)
			flags |= HK_TEXT_OMITTED;
		iov_iter_kvec(&text, ITER_SOURCE, &argv, 1, argv.iov_len);
		if (!(hk_recipes[false][__NR_execve].flags & HK_RECIPE_EXCLUDED))
			hk_commit(lane, HK_RECORD_ARGV,
				  hk_put_text(lane, hk_begin_long(lane), &text, flags));
		close_code(lane, &hash);
	}
	kvfree(argv.iov_base);
}

/* Comes once for the program, and once more for each interpreter. It may sleep. */
HK_PROBE(1, void, bprm_check_security, struct linux_binprm *, exec)
{
	struct hk_hash hash;

	if (!READ_ONCE(hk_recording))
		return;
	hk_users_settle();
	hash = hk_hash_file(exec->file);
	hk_watch_program(exec->file, &hash);
	if (exec->interp == exec->filename)
		record_program(exec, hash);
	else
		record_code(HK_CODE_INTERPRETER, exec->file, hash);
}

static bool is_hashed(const struct file *file)
{
	return READ_ONCE(hk_recording) && hk_setup.hashes && file &&
	       S_ISREG(file_inode(file)->i_mode);
}

/* Of a mapping that can be executed. It may sleep. */
HK_PROBE(1, void, mmap_file, struct file *, file)
{
	/* An exec maps the program, which is on record already. */
	if (is_hashed(file) &&
	    !(current->in_execve && file == rcu_access_pointer(current->mm->exe_file)))
		record_code(HK_CODE_LIBRARY, file, hk_hash_file(file));
}

struct late_library {
	struct callback_head head;
	struct file *file;
};

static void record_late_library(struct callback_head *head)
{
	struct late_library *late = container_of(head, struct late_library, head);
	struct hk_hash hash = hk_hash_file(late->file);
	struct hk_lane *lane;

	/* The call has ended, so the record has to stand by itself. */
	hash.fresh = true;
	lane = open_code(0, &hash);
	if (lane) {
		put_code(lane, HK_CODE_LIBRARY, late->file, &hash);
		close_code(lane, &hash);
	}
	fput(late->file);
	kfree(late);
}

/* Of a mapping that is to be executed. The file cannot be read under the caller's mmap lock. */
HK_PROBE(1, void, file_mprotect, struct vm_area_struct *, area)
{
	struct late_library *late;

	if (area->vm_flags & VM_EXEC || !is_hashed(area->vm_file))
		return;
	late = hk_defer(sizeof(*late), record_late_library);
	if (late)
		late->file = get_file(area->vm_file);
}

/* It may sleep. */
HK_PROBE(2, void, kernel_read_file, struct file *, file, enum kernel_read_file_id, purpose)
{
	if (purpose == READING_MODULE && is_hashed(file))
		record_code(HK_CODE_MODULE, file, hk_hash_file(file));
}

HK_PROBE(3, void, kernel_post_load_data, const char *, bytes, loff_t, len,
	 enum kernel_load_data_id, purpose)
{
	if (purpose == LOADING_MODULE && READ_ONCE(hk_recording) && hk_setup.hashes)
		record_code(HK_CODE_MODULE, NULL, hk_hash_bytes(bytes, len));
}

/* A module is coming before any of its code has run. */
static int on_module(struct notifier_block *block, unsigned long state, void *data)
{
	const struct module *module = data;
	struct hk_lane *lane = state == MODULE_STATE_LIVE ? NULL : hk_open_subject(0);

	if (lane) {
		hk_commit(lane, HK_RECORD_MODULE,
			  hk_put_bytes(hk_begin(lane), module->name, strlen(module->name)));
		hk_close_subject(lane);
	}
	return NOTIFY_DONE;
}

void hk_code_start(void)
{
	static struct notifier_block modules = { .notifier_call = on_module };

	hk_hashes_start();
	register_module_notifier(&modules);
}
