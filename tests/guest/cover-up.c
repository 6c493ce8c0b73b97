/*
 * cover-up TRIAL CALLS PHASE_MICROSECONDS: one trial of the tampering study.
 *
 * Starts the recorder's timer, lets the phase pass, makes numbered calls that stand for a break-in,
 * and at once loads the hostile module, which wipes the pool.
 */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Longer than any deadline, so that no timer is left from the start of this program. */
#define QUIET_MICROS 100000

int main(int argc, char **argv)
{
	int module = open("/opt/hitchhiker/hostile.ko", O_RDONLY);
	char path[64];

	if (argc != 4) {
		fputs("usage: cover-up TRIAL CALLS PHASE_MICROSECONDS\n", stderr);
		return 2;
	}
	usleep(QUIET_MICROS);
	usleep(atoi(argv[3]));
	for (int call = 0; call < atoi(argv[2]); call++) {
		snprintf(path, sizeof(path), "/break-in/%s/%d", argv[1], call);
		access(path, F_OK);
	}
	if (syscall(SYS_finit_module, module, "run=wipe", 0)) {
		perror("cover-up: loading the module");
		return 1;
	}
	usleep(QUIET_MICROS);
	return syscall(SYS_delete_module, "hostile", 0) != 0;
}
