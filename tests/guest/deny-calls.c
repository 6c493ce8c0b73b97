/* Has calls stopped in each way that seccomp and ptrace offer. Each child is named for its way. */
#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "must.h"

#define VICTIM "/tmp/victim"

static int filter(int call, unsigned int action)
{
	struct sock_filter program[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
		BPF_JUMP(BPF_JMP | BPF_JEQ, call, 0, 1),
		BPF_STMT(BPF_RET, action),
		BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
	};
	int flags = action == SECCOMP_RET_USER_NOTIF ? SECCOMP_FILTER_FLAG_NEW_LISTENER : 0;

	return must(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags,
			    &(struct sock_fprog){ 4, program }));
}

static void *remove_victim(void *unused)
{
	syscall(SYS_unlinkat, (long)AT_FDCWD, VICTIM, 0);
	return unused;
}

static void go_on(int signal)
{
	(void)signal;
}

static void filtered(unsigned int action)
{
	signal(SIGSYS, go_on);
	filter(SYS_unlinkat, action);
	remove_victim(NULL);
}

static void in_thread(unsigned int action)
{
	pthread_t thread;

	filter(SYS_unlinkat, action);
	pthread_create(&thread, NULL, remove_victim, NULL);
	pthread_join(thread, NULL);
}

static void strict(unsigned int mode)
{
	must(prctl(PR_SET_SECCOMP, mode));
	remove_victim(NULL);
}

static void become_root(unsigned int action)
{
	signal(SIGSYS, go_on);
	filter(SYS_setuid, action);
	syscall(SYS_setuid, 0);
}

/* A query, as the very first call of a new process. */
static void first_call(unsigned int action)
{
	filter(SYS_getppid, action);
	if (!must(syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0)))
		_exit(syscall(SYS_getppid));
	must(wait(NULL));
}

static void supervised(unsigned int flags)
{
	int listener = filter(SYS_unlinkat, SECCOMP_RET_USER_NOTIF);
	struct seccomp_notif request = {};

	if (!must(fork()))
		_exit(!remove_victim(NULL));
	must(ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &request));
	must(ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND,
		   &(struct seccomp_notif_resp){ .id = request.id, .flags = flags }));
	must(wait(NULL));
}

/* Resumes a child with this request, and skips the call at which it next stops. */
static void traced(unsigned int request)
{
	pid_t child = must(fork());
	int none = -1;

	if (!child) {
		must(ptrace(PTRACE_TRACEME, 0, 0, 0));
		if (request == PTRACE_CONT)
			filter(SYS_unlinkat, SECCOMP_RET_TRACE);
		syscall(SYS_kill, getpid(), SIGSTOP);
		_exit(!remove_victim(NULL));
	}
	must(wait(NULL));
	must(ptrace(PTRACE_SETOPTIONS, child, 0, PTRACE_O_TRACESECCOMP));
	must(ptrace(request, child, 0, 0));
	must(wait(NULL));
	if (request != PTRACE_SYSEMU)
		must(ptrace(PTRACE_SETREGSET, child, NT_ARM_SYSTEM_CALL,
			    &(struct iovec){ &none, sizeof(none) }));
	must(ptrace(PTRACE_CONT, child, 0, 0));
	must(wait(NULL));
}

static void run(const char *name, void (*way)(unsigned int), unsigned int how)
{
	if (!must(fork())) {
		must(prctl(PR_SET_NAME, name));
		way(how);
		_exit(0);
	}
	must(wait(NULL));
}

int main(void)
{
	must(creat(VICTIM, 0600));
	run("trap", filtered, SECCOMP_RET_TRAP);
	run("errno", filtered, SECCOMP_RET_ERRNO | EACCES);
	run("errno-zero", filtered, SECCOMP_RET_ERRNO);
	run("no-tracer", filtered, SECCOMP_RET_TRACE);
	run("kill-process", filtered, SECCOMP_RET_KILL_PROCESS);
	run("kill-thread", in_thread, SECCOMP_RET_KILL_THREAD);
	run("strict", strict, SECCOMP_MODE_STRICT);
	run("notify", supervised, 0);
	run("trace", traced, PTRACE_CONT);
	run("skip", traced, PTRACE_SYSCALL);
	run("emulate", traced, PTRACE_SYSEMU);
	run("become-root", become_root, SECCOMP_RET_TRAP);
	run("first-call", first_call, SECCOMP_RET_ERRNO | EPERM);

	must(access(VICTIM, F_OK));
	run("continue", supervised, SECCOMP_USER_NOTIF_FLAG_CONTINUE);
	must(creat(VICTIM, 0600));
	run("log", filtered, SECCOMP_RET_LOG);
	return 0;
}
