// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Hashes of code, an exec's new stack, and the mappings of a traced process. */
#include "hitchhiker.h"

#include <crypto/hash.h>
#include <linux/binfmts.h>
#include <linux/file.h>
#include <linux/highmem.h>
#include <linux/magic.h>
#include <linux/shmem_fs.h>

#define READ_BYTES SZ_32K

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

/* Gives the first mapping that ends after the address, with a reference to its file. */
bool hk_find_area(struct mm_struct *mm, u64 address, struct hk_area *found)
{
	const struct vm_area_struct *area;

	mmap_read_lock(mm);
	area = find_vma(mm, address);
	if (area)
		*found = (struct hk_area){ area->vm_start, area->vm_end, area->vm_pgoff << PAGE_SHIFT,
					   area->vm_file ? get_file(area->vm_file) : NULL,
					   area->vm_file ? file_user_path(area->vm_file) : NULL,
					   area->vm_flags & VM_EXEC, area->vm_start == (u64)mm->context.vdso };
	mmap_read_unlock(mm);
	return area;
}

/*
 * An overlay maps the file in one of its layers, by a struct file that no process may be given. The
 * overlay's own path would lead to any copy made since, so this opens the layer's, as the overlay did.
 */
struct file *hk_open_mapped(struct file *file)
{
	if (!(file->f_mode & FMODE_BACKING))
		return get_file(file);
	file = dentry_open(&file->f_path, O_RDONLY | O_LARGEFILE | O_NOATIME, file->f_cred);
	return IS_ERR(file) ? NULL : file;
}

bool hk_is_superseded(const struct file *file)
{
	return file_inode(file) != d_real_inode(file_user_path(file)->dentry);
}
