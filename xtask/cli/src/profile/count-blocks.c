/*
 * A QEMU plugin that counts how often each block of guest code runs, on one CPU.
 *
 * For each span between the two hints of `measure`, it writes "ADDRESS INSTRUCTIONS RUNS" for each
 * block that ran, and then an empty line, to the file that its argument `out` names.
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define HINT(number) (0xd503201f | (number) << 5)
#define SPAN_STARTS HINT(126)
#define SPAN_ENDS HINT(127)

/* Debian ships no header for QEMU's plugin interface, so this is the part of it that is used. */
#define NO_REGISTERS 0
struct tb;
struct insn;
typedef void callback(unsigned int cpu, void *data);
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id, void (*)(uint64_t id, struct tb *));
void qemu_plugin_register_vcpu_tb_exec_cb(struct tb *, callback *, int flags, void *data);
void qemu_plugin_register_vcpu_insn_exec_cb(struct insn *, callback *, int flags, void *data);
size_t qemu_plugin_tb_n_insns(const struct tb *);
uint64_t qemu_plugin_tb_vaddr(const struct tb *);
struct insn *qemu_plugin_tb_get_insn(const struct tb *, size_t index);
size_t qemu_plugin_insn_data(const struct insn *, void *to, size_t len);

const int qemu_plugin_version = 4;

struct block {
	uint64_t runs, address, instructions;
	struct block *next;
};

static struct block *blocks;
static FILE *out;

static void count(unsigned int cpu, void *block)
{
	((struct block *)block)->runs++;
}

static void start_span(unsigned int cpu, void *unused)
{
	for (struct block *block = blocks; block; block = block->next)
		block->runs = 0;
}

static void end_span(unsigned int cpu, void *unused)
{
	for (struct block *block = blocks; block; block = block->next)
		if (block->runs)
			fprintf(out, "%" PRIx64 " %" PRIu64 " %" PRIu64 "\n", block->address,
				block->instructions, block->runs);
	fputc('\n', out);
	fflush(out);
}

static void instrument(uint64_t id, struct tb *code)
{
	struct block *block = malloc(sizeof(*block));

	if (!block)
		abort();
	*block = (struct block){ .address = qemu_plugin_tb_vaddr(code),
				 .instructions = qemu_plugin_tb_n_insns(code),
				 .next = blocks };
	blocks = block;
	qemu_plugin_register_vcpu_tb_exec_cb(code, count, NO_REGISTERS, block);
	for (size_t index = 0; index < block->instructions; index++) {
		struct insn *instruction = qemu_plugin_tb_get_insn(code, index);
		uint32_t word = 0;

		qemu_plugin_insn_data(instruction, &word, sizeof(word));
		if (word == SPAN_STARTS || word == SPAN_ENDS)
			qemu_plugin_register_vcpu_insn_exec_cb(
				instruction, word == SPAN_STARTS ? start_span : end_span,
				NO_REGISTERS, NULL);
	}
}

int qemu_plugin_install(uint64_t id, const void *about_qemu, int argc, char **argv)
{
	if (argc != 1 || strncmp(argv[0], "out=", strlen("out=")))
		return 1;
	out = fopen(argv[0] + strlen("out="), "w");
	if (!out) {
		perror(argv[0]);
		return 1;
	}
	qemu_plugin_register_vcpu_tb_trans_cb(id, instrument);
	return 0;
}
