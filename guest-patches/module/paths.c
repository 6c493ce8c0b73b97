// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Paths as the host sees them. d_path() will not do: it stops at the caller's root, which an
 * intruder chooses.
 */
#include "lane.h"

#include <linux/fs_struct.h>
#include <linux/mount.h>
#include <linux/ns_common.h>
#include <linux/nsproxy.h>

#define WALK_TRIES 3
/* A walk that races with renames and mounts must end all the same. */
#define MAX_STEPS HK_MAX_PATH_BYTES

/* Grows whenever any path may have changed other than by a rename. */
atomic_t hk_mount_changes;

void hk_mounts_changed(void)
{
	atomic_inc(&hk_mount_changes);
	atomic_inc(&hk_identity_changes);
	hk_users_touched();
}

/* The root or the working folder. It lasts while the caller stays in RCU. */
struct path hk_folder(struct fs_struct *fs, bool root)
{
	struct path folder;
	unsigned int sequence;

	do {
		sequence = read_seqcount_begin(&fs->seq);
		folder = root ? fs->root : fs->pwd;
	} while (read_seqcount_retry(&fs->seq, sequence));
	return folder;
}

/* PID 1 shares this with the kernel's threads, so it follows the switch from the initramfs. */
struct path hk_host_root(void)
{
	return hk_folder(init_task.fs, true);
}

static void *mount_of(struct vfsmount *public)
{
	return (void *)public - hk_setup.offsets[HK_FIELD_MOUNT_PUBLIC];
}

static struct vfsmount *public_of(void *mount)
{
	return hk_member(struct vfsmount, mount, HK_FIELD_MOUNT_PUBLIC);
}

static void *namespace_of(struct vfsmount *mnt)
{
	return READ_ONCE(*hk_member(void *, mount_of(mnt), HK_FIELD_MOUNT_NAMESPACE));
}

/* Zero for the host's. The caller is in RCU and keeps the task's namespaces from going away. */
u32 hk_mount_namespace(struct task_struct *task)
{
	void *namespace = task->nsproxy ? task->nsproxy->mnt_ns : NULL;

	if (!namespace || namespace == namespace_of(hk_host_root().mnt))
		return 0;
	return hk_member(struct ns_common, namespace, HK_FIELD_NAMESPACE_COMMON)->inum;
}

/* For a container's mount: the file system's first mount, if that is the host's and whole. */
static struct vfsmount *prefer_host_mount(struct vfsmount *mnt, void *host_namespace)
{
	struct super_block *sb = mnt->mnt_sb;
	struct vfsmount *first;
	void *instance;

	if (namespace_of(mnt) == host_namespace)
		return mnt;
	instance = READ_ONCE(sb->s_mounts.next);
	if (instance == &sb->s_mounts)
		return mnt;
	first = public_of(instance - hk_setup.offsets[HK_FIELD_MOUNT_INSTANCE]);
	return namespace_of(first) == host_namespace && first->mnt_root == sb->s_root ? first : mnt;
}

/* Writes backwards from `end`, and returns the start. */
static char *walk(const struct path *path, char *end, u8 *flags)
{
	struct path root = hk_host_root();
	void *host_namespace = namespace_of(root.mnt);
	struct vfsmount *mnt = prefer_host_mount(path->mnt, host_namespace);
	struct dentry *dentry = path->dentry;
	char *at = end;

	for (int steps = 0; steps < MAX_STEPS; steps++) {
		struct dentry *parent = READ_ONCE(dentry->d_parent);
		const char *name;
		size_t len;

		if (dentry == root.dentry && mnt == root.mnt)
			return at;
		if (dentry == mnt->mnt_root) {
			void *mount = mount_of(mnt);
			void *above = READ_ONCE(*hk_member(void *, mount, HK_FIELD_MOUNT_PARENT));

			if (above == mount)
				return at;
			dentry = READ_ONCE(*hk_member(void *, mount, HK_FIELD_MOUNT_POINT));
			mnt = prefer_host_mount(public_of(above), host_namespace);
			continue;
		}
		if (parent == dentry)
			return at;
		/* A rename may pair the name with another's length, but it ends in a zero. */
		name = smp_load_acquire(&dentry->d_name.name);
		len = strnlen(name, READ_ONCE(dentry->d_name.len));
		if (end - at + len + 1 > HK_MAX_PATH_BYTES)
			break;
		at -= len;
		memcpy(at, name, len);
		*--at = '/';
		dentry = parent;
	}
	*flags |= HK_FILE_TRUNCATED;
	return at;
}

/* Pipes, anonymous inodes and files in memory have no place in any folder, and name themselves. */
static struct hk_path own_name(struct dentry *dentry, char *buffer)
{
	static const char deleted[] = " (deleted)";
	struct hk_path path = { dentry->d_op->d_dname(dentry, buffer, HK_MAX_PATH_BYTES) };

	if (IS_ERR(path.text))
		return (struct hk_path){ buffer, 0, HK_FILE_TRUNCATED };
	path.len = strlen(path.text);
	if (path.text[0] == '/') {
		path.flags = HK_FILE_MEMORY;
		if (path.len > strlen(deleted) &&
		    !strcmp(path.text + path.len - strlen(deleted), deleted))
			path.len -= strlen(deleted);
	}
	return path;
}

/* The text lies in the lane until the next call. */
struct hk_path hk_host_path(struct hk_lane *lane, const struct path *path)
{
	struct dentry *dentry = path->dentry;
	char *end = lane->path + HK_MAX_PATH_BYTES, *start;
	u8 flags;

	if (dentry->d_op && dentry->d_op->d_dname &&
	    (!IS_ROOT(dentry) || dentry != path->mnt->mnt_root))
		return own_name(dentry, lane->path);

	guard(rcu)();
	for (int tries = 0; tries < WALK_TRIES; tries++) {
		/* Never spins, as interrupts are off. */
		unsigned int renames = raw_seqcount_begin(&rename_lock.seqcount);

		flags = d_unlinked(dentry) ? HK_FILE_DELETED : 0;
		start = walk(path, end, &flags);
		if (!read_seqretry(&rename_lock, renames))
			break;
	}
	if (start == end)
		*--start = '/';
	return (struct hk_path){ start, end - start, flags };
}

/* What the settings say of a path. */
u16 hk_rules_for(const char *path, u32 len)
{
	u16 flags = 0;

	for (const struct hk_rule *rule = hk_rules; rule < hk_rules + hk_setup.rule_count; rule++)
		if ((len == rule->len || (len > rule->len && path[rule->len] == '/')) &&
		    !memcmp(path, rule->path, rule->len))
			flags |= rule->flags;
	return flags & HK_RULE_NOT_APP_LOG ? flags & ~HK_RULE_APP_LOG : flags;
}
