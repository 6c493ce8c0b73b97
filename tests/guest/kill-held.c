/*
 * Starves the daemon for good, lets a child on CPU 1 call getppid until it is held, kills it, logs
 * how many calls it had finished, and powers off. It makes few calls itself, so as not to be held.
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/reboot.h>
#include <sys/wait.h>
#include <unistd.h>

#include "must.h"

static volatile struct {
	int starved;
	long calls;
} *shared;

static void move_to(int cpu)
{
	cpu_set_t set = {};

	CPU_SET(cpu, &set);
	must(sched_setaffinity(0, sizeof(set), &set));
}

static int is_held(int stack)
{
	char frames[4096] = "";

	must(pread(stack, frames, sizeof(frames) - 1, 0));
	return strstr(frames, "task_work_run") && strstr(frames, "[hitchhiker]");
}

int main(void)
{
	int log = must(creat("/var/log/held.log", 0600));
	char path[32];

	shared = (void *)must(mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANON, -1, 0));
	move_to(1);
	pid_t child = must(fork());
	if (child == 0) {
		while (!shared->starved)
			;
		for (;; shared->calls++)
			getppid();
	}
	move_to(0);
	snprintf(path, sizeof(path), "/proc/%d/stack", child);
	int stack = must(open(path, O_RDONLY));
	must(write(must(open("/proc/hostile", O_WRONLY)), "starve", 6));
	shared->starved = 1;
	/* Each look costs a page of this CPU's lane, so the pauses double. */
	for (unsigned pause = 1; !is_held(stack); pause *= 2)
		sleep(pause);
	must(kill(child, SIGKILL));
	must(waitpid(child, NULL, 0));
	dprintf(log, "%ld", shared->calls);
	must(reboot(RB_POWER_OFF));
}
