/* loopback-peers ADDRESS: talks to itself over TCP and UDP, from port 7002 to 7001 and to 53. */
#include <netdb.h>
#include <sys/socket.h>
#include <unistd.h>

#include "must.h"

static const char *host;

static struct addrinfo *at(const char *port)
{
	struct addrinfo hints = { .ai_flags = AI_NUMERICHOST }, *address;

	if (getaddrinfo(host, port, &hints, &address))
		errx(1, "%s is no address", host);
	return address;
}

static int bound(int type, const char *port)
{
	struct addrinfo *address = at(port);
	int fd = must(socket(address->ai_family, type, 0));

	must(bind(fd, address->ai_addr, address->ai_addrlen));
	return fd;
}

int main(int argc, char **argv)
{
	const char query[] = "\1\2\1\0\0\1\0\0\0\0\0\0\3www\7example\4test\0\0\1\0\1";
	char buffer[64];

	host = argv[argc - 1];
	struct addrinfo *service = at("7001"), *resolver = at("53");
	int listener = bound(SOCK_STREAM, "7001"), client = bound(SOCK_STREAM, "7002");

	must(listen(listener, 1));
	must(connect(client, service->ai_addr, service->ai_addrlen));
	int server = must(accept(listener, NULL, NULL));
	must(write(client, "hello", 5));
	must(recv(server, buffer, 5, MSG_WAITALL));
	must(write(server, "bye", 3));
	must(recv(client, buffer, 3, MSG_WAITALL));
	must(close(client));
	must(close(server));

	server = bound(SOCK_DGRAM, "53");
	client = bound(SOCK_DGRAM, "7002");
	must(sendto(client, query, sizeof(query) - 1, 0, resolver->ai_addr, resolver->ai_addrlen));
	must(recv(server, buffer, sizeof(buffer), 0));
	return 0;
}
