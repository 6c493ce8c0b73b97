// SPDX-License-Identifier: GPL-2.0 OR MIT
/* The names in the host's /etc/passwd, kept current so that a record has the name of its time. */
#include "lane.h"

#include <linux/file.h>
#include <linux/namei.h>
#include <linux/slab.h>
#include <linux/workqueue.h>

#define PASSWD "/etc/passwd"
#define MAX_PASSWD_BYTES SZ_1M
#define MAX_NAME_BYTES 32

struct user {
	u32 uid;
	u32 len;
	char name[MAX_NAME_BYTES];
};

struct users {
	struct rcu_head rcu;
	/* Of the file that they came from. */
	struct kstat stat;
	u32 count;
	struct user list[];
};

static struct users __rcu *known;
static bool touched;

/* The caller is in RCU. */
u8 *hk_put_user_name(u8 *at, u32 uid)
{
	const struct users *users = rcu_dereference(known);

	for (u32 index = 0; users && index < users->count; index++)
		if (users->list[index].uid == uid)
			return hk_put_bytes(at, users->list[index].name, users->list[index].len);
	return hk_put_bytes(at, "", 0);
}

static struct users *parse(char *text)
{
	struct users *users;
	size_t lines = 1;
	char *line;

	for (const char *at = text; (at = strchr(at, '\n')); at++)
		lines++;
	users = kvzalloc(struct_size(users, list, lines), GFP_KERNEL | __GFP_NOWARN);
	while (users && (line = strsep(&text, "\n"))) {
		struct user *user = &users->list[users->count];
		const char *name = strsep(&line, ":");

		strsep(&line, ":");
		if (!line || kstrtou32(strsep(&line, ":"), 10, &user->uid))
			continue;
		user->len = strnlen(name, MAX_NAME_BYTES);
		memcpy(user->name, name, user->len);
		users->count++;
	}
	return users;
}

static struct users *read_users(const struct path *path, size_t size)
{
	char *text __free(kvfree) = kvzalloc(size + 1, GFP_KERNEL);
	struct file *file;
	loff_t position = 0;
	ssize_t len;

	if (!text)
		return NULL;
	file = dentry_open(path, O_RDONLY | O_NOATIME, current_cred());
	if (IS_ERR(file))
		return NULL;
	len = kernel_read(file, text, size, &position);
	fput(file);
	return len < 0 ? NULL : parse(text);
}

static bool is_unchanged(const struct kstat *old, const struct kstat *new)
{
	return old->dev == new->dev && old->ino == new->ino && old->size == new->size &&
	       timespec64_equal(&old->ctime, &new->ctime);
}

static void reload(struct work_struct *work)
{
	struct users *old = rcu_dereference_protected(known, true), *new = NULL;
	struct kstat stat;
	struct path path;

	if (kern_path(PASSWD, LOOKUP_FOLLOW, &path))
		return;
	if (!vfs_getattr(&path, &stat, STATX_BASIC_STATS, AT_STATX_SYNC_AS_STAT) &&
	    S_ISREG(stat.mode) && !(old && is_unchanged(&old->stat, &stat)))
		new = read_users(&path, min_t(loff_t, stat.size, MAX_PASSWD_BYTES));
	path_put(&path);
	if (!new)
		return;
	new->stat = stat;
	rcu_assign_pointer(known, new);
	atomic_inc(&hk_identity_changes);
	if (old)
		kvfree_rcu(old, rcu);
}

/* In a kernel thread, which has the host's root and is subject to nobody's confinement. */
static DECLARE_WORK(reloading, reload);

/* Soon, and without waiting. */
void hk_users_refresh(void)
{
	schedule_work(&reloading);
}

/* The file may be changing. */
void hk_users_touched(void)
{
	WRITE_ONCE(touched, true);
}

/* Called at each exec, so that a new account has its name from its first program on. */
void hk_users_settle(void)
{
	if (!READ_ONCE(touched))
		return;
	WRITE_ONCE(touched, false);
	hk_users_refresh();
	flush_work(&reloading);
}
