// SPDX-License-Identifier: GPL-2.0 OR MIT
/* What of files and sockets takes more than reading a member. */
#include "hitchhiker.h"

#include <linux/file.h>
#include <linux/fs_struct.h>
#include <linux/io_uring_types.h>
#include <linux/namei.h>
#include <linux/nospec.h>
#include <net/af_unix.h>
#include <net/tcp.h>

/* The low bits of a registered file's address are flags. */
#define FIXED_FILE_FLAGS 3UL
/* A reader that is further behind makes no more work. */
#define MAX_SEGMENTS 32

/* Where this macro exists, the kernel's threads no longer share the root of PID 1. */
#ifndef scoped_with_init_fs
#define scoped_with_init_fs()
#define userspace_init_fs init_task.fs
#endif

void hk_get_file(struct file *file)
{
	get_file(file);
}

/* PID 1 shares these, so they follow the switch from the initramfs. */
struct fs_struct *hk_host_folders(void)
{
	return userspace_init_fs;
}

/* Null for a file that is in a folder, and empty if the name does not fit in PATH_MAX bytes. */
const char *hk_own_name(const struct path *path, char *buffer)
{
	struct dentry *dentry = path->dentry;
	const char *name;

	if (!dentry->d_op || !dentry->d_op->d_dname || (IS_ROOT(dentry) && dentry == path->mnt->mnt_root))
		return NULL;
	name = dentry->d_op->d_dname(dentry, buffer, PATH_MAX);
	return IS_ERR(name) ? "" : name;
}

/* For a regular file of an overlay, the one in its layer. It never sleeps. */
struct dentry *hk_real_entry(struct dentry *dentry)
{
	return d_real(dentry, D_REAL_METADATA);
}

static void (*usual_data_ready)(struct sock *sk);

static void on_data_ready(struct sock *sk)
{
	const struct sk_buff *segment;

	if (skb_queue_len(&sk->sk_receive_queue) <= MAX_SEGMENTS)
		skb_queue_walk(&sk->sk_receive_queue, segment)
			hk_on_segment(sk, segment, TCP_SKB_CB(segment)->seq, segment->len);
	usual_data_ready(sk);
}

/* Shows the Rust half what this one locked TCP socket receives, at no cost to any other. */
void hk_watch_stream(struct sock *sk)
{
	if (inet_csk(sk)->icsk_ulp_ops || sk->sk_user_data || sk->sk_data_ready == on_data_ready)
		return;
	cmpxchg(&usual_data_ready, NULL, sk->sk_data_ready);
	cmpxchg(&sk->sk_data_ready, usual_data_ready, on_data_ready);
}

/* Copies a struct sockaddr_un, and returns its length. */
size_t hk_unix_name(struct sock *sk, bool of_peer, void *name)
{
	/* The peer of any other kind of socket stays until the socket is closed. */
	bool locks = of_peer && sk->sk_type == SOCK_DGRAM;
	const struct unix_address *address;
	const struct sock *owner;
	size_t len;

	if (locks && hk_may_lock())
		spin_lock(&unix_sk(sk)->lock);
	else if (locks && !spin_trylock(&unix_sk(sk)->lock))
		return 0;
	owner = of_peer ? READ_ONCE(unix_sk(sk)->peer) : sk;
	address = owner ? smp_load_acquire(&unix_sk(owner)->addr) : NULL;
	len = address ? min_t(size_t, address->len, sizeof(struct sockaddr_un)) : 0;
	if (len)
		memcpy(name, address->name, len);
	if (locks)
		spin_unlock(&unix_sk(sk)->lock);
	return len;
}

/* Newer kernels keep the file in a private structure, at `node_offset`. */
struct file *hk_registered_file(const struct io_kiocb *request, u32 index, u32 node_offset)
{
#if SINCE(6, 13)
	const struct io_rsrc_data *table = &request->ctx->file_table.data;
	const void *node = index < table->nr ? table->nodes[array_index_nospec(index, table->nr)] : NULL;
	unsigned long file = node && node_offset != U32_MAX ? *(unsigned long *)(node + node_offset) : 0;
#else
	const struct io_fixed_file *table = request->ctx->file_table.files;
	u32 count = request->ctx->nr_user_files;
	unsigned long file = index < count ? table[array_index_nospec(index, count)].file_ptr : 0;
#endif

	return (struct file *)(file & ~FIXED_FILE_FLAGS);
}

struct task_struct *hk_submitter(const struct io_kiocb *request)
{
#if SINCE(6, 13)
	return request->tctx ? request->tctx->task : NULL;
#else
	return request->task;
#endif
}

/* Opens the host's /etc/passwd and gives its version, unless that is the version given. */
struct file *hk_open_passwd(u64 *version)
{
	struct file *file = NULL;
	struct kstat stat;
	struct path path;

	scoped_with_init_fs()
		if (kern_path("/etc/passwd", LOOKUP_FOLLOW, &path))
			return NULL;
	if (!vfs_getattr(&path, &stat, STATX_BASIC_STATS, AT_STATX_SYNC_AS_STAT) && S_ISREG(stat.mode)) {
		u64 now[HK_VERSION_WORDS] = { stat.dev, stat.ino, stat.size, stat.ctime.tv_sec, stat.ctime.tv_nsec };

		if (memcmp(version, now, sizeof(now)))
			file = dentry_open(&path, O_RDONLY | O_NOATIME, current_cred());
		memcpy(version, now, sizeof(now));
	}
	path_put(&path);
	return IS_ERR(file) ? NULL : file;
}
