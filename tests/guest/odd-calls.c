/* odd-calls STEP: makes calls whose meaning lies in memory, or that no shell command makes. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/bpf.h>
#include <linux/capability.h>
#include <linux/mount.h>
#include <linux/openat2.h>
#include <linux/sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/wait.h>

#include "ring.h"

static void structures(void)
{
	struct open_how how = { O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0640, RESOLVE_NO_SYMLINKS };
	struct clone_args clone = { .flags = CLONE_NEWUTS, .exit_signal = SIGCHLD };
	struct timespec times[] = { { 0, UTIME_OMIT }, { 1000000000, 5 } };
	struct __user_cap_header_struct header = { _LINUX_CAPABILITY_VERSION_3, 0 };
	struct __user_cap_data_struct sets[2] = { { 1 << CAP_KILL, 1 << CAP_KILL | 1 << CAP_NET_RAW, 0 } };
	union bpf_attr map = { .map_type = BPF_MAP_TYPE_ARRAY, .key_size = 4, .value_size = 4, .max_entries = 1,
			       .map_name = "hideout" };

	for (int twice = 0; twice < 2; twice++)
		must(syscall(SYS_openat2, AT_FDCWD, "/tmp/by-struct", &how, sizeof(how)));
	must(utimensat(AT_FDCWD, "/tmp/by-struct", times, 0));
	must(open("/tmp", O_TMPFILE | O_RDWR, 0600));
	if (!must(syscall(SYS_clone3, &clone, sizeof(clone))))
		_exit(0);
	must(wait(NULL));
	must(setrlimit(RLIMIT_CORE, &(struct rlimit){ 7, RLIM_INFINITY }));
	must(syscall(SYS_bpf, BPF_MAP_CREATE, &map, sizeof(map)));
	must(syscall(SYS_capset, &header, sets));
	syscall(SYS_getppid);
}

static void new_mounts(void)
{
	struct mount_attr attributes = { .attr_set = MOUNT_ATTR_NOEXEC, .attr_clr = MOUNT_ATTR_NOSUID };
	int context = must(syscall(SYS_fsopen, "tmpfs", 0));

	must(syscall(SYS_fsconfig, context, FSCONFIG_SET_STRING, "size", "7340032", 0));
	syscall(SYS_fsconfig, context, FSCONFIG_SET_STRING, "password", "not-for-the-log", 0);
	must(syscall(SYS_fsconfig, context, FSCONFIG_CMD_CREATE, NULL, NULL, 0));
	int mount = must(syscall(SYS_fsmount, context, 0, 0));
	int file = must(openat(mount, "unattached", O_CREAT | O_WRONLY, 0600));
	must(syscall(SYS_mount_setattr, mount, "", AT_EMPTY_PATH, &attributes, sizeof(attributes)));
	must(mkdir("/tmp/attached", 0700));
	must(syscall(SYS_move_mount, mount, "", AT_FDCWD, "/tmp/attached", MOVE_MOUNT_F_EMPTY_PATH));
	must(write(file, "x", 1));

	int copy = must(syscall(SYS_open_tree, AT_FDCWD, "/etc", OPEN_TREE_CLONE));
	must(openat(copy, "hostname", O_RDONLY));

	/* Both sides start from one descriptor. The move fails, since its source is no mount. */
	int folder = must(open("/etc", O_PATH));
	syscall(SYS_move_mount, folder, "pam.d", folder, "", MOVE_MOUNT_T_EMPTY_PATH);
}

/* This runs in a folder that has `link`, a link to another folder. */
static void through_link(void)
{
	struct sockaddr_un name = { AF_UNIX, "link/socket" };
	char by_number[32];

	int file = SUBMIT(OPENAT, .fd = AT_FDCWD, .addr = ADDRESS("link/ring"), .len = 0600,
			  .open_flags = O_WRONLY | O_CREAT);
	sprintf(by_number, "/proc/self/fd/%d", file);
	must(chown(by_number, 5, 6));
	SUBMIT(RENAMEAT, .fd = AT_FDCWD, .addr = ADDRESS("link/ring"), .len = AT_FDCWD,
	       .addr2 = ADDRESS("link/rung"));
	SUBMIT(UNLINKAT, .fd = AT_FDCWD, .addr = ADDRESS("link/rung"));
	must(bind(must(socket(AF_UNIX, SOCK_DGRAM, 0)), (void *)&name, sizeof(name)));
	must(connect(must(socket(AF_UNIX, SOCK_DGRAM, 0)), (void *)&name, sizeof(name)));
}

/* This runs from a copy in /tmp/old/bin, with /tmp/old/work as its folder. */
static void renamed(void)
{
	int near = must(creat("near", 0600)), far = must(creat("/tmp/far", 0600));

	must(write(near, "1", 1) + write(far, "1", 1));
	must(rename("/tmp/old", "/tmp/new"));
	must(write(near, "22", 2) + write(far, "22", 2));
	must(rename("../bin/odd-calls", "../bin/other"));
	must(write(near, "333", 3));
}

/* It does as a compiler that runs at run time, and then maps all of the file again and again. */
static void compile(void)
{
	const size_t len = 16 << 20, page = getpagesize();
	int file = must(memfd_create("jit", 0));

	must(ftruncate(file, len));
	for (int round = 0; round < 3; round++) {
		must(pwrite(file, "code", 4, 2 * page));
		must(mmap(NULL, page, PROT_READ | PROT_EXEC, MAP_SHARED, file, 2 * page));
		char *data = (void *)must(mmap(NULL, len, PROT_READ, MAP_SHARED, file, 0));
		must(mprotect(data + 2 * page, page, PROT_READ | PROT_EXEC));
	}
	for (int round = 0; round < 20; round++)
		must(mmap(NULL, len, PROT_READ | PROT_EXEC, MAP_SHARED, file, 0));
	printf("%zu", page);

	int holes = must(creat("/tmp/holes", 0700));
	must(ftruncate(holes, 1 << 30) + close(holes) + usleep(20000));
	must(mmap(NULL, page, PROT_READ | PROT_EXEC, MAP_PRIVATE, must(open("/tmp/holes", O_RDONLY)), 0));
}

static void doubled_variable(void)
{
	char *environment[] = { "LD_LIBRARY_PATH=/first", "LD_LIBRARY_PATH=/last", NULL };

	must(execle("/usr/bin/true", "doubled", NULL, environment));
}

MAIN(STEP(structures), STEP(new_mounts), STEP(through_link), STEP(renamed), STEP(compile), STEP(doubled_variable))
