/*
 * kvm-guest: runs a tiny virtual machine under KVM, and prints its exception level and the sum
 * that it has worked out.
 */
#include <fcntl.h>
#include <linux/kvm.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "must.h"

#define MEMORY_BYTES 65536
#define TIME_LIMIT_SECONDS 60

/* Starts at address zero, and stores its level and the sum of 1 to 2^20 where it has no memory. */
extern const char code[], code_end[];
asm(".pushsection .rodata\n"
    ".global code, code_end\n"
    ".balign 4\n"
    "code:	mov x3, #0x100000\n"
    "	mrs x0, CurrentEL\n"
    "	lsr x0, x0, #2\n"
    "	str x0, [x3]\n"
    "	mov x0, #0\n"
    "	mov x1, x3\n"
    "1:	add x0, x0, x1\n"
    "	subs x1, x1, #1\n"
    "	b.ne 1b\n"
    "	str x0, [x3]\n"
    "code_end:\n"
    ".popsection");

static void *map(size_t len, int flags, int file)
{
	return (void *)must(mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_SHARED | flags, file, 0));
}

static unsigned long next_store(int cpu, const struct kvm_run *run)
{
	unsigned long value;

	must(ioctl(cpu, KVM_RUN, 0));
	if (run->exit_reason != KVM_EXIT_MMIO || !run->mmio.is_write)
		errx(1, "the guest stopped for the reason %u", run->exit_reason);
	memcpy(&value, run->mmio.data, sizeof(value));
	return value;
}

int main(void)
{
	int kvm = must(open("/dev/kvm", O_RDWR));
	int machine = must(ioctl(kvm, KVM_CREATE_VM, 0));
	int cpu = must(ioctl(machine, KVM_CREATE_VCPU, 0));
	struct kvm_run *run = map(must(ioctl(kvm, KVM_GET_VCPU_MMAP_SIZE, 0)), 0, cpu);
	void *memory = memcpy(map(MEMORY_BYTES, MAP_ANONYMOUS, -1), code, code_end - code);
	struct kvm_userspace_memory_region region = {
		.memory_size = MEMORY_BYTES,
		.userspace_addr = (uintptr_t)memory,
	};
	struct kvm_vcpu_init model;

	/* A guest that faults spins in its empty vectors for ever. */
	alarm(TIME_LIMIT_SECONDS);
	must(ioctl(machine, KVM_SET_USER_MEMORY_REGION, &region));
	must(ioctl(machine, KVM_ARM_PREFERRED_TARGET, &model));
	must(ioctl(cpu, KVM_ARM_VCPU_INIT, &model));
	printf("level=%lu", next_store(cpu, run));
	printf(" sum=%lu\n", next_store(cpu, run));
	return 0;
}
