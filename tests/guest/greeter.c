// A tiny server with two planted faults, for attestation. It takes one request a line:
//   hello     greets, through a function pointer
//   shell     starts a shell, which it never does when it is well
//   redirect  opens a socket, as an exploit would, points the greeting at another function, and
//             prints where in the program that is
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

__attribute__((noipa)) void greet(void)
{
	puts("hello");
}

__attribute__((noipa)) void reveal(void)
{
	puts("the secret");
}

extern const char __ehdr_start;
static void (*volatile greeting)(void) = greet;

// A distance that the linker works out, so that the program never takes reveal's address.
extern const int32_t distance;
__asm__(".pushsection .rodata\n.balign 4\ndistance: .word reveal - .\n.popsection");

int main(void)
{
	char request[32];

	setvbuf(stdout, NULL, _IOLBF, 0);
	while (fgets(request, sizeof(request), stdin)) {
		if (!strcmp(request, "shell\n") && system("true"))
			return 1;
		if (!strcmp(request, "redirect\n") && socket(AF_INET, SOCK_DGRAM, 0) >= 0) {
			greeting = (void (*)(void))((uintptr_t)&distance + distance);
			printf("%#lx\n", (uintptr_t)greeting - (uintptr_t)&__ehdr_start);
		}
		if (!strcmp(request, "hello\n"))
			greeting();
	}
	return 0;
}
