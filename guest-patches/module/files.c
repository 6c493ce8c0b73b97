// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Describes each file and socket to a lane's reader on first use, and again when it changes. */
#include "lane.h"

#include <linux/fdtable.h>
#include <linux/file.h>
#include <linux/hash.h>
#include <linux/unaligned.h>
#include <net/af_unix.h>
#include <net/inet_sock.h>
#include <net/ipv6.h>

static __always_inline bool has_key(const struct hk_file *file, const struct hk_file_key key)
{
	u64 difference = 0;

#pragma GCC unroll 8
	for (int word = 0; word < ARRAY_SIZE(key.words); word++)
		difference |= file->key.words[word] ^ key.words[word];
	return !difference;
}

static __always_inline bool is_described(struct hk_lane *lane, int slot,
					 const struct hk_file_key key)
{
	return likely(lane->files[slot].generation == lane->generation &&
		      has_key(&lane->files[slot], key));
}

/* Memory is soon reused for another file, so the addresses alone prove nothing. */
static __always_inline struct hk_file_key key_of(const struct path *path, const struct inode *inode)
{
	return (struct hk_file_key){ {
		(unsigned long)path->dentry | d_unhashed(path->dentry),
		(unsigned long)path->mnt,
		path->dentry->d_name.hash_len,
		inode->i_ino,
		hk_pair(__kgid_val(inode->i_gid), __kuid_val(inode->i_uid)),
		hk_pair(inode->i_generation, inode->i_mode),
		hk_pair(raw_read_seqcount(&rename_lock.seqcount), atomic_read(&hk_mount_changes)),
	} };
}

/* Gives the slot to the file, as yet undescribed, and returns its path. */
static struct hk_path take_slot(struct hk_lane *lane, int slot, const struct path *where,
				const struct inode *inode)
{
	struct hk_file *file = &lane->files[slot];
	struct hk_path path;

	/* The key comes first, so that a rename during the walk makes it stale. */
	*file = (struct hk_file){ .key = key_of(where, inode) };
	path = hk_host_path(lane, where);
	file->rules = hk_rules_for(path.text, path.len);
	return path;
}

static noinline void describe_file(struct hk_lane *lane, int slot, const struct path *where,
				   const struct inode *inode)
{
	struct hk_path path = take_slot(lane, slot, where, inode);
	u8 *at = hk_begin(lane);

	lane->files[slot].generation = lane->generation;
	at = hk_put_byte(at, slot);
	at = hk_put_byte(at, path.flags);
	at = hk_put_number(at, inode->i_mode);
	at = hk_put_number(at, __kuid_val(inode->i_uid));
	at = hk_put_number(at, __kgid_val(inode->i_gid));
	at = hk_put_number(at, inode->i_sb->s_dev);
	at = hk_put_number(at, inode->i_ino);
	at = hk_put_bytes(at, path.text, path.len);
	hk_commit(lane, HK_RECORD_FILE, at);
}

static __always_inline int slot_of_path(struct hk_lane *lane, const struct path *path)
{
	const struct inode *inode = READ_ONCE(path->dentry->d_inode);
	int slot = hash_ptr(path->dentry, HK_FILE_SLOT_BITS);

	if (unlikely(!inode))
		return HK_NO_FILE;
	if (!is_described(lane, slot, key_of(path, inode)))
		describe_file(lane, slot, path, inode);
	return slot;
}

/* The caller holds the path, or is in RCU. */
int hk_slot_of_path(struct hk_lane *lane, const struct path *path)
{
	return slot_of_path(lane, path);
}

/* Of an open file. It writes no record, so the lane need only be locked. */
u16 hk_rules_of_path(struct hk_lane *lane, const struct path *path)
{
	const struct inode *inode = d_inode(path->dentry);
	int slot = hash_ptr(path->dentry, HK_FILE_SLOT_BITS);

	if (!has_key(&lane->files[slot], key_of(path, inode)))
		take_slot(lane, slot, path, inode);
	return lane->files[slot].rules;
}

/* Leaves out the padding and the scope of an internet address. */
u8 *hk_put_address(u8 *at, const void *address, int len)
{
	const struct sockaddr_un *named = address;
	int path_len = len - (int)offsetof(struct sockaddr_un, sun_path);

	if (!address || path_len < 0)
		return hk_put_byte(at, 0);
	if (named->sun_family == AF_INET)
		len = min_t(int, len, offsetofend(struct sockaddr_in, sin_addr));
	else if (named->sun_family == AF_INET6)
		len = min_t(int, len, offsetofend(struct sockaddr_in6, sin6_addr));
	else if (named->sun_family == AF_UNIX && path_len && named->sun_path[0])
		len -= path_len - strnlen(named->sun_path, path_len);
	return hk_put_bytes(at, address, min_t(int, len, sizeof(struct sockaddr_storage)));
}

static u8 *put_inet_address(u8 *at, const struct sock *sk, __be16 port, __be32 v4,
			    const struct in6_addr *v6)
{
	struct sockaddr_in in = { AF_INET, port, { v4 } };
	struct sockaddr_in6 in6 = { .sin6_family = AF_INET6, .sin6_port = port };

	if (!port)
		return hk_put_address(at, NULL, 0);
	if (sk->sk_family == AF_INET || ipv6_addr_v4mapped(v6))
		return hk_put_address(at, &in, sizeof(in));
	in6.sin6_addr = *v6;
	return hk_put_address(at, &in6, sizeof(in6));
}

static u8 *put_unix_address(u8 *at, struct sock *sk)
{
	const struct unix_address *address = sk ? smp_load_acquire(&unix_sk(sk)->addr) : NULL;

	return address ? hk_put_address(at, address->name, address->len) :
			 hk_put_address(at, NULL, 0);
}

static __always_inline struct hk_file_key key_of_socket(struct socket *socket)
{
	struct sock *sk = socket->sk;
	bool inet = sk_is_inet(sk), local = sk->sk_family == AF_UNIX;

	return (struct hk_file_key){ {
		(unsigned long)socket,
		SOCK_INODE(socket)->i_ino,
		inet ? hk_pair(inet_sk(sk)->inet_sport, sk->sk_dport) : 0,
		inet ? sk->sk_addrpair : local ? (unsigned long)READ_ONCE(unix_sk(sk)->addr) : 0,
		local ? (unsigned long)READ_ONCE(unix_peer(sk)) : 0,
		get_unaligned((u64 *)&sk->sk_v6_daddr),
		get_unaligned((u64 *)&sk->sk_v6_daddr + 1),
	} };
}

static noinline void describe_socket(struct hk_lane *lane, int slot, struct socket *socket)
{
	struct sock *sk = socket->sk;
	u8 *at = hk_begin(lane);

	lane->files[slot] = (struct hk_file){ key_of_socket(socket), lane->generation };
	at = hk_put_byte(at, slot);
	at = hk_put_number(at, SOCK_INODE(socket)->i_ino);
	at = hk_put_number(at, sk->sk_family);
	at = hk_put_number(at, sk->sk_type);
	at = hk_put_number(at, sk->sk_protocol);
	if (sk_is_inet(sk)) {
		at = put_inet_address(at, sk, inet_sk(sk)->inet_sport, sk->sk_rcv_saddr,
				      &sk->sk_v6_rcv_saddr);
		at = put_inet_address(at, sk, sk->sk_dport, sk->sk_daddr, &sk->sk_v6_daddr);
	} else if (sk->sk_family == AF_UNIX) {
		at = put_unix_address(at, sk);
		unix_state_lock(sk);
		at = put_unix_address(at, unix_peer(sk));
		unix_state_unlock(sk);
	} else {
		at = hk_put_address(hk_put_address(at, NULL, 0), NULL, 0);
	}
	hk_commit(lane, HK_RECORD_SOCKET, at);
}

static __always_inline int slot_of_socket(struct hk_lane *lane, struct socket *socket)
{
	/* Sockets are numbered in turn, so those of a busy server seldom share a slot. */
	int slot = SOCK_INODE(socket)->i_ino % ARRAY_SIZE(lane->files);

	if (unlikely(!socket->sk))
		return HK_NO_FILE;
	if (!is_described(lane, slot, key_of_socket(socket)))
		describe_socket(lane, slot, socket);
	return slot;
}

int hk_slot_of_socket(struct hk_lane *lane, struct socket *socket)
{
	return slot_of_socket(lane, socket);
}

static __always_inline int slot_of_file(struct hk_lane *lane, struct file *file)
{
	struct inode *inode = file_inode(file);

	/* By its mode alone, a socket's name in a folder would pass for one. */
	if (S_ISSOCK(inode->i_mode) && file->private_data == SOCKET_I(inode))
		return slot_of_socket(lane, file->private_data);
	return slot_of_path(lane, &file->f_path);
}

int hk_slot_of_file(struct hk_lane *lane, struct file *file)
{
	return slot_of_file(lane, file);
}

int hk_slot_of_fd(struct hk_lane *lane, unsigned int fd)
{
	struct files_struct *files = current->files;
	/* If no other thread can close it, the reference can be spared, as fdget() does. */
	bool shared = atomic_read_acquire(&files->count) != 1;
	/* The lane is held with interrupts off, which holds RCU. */
	struct file *file = shared ? lookup_fdget_rcu(fd) : files_lookup_fd_raw(files, fd);
	int slot;

	if (unlikely(!file))
		return HK_NO_FILE;
	slot = slot_of_file(lane, file);
	if (shared)
		fput(file);
	return slot;
}
