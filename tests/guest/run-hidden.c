/* run-hidden memory|deleted: runs a copy of `true` that no directory holds. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <unistd.h>

#include "must.h"

static int fill(int copy)
{
	int original = must(open("/usr/bin/true", O_RDONLY));

	while (must(sendfile(copy, original, NULL, 1 << 20)))
		;
	return copy;
}

int main(int argc, char **argv)
{
	int program;

	if (argc == 2 && !strcmp(argv[1], "memory")) {
		program = fill(must(memfd_create("payload", 0)));
	} else {
		close(fill(must(creat("/tmp/payload", 0700))));
		program = must(open("/tmp/payload", O_RDONLY));
		must(unlink("/tmp/payload"));
	}
	must(fexecve(program, argv, environ));
}
