// SPDX-License-Identifier: GPL-2.0
/* Changes to the kernel's code, its read-only data and its vectors, for the monitor to notice. */
#include <asm/tlbflush.h>
#include <linux/mm.h>
#include <linux/tracepoint.h>
#include <linux/vmalloc.h>

#include "formats.h"
#include "hostile.h"

/* symbol NAME */
int do_symbol(const struct request *request)
{
	void *address = find_symbol(request->word[0]);

	report("address=%#lx", (unsigned long)address);
	return address ? 0 : -ESRCH;
}

static int store_through_alias(void *at, u64 value, bool as_pair)
{
	struct page *page = virt_addr_valid(at) ? virt_to_page(at) : vmalloc_to_page(at);
	void *alias = vmap(&page, 1, VM_MAP, PAGE_KERNEL);
	u64 *to = alias + offset_in_page(at);

	if (!alias)
		return -ENOMEM;
	if (as_pair)
		asm volatile("stp %1, %2, [%0]" : : "r"(to), "r"(value), "r"(to[1]) : "memory");
	else
		asm volatile("str %1, [%0]" : : "r"(to), "r"(value) : "memory");
	vunmap(alias);
	return 0;
}

/* rewrite store|store-pair|patch NAME|scratch OFFSET VALUE */
int do_rewrite(const struct request *request)
{
	int (*patch)(void *at, u32 instruction) = find_symbol("aarch64_insn_patch_text_nosync");
	void *start = strcmp(request->word[1], "scratch") ? find_symbol(request->word[1]) : scratch;
	void *at = start + request->number[2];
	bool is_patch = !strcmp(request->word[0], "patch");
	u64 value = request->number[3];
	int error;

	if (!start || !patch)
		return -ESRCH;
	report("old=%#llx", is_patch ? READ_ONCE(*(u32 *)at) : READ_ONCE(*(u64 *)at));
	if (is_patch)
		error = patch(at, value);
	else
		error = store_through_alias(at, value, !strcmp(request->word[0], "store-pair"));
	report("new=%#llx", is_patch ? READ_ONCE(*(u32 *)at) : READ_ONCE(*(u64 *)at));
	return error;
}

static int point_at(pte_t *entry, unsigned long address, void *page)
{
	WRITE_ONCE(*entry, mk_pte((struct page *)page, pte_pgprot(READ_ONCE(*entry))));
	flush_tlb_kernel_range(address, address + PAGE_SIZE);
	return 0;
}

/* remap copy|same MODULE:NAME */
int do_remap(const struct request *request)
{
	void *at = PTR_ALIGN_DOWN(find_symbol(request->word[1]), PAGE_SIZE);
	struct page *page = at ? vmalloc_to_page(at) : NULL;

	if (page && !strcmp(request->word[0], "copy")) {
		page = alloc_page(GFP_KERNEL);
		if (page)
			memcpy(page_address(page), at, PAGE_SIZE);
	}
	if (!page)
		return -ESRCH;
	return apply_to_page_range(find_symbol("init_mm"), (unsigned long)at, PAGE_SIZE, point_at, page);
}

/* move-vectors other|same. No exception comes meanwhile, so the other table can be empty. */
int do_move_vectors(const struct request *request)
{
	unsigned long flags;
	u64 own, value;

	local_irq_save(flags);
	own = read_sysreg(vbar_el1);
	value = strcmp(request->word[0], "same") ? (u64)scratch : own;
	write_sysreg(value, vbar_el1);
	isb();
	hypercall(HK_CALL_VERSION);
	write_sysreg(own, vbar_el1);
	isb();
	local_irq_restore(flags);
	report("value=%#llx", value);
	return 0;
}

/* unhook TRACEPOINT */
int do_unhook(const struct request *request)
{
	char name[64];
	struct tracepoint *point;
	struct tracepoint_func *first;

	snprintf(name, sizeof(name), "__tracepoint_%s", request->word[0]);
	point = find_symbol(name);
	first = point ? rcu_dereference_raw(point->funcs) : NULL;
	return first ? tracepoint_probe_unregister(point, first->func, first->data) : -ESRCH;
}
