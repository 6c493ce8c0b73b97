/*
 * hop-cpus FILE: moves between CPUs 0 and 1 until the file can be opened, and prints how often.
 * Each move is a call that begins in one lane and ends in the other.
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>

int main(int argc, char **argv)
{
	unsigned long hops = 0;
	cpu_set_t cpus;

	if (argc != 2) {
		fputs("usage: hop-cpus FILE\n", stderr);
		return 2;
	}
	do {
		CPU_ZERO(&cpus);
		CPU_SET(hops++ % 2, &cpus);
		if (sched_setaffinity(0, sizeof(cpus), &cpus)) {
			perror("sched_setaffinity");
			return 1;
		}
	} while (open(argv[1], O_RDONLY) < 0);
	printf("%lu\n", hops);
	return 0;
}
