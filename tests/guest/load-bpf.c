/*
 * load-bpf list: prints how many BPF programs there are, and how many of them can be opened.
 * load-bpf override FUNCTION: loads a program that could replace that function's result.
 * load-bpf fill FUNCTION COMMAND: runs the command while the function's trampoline is full.
 * load-bpf write-user: loads a program that could write to any process's memory.
 * load-bpf deny-reads FILE: maps the file as code while a security module refuses to read it.
 */
#include <errno.h>
#include <fcntl.h>
#include <linux/bpf.h>
#include <linux/btf.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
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

#define SET(target, value) { .code = BPF_ALU64 | BPF_MOV, .dst_reg = target, .imm = value }
#define RETURN(value) SET(0, value), { .code = BPF_JMP | BPF_EXIT }

static int load_code(enum bpf_attach_type how, unsigned int function, const struct bpf_insn *code,
		     size_t bytes)
{
	static union bpf_attr attr;

	attr.prog_type = how == BPF_LSM_MAC ? BPF_PROG_TYPE_LSM : BPF_PROG_TYPE_TRACING;
	attr.insns = (unsigned long)code;
	attr.insn_cnt = bytes / sizeof(*code);
	attr.license = (unsigned long)"GPL";
	attr.expected_attach_type = how;
	attr.attach_btf_id = function;
	return must(bpf(BPF_PROG_LOAD, &attr));
}

static int load(enum bpf_attach_type how, unsigned int function)
{
	static const struct bpf_insn code[] = { RETURN(0) };

	return load_code(how, function, code, sizeof(code));
}

static int write_user(void)
{
	static const struct bpf_insn code[] = {
		{ .code = BPF_ST | BPF_MEM | BPF_DW, .dst_reg = 10, .off = -8 },
		{ .code = BPF_ALU64 | BPF_MOV | BPF_X, .dst_reg = 2, .src_reg = 10 },
		{ .code = BPF_ALU64 | BPF_ADD, .dst_reg = 2, .imm = -8 },
		SET(1, 0),
		SET(3, 8),
		{ .code = BPF_JMP | BPF_CALL, .imm = BPF_FUNC_probe_write_user },
		RETURN(0),
	};

	return load_code(BPF_TRACE_FENTRY, function_id("filename_lookup"), code, sizeof(code)) < 0;
}

/* Refuses the file accesses of this process alone, and has it map the file as code. */
static int deny_reads(const char *path)
{
	const struct bpf_insn code[] = {
		{ .code = BPF_JMP | BPF_CALL, .imm = BPF_FUNC_get_current_pid_tgid },
		{ .code = BPF_JMP32 | BPF_JNE, .imm = getpid(), .off = 2 },
		RETURN(-EINTR),
		RETURN(0),
	};
	static union bpf_attr attach;
	int file = must(open(path, O_RDONLY));

	attach.raw_tracepoint.prog_fd =
		load_code(BPF_LSM_MAC, function_id("bpf_lsm_file_permission"), code, sizeof(code));
	must(bpf(BPF_RAW_TRACEPOINT_OPEN, &attach));
	return mmap(NULL, 1, PROT_READ | PROT_EXEC, MAP_PRIVATE, file, 0) == MAP_FAILED;
}

static int list(void)
{
	static union bpf_attr next, open;
	int programs = 0, opened = 0;

	load(BPF_TRACE_FENTRY, function_id("filename_lookup"));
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
	if (argc == 2 && !strcmp(argv[1], "write-user"))
		return write_user();
	if (argc == 3 && !strcmp(argv[1], "deny-reads"))
		return deny_reads(argv[2]);
	errx(2, "unknown command");
}
