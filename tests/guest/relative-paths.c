/* Names files from the working directory and from a directory descriptor, with and without luck. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "must.h"

int main(void)
{
	struct stat status;

	must(mkdir("/tmp/here", 0700));
	must(chdir("/tmp/here"));
	must(mkdir("there", 0700));
	int there = must(open("there", O_RDONLY | O_DIRECTORY));
	int file = must(openat(there, "one", O_WRONLY | O_CREAT, 0600));
	must(write(file, "x", 1));
	must(renameat(there, "one", AT_FDCWD, "./two"));
	must(linkat(AT_FDCWD, "two", there, "three", 0));
	must(symlinkat("../two", there, "four"));
	must(fchmodat(there, "three", 0400, 0));
	must(unlinkat(there, "three", 0));

	/* Each of these fails. */
	return open("absent", O_RDONLY) != -1 || unlinkat(there, "absent", 0) != -1 ||
	       fstatat(there, "absent/below", &status, 0) != -1 || execl("absent", "x", NULL) != -1;
}
