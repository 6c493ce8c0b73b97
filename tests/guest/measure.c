/*
 * measure NAME UNITS COMMAND...: runs a workload, and prints
 * "measured NAME UNITS NANOSECONDS INSTRUCTIONS".
 *
 * The instructions are those of CPU 0, from the start until the recorder has stored the last record.
 * They leave out the daemon's, and are zero if the CPU cannot count. The time is the command's alone.
 * Two calls of access() mark the counted span in the log, and two hints, which a CPU ignores, mark
 * it for the plugin by which the benchmark counts under QEMU.
 */
#include <fcntl.h>
#include <inttypes.h>
#include <linux/perf_event.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

/* Twice the default durability lag. */
#define SETTLE_MICROS 200000

static uint64_t now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * UINT64_C(1000000000) + time.tv_nsec;
}

static uint64_t count(int counter)
{
	uint64_t instructions;

	return read(counter, &instructions, sizeof(instructions)) > 0 ? instructions : 0;
}

static void mark(const char *edge, const char *name)
{
	char path[256];

	snprintf(path, sizeof(path), "/measure/%s/%s", edge, name);
	access(path, F_OK);
}

static int run(char **command)
{
	pid_t child = fork();
	int status;

	if (child == 0) {
		dup2(open("/dev/null", O_WRONLY), STDOUT_FILENO);
		execvp(command[0], command);
		perror(command[0]);
		_exit(127);
	}
	return child > 0 && waitpid(child, &status, 0) == child ? status : -1;
}

int main(int argc, char **argv)
{
	struct perf_event_attr event = {
		.size = sizeof(event),
		.type = PERF_TYPE_HARDWARE,
		.config = PERF_COUNT_HW_INSTRUCTIONS,
	};
	uint64_t started, nanos, instructions;
	int counter;

	if (argc < 4) {
		fputs("usage: measure NAME UNITS COMMAND...\n", stderr);
		return 2;
	}
	counter = syscall(SYS_perf_event_open, &event, -1, 0, -1, PERF_FLAG_FD_CLOEXEC);
	usleep(SETTLE_MICROS);
	mark("start", argv[1]);
	asm volatile("hint #126");
	instructions = count(counter);
	started = now();
	if (run(argv + 3)) {
		fprintf(stderr, "measure: the workload %s failed\n", argv[1]);
		return 1;
	}
	nanos = now() - started;
	usleep(SETTLE_MICROS);
	instructions = count(counter) - instructions;
	asm volatile("hint #127");
	mark("end", argv[1]);
	printf("measured %s %s %" PRIu64 " %" PRIu64 "\n", argv[1], argv[2], nanos, instructions);
	return 0;
}
