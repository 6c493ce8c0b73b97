/* Opens, writes, renames, unlinks, connects and sends, all through io_uring. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <fcntl.h>

#include "ring.h"

int main(void)
{
	const char *first = "/var/log/uring.log", *second = "/var/log/uring.old";
	const char *line = "through io_uring\n";
	struct sockaddr_in peer = { AF_INET, htons(7009), { htonl(INADDR_LOOPBACK) }, { 0 } };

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
