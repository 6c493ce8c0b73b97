/* every-peer STEP: reaches a peer of its own on the loopback device, in each way that there is. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <errno.h>
#include <linux/if_packet.h>
#include <linux/vm_sockets.h>
#include <poll.h>

#include "ring.h"

#define AT(port) \
	(void *)&(struct sockaddr_in){ AF_INET, htons(port), { htonl(INADDR_LOOPBACK) }, { 0 } }, sizeof(struct sockaddr_in)
#define AT6(port) \
	(void *)&(struct sockaddr_in6){ AF_INET6, htons(port), 0, IN6ADDR_LOOPBACK_INIT, 0 }, sizeof(struct sockaddr_in6)
#define VSOCK(port) \
	(void *)&(struct sockaddr_vm){ .svm_family = AF_VSOCK, .svm_port = port, .svm_cid = VMADDR_CID_LOCAL }, \
		sizeof(struct sockaddr_vm)

static int new(int family, int type, int protocol)
{
	return must(socket(family, type, protocol));
}

static int serve(int fd, const void *address, socklen_t len)
{
	must(setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int)));
	must(bind(fd, address, len));
	must(listen(fd, 4));
	return fd;
}

static int begin(int fd, const void *address, socklen_t len)
{
	if (connect(fd, address, len) && errno != EINPROGRESS && errno != ECONNREFUSED && errno != ECONNRESET)
		err(1, "connect");
	return fd;
}

static int finish(int fd)
{
	int error;

	must(poll(&(struct pollfd){ fd, POLLOUT, 0 }, 1, -1));
	must(getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){ sizeof(error) }));
	return fd;
}

static void handshakes(void)
{
	const int quick = SOCK_STREAM | SOCK_NONBLOCK;
	int server = serve(new(AF_INET, SOCK_STREAM, 0), AT(5101));

	must(listen(server, 0));
	finish(begin(new(AF_INET, quick, 0), AT(5101)));
	finish(begin(new(AF_INET6, quick, 0), AT6(5109)));
	begin(new(AF_INET, SOCK_STREAM, 0), AT(5108));

	/* The server's queue is full, so it drops these. One is given up, and one gets in later. */
	must(close(begin(new(AF_INET, quick, 0), AT(5101))));
	int late = begin(new(AF_INET, quick, 0), AT(5101));
	must(accept(server, NULL, NULL));
	finish(late);

	serve(new(AF_INET, SOCK_STREAM, 0), AT(5103));
	must(sendto(new(AF_INET, SOCK_STREAM, 0), "fast", 4, MSG_FASTOPEN, AT(5103)));
}

static void multipath(void)
{
	int server = serve(new(AF_INET, SOCK_STREAM, IPPROTO_MPTCP), AT(5102));

	begin(new(AF_INET, SOCK_STREAM, 0), AT(5102));
	must(accept(server, NULL, NULL));
	int client = finish(begin(new(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, IPPROTO_MPTCP), AT(5102)));
	must(write(client, "12345", 5));
	must(read(must(accept(server, NULL, NULL)), (char[5]){ 0 }, 5));
	must(close(client));
	finish(begin(new(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, IPPROTO_MPTCP), AT(5107)));
}

static void portless(void)
{
	unsigned char echo[8] = { 8, 0, 0xf7, 0xff }, echo6[8] = { 128 }, frame[64] = { 0 };
	struct sockaddr_ll link = { .sll_family = AF_PACKET, .sll_protocol = htons(0x88b5), .sll_ifindex = 1 };
	int raw = new(AF_INET, SOCK_RAW, IPPROTO_ICMP), packet = new(AF_PACKET, SOCK_RAW, 0);

	must(sendto(raw, echo, sizeof(echo), 0, AT(0)));
	must(recv(raw, frame, sizeof(frame), 0));
	must(sendto(new(AF_INET6, SOCK_DGRAM, IPPROTO_ICMPV6), echo6, sizeof(echo6), 0, AT6(0)));
	must(sendto(new(AF_INET, SOCK_RAW, 253), "abc", 3, 0, AT(0)));
	must(bind(packet, (void *)&link, sizeof(link)));
	must(write(packet, frame, sizeof(frame)));
}

static void in_modules(void)
{
	const int quick = SOCK_STREAM | SOCK_NONBLOCK;
	int sctp = serve(new(AF_INET, SOCK_STREAM, IPPROTO_SCTP), AT(5104));
	int vsock = serve(new(AF_VSOCK, SOCK_STREAM, 0), VSOCK(5105));

	finish(begin(new(AF_INET, quick, IPPROTO_SCTP), AT(5104)));
	must(accept(sctp, NULL, NULL));
	finish(begin(new(AF_INET, quick, IPPROTO_SCTP), AT(5114)));
	must(sendto(new(AF_INET, SOCK_SEQPACKET, IPPROTO_SCTP), "abc", 3, 0, AT(5104)));
	finish(begin(new(AF_VSOCK, quick, 0), VSOCK(5105)));
	must(accept(vsock, NULL, NULL));
	begin(new(AF_VSOCK, SOCK_STREAM, 0), VSOCK(5115));
}

static void multishot(void)
{
	int server = serve(new(AF_INET, SOCK_STREAM, 0), AT(5106));

	begin(new(AF_INET, SOCK_STREAM, 0), AT(5106));
	SUBMIT(ACCEPT, .fd = server, .ioprio = IORING_ACCEPT_MULTISHOT);
	for (int more = 0; more < 2; more++) {
		begin(new(AF_INET, SOCK_STREAM, 0), AT(5106));
		next_result(0);
	}
}

#define QUERY(id, name) "\0" id "\1\0\0\1\0\0\0\0\0\0" name "\7example\0\0\1\0\1"
#define REPLY(id, name, host) \
	"\0" id "\x81\x80\0\1\0\1\0\0\0\0" name "\7example\0\0\1\0\1\xc0\x0c\0\1\0\1\0\0\0\x3c\0\4\x7f\0\0" host
#define BYTES(text) text, sizeof(text) - 1

static void in_two_writes(int fd, const char *message, size_t len)
{
	must(write(fd, (char[]){ 0, len }, 2));
	must(write(fd, message, len));
}

static void names(void)
{
	struct sockaddr_in asker, shop = { AF_INET, htons(5110), { htonl(0x7f00002c) }, { 0 } };
	socklen_t len = sizeof(asker);
	int server = new(AF_INET, SOCK_DGRAM, 0), client = begin(new(AF_INET, SOCK_DGRAM, 0), AT(53));
	char buffer[512];

	must(bind(server, AT(53)));
	must(write(client, BYTES(QUERY("\2", "\4shop"))));
	must(write(client, BYTES(QUERY("\3", "\4mute"))));
	must(recvfrom(server, buffer, sizeof(buffer), 0, (void *)&asker, &len));
	must(sendto(server, BYTES(REPLY("\2", "\4shop", "\x2c")), 0, (void *)&asker, len));
	must(sendto(server, BYTES(REPLY("\4", "\7unasked", "\x2c")), 0, (void *)&asker, len));
	for (int twice = 0; twice < 2; twice++)
		must(read(client, buffer, sizeof(buffer)));
	begin(new(AF_INET, SOCK_STREAM, 0), &shop, sizeof(shop));

	server = serve(new(AF_INET, SOCK_STREAM, 0), AT(53));
	client = begin(new(AF_INET, SOCK_STREAM, 0), AT(53));
	in_two_writes(client, BYTES(QUERY("\1", "\5split")));
	in_two_writes(must(accept(server, NULL, NULL)), BYTES(REPLY("\1", "\5split", "\x2d")));
	must(recv(client, buffer, 2 + sizeof(REPLY("\1", "\5split", "\x2d")) - 1, MSG_WAITALL));
}

MAIN(STEP(handshakes), STEP(multipath), STEP(portless), STEP(in_modules), STEP(multishot), STEP(names))
