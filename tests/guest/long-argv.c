/* long-argv PROGRAM COUNT: runs the program with that many arguments, which count up from 10000. */
#include <stdlib.h>
#include <unistd.h>

#include "must.h"

#define MAX_COUNT 50000

int main(int argc, char **argv)
{
	static char texts[MAX_COUNT][6], *arguments[MAX_COUNT + 2];
	int count = argc == 3 ? atoi(argv[2]) : 0;

	if (count < 1 || count > MAX_COUNT)
		errx(2, "usage: long-argv PROGRAM COUNT");
	arguments[0] = argv[1];
	for (int index = 0; index < count; index++) {
		for (int digit = 4, number = 10000 + index; number; digit--, number /= 10)
			texts[index][digit] = '0' + number % 10;
		arguments[index + 1] = texts[index];
	}
	must(execv(argv[1], arguments));
}
