/*
 * Asks Linux for sample reads, writes and flushes, and announces each on the console.
 * It overwrites parts of the disk. Needs root, and one free huge page.
 *
 *     sampler DEVICE
 */
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/mman.h>
#include <termios.h>
#include <unistd.h>

enum {
	SECTOR = 512,
	PAGE = 4096,
	LONGEST = 64 * 1024,
	HUGE_PAGE = 2 * 1024 * 1024,
	ROUNDS = 32,
};

/* Drivers treat one page, two pages and more pages differently. Later rounds draw their lengths. */
static const uint64_t first_lengths[] = { PAGE, 2 * PAGE, 2 * PAGE + SECTOR, LONGEST, LONGEST };

/* Xorshift, from a fixed seed so that every recording has the same samples. */
static uint64_t below(uint64_t limit)
{
	static uint64_t state = 0x9e3779b97f4a7c15;

	state ^= state << 13;
	state ^= state >> 7;
	state ^= state << 17;
	return state % limit;
}

static uint64_t physical_address(const char *address)
{
	const uint64_t frame_bits = (1ULL << 55) - 1;
	int map = open("/proc/self/pagemap", O_RDONLY);
	uint64_t entry;

	if (pread(map, &entry, sizeof(entry), (uintptr_t)address / PAGE * sizeof(entry)) < 0)
		err(1, "/proc/self/pagemap");
	close(map);
	return (entry & frame_bits) * PAGE;
}

static void announce(const char *operation, uint64_t sector, uint64_t bytes, uint64_t buffer)
{
	dprintf(STDOUT_FILENO, "hitchhiker: @sample %s %" PRIu64 " %" PRIu64 " %" PRIu64 "\n",
		operation, sector, bytes, buffer);
	/* The line must be out before the monitor reports the first access. */
	tcdrain(STDOUT_FILENO);
}

static void transfer(int disk, char *memory, unsigned int round, int is_write)
{
	uint64_t sector = below((lseek(disk, 0, SEEK_END) - LONGEST) / SECTOR);
	char *buffer = memory + below((HUGE_PAGE - LONGEST) / PAGE) * PAGE;
	ssize_t bytes = PAGE + below((LONGEST - PAGE) / SECTOR) * SECTOR;

	if (round < sizeof(first_lengths) / sizeof(*first_lengths))
		bytes = first_lengths[round];
	announce(is_write ? "write" : "read", sector, bytes, physical_address(buffer));
	if ((is_write ? pwrite(disk, buffer, bytes, sector * SECTOR) :
			pread(disk, buffer, bytes, sector * SECTOR)) != bytes)
		err(1, "sector %" PRIu64, sector);
}

int main(int argc, char **argv)
{
	if (argc != 2)
		errx(2, "usage: sampler DEVICE");

	int disk = open(argv[1], O_RDWR | O_DIRECT);
	if (disk < 0)
		err(1, "%s", argv[1]);

	/* A huge page is physically contiguous, as the monitor's buffer is. */
	char *memory = mmap(NULL, HUGE_PAGE, PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS | MAP_HUGETLB | MAP_POPULATE, -1, 0);
	if (memory == MAP_FAILED)
		err(1, "no huge page");

	for (unsigned int round = 0; round < ROUNDS; round++) {
		transfer(disk, memory, round, 1);
		announce("flush", 0, 0, 0);
		if (fsync(disk))
			err(1, "flush");
		transfer(disk, memory, round, 0);
	}
	dprintf(STDOUT_FILENO, "hitchhiker: @end\n");
	tcdrain(STDOUT_FILENO);
	return 0;
}
