/* repeat-call getpid|open|read|stat|fork|exec COUNT: the benchmark's small operations. */
#include <fcntl.h>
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

static const struct {
	const char *name;
	bool (*call)(void);
} calls[] = {
	{ "getpid", call_getpid }, { "open", call_open }, { "read", call_read },
	{ "stat", call_stat },	   { "fork", call_fork }, { "exec", call_exec },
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
	fputs("usage: repeat-call getpid|open|read|stat|fork|exec COUNT\n", stderr);
	return 2;
}
