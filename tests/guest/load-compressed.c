/* Loads a module file that the kernel itself decompresses, as Debian 13's modprobe has it do. */
#include <err.h>
#include <fcntl.h>
#include <linux/module.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(int count, char **arguments)
{
	if (count != 2)
		errx(2, "usage: load-compressed FILE");
	if (syscall(SYS_finit_module, open(arguments[1], O_RDONLY), "", MODULE_INIT_COMPRESSED_FILE))
		err(1, "%s", arguments[1]);
	return 0;
}
