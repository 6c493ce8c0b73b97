// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Work that is submitted through io_uring, and so makes no system call of its own. */
#include "lane.h"

#include <linux/io_uring_types.h>

/* The low bits of a registered file's address are flags. */
#define FIXED_FILE_FLAGS 3UL
/* For a path that has no folder of its own. */
#define FROM_CWD U8_MAX

/* Where an operation keeps one path. */
struct path_fields {
	u8 name, folder;
};

#define FIELDS(operation) { HK_FIELD_##operation##_NAME, HK_FIELD_##operation##_FOLDER }
#define PAIR(operation)                                                            \
	{ { HK_FIELD_##operation##_OLD, HK_FIELD_##operation##_OLD_FOLDER },       \
	  { HK_FIELD_##operation##_NEW, HK_FIELD_##operation##_NEW_FOLDER } }

static_assert(HK_FIELD_MOUNT_PARENT == 0, "zero must be no name's field");

static const struct path_fields paths[IORING_OP_LAST][2] = {
	[IORING_OP_OPENAT] = { FIELDS(OPEN) },
	[IORING_OP_OPENAT2] = { FIELDS(OPEN) },
	[IORING_OP_STATX] = { FIELDS(STATX) },
	[IORING_OP_UNLINKAT] = { FIELDS(UNLINK) },
	[IORING_OP_MKDIRAT] = { FIELDS(MKDIR) },
	[IORING_OP_SETXATTR] = { { HK_FIELD_XATTR_NAME, FROM_CWD } },
	[IORING_OP_GETXATTR] = { { HK_FIELD_XATTR_NAME, FROM_CWD } },
	[IORING_OP_RENAMEAT] = PAIR(RENAME),
	[IORING_OP_LINKAT] = PAIR(LINK),
	[IORING_OP_SYMLINKAT] = PAIR(LINK),
};

/* The operations for which the kernel keeps the descriptor in the completion. */
static bool takes_file(u8 opcode)
{
	switch (opcode) {
	case IORING_OP_READV ... IORING_OP_POLL_ADD:
	case IORING_OP_SYNC_FILE_RANGE ... IORING_OP_RECVMSG:
	case IORING_OP_ACCEPT:
	case IORING_OP_CONNECT:
	case IORING_OP_FALLOCATE:
	case IORING_OP_READ ... IORING_OP_FADVISE:
	case IORING_OP_SEND:
	case IORING_OP_RECV:
	case IORING_OP_SPLICE:
	case IORING_OP_TEE:
	case IORING_OP_SHUTDOWN:
	case IORING_OP_MSG_RING:
	case IORING_OP_FSETXATTR:
	case IORING_OP_FGETXATTR:
	case IORING_OP_URING_CMD ... IORING_OP_READ_MULTISHOT:
	case IORING_OP_FIXED_FD_INSTALL ... IORING_OP_LISTEN:
		return true;
	default:
		return false;
	}
}

static u32 id_of(const struct io_kiocb *request)
{
	return (unsigned long)request / L1_CACHE_BYTES & GENMASK(27, 0);
}

/* The submitter holds the ring's lock, and so its registered files. */
static int slot_of_request(struct hk_lane *lane, struct io_kiocb *request)
{
	const struct io_ring_ctx *ring = request->ctx;
	unsigned int fd = request->cqe.fd;
	struct file *file;

	if (request->opcode == IORING_OP_CLOSE) {
		fd = *hk_member(int, request, HK_FIELD_CLOSE_FILE);
		/* Zero is also how a close of a registered file looks. */
		return fd ? hk_slot_of_fd(lane, fd) : HK_NO_FILE;
	}
	if (!takes_file(request->opcode))
		return HK_NO_FILE;
	if (!(request->flags & REQ_F_FIXED_FILE))
		return hk_slot_of_fd(lane, fd);
	if (fd >= ring->nr_user_files)
		return HK_NO_FILE;
	fd = array_index_nospec(fd, ring->nr_user_files);
	file = (void *)(ring->file_table.files[fd].file_ptr & ~FIXED_FILE_FLAGS);
	return file ? hk_slot_of_file(lane, file) : HK_NO_FILE;
}

static void record_request_path(struct hk_lane *lane, struct io_kiocb *request, u8 index)
{
	struct path_fields fields = paths[request->opcode][index];
	const struct filename *name = *hk_member(struct filename *, request, fields.name);
	int base = HK_NO_FILE;
	u8 *at;

	if (IS_ERR_OR_NULL(name))
		return;
	/* A symbolic link's content starts from nowhere. */
	if (request->opcode != IORING_OP_SYMLINKAT || index) {
		int folder = fields.folder == FROM_CWD ? AT_FDCWD :
							 *hk_member(int, request, fields.folder);

		base = hk_name_base(lane, folder, name->name, false);
	}
	at = hk_put_number(hk_begin(lane), id_of(request));
	at = hk_put_byte(at, index);
	at = hk_put_file(at, base);
	at = hk_put_bytes(at, name->name, strlen(name->name));
	hk_commit(lane, HK_RECORD_SUBMIT_NAME | hk_file_tag(base), at);
}

/* The kernel has copied the request, and has yet to act on it. */
HK_PROBE(1, void, io_uring_submit_req, struct io_kiocb *, request)
{
	struct hk_lane *lane = hk_open(HK_AS(SYSCALL) | HK_COUNTED, 0);
	int slot;
	u8 *at;

	if (!lane)
		return;
	slot = slot_of_request(lane, request);
	at = hk_put_number(hk_begin(lane), id_of(request));
	at = hk_put_byte(at, request->opcode);
	hk_commit(lane, HK_RECORD_SUBMIT | hk_file_tag(slot), hk_put_file(at, slot));
	for (u8 index = 0; index < 2 && paths[request->opcode][index].name; index++)
		record_request_path(lane, request, index);
	/* A thread that polls the ring makes no call at whose exit it could be held. */
	if (lane->crowded && current->flags & PF_IO_WORKER)
		hk_hold(lane, lane->speaker);
	hk_close(lane);
}

HK_PROBE(3, void, io_uring_complete, const struct io_kiocb *, request, int, result, u32, flags)
{
	struct hk_lane *lane = request ? hk_open(HK_AS(SYSCALL) | HK_ANONYMOUS, 0) : NULL;
	u8 *at;

	if (!lane)
		return;
	if (request->task)
		lane->pids |= hk_pid_bit(request->task);
	at = hk_put_number(hk_begin(lane), id_of(request));
	at = hk_put_signed(at, result);
	hk_commit(lane, HK_RECORD_COMPLETE, hk_put_byte(at, !!(flags & IORING_CQE_F_MORE)));
	hk_close(lane);
}

HK_PROBE(2, void, io_write, struct io_kiocb *, request, unsigned int, flags)
{
	/* One that would block is tried again by a worker. */
	bool first_try = flags & IO_URING_F_NONBLOCK || request->flags & REQ_F_FORCE_ASYNC;
	const struct iov_iter *text =
		hk_member(struct iov_iter, request->async_data, HK_FIELD_WRITE_DATA);

	if (first_try && hk_is_log_file(request->file) && iov_iter_count(text))
		hk_record_message_soon(request->file, text);
}
