/* Logs in every way that a service might. It plays both log daemons itself. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <sys/un.h>
#include <syslog.h>
#include <unistd.h>

#include "must.h"

static struct sockaddr_un serve(const char *path)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };

	strcpy(address.sun_path, path);
	must(bind(must(socket(AF_UNIX, SOCK_DGRAM, 0)), (void *)&address, sizeof(address)));
	return address;
}

int main(void)
{
	static char long_line[64 * 1024];
	const char entry[] = "PRIORITY=6\nMESSAGE=to the journal\n";
	struct iovec halves[] = { { "by ", 3 }, { "writev\n", 7 } };
	int log = must(open("/var/log/service.log", O_WRONLY | O_CREAT, 0600));

	must(write(log, "by write\n", 9));
	must(writev(log, halves, 2));
	must(pwrite(log, "by pwrite\n", 10, 100));
	memset(long_line, 'x', sizeof(long_line));
	must(write(log, long_line, sizeof(long_line)));
	must(rename("/var/log/service.log", "/var/log/service.log.1"));
	must(write(log, "after rotation\n", 15));
	must(unlink("/var/log/service.log.1"));
	must(write(must(creat("/tmp/private", 0600)), "no log line\n", 12));

	serve("/dev/log");
	syslog(LOG_INFO, "to syslog");
	must(unlink("/dev/log"));

	mkdir("/run/systemd", 0755);
	mkdir("/run/systemd/journal", 0755);
	struct sockaddr_un journal = serve("/run/systemd/journal/socket");
	int client = must(socket(AF_UNIX, SOCK_DGRAM, 0));
	must(sendto(client, entry, strlen(entry), 0, (void *)&journal, sizeof(journal)));
	must(unlink(journal.sun_path));
	return 0;
}
