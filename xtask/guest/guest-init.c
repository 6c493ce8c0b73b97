// The guest's first process. It runs the scripts that the build machine sends over a virtio port
// and sends their output back, or else gives the console a shell. Under the names `poweroff` and
// `reboot` it asks the first process to do that. As `guest-init --serve` it only runs scripts, for
// a system with an init of its own.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <net/if.h>
#include <poll.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/reboot.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <termios.h>
#include <unistd.h>

#define MAX_STREAMS 256
#define SIGNAL_POWER_OFF SIGUSR2
#define SIGNAL_REBOOT SIGTERM

// The other end is src/guest/protocol.rs.
enum kind { READY, RUN, STDOUT, STDERR, EXIT, POWER_OFF, REBOOT };

struct frame {
	uint32_t kind, job, len;
};

// A script's standard output or standard error. It outlives the script while a child holds it.
struct stream {
	bool used;
	int fd;
	enum kind kind;
	uint32_t job;
	pid_t pid;
};

static struct stream streams[MAX_STREAMS];
static int port = -1;

// The kernel's command line names others on a board that lacks these.
static const char *port_pattern = "/dev/vport*p1", *terminal_path = "/dev/ttyAMA0";

static long must(long result, const char *what)
{
	if (result < 0)
		err(1, "%s", what);
	return result;
}

static void write_all(int fd, const void *bytes, size_t len)
{
	for (size_t done = 0; done < len;)
		done += must(write(fd, (const char *)bytes + done, len - done), "write");
}

static void receive(void *bytes, size_t len)
{
	for (size_t done = 0; done < len;)
		done += must(read(port, (char *)bytes + done, len - done), "read the port");
}

static void send_frame(enum kind kind, uint32_t job, const void *bytes, uint32_t len)
{
	write_all(port, &(struct frame){ kind, job, len }, sizeof(struct frame));
	write_all(port, bytes, len);
}

static void configure_interface(const char *name, const char *address)
{
	int fd = must(socket(AF_INET, SOCK_DGRAM, 0), "socket");
	struct sockaddr_in inet = { .sin_family = AF_INET, .sin_addr.s_addr = inet_addr(address) };
	struct ifreq request = { 0 };

	strcpy(request.ifr_name, name);
	memcpy(&request.ifr_addr, &inet, sizeof(inet));
	must(ioctl(fd, SIOCSIFADDR, &request), name);
	request.ifr_flags = IFF_UP;
	must(ioctl(fd, SIOCSIFFLAGS, &request), name);
	close(fd);
}

static void set_up_system(void)
{
	mkdir("/dev/pts", 0755);
	mkdir("/dev/shm", 01777);
	must(mount("devpts", "/dev/pts", "devpts", 0, "gid=5,mode=620"), "/dev/pts");
	must(mount("tmpfs", "/dev/shm", "tmpfs", 0, NULL), "/dev/shm");
	must(mount("tmpfs", "/run", "tmpfs", 0, "mode=755"), "/run");
	must(mount("cgroup2", "/sys/fs/cgroup", "cgroup2", 0, NULL), "/sys/fs/cgroup");
	must(symlink("/proc/self/fd", "/dev/fd"), "/dev/fd");
	must(symlink("/proc/self/fd/0", "/dev/stdin"), "/dev/stdin");
	must(symlink("/proc/self/fd/1", "/dev/stdout"), "/dev/stdout");
	must(symlink("/proc/self/fd/2", "/dev/stderr"), "/dev/stderr");
	must(sethostname("guest", strlen("guest")), "sethostname");
	configure_interface("lo", "127.0.0.1");
	configure_interface("eth0", "10.0.2.15");
	clearenv();
	setenv("PATH", "/usr/local/bin:/usr/sbin:/usr/bin", 1);
	setenv("HOME", "/root", 1);
	must(chdir("/root"), "/root");
}

// Starts bash in a session of its own. A terminal as `input` becomes the controlling one.
static pid_t start_bash(const char *argument, int input, int output, int errors)
{
	pid_t pid = must(fork(), "fork");
	sigset_t none;

	if (pid)
		return pid;
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
	setsid();
	if (isatty(input))
		ioctl(input, TIOCSCTTY, 1);
	dup2(input, STDIN_FILENO);
	dup2(output, STDOUT_FILENO);
	dup2(errors, STDERR_FILENO);
	execl("/usr/bin/bash", "bash", argument, NULL);
	err(127, "bash");
}

static struct stream *open_stream(enum kind kind, uint32_t job, int *writer)
{
	int ends[2];

	must(pipe2(ends, O_CLOEXEC), "pipe");
	// So that a script can open /dev/stdout after it has given up root.
	fchmod(ends[1], 0666);
	*writer = ends[1];
	for (struct stream *stream = streams; stream < streams + MAX_STREAMS; stream++) {
		if (!stream->used) {
			*stream = (struct stream){ true, ends[0], kind, job, 0 };
			return stream;
		}
	}
	errx(1, "too many scripts are running");
}

static const char *script_path(uint32_t job)
{
	static char path[32];

	snprintf(path, sizeof(path), "/run/script-%u", job);
	return path;
}

static void start_script(uint32_t job, uint32_t len)
{
	const char *path = script_path(job);
	char *text = malloc(len + 1);
	int file, null, output, errors;
	struct stream *first = open_stream(STDOUT, job, &output);
	struct stream *second = open_stream(STDERR, job, &errors);

	receive(text, len);
	file = must(creat(path, 0755), path);
	write_all(file, text, len);
	close(file);
	free(text);
	null = must(open("/dev/null", O_RDONLY | O_CLOEXEC), "/dev/null");
	first->pid = second->pid = start_bash(path, null, output, errors);
	close(null);
	close(output);
	close(errors);
}

// Passes on what the pipe holds now, and no more: a child may go on writing for ever.
static int relay(const struct stream *stream)
{
	static char bytes[32768];
	int waiting = 0;

	if (stream->used && stream->fd >= 0)
		ioctl(stream->fd, FIONREAD, &waiting);
	for (int done = 0; done < waiting;) {
		ssize_t len = must(read(stream->fd, bytes, sizeof(bytes)), "read a pipe");

		send_frame(stream->kind, stream->job, bytes, len);
		done += len;
	}
	return waiting;
}

static void report_exit(pid_t pid, int status)
{
	uint8_t code = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
	const struct stream *last = NULL;

	for (struct stream *stream = streams; stream < streams + MAX_STREAMS; stream++) {
		if (stream->used && stream->pid == pid) {
			relay(stream);
			stream->pid = 0;
			last = stream;
		}
	}
	if (!last)
		return;
	// /run is memory, so scripts left there would add up in a long run.
	unlink(script_path(last->job));
	send_frame(EXIT, last->job, &code, sizeof(code));
}

static int next_signal(int signals)
{
	struct signalfd_siginfo info;

	must(read(signals, &info, sizeof(info)), "read a signal");
	return info.ssi_signo;
}

static void handle_signal(int number)
{
	int status;

	for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;)
		report_exit(pid, status);
	if (number == SIGCHLD)
		return;
	// The build machine sends the request back, which shows that it has all the output.
	for (int at = 0; at < MAX_STREAMS; at++)
		relay(&streams[at]);
	send_frame(number == SIGNAL_REBOOT ? REBOOT : POWER_OFF, 0, NULL, 0);
}

static void handle_frame(void)
{
	struct frame frame;

	receive(&frame, sizeof(frame));
	if (frame.kind == RUN)
		start_script(frame.job, frame.len);
	else
		must(reboot(frame.kind == REBOOT ? RB_AUTOBOOT : RB_POWER_OFF), "reboot");
}

// The driver learns of the port, and then of its connection, some time after it has started.
static void open_port(void)
{
	struct termios modes;

	for (glob_t found; port < 0; usleep(1000)) {
		if (!glob(port_pattern, 0, NULL, &found))
			port = open(found.gl_pathv[0], O_RDWR | O_NOCTTY | O_CLOEXEC);
		globfree(&found);
	}
	if (!tcgetattr(port, &modes)) {
		cfmakeraw(&modes);
		must(tcsetattr(port, TCSANOW, &modes), port_pattern);
	}
	send_frame(READY, 0, NULL, 0);
}

static _Noreturn void serve(int signals)
{
	open_port();
	for (;;) {
		struct pollfd fds[MAX_STREAMS + 2] = { { port, POLLIN, 0 }, { signals, POLLIN, 0 } };
		struct stream *polled[MAX_STREAMS + 2];
		int count = 2;

		for (struct stream *stream = streams; stream < streams + MAX_STREAMS; stream++) {
			stream->used = stream->used && (stream->fd >= 0 || stream->pid);
			if (stream->used) {
				polled[count] = stream;
				fds[count++] = (struct pollfd){ stream->fd, POLLIN, 0 };
			}
		}
		if (poll(fds, count, -1) < 0 && errno != EINTR)
			err(1, "poll");
		for (int at = 2; at < count; at++) {
			if (fds[at].revents && !relay(polled[at])) {
				close(polled[at]->fd);
				polled[at]->fd = -1;
			}
		}
		if (fds[1].revents)
			handle_signal(next_signal(signals));
		if (fds[0].revents & POLLIN)
			handle_frame();
	}
}

static int run_shell(int signals)
{
	int terminal = must(open(terminal_path, O_RDWR | O_NOCTTY | O_CLOEXEC), terminal_path);
	int number;
	pid_t shell;

	setenv("TERM", "vt220", 1);
	shell = start_bash("--login", terminal, terminal, terminal);
	while ((number = next_signal(signals)) == SIGCHLD)
		for (pid_t pid; (pid = waitpid(-1, NULL, WNOHANG)) > 0;)
			if (pid == shell)
				return reboot(RB_POWER_OFF);
	return reboot(number == SIGNAL_REBOOT ? RB_AUTOBOOT : RB_POWER_OFF);
}

int main(int argc, char **argv)
{
	const char *name = program_invocation_short_name;
	bool is_service = argc == 2 && !strcmp(argv[1], "--serve");
	sigset_t handled;
	int signals;

	if (getpid() != 1 && !is_service) {
		must(kill(1, strcmp(name, "reboot") ? SIGNAL_POWER_OFF : SIGNAL_REBOOT), name);
		return pause();
	}
	port_pattern = getenv("guest_port") ?: port_pattern;
	terminal_path = getenv("guest_terminal") ?: terminal_path;
	sigemptyset(&handled);
	sigaddset(&handled, SIGCHLD);
	if (!is_service) {
		sigaddset(&handled, SIGNAL_POWER_OFF);
		sigaddset(&handled, SIGNAL_REBOOT);
		set_up_system();
	}
	sigprocmask(SIG_BLOCK, &handled, NULL);
	signals = must(signalfd(-1, &handled, SFD_CLOEXEC), "signalfd");
	if (!access("/etc/interactive", F_OK))
		return run_shell(signals);
	serve(signals);
}
