/*
 * Makes children in every way, from a second thread, and prints their pids.
 * That thread then replaces the whole process with `true`.
 */
#define _GNU_SOURCE
#include <linux/sched.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "must.h"

static void await(pid_t child)
{
	if (child == 0)
		_exit(0);
	must(waitpid(child, NULL, 0));
	dprintf(STDOUT_FILENO, "%d\n", child);
}

static void *second_thread(void *unused)
{
	struct clone_args args = { .exit_signal = SIGCHLD };

	await(must(fork()));
	await(must(syscall(SYS_clone3, &args, sizeof(args))));
	pid_t child = vfork();
	if (child == 0)
		_exit(0);
	await(must(child));
	must(execl("/usr/bin/true", "true", "from a thread", NULL));
	return unused;
}

int main(void)
{
	pthread_t thread;

	if (pthread_create(&thread, NULL, second_thread, NULL))
		errx(1, "cannot start a thread");
	for (;;)
		pause();
}
