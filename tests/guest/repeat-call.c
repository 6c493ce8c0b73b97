/* repeat-call OPERATION COUNT: the benchmark's small operations. */
#include <fcntl.h>
#include <netinet/in.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define SUBJECT "/etc/passwd"

static int zeros;

static bool call_getpid(void)
{
	return syscall(SYS_getpid) > 0;
}

static bool call_open(void)
{
	return close(open(SUBJECT, O_RDONLY)) == 0;
}

static bool call_read(void)
{
	char byte;

	return read(zeros, &byte, 1) == 1;
}

static bool call_stat(void)
{
	struct stat status;

	return stat(SUBJECT, &status) == 0;
}

static bool run_child(const char *program)
{
	pid_t child = fork();
	int status;

	if (child == 0)
		_exit(program ? execl(program, program, NULL) : 0);
	return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

static bool call_fork(void)
{
	return run_child(NULL);
}

static bool call_exec(void)
{
	return run_child("/bin/true");
}

static void *do_nothing(void *unused)
{
	return unused;
}

static bool call_thread(void)
{
	pthread_t thread;

	return !pthread_create(&thread, NULL, do_nothing, NULL) && !pthread_join(thread, NULL);
}

/* Each process has a folder of its own. */
static bool call_rename(void)
{
	static char folder[] = "/dev/shm/renames-XXXXXX";
	static unsigned turn;

	if (!turn && (!mkdtemp(folder) || chdir(folder) || close(creat("even", 0600))))
		return false;
	return !(turn++ % 2 ? rename("odd", "even") : rename("even", "odd"));
}

/* Fetches a page from the benchmark's web server, and then waits two seconds. */
static bool call_fetch(void)
{
	static const char request[] = "GET /index.html HTTP/1.0\r\n\r\n";
	struct sockaddr_in address = { AF_INET, htons(8080), { htonl(INADDR_LOOPBACK) }, { 0 } };
	int server = socket(AF_INET, SOCK_STREAM, 0);
	char page[4096];

	return !connect(server, (struct sockaddr *)&address, sizeof(address)) &&
	       write(server, request, strlen(request)) > 0 &&
	       recv(server, page, sizeof(page), MSG_WAITALL) > 0 && !close(server) && !sleep(2);
}

static const struct {
	const char *name;
	bool (*call)(void);
} calls[] = {
	{ "getpid", call_getpid }, { "open", call_open }, { "read", call_read },
	{ "stat", call_stat },	   { "fork", call_fork }, { "exec", call_exec },
	{ "thread", call_thread }, { "rename", call_rename }, { "fetch", call_fetch },
};

int main(int argc, char **argv)
{
	zeros = open("/dev/zero", O_RDONLY);
	for (size_t i = 0; argc == 3 && i < sizeof(calls) / sizeof(*calls); i++) {
		if (strcmp(argv[1], calls[i].name))
			continue;
		for (long left = atol(argv[2]); left > 0; left--) {
			if (!calls[i].call()) {
				perror(argv[1]);
				return 1;
			}
		}
		return 0;
	}
	fputs("usage: repeat-call getpid|open|read|stat|fork|exec|thread|rename|fetch COUNT\n", stderr);
	return 2;
}
