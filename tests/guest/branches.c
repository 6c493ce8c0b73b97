/*
 * The test cases of the paper on multi-level tracing, as a server that takes one request a line:
 *   loop         a loop with a condition and a call in it (its t6)
 *   calls PF SF  PF calls of a function that loops SF times, out of the trace's sight (its t7)
 *   adds PF SF   PF rounds of SF additions, where SF is 1, 10, 100, 1000 or 10000 (its t8)
 *   fork         a child that runs `loop`, and then `true`
 *   leap         jumps through a register to a function whose address it never takes
 *   stray        opens a socket, which it never does when it is well
 *   quit
 * It repeats each request when that is done. The cases are in assembly, so that their branches are
 * the same with every compiler.
 */
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "must.h"

void loop(void), calls(long rounds, long inner), leap(uintptr_t to);
void adds_1(long), adds_10(long), adds_100(long), adds_1000(long), adds_10000(long);
extern const int32_t distance;

__asm__(".macro function name\n .globl \\name\n .cfi_startproc\n\\name:\n.endm\n"
	".macro end\n ret\n .cfi_endproc\n.endm\n"
	".pushsection .text\n"
	"function leaf\n end\n"

	"function loop\n"
	"	mov x10, x30\n mov x9, 0\n b 3f\n"
	"1:	cbz x9, 2f\n bl leaf\n"
	"2:	add x9, x9, 1\n"
	"3:	cmp x9, 2\n b.lt 1b\n"
	"	mov x30, x10\n end\n"

	/* The unwinding table does not have it, so its loop gets no probe. */
	"unseen: mov x9, x1\n"
	"1:	subs x9, x9, 1\n b.ne 1b\n ret\n"

	"function calls\n"
	"	mov x10, x30\n"
	"1:	bl unseen\n subs x0, x0, 1\n b.ne 1b\n"
	"	mov x30, x10\n end\n"

	".irp count, 1, 10, 100, 1000, 10000\n"
	"function adds_\\count\n"
	"1:\n	.rept \\count\n add x9, x9, 1\n .endr\n"
	"	subs x0, x0, 1\n b.ne 1b\n end\n"
	".endr\n"

	"function leap\n br x0\n .cfi_endproc\n"
	"function landing\n end\n"
	".popsection\n"
	/* The linker works this out, so no instruction and no pointer has the address. */
	".pushsection .rodata\n.balign 4\n.globl distance\n"
	"distance: .word landing - .\n.popsection");

static void adds(long rounds, long count)
{
	(count == 1 ? adds_1 : count == 10 ? adds_10 : count == 100 ? adds_100 :
	 count == 1000 ? adds_1000 : adds_10000)(rounds);
}

static void run_child(void)
{
	pid_t child = must(fork());

	if (!child) {
		loop();
		must(execl("/usr/bin/true", "true", NULL));
	}
	must(waitpid(child, NULL, 0));
}

int main(void)
{
	char request[64];
	long primary, secondary;

	setvbuf(stdout, NULL, _IOLBF, 0);
	while (fgets(request, sizeof(request), stdin) && strcmp(request, "quit\n")) {
		if (!strcmp(request, "loop\n"))
			loop();
		else if (sscanf(request, "calls %ld %ld", &primary, &secondary) == 2)
			calls(primary, secondary);
		else if (sscanf(request, "adds %ld %ld", &primary, &secondary) == 2)
			adds(primary, secondary);
		else if (!strcmp(request, "fork\n"))
			run_child();
		else if (!strcmp(request, "leap\n"))
			leap((uintptr_t)&distance + distance);
		else if (!strcmp(request, "stray\n"))
			must(socket(AF_INET, SOCK_DGRAM, 0));
		fputs(request, stdout);
	}
	return 0;
}
