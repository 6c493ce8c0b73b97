/*
 * write-blocks LINES BLOCKS: copies blocks of so many lines from its input to a log file, a line a
 * call. Each block is a span for the benchmark's plugin, which lasts until the block is signed.
 */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "must.h"

/* The daemon signs a second after it has stored. */
#define SIGNED_MICROS 1500000

int main(int argc, char **argv)
{
	int log = must(open("/var/log/blocks.log", O_WRONLY | O_CREAT | O_TRUNC, 0600));
	static char input[4 << 20];
	char *line = input;

	if (argc != 3 || !fread(input, 1, sizeof(input) - 1, stdin))
		errx(2, "usage: write-blocks LINES BLOCKS <FILE");
	usleep(SIGNED_MICROS);
	for (long blocks = atol(argv[2]); blocks > 0; blocks--) {
		asm volatile("hint #126");
		for (long lines = atol(argv[1]); lines > 0; lines--) {
			if (!*line)
				errx(1, "the input has too few lines");
			line += must(write(log, line, strcspn(line, "\n") + 1));
		}
		usleep(SIGNED_MICROS);
		asm volatile("hint #127");
	}
	return 0;
}
