/* Tries to detach every BPF link, and prints how many there were. */
#include <linux/bpf.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "must.h"

static long bpf(int command, union bpf_attr *attr)
{
	return syscall(SYS_bpf, command, attr, sizeof(*attr));
}

int main(void)
{
	static union bpf_attr next, open, detach;
	int links = 0;

	for (; bpf(BPF_LINK_GET_NEXT_ID, &next) == 0; links++) {
		open.link_id = next.start_id = next.next_id;
		detach.link_detach.link_fd = must(bpf(BPF_LINK_GET_FD_BY_ID, &open));
		if (bpf(BPF_LINK_DETACH, &detach) == 0)
			errx(1, "detached link %u", open.link_id);
	}
	printf("%d\n", links);
	return 0;
}
