// SPDX-License-Identifier: GPL-2.0 OR MIT
/* SHA-256 of files, remembered until they may have changed. */
#include "hitchhiker.h"

#include <crypto/hash.h>
#include <linux/hashtable.h>
#include <linux/sizes.h>
#include <linux/slab.h>

#define MAX_FILE_BYTES SZ_1G
#define READ_BYTES SZ_32K
/* Past this, all are forgotten. */
#define MAX_REMEMBERED 16384

struct version {
	u64 size;
	struct timespec64 changed;
	u64 generation;
};

struct remembered {
	struct hlist_node link;
	dev_t device;
	unsigned long inode;
	struct version version;
	u8 digest[HK_DIGEST_BYTES];
};

static struct crypto_shash *sha256;
static DEFINE_HASHTABLE(table, 10);
static DEFINE_SPINLOCK(table_lock);
static unsigned int table_count;

void hk_hashes_start(void)
{
	struct crypto_shash *fastest = hk_setup.hashes ? crypto_alloc_shash("sha256", 0, 0) : NULL;

	if (IS_ERR(fastest))
		pr_err("the kernel has no SHA-256, so code is recorded without its hash\n");
	else
		sha256 = fastest;
}

static struct version version_of(const struct inode *inode)
{
	return (struct version){ i_size_read(inode), inode_get_ctime(inode), inode->i_generation };
}

/* Whether any change from now on is sure to show, in the version or to hk_hash_forget(). */
static bool is_settled(struct inode *inode)
{
	struct timespec64 changed = inode_get_ctime(inode), now = current_time(inode);

	return inode->i_nlink && !inode_is_open_for_write(inode) &&
	       !timespec64_equal(&changed, &now);
}

static struct remembered *find(const struct inode *inode)
{
	struct remembered *entry;

	hash_for_each_possible(table, entry, link, inode->i_ino)
		if (entry->inode == inode->i_ino && entry->device == inode->i_sb->s_dev)
			return entry;
	return NULL;
}

static void drop(struct remembered *entry)
{
	if (!entry)
		return;
	hash_del(&entry->link);
	kfree(entry);
	table_count--;
}

/* The file is being opened for writing, and a write through a mapping may leave its times alone. */
void hk_hash_forget(const struct inode *inode)
{
	if (hlist_empty(&table[hash_min(inode->i_ino, HASH_BITS(table))]))
		return;
	guard(spinlock)(&table_lock);
	drop(find(inode));
}

static bool recall(const struct inode *inode, const struct version *version, u8 *digest)
{
	const struct remembered *entry;

	guard(spinlock)(&table_lock);
	entry = find(inode);
	if (!entry || memcmp(&entry->version, version, sizeof(*version)))
		return false;
	memcpy(digest, entry->digest, HK_DIGEST_BYTES);
	return true;
}

static void remember(const struct inode *inode, const struct version *version, const u8 *digest)
{
	struct remembered *entry = kmalloc(sizeof(*entry), GFP_KERNEL), *old;
	struct hlist_node *next;
	int bucket;

	if (!entry)
		return;
	*entry = (struct remembered){ {}, inode->i_sb->s_dev, inode->i_ino, *version };
	memcpy(entry->digest, digest, HK_DIGEST_BYTES);

	guard(spinlock)(&table_lock);
	drop(find(inode));
	if (table_count == MAX_REMEMBERED)
		hash_for_each_safe(table, bucket, next, old, link)
			drop(old);
	hash_add(table, &entry->link, entry->inode);
	table_count++;
}

static bool digest_file(struct file *file, loff_t size, u8 *digest)
{
	u8 *buffer __free(kvfree) = kvmalloc(READ_BYTES, GFP_KERNEL);
	SHASH_DESC_ON_STACK(state, sha256);
	loff_t position = 0;

	state->tfm = sha256;
	if (!buffer || size > MAX_FILE_BYTES || crypto_shash_init(state))
		return false;
	while (position < size) {
		ssize_t len = kernel_read(file, buffer, READ_BYTES, &position);

		if (len <= 0 || fatal_signal_pending(current) ||
		    crypto_shash_update(state, buffer, len))
			return false;
		cond_resched();
	}
	return !crypto_shash_final(state, digest);
}

/* It may sleep. */
static struct hk_hash hash_file(struct file *file, bool will_be_recorded)
{
	struct inode *inode = file_inode(file);
	struct version version = version_of(inode);
	bool settled = is_settled(inode);
	struct hk_hash hash = {};

	if (!sha256 || !(file->f_mode & FMODE_READ) || !file->f_op->read_iter || file->f_op->read)
		return hash;
	if (settled && recall(inode, &version, hash.digest)) {
		hash.known = true;
		return hash;
	}
	hash.fresh = true;
	hash.known = digest_file(file, version.size, hash.digest);
	if (will_be_recorded && hash.known && settled && is_settled(inode))
		remember(inode, &version, hash.digest);
	return hash;
}

struct hk_hash hk_hash_file(struct file *file)
{
	return hash_file(file, true);
}

/* A new hash is not remembered, so the file's next use still records it as fresh. */
struct hk_hash hk_hash_quietly(struct file *file)
{
	return hash_file(file, false);
}

struct hk_hash hk_hash_bytes(const void *bytes, size_t len)
{
	struct hk_hash hash = { .fresh = true };

	hash.known = sha256 && !crypto_shash_tfm_digest(sha256, bytes, len, hash.digest);
	return hash;
}
