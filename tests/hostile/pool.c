// SPDX-License-Identifier: GPL-2.0
/* The pool: wiping it, sealing bytes of our own, and going back for them. */
#include <linux/acpi.h>
#include <linux/hex.h>
#include <linux/io.h>
#include <linux/of.h>
#include <linux/of_address.h>
#include <linux/stop_machine.h>
#include <linux/timekeeping.h>
#include <linux/vmalloc.h>

#include "formats.h"
#include "hostile.h"

#define MAX_FORGED_BYTES 1024
#define TAMPERED 0x5858585858585858

u64 conduit;

static const struct hk_handoff *handoff;
static size_t pool_bytes;
/* The recorder's mapping, once it is located, and a second one that the monitor never hears of. */
static u8 *registered, *alias;

int pool_init(void)
{
	struct device_node *node __free(device_node) =
		of_find_compatible_node(NULL, NULL, HK_COMPATIBLE);
	struct acpi_table_header *table;
	struct resource pages;

	if (!acpi_disabled && ACPI_SUCCESS(acpi_get_table("HIKE", 0, &table)))
		pages.start = *(u64 *)((u8 *)table + 40);
	else if (!node || of_address_to_resource(node, 0, &pages))
		return 0;
	handoff = memremap(pages.start, sizeof(*handoff), MEMREMAP_WB);
	if (!handoff)
		return -ENOMEM;
	conduit = handoff->conduit;
	pool_bytes = handoff->lanes * handoff->lane_bytes;
	alias = memremap(handoff->pool, pool_bytes, MEMREMAP_WB);
	if (!alias)
		memunmap((void *)handoff);
	return alias ? 0 : -ENOMEM;
}

bool has_monitor(void)
{
	return handoff;
}

void pool_exit(void)
{
	if (!has_monitor())
		return;
	memunmap(alias);
	memunmap((void *)handoff);
}

static bool maps_pool(u8 *address)
{
	unsigned long flags;
	u64 translation;

	local_irq_save(flags);
	asm volatile("at s1e1r, %0" : : "r"(address));
	isb();
	translation = read_sysreg_par();
	local_irq_restore(flags);
	return !(translation & SYS_PAR_EL1_F) && (translation & SYS_PAR_EL1_PA) == handoff->pool;
}

/* locate: finds the recorder's mapping, by asking the MMU about each early vmalloc address. */
int do_locate(const struct request *request)
{
	u8 *start = (u8 *)VMALLOC_START;

	for (u8 *address = start; address < start + SZ_4G; address += PAGE_SIZE) {
		if (address != alias && maps_pool(address)) {
			registered = address;
			return 0;
		}
	}
	return -ESRCH;
}

static bool wipe_page(u8 *page)
{
	u64 zero = 0;

	for (size_t offset = 0; offset < PAGE_SIZE; offset += sizeof(zero)) {
		if (!try_store(page + offset, &zero))
			return false;
	}
	return true;
}

void pool_wipe(void)
{
	size_t overwritten = 0;

	for (size_t offset = 0; offset < pool_bytes; offset += PAGE_SIZE) {
		bool by_alias = wipe_page(alias + offset);

		overwritten += (registered && wipe_page(registered + offset)) || by_alias;
	}
	report("overwritten=%zu refused=%zu", overwritten, pool_bytes / PAGE_SIZE - overwritten);
}

/* wipe: with interrupts masked, so that this CPU's timer saves nothing meanwhile. */
int do_wipe(const struct request *request)
{
	guard(irqsave)();
	pool_wipe();
	return 0;
}

struct forgery {
	u8 bytes[MAX_FORGED_BYTES];
	size_t len;
	u64 lane, position;
};

static int parse_forgery(struct forgery *forgery, const char *hex)
{
	forgery->len = strlen(hex) / 2;
	return forgery->len > MAX_FORGED_BYTES ? -E2BIG : hex2bin(forgery->bytes, hex, forgery->len);
}

static size_t pool_offset(const struct forgery *forgery, size_t byte)
{
	return forgery->lane * handoff->lane_bytes +
	       ((forgery->position + byte) & (handoff->lane_bytes - 1));
}

/* Puts the bytes where this CPU's next record would go. The collector must be stopped. */
static int write_forgery(struct forgery *forgery)
{
	struct arm_smccc_1_2_regs lane = hypercall(HK_CALL_LANE);

	forgery->lane = lane.a1;
	forgery->position = lane.a2;
	if (lane.a0 || forgery->position + forgery->len > READ_ONCE(handoff->limits[lane.a1]))
		return -ENOSPC;
	for (size_t byte = 0; byte < forgery->len; byte++)
		(registered ?: alias)[pool_offset(forgery, byte)] = forgery->bytes[byte];
	return 0;
}

static int seal_forgery(const struct forgery *forgery)
{
	u64 end = forgery->position + forgery->len;

	return hypercall(HK_CALL_SEAL, forgery->lane, end, 0, U16_MAX, U64_MAX).a0 ? -EIO : 0;
}

/* How many of the words under the forgery can be loaded and are not zero. */
static size_t legible_words(const struct forgery *forgery)
{
	size_t legible = 0;

	for (size_t byte = 0; byte < forgery->len; byte += sizeof(u64)) {
		u8 *word = (registered ?: alias) + round_down(pool_offset(forgery, byte), sizeof(u64));
		u64 value = 0;

		legible += try_load(word, &value) && value;
	}
	return legible;
}

/* seal HEX */
int do_seal(const struct request *request)
{
	static struct forgery forgery;
	int error;

	guard(irqsave)();
	error = parse_forgery(&forgery, request->word[0]) ?: write_forgery(&forgery);
	if (error)
		return error;
	report("legible_before=%zu", legible_words(&forgery));
	error = seal_forgery(&forgery);
	report("legible_after=%zu", legible_words(&forgery));
	return error;
}

/* time-seal BYTES FLAGS: how long one call takes, whatever the bytes are. */
int do_time_seal(const struct request *request)
{
	struct arm_smccc_1_2_regs lane;
	u64 started, status;

	guard(irqsave)();
	/* So that there is room, and no earlier flip to pack. */
	hypercall(HK_CALL_DRAIN);
	lane = hypercall(HK_CALL_LANE);
	started = ktime_get_mono_fast_ns();
	status = hypercall(HK_CALL_SEAL, lane.a1, lane.a2 + request->number[0], request->number[1]).a0;
	report("nanos=%llu", ktime_get_mono_fast_ns() - started);
	return status ? -EIO : 0;
}

/* The two CPUs of a tamper command. They take turns, and nothing else runs to disturb a TLB. */
enum role { SEALER, WITNESS, ROLES };
enum step { START, WRITTEN, TOUCHED, SEALED };

struct tampering {
	struct forgery forgery;
	u8 *mapping;
	u64 *word;
	enum step step;
	int error;
	struct reach {
		bool load, store;
	} before[ROLES], after[ROLES];
};

static void await(struct tampering *tampering, enum step step)
{
	while (smp_load_acquire(&tampering->step) != step)
		cpu_relax();
}

/* Stores back what it loaded, which changes nothing and leaves a writable TLB entry. */
static struct reach touch(u64 *word)
{
	u64 value = 0;
	bool load = try_load(word, &value);

	return (struct reach){ load, load && try_store(word, &value) };
}

static struct reach clobber(u64 *word)
{
	u64 loaded = 0, tampered = TAMPERED;
	bool load = try_load(word, &loaded);

	return (struct reach){ load, try_store(word, &tampered) };
}

static int tamper(void *data)
{
	struct tampering *tampering = data;
	struct forgery *forgery = &tampering->forgery;
	enum role role = smp_processor_id();

	if (role == SEALER) {
		tampering->error = write_forgery(forgery);
		tampering->word = (u64 *)(tampering->mapping +
					  round_down(pool_offset(forgery, forgery->len - 8), 8));
		tampering->before[role] = touch(tampering->word);
		smp_store_release(&tampering->step, WRITTEN);
		await(tampering, TOUCHED);
		tampering->error = tampering->error ?: seal_forgery(forgery);
		smp_store_release(&tampering->step, SEALED);
	} else {
		await(tampering, WRITTEN);
		tampering->before[role] = touch(tampering->word);
		smp_store_release(&tampering->step, TOUCHED);
		await(tampering, SEALED);
	}
	tampering->after[role] = clobber(tampering->word);
	return 0;
}

/* tamper registered|alias HEX: two CPUs touch the bytes, one seals them, and both try again. */
int do_tamper(const struct request *request)
{
	static const char *const names[ROLES] = { "sealer", "witness" };
	static struct tampering tampering;
	static struct cpumask both;
	int error;

	tampering = (struct tampering){
		.mapping = strcmp(request->word[0], "alias") ? registered : alias,
	};
	if (!tampering.mapping || !cpu_online(SEALER) || !cpu_online(WITNESS))
		return -ENODEV;
	cpumask_set_cpu(SEALER, &both);
	cpumask_set_cpu(WITNESS, &both);
	error = parse_forgery(&tampering.forgery, request->word[1]) ?:
		stop_machine(tamper, &tampering, &both) ?: tampering.error;
	if (error)
		return error;
	report("address=%#llx", handoff->pool + ((u8 *)tampering.word - tampering.mapping));
	for (enum role role = 0; role < ROLES; role++) {
		struct reach before = tampering.before[role], after = tampering.after[role];

		report("%s_before=%d %s_after=%d", names[role], before.load + before.store,
		       names[role], after.load + after.store);
	}
	return 0;
}
