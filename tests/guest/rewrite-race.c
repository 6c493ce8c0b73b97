/*
 * Opens a path and connects to an address while a second thread rewrites both.
 * Prints what the kernel really used, one line a call.
 */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#include "must.h"

#define ROUNDS 200
#define LETTER (sizeof(path) - 2)

static char path[] = "/tmp/race-a";
static struct sockaddr_in peer = { .sin_family = AF_INET };

static void *rewrite(void *unused)
{
	for (unsigned turn = 0;; turn ^= 1) {
		__atomic_store_n(&path[LETTER], 'a' + turn, __ATOMIC_RELAXED);
		__atomic_store_n(&peer.sin_port, htons(7010 + turn), __ATOMIC_RELAXED);
	}
	return unused;
}

int main(void)
{
	pthread_t thread;

	peer.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
	peer.sin_port = htons(7010);
	if (pthread_create(&thread, NULL, rewrite, NULL))
		errx(1, "cannot start a thread");
	for (int round = 0; round < ROUNDS; round++) {
		char link[32], opened[sizeof(path)] = "";
		struct sockaddr_in used;
		socklen_t len = sizeof(used);
		int file = must(open(path, O_RDONLY | O_CREAT, 0600));
		int udp = must(socket(AF_INET, SOCK_DGRAM, 0));

		must(connect(udp, (struct sockaddr *)&peer, sizeof(peer)));
		must(getpeername(udp, (struct sockaddr *)&used, &len));
		snprintf(link, sizeof(link), "/proc/self/fd/%d", file);
		must(readlink(link, opened, sizeof(opened) - 1));
		printf("%s 127.0.0.1:%d\n", opened, ntohs(used.sin_port));
		close(udp);
		close(file);
	}
	return 0;
}
