/*
 * Stands in for the daemon: makes WRITES sequential writes of the whole transfer window through
 * the monitor, ROUNDS times, and prints the microseconds of each round.
 * The build defines the call numbers and addresses.
 */
#include <stdint.h>

static int64_t call(uint64_t function, uint64_t first, uint64_t second, uint64_t third)
{
	register uint64_t x0 asm("x0") = function;
	register uint64_t x1 asm("x1") = first;
	register uint64_t x2 asm("x2") = second;
	register uint64_t x3 asm("x3") = third;

	asm volatile("hvc #0"
		     : "+r"(x0), "+r"(x1), "+r"(x2), "+r"(x3)
		     :
		     : "x4", "x5", "x6", "x7", "memory");
	return x0;
}

static uint64_t microseconds(void)
{
	uint64_t ticks, frequency;

	asm volatile("isb; mrs %0, cntvct_el0; mrs %1, cntfrq_el0" : "=r"(ticks), "=r"(frequency));
	return ticks * 1000000 / frequency;
}

static int write_all(void)
{
	for (uint64_t index = 0; index < WRITES; index++) {
		int64_t status = call(SUBMIT, WRITE, index * BLOCKS, BLOCKS);

		if (status)
			return 0;
		do
			status = call(POLL, 0, 0, 0);
		while (status == BUSY);
		if (status)
			return 0;
	}
	return 1;
}

void measure(void)
{
	char text[ROUNDS * 21], *end = text + sizeof(text), *start = end;

	for (int round = 0; round < ROUNDS; round++) {
		uint64_t begun = microseconds();

		if (!write_all())
			break;
		for (uint64_t taken = microseconds() - begun; taken; taken /= 10)
			*--start = '0' + taken % 10;
		*--start = ' ';
	}
	call(REFUSE, (uint64_t)start, end - start, 0);
}

#define TEXT(macro) #macro
#define VALUE(macro) TEXT(macro)

/* Top-level assembly comes first in the image. */
asm(".global _start; _start: ldr x0, =" VALUE(STACK) "; mov sp, x0; b measure; .ltorg");
