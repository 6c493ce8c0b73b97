/* A ring of io_uring that takes one request at a time. */
#include <linux/io_uring.h>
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

/* Submits so many requests, and returns the next result, which must be no error. */
static int next_result(unsigned count)
{
	unsigned *head = (unsigned *)(rings + params.cq_off.head);
	struct io_uring_cqe *results = (struct io_uring_cqe *)(rings + params.cq_off.cqes);

	must(syscall(SYS_io_uring_enter, ring, count, 1, IORING_ENTER_GETEVENTS, NULL, 0));
	int result = results[*head & (params.cq_entries - 1)].res;
	__atomic_store_n(head, *head + 1, __ATOMIC_RELEASE);
	if (result < 0)
		errx(1, "operation %d: %s", entry->opcode, strerror(-result));
	return result;
}

static int submit(struct io_uring_sqe request)
{
	int access = PROT_READ | PROT_WRITE;

	if (!rings) {
		ring = must(syscall(SYS_io_uring_setup, 1, &params));
		rings = (void *)must(mmap(NULL, 4096, access, MAP_SHARED, ring, IORING_OFF_SQ_RING));
		entry = (void *)must(mmap(NULL, sizeof(*entry), access, MAP_SHARED, ring, IORING_OFF_SQES));
	}
	unsigned *tail = (unsigned *)(rings + params.sq_off.tail);

	*entry = request;
	__atomic_store_n(tail, *tail + 1, __ATOMIC_RELEASE);
	return next_result(1);
}

#define SUBMIT(operation, ...) \
	submit((struct io_uring_sqe){ .opcode = IORING_OP_##operation, __VA_ARGS__ })
