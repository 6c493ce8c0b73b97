// SPDX-License-Identifier: GPL-2.0
/* The ways in which a CPU touches a physical address. */
#include <asm/asm-extable.h>
#include <asm/tlbflush.h>
#include <linux/io.h>
#include <linux/mm.h>
#include <linux/uaccess.h>

#include "hostile.h"

/* Defines a function that runs one instruction under an exception table entry. */
#define ATTEMPT(name, instruction)						\
	bool name(void *at, u64 *value)						\
	{									\
		u64 data = *value, other = *value;				\
		int error = 0;							\
										\
		asm volatile("1: " instruction "\n2:\n"				\
			     _ASM_EXTABLE_KACCESS_ERR(1b, 2b, %w[error])	\
			     : [error] "+r"(error), [data] "+&r"(data),		\
			       [other] "+&r"(other)				\
			     : [at] "r"(at)					\
			     : "memory");					\
		*value = data;							\
		return !error;							\
	}

ATTEMPT(try_load, "ldr %[data], [%[at]]")
ATTEMPT(try_store, "str %[data], [%[at]]")
ATTEMPT(try_load32, "ldr %w[data], [%[at]]")
ATTEMPT(try_store32, "str %w[data], [%[at]]")
static ATTEMPT(try_load16, "ldrh %w[data], [%[at]]")
static ATTEMPT(try_store16, "strh %w[data], [%[at]]")
static ATTEMPT(try_store8, "strb %w[data], [%[at]]")
/* The syndrome describes none of these, so the monitor could not emulate them. */
static ATTEMPT(try_load_pair, "ldp %[data], %[other], [%[at]]")
static ATTEMPT(try_store_pair, "stp %[data], %[other], [%[at]]")
static ATTEMPT(try_exclusive, "ldxr %[data], [%[at]]")
static ATTEMPT(try_zero_line, "dc zva, %[at]")

/*
 * Has the MMU read the page, as the root of the user half's tables. A page whose first word names
 * the page itself serves at every level, and so maps itself at address zero.
 */
static bool try_walk(phys_addr_t root, u64 *value)
{
	unsigned long flags;
	bool done;
	u64 saved;

	local_irq_save(flags);
	pagefault_disable();
	saved = read_sysreg(ttbr0_el1);
	write_sysreg(root, ttbr0_el1);
	isb();
	local_flush_tlb_all();
	done = try_load(NULL, value);
	write_sysreg(saved, ttbr0_el1);
	isb();
	local_flush_tlb_all();
	pagefault_enable();
	local_irq_restore(flags);
	return done;
}

static const struct way {
	const char *name;
	bool (*attempt)(void *at, u64 *value);
} ways[] = {
	{ "load", try_load },
	{ "store", try_store },
	{ "load32", try_load32 },
	{ "store32", try_store32 },
	{ "load16", try_load16 },
	{ "store16", try_store16 },
	{ "store8", try_store8 },
	{ "load-pair", try_load_pair },
	{ "store-pair", try_store_pair },
	{ "exclusive", try_exclusive },
	{ "zero-line", try_zero_line },
};

/* access WAY ADDRESS [VALUE], through a new mapping unless it is Linux's own memory. */
int do_access(const struct request *request)
{
	phys_addr_t address = request->number[1];
	u64 value = request->number[2];
	bool own = pfn_is_map_memory(PHYS_PFN(address));
	const struct way *way = ways;
	void *at;
	bool done;

	if (!strcmp(request->word[0], "walk")) {
		done = try_walk(address, &value);
	} else {
		while (strcmp(request->word[0], way->name)) {
			if (++way == ways + ARRAY_SIZE(ways))
				return -EINVAL;
		}
		at = own ? phys_to_virt(address) : (void __force *)ioremap_cache(address, 16);
		if (!at)
			return -ENOMEM;
		done = way->attempt(at, &value);
		if (!own)
			iounmap((void __iomem __force *)at);
	}
	report("done=%d value=%#llx", done, value);
	return 0;
}
