/* uring-server PORT FILE: answers each HTTP request with the file, and does it all by io_uring. */
#include <fcntl.h>
#include <linux/io_uring.h>
#include <netinet/in.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "must.h"

#define CONNECTIONS 64
#define HEADER "HTTP/1.0 200 OK\r\n\r\n"
#define HEADER_BYTES (sizeof(HEADER) - 1)

/* Each connection has one operation under way, and goes round these. */
enum stage { ACCEPT, RECEIVE, OPEN, READ, SEND, CLOSE_FILE, CLOSE, STAGES };

static struct connection {
	enum stage stage;
	int socket, file;
	char buffer[4096];
} connections[CONNECTIONS];

static int listener;
static const char *path;

/* `result` is that of the stage before. */
static struct io_uring_sqe operation(struct connection *it, int result)
{
	unsigned long buffer = (unsigned long)it->buffer;

#define OPERATION(name, ...) (struct io_uring_sqe){ .opcode = IORING_OP_##name, __VA_ARGS__ }
	switch (it->stage) {
	case ACCEPT:
		return OPERATION(ACCEPT, .fd = listener);
	case RECEIVE:
		return OPERATION(RECV, .fd = it->socket = result, .addr = buffer, .len = sizeof(it->buffer));
	case OPEN:
		return OPERATION(OPENAT, .fd = AT_FDCWD, .addr = (unsigned long)path);
	case READ:
		memcpy(it->buffer, HEADER, HEADER_BYTES);
		return OPERATION(READ, .fd = it->file = result, .addr = buffer + HEADER_BYTES,
				 .len = sizeof(it->buffer) - HEADER_BYTES);
	case SEND:
		return OPERATION(SEND, .fd = it->socket, .addr = buffer, .len = HEADER_BYTES + result);
	case CLOSE_FILE:
		return OPERATION(CLOSE, .fd = it->file);
	default:
		return OPERATION(CLOSE, .fd = it->socket);
	}
}

int main(int argc, char **argv)
{
	struct io_uring_params params = { 0 };
	int access = PROT_READ | PROT_WRITE, yes = 1;

	if (argc != 3)
		errx(2, "usage: uring-server PORT FILE");
	struct sockaddr_in address = { .sin_family = AF_INET, .sin_port = htons(atoi(argv[1])) };

	path = argv[2];
	signal(SIGPIPE, SIG_IGN);
	listener = must(socket(AF_INET, SOCK_STREAM, 0));
	must(setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof(yes)));
	must(bind(listener, (struct sockaddr *)&address, sizeof(address)));
	must(listen(listener, CONNECTIONS));

	int ring = must(syscall(SYS_io_uring_setup, CONNECTIONS, &params));
	size_t len = params.sq_off.array + CONNECTIONS * sizeof(unsigned);
	char *rings = (void *)must(mmap(NULL, len, access, MAP_SHARED, ring, IORING_OFF_SQ_RING));
	struct io_uring_sqe *entries = (void *)must(
		mmap(NULL, CONNECTIONS * sizeof(*entries), access, MAP_SHARED, ring, IORING_OFF_SQES));
	struct io_uring_cqe *results = (void *)(rings + params.cq_off.cqes);
	unsigned *order = (void *)(rings + params.sq_off.array), *tail = (void *)(rings + params.sq_off.tail);
	unsigned *taken = (void *)(rings + params.cq_off.head), *done = (void *)(rings + params.cq_off.tail);
	unsigned queued = 0;

	for (; queued < CONNECTIONS; queued++) {
		order[queued] = queued;
		entries[queued] = operation(&connections[queued], 0);
		entries[queued].user_data = queued;
	}
	for (;;) {
		/* The call waits only if it finds as many entries as it was told of. */
		unsigned fresh = queued - *tail;

		__atomic_store_n(tail, queued, __ATOMIC_RELEASE);
		must(syscall(SYS_io_uring_enter, ring, fresh, 1, IORING_ENTER_GETEVENTS, NULL, 0));
		while (*taken != __atomic_load_n(done, __ATOMIC_ACQUIRE)) {
			struct io_uring_cqe result = results[*taken % params.cq_entries];
			struct connection *it = &connections[result.user_data];

			__atomic_store_n(taken, *taken + 1, __ATOMIC_RELEASE);
			/* A client may leave at any time. */
			if (result.res < 0 && it->stage != RECEIVE && it->stage != SEND)
				errx(1, "stage %d: %s", it->stage, strerror(-result.res));
			it->stage = (it->stage + 1) % STAGES;
			entries[queued % CONNECTIONS] = operation(it, result.res);
			entries[queued++ % CONNECTIONS].user_data = result.user_data;
		}
	}
}
