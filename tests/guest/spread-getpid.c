/* spread-getpid COUNT: calls getpid COUNT times in all, on every CPU at once. Prints its pid. */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "must.h"

static long count, cpus;

static void *call(void *argument)
{
	long cpu = (long)argument;
	cpu_set_t only;

	CPU_ZERO(&only);
	CPU_SET(cpu, &only);
	must(sched_setaffinity(0, sizeof(only), &only));
	for (long done = cpu; done < count; done += cpus)
		syscall(SYS_getpid);
	return NULL;
}

int main(int argc, char **argv)
{
	pthread_t threads[CPU_SETSIZE];

	if (argc != 2)
		errx(2, "usage: spread-getpid COUNT");
	count = atol(argv[1]);
	cpus = sysconf(_SC_NPROCESSORS_ONLN);
	for (long cpu = 0; cpu < cpus; cpu++)
		if (pthread_create(&threads[cpu], NULL, call, (void *)cpu))
			errx(1, "cannot start a thread");
	for (long cpu = 0; cpu < cpus; cpu++)
		pthread_join(threads[cpu], NULL);
	printf("%d\n", gettid());
}
