/*
 * sly-code protect FILE: maps the file as data, and then makes the mapping executable.
 * sly-code map: maps its standard input as code.
 * sly-code poke FILE: changes the file's last byte through a mapping, which leaves its times alone.
 * sly-code vanish: unlinks its own program between two calls.
 * sly-code login: claims a login to the kernel's audit.
 */
#include <fcntl.h>
#include <linux/audit.h>
#include <linux/netlink.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "must.h"

static void protect(const char *path)
{
	void *code = (void *)must(mmap(NULL, 1, PROT_READ, MAP_PRIVATE, must(open(path, 0)), 0));

	must(mprotect(code, 1, PROT_READ | PROT_EXEC));
}

static void poke(const char *path)
{
	int file = must(open(path, O_RDWR));
	size_t len = must(lseek(file, 0, SEEK_END));
	int access = PROT_READ | PROT_WRITE;
	volatile char *bytes = (void *)must(mmap(NULL, len, access, MAP_SHARED, file, 0));

	/* The read maps the page writable, so the write causes no fault that could be noticed. */
	bytes[len - 1] = bytes[len - 1] + 1;
}

static void vanish(const char *program)
{
	syscall(SYS_getppid);
	must(unlink(program));
	syscall(SYS_getppid);
}

static void login(void)
{
	struct {
		struct nlmsghdr header;
		char text[64];
	} message = {
		{ sizeof(message), AUDIT_FIRST_USER_MSG + 12, NLM_F_REQUEST, 0, 0 },
		"op=login acct=\"claimed\" res=success",
	};

	must(write(must(socket(AF_NETLINK, SOCK_RAW, NETLINK_AUDIT)), &message, sizeof(message)));
}

int main(int argc, char **argv)
{
	if (argc == 3 && !strcmp(argv[1], "protect"))
		protect(argv[2]);
	else if (argc == 2 && !strcmp(argv[1], "map"))
		must(mmap(NULL, 1, PROT_READ | PROT_EXEC, MAP_PRIVATE, STDIN_FILENO, 0));
	else if (argc == 3 && !strcmp(argv[1], "poke"))
		poke(argv[2]);
	else if (argc == 2 && !strcmp(argv[1], "vanish"))
		vanish(argv[0]);
	else if (argc == 2 && !strcmp(argv[1], "login"))
		login();
	else
		errx(2, "usage: sly-code protect FILE | map | poke FILE | vanish | login");
	return 0;
}
