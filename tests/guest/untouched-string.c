/* Passes strings that lie in pages which this process has mapped and never touched. */
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "must.h"

static char *untouched(const char *text)
{
	int file = must(open("/tmp/strings", O_RDWR | O_CREAT | O_EXCL, 0600));

	must(unlink("/tmp/strings"));
	must(write(file, text, strlen(text) + 1));
	return (char *)must(mmap(NULL, 4096, PROT_READ, MAP_PRIVATE, file, 0));
}

int main(void)
{
	int log = must(open("/var/log/untouched.log", O_WRONLY | O_CREAT, 0600));

	must(write(log, untouched("an untouched line\n"), 18));
	if (open(untouched("/tmp/untouched/absent"), O_RDONLY) != -1)
		errx(1, "opened a file that is not there");
	must(execl(untouched("/usr/bin/true"), "true", untouched("an untouched argument"), NULL));
}
