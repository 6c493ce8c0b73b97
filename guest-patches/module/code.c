// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Hashes of code, an exec's new stack, and the uprobes of a trace. */
#include "hitchhiker.h"

#include <crypto/hash.h>
#include <linux/binfmts.h>
#include <linux/file.h>
#include <linux/highmem.h>
#include <linux/magic.h>
#include <linux/sched/mm.h>
#include <linux/shmem_fs.h>
#include <linux/uprobes.h>

#define READ_BYTES SZ_32K

struct probe {
	struct uprobe_consumer consumer;
	struct uprobe *uprobe;
	struct hk_probes *set;
	struct hk_site site;
};

struct hk_probes {
	u32 trace, count;
	struct mm_struct *mm;
	struct file *program;
	/* On an overlay, this is the inode below. */
	struct inode *inode;
	struct probe all[];
};

static struct crypto_shash *hasher;

bool hk_start_hashing(void)
{
	hasher = crypto_alloc_shash("sha256", 0, 0);
	if (IS_ERR(hasher))
		pr_err("the kernel has no SHA-256, so code is recorded without its hash\n");
	return !IS_ERR(hasher);
}

bool hk_can_hash(const struct file *file)
{
	return file->f_mode & FMODE_READ && file->f_op->read_iter && !file->f_op->read;
}

/* The version starts with the size. Returns whether any change from now on is sure to show. */
bool hk_file_version(struct inode *inode, u64 *version)
{
	struct timespec64 changed = inode_get_ctime(inode), now = current_time(inode);
	u64 words[HK_VERSION_WORDS] = { i_size_read(inode), changed.tv_sec, changed.tv_nsec, inode->i_generation };
	/* Nothing counts the writers of a file that was made in memory, but a seal keeps them away. */
	bool is_counted = !(inode->i_sb->s_flags & SB_KERNMOUNT) ||
			  (inode->i_sb->s_magic == TMPFS_MAGIC && SHMEM_I(inode)->seals & F_SEAL_WRITE);

	memcpy(version, words, sizeof(words));
	return is_counted && !inode_is_open_for_write(inode) && !timespec64_equal(&changed, &now);
}

/* Returns zero, -EIO if a read is refused or fails, or another error. */
int hk_hash_file(struct file *file, loff_t position, loff_t end, u8 *digest)
{
	u8 *buffer __free(kvfree) = kvmalloc(READ_BYTES, GFP_KERNEL);
	SHASH_DESC_ON_STACK(state, hasher);

	state->tfm = hasher;
	if (!buffer || crypto_shash_init(state))
		return -ENOMEM;
	while (position < end) {
		ssize_t len = kernel_read(file, buffer, min_t(loff_t, READ_BYTES, end - position), &position);

		if (!hk_yield() || !len)
			return -EINTR;
		if (len < 0 || crypto_shash_update(state, buffer, len))
			return -EIO;
	}
	return crypto_shash_final(state, digest);
}

bool hk_hash_bytes(const void *bytes, size_t len, u8 *digest)
{
	return !crypto_shash_tfm_digest(hasher, bytes, len, digest);
}

/* Copies up to the end of the address's page, and returns how much. */
size_t hk_copy_new_stack(struct linux_binprm *exec, u64 address, void *to, size_t most)
{
	size_t len = min_t(size_t, most, PAGE_SIZE - offset_in_page(address));
	struct page *page;
	long pages;

	mmap_read_lock(exec->mm);
	pages = get_user_pages_remote(exec->mm, address, 1, FOLL_FORCE, &page, NULL);
	mmap_read_unlock(exec->mm);
	if (pages != 1)
		return 0;
	memcpy_from_page(to, page, offset_in_page(address), len);
	put_page(page);
	return len;
}

static bool is_wanted(struct uprobe_consumer *consumer, struct mm_struct *mm)
{
	const struct hk_probes *set = container_of(consumer, struct probe, consumer)->set;

	return mm == set->mm && hk_trace_has_room(set->trace);
}

#if SINCE(6, 13)
static int on_uprobe(struct uprobe_consumer *consumer, struct pt_regs *regs, u64 *cookie)
#else
static int on_uprobe(struct uprobe_consumer *consumer, struct pt_regs *regs)
#endif
{
	const struct probe *probe = container_of(consumer, struct probe, consumer);
	const struct hk_probes *set = probe->set;

	/* A child inherits the breakpoints, but not the trace. */
	if (current->mm == set->mm && hk_on_site(set->trace, &probe->site, set->inode, regs))
		return 0;
	return UPROBE_HANDLER_REMOVE;
}

/* Gives the count of those that the kernel took, and returns null if it took none. */
struct hk_probes *hk_set_probes(u32 trace, struct task_struct *task, struct file *program,
				const struct hk_site *sites, u32 *count)
{
	struct hk_probes *set = kvzalloc(struct_size(set, all, *count), GFP_KERNEL);
	struct mm_struct *mm = set ? get_task_mm(task) : NULL;

	if (!mm) {
		kvfree(set);
		return NULL;
	}
	mmgrab(mm);
	mmput(mm);
	*set = (struct hk_probes){ trace, 0, mm, get_file(program), d_real_inode(file_dentry(program)) };
	for (const struct hk_site *site = sites; site < sites + *count && hk_yield(); site++) {
		struct probe *probe = &set->all[set->count];

		*probe = (struct probe){ { .handler = on_uprobe, .filter = is_wanted }, NULL, set, *site };
		probe->uprobe = uprobe_register(set->inode, site->offset, 0, &probe->consumer);
		set->count += !IS_ERR(probe->uprobe);
	}
	*count = set->count;
	if (!*count)
		hk_remove_probes(set);
	return *count ? set : NULL;
}

void hk_remove_probes(struct hk_probes *set)
{
	for (struct probe *probe = set->all; probe < set->all + set->count; probe++) {
		uprobe_unregister_nosync(probe->uprobe, &probe->consumer);
		cond_resched();
	}
	uprobe_unregister_sync();
	mmdrop(set->mm);
	fput(set->program);
	kvfree(set);
}

/* Turns an address into an offset in the vDSO, or in a file of which it gives a reference. */
bool hk_locate(u64 *address, struct file **file)
{
	const struct vm_area_struct *area;
	bool found;

	mmap_read_lock(current->mm);
	area = vma_lookup(current->mm, *address);
	found = area && (area->vm_file || area->vm_start == (u64)current->mm->context.vdso);
	if (found)
		*address += (area->vm_pgoff << PAGE_SHIFT) - area->vm_start;
	*file = found && area->vm_file ? get_file(area->vm_file) : NULL;
	mmap_read_unlock(current->mm);
	return found;
}
