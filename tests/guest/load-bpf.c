/*
 * load-bpf list: prints how many BPF programs there are, and how many of them can be opened.
 * load-bpf override FUNCTION: loads a program that could replace that function's result.
 * load-bpf fill FUNCTION COMMAND: runs the command while the function's trampoline is full.
 */
#include <errno.h>
#include <fcntl.h>
#include <linux/bpf.h>
#include <linux/btf.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "must.h"

static long bpf(int command, union bpf_attr *attr)
{
	return syscall(SYS_bpf, command, attr, sizeof(*attr));
}

static unsigned int function_id(const char *name)
{
	/* By a type's kind: the words that follow it, and those for each of its members. */
	static const char fixed[32] = { [BTF_KIND_INT] = 1, [BTF_KIND_ARRAY] = 3, [BTF_KIND_VAR] = 1,
					[BTF_KIND_DECL_TAG] = 1 };
	static const char each[32] = { [BTF_KIND_STRUCT] = 3, [BTF_KIND_UNION] = 3,
				       [BTF_KIND_ENUM] = 2, [BTF_KIND_FUNC_PROTO] = 2,
				       [BTF_KIND_DATASEC] = 3, [BTF_KIND_ENUM64] = 3 };
	const size_t most = 32 << 20;
	struct btf_header *header = malloc(most);
	FILE *file = fopen("/sys/kernel/btf/vmlinux", "r");
	char *body = (char *)(header + 1);

	if (!header || !file || !fread(header, 1, most, file))
		err(1, "cannot read the kernel's BTF");
	for (unsigned int at = 0, id = 1; at < header->type_len; id++) {
		struct btf_type *type = (void *)(body + header->type_off + at);
		int kind = BTF_INFO_KIND(type->info);

		if (kind == BTF_KIND_FUNC && !strcmp(body + header->str_off + type->name_off, name))
			return id;
		at += sizeof(*type) + 4 * (fixed[kind] + each[kind] * BTF_INFO_VLEN(type->info));
	}
	errx(1, "no function %s", name);
}

static int load(enum bpf_attach_type how, unsigned int function)
{
	static const struct bpf_insn return_zero[] = { { .code = BPF_ALU64 | BPF_MOV },
						       { .code = BPF_JMP | BPF_EXIT } };
	static union bpf_attr attr;

	attr.prog_type = BPF_PROG_TYPE_TRACING;
	attr.insns = (unsigned long)return_zero;
	attr.insn_cnt = 2;
	attr.license = (unsigned long)"GPL";
	attr.expected_attach_type = how;
	attr.attach_btf_id = function;
	return must(bpf(BPF_PROG_LOAD, &attr));
}

static int list(void)
{
	static union bpf_attr next, open;
	int programs = 0, opened = 0;

	load(BPF_TRACE_FENTRY, function_id("path_init"));
	for (; bpf(BPF_PROG_GET_NEXT_ID, &next) == 0; programs++) {
		open.prog_id = next.start_id = next.next_id;
		if (bpf(BPF_PROG_GET_FD_BY_ID, &open) >= 0)
			opened++;
		else if (errno != ENOENT)
			err(1, "program %u", open.prog_id);
	}
	printf("%d %d\n", programs, opened);
	return 0;
}

static int fill(unsigned int function, const char *command)
{
	static union bpf_attr attach;

	do
		attach.raw_tracepoint.prog_fd = load(BPF_TRACE_FENTRY, function);
	while (bpf(BPF_RAW_TRACEPOINT_OPEN, &attach) >= 0);
	if (errno != E2BIG)
		err(1, "cannot attach");
	return system(command) != 0;
}

int main(int argc, char **argv)
{
	if (argc == 2 && !strcmp(argv[1], "list"))
		return list();
	if (argc == 3 && !strcmp(argv[1], "override"))
		return load(BPF_MODIFY_RETURN, function_id(argv[2])) < 0;
	if (argc == 4 && !strcmp(argv[1], "fill"))
		return fill(function_id(argv[2]), argv[3]);
	errx(2, "unknown command");
}
