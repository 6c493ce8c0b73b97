/*
 * pace-calls FILE: writes its pid to the file, and calls getpid 100 times each millisecond. At
 * SIGTERM it adds how many calls it made, the nanoseconds in them, and the nanoseconds in all.
 */
#include <signal.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define SECOND 1000000000L
#define PERIOD 1000000L
#define BURST 100

static volatile sig_atomic_t is_over;

static void end(int signal)
{
	is_over = signal;
}

static long now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * SECOND + time.tv_nsec;
}

int main(int argc, char **argv)
{
	long start = now(), calls = 0, busy = 0;

	signal(SIGTERM, end);
	if (argc != 2 || !freopen(argv[1], "w", stdout))
		return 2;
	printf("%d\n", getpid());
	fflush(stdout);
	for (long due = start; !is_over; due += PERIOD, calls += BURST) {
		clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME,
				&(struct timespec){ due / SECOND, due % SECOND }, NULL);
		busy -= now();
		for (int i = 0; i < BURST; i++)
			syscall(SYS_getpid);
		busy += now();
	}
	printf("%ld %ld %ld\n", calls, busy, now() - start);
	return 0;
}
