/*
 * A QEMU plugin that counts the guest's instructions, at every exception level and on every CPU.
 * The CPUs must take turns on one thread, as they do under -icount.
 *
 * Its arguments are `out=FILE` and `blocks=on` or `blocks=off`. For each span between the two hints
 * of `measure`, it writes "INSTRUCTIONS NANOSECONDS", the latter of QEMU's own CPU time. With
 * `blocks=on`, which is slower, "ADDRESS INSTRUCTIONS" follows for each block of code that ran.
 * An empty line ends the span.
 */
#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define HINT(number) (0xd503201f | (number) << 5)
#define SPAN_STARTS HINT(126)
#define SPAN_ENDS HINT(127)

/* Debian ships no header for QEMU's plugin interface, so this is the part of it that is used. */
#define NO_REGISTERS 0
#define INLINE_ADD 0
struct tb;
struct insn;
struct scoreboard;
struct counter {
	struct scoreboard *board;
	size_t offset;
};
typedef void callback(unsigned int cpu, void *data);
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id, void (*)(uint64_t id, struct tb *));
void qemu_plugin_register_vcpu_tb_exec_cb(struct tb *, callback *, int flags, void *data);
void qemu_plugin_register_vcpu_tb_exec_inline_per_vcpu(struct tb *, int op, struct counter, uint64_t);
void qemu_plugin_register_vcpu_insn_exec_cb(struct insn *, callback *, int flags, void *data);
struct scoreboard *qemu_plugin_scoreboard_new(size_t size);
uint64_t qemu_plugin_u64_sum(struct counter);
size_t qemu_plugin_tb_n_insns(const struct tb *);
uint64_t qemu_plugin_tb_vaddr(const struct tb *);
struct insn *qemu_plugin_tb_get_insn(const struct tb *, size_t index);
size_t qemu_plugin_insn_data(const struct insn *, void *to, size_t len);

const int qemu_plugin_version = 4;

struct block {
	uint64_t runs, address, instructions;
	struct block *next;
};

static bool counts_blocks;
static struct block *blocks;
static struct counter total;
static uint64_t total_of_blocks, total_at_start, nanos_at_start;
static FILE *out;

static uint64_t cpu_nanos(void)
{
	struct timespec time;

	clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
	return time.tv_sec * UINT64_C(1000000000) + time.tv_nsec;
}

static void count(unsigned int cpu, void *data)
{
	struct block *block = data;

	block->runs++;
	total_of_blocks += block->instructions;
}

static uint64_t so_far(void)
{
	return counts_blocks ? total_of_blocks : qemu_plugin_u64_sum(total);
}

static void start_span(unsigned int cpu, void *unused)
{
	for (struct block *block = blocks; block; block = block->next)
		block->runs = 0;
	total_at_start = so_far();
	nanos_at_start = cpu_nanos();
}

static void end_span(unsigned int cpu, void *unused)
{
	fprintf(out, "%" PRIu64 " %" PRIu64 "\n", so_far() - total_at_start, cpu_nanos() - nanos_at_start);
	for (struct block *block = blocks; block; block = block->next)
		if (block->runs)
			fprintf(out, "%" PRIu64 " %" PRIu64 "\n", block->address,
				block->instructions * block->runs);
	fputc('\n', out);
	fflush(out);
}

static void add_block(struct tb *code, size_t instructions)
{
	struct block *block = malloc(sizeof(*block));

	if (!block)
		abort();
	*block = (struct block){ 0, qemu_plugin_tb_vaddr(code), instructions, blocks };
	blocks = block;
	qemu_plugin_register_vcpu_tb_exec_cb(code, count, NO_REGISTERS, block);
}

static void instrument(uint64_t id, struct tb *code)
{
	size_t instructions = qemu_plugin_tb_n_insns(code);

	/* An inline count is faster, but crashes QEMU 10.0 when several CPUs take turns. */
	if (counts_blocks)
		add_block(code, instructions);
	else
		qemu_plugin_register_vcpu_tb_exec_inline_per_vcpu(code, INLINE_ADD, total, instructions);
	for (size_t index = 0; index < instructions; index++) {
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
	if (argc != 2 || strncmp(argv[0], "out=", strlen("out=")))
		return 1;
	out = fopen(argv[0] + strlen("out="), "w");
	if (!out) {
		perror(argv[0]);
		return 1;
	}
	counts_blocks = !strcmp(argv[1], "blocks=on");
	total.board = qemu_plugin_scoreboard_new(sizeof(uint64_t));
	qemu_plugin_register_vcpu_tb_trans_cb(id, instrument);
	return 0;
}
