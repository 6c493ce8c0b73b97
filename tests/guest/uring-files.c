/* Opens, writes, renames, unlinks, connects and sends, all through io_uring. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <fcntl.h>
#include <linux/io_uring.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "must.h"

#define ADDRESS(pointer) ((unsigned long)(pointer))

static struct io_uring_params params;
static struct io_uring_sqe *entry;
static char *rings;
static int ring;

static int submit(struct io_uring_sqe request)
{
	unsigned *tail = (unsigned *)(rings + params.sq_off.tail);
	unsigned *head = (unsigned *)(rings + params.cq_off.head);
	struct io_uring_cqe *results = (struct io_uring_cqe *)(rings + params.cq_off.cqes);

	*entry = request;
	__atomic_store_n(tail, *tail + 1, __ATOMIC_RELEASE);
	must(syscall(SYS_io_uring_enter, ring, 1, 1, IORING_ENTER_GETEVENTS, NULL, 0));
	int result = results[*head & (params.cq_entries - 1)].res;
	__atomic_store_n(head, *head + 1, __ATOMIC_RELEASE);
	if (result < 0)
		errx(1, "operation %d: %s", request.opcode, strerror(-result));
	return result;
}

#define SUBMIT(operation, ...) \
	submit((struct io_uring_sqe){ .opcode = IORING_OP_##operation, __VA_ARGS__ })

int main(void)
{
	const char *first = "/var/log/uring.log", *second = "/var/log/uring.old";
	const char *line = "through io_uring\n";
	struct sockaddr_in peer = { AF_INET, htons(7009), { htonl(INADDR_LOOPBACK) }, { 0 } };
	int access = PROT_READ | PROT_WRITE;

	ring = must(syscall(SYS_io_uring_setup, 1, &params));
	rings = (void *)must(mmap(NULL, 4096, access, MAP_SHARED, ring, IORING_OFF_SQ_RING));
	entry = (void *)must(mmap(NULL, sizeof(*entry), access, MAP_SHARED, ring, IORING_OFF_SQES));

	int file = SUBMIT(OPENAT, .fd = AT_FDCWD, .addr = ADDRESS(first), .len = 0600,
			  .open_flags = O_WRONLY | O_CREAT);
	SUBMIT(WRITE, .fd = file, .addr = ADDRESS(line), .len = strlen(line));
	SUBMIT(RENAMEAT, .fd = AT_FDCWD, .addr = ADDRESS(first), .len = AT_FDCWD,
	       .addr2 = ADDRESS(second));
	SUBMIT(UNLINKAT, .fd = AT_FDCWD, .addr = ADDRESS(second));

	int udp = must(socket(AF_INET, SOCK_DGRAM, 0));
	SUBMIT(CONNECT, .fd = udp, .addr = ADDRESS(&peer), .off = sizeof(peer));
	SUBMIT(SEND, .fd = udp, .addr = ADDRESS(line), .len = strlen(line));
	return 0;
}
