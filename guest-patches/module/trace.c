// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Traces one process's control flow, by a uprobe on each call and return in its program. All of
 * arm64's instructions are one word long, so finding them needs no symbols.
 */
#include "lane.h"

#include <linux/elf.h>
#include <linux/file.h>
#include <linux/sched/mm.h>
#include <linux/uprobes.h>

#define MAX_TRACES 4
#define MAX_SITES 65536
#define MAX_TEXT_BYTES SZ_16M
#define REMEMBERED 64

struct trace;

struct site {
	struct uprobe_consumer consumer;
	struct uprobe *probe;
	struct trace *trace;
	u32 offset;
	u32 instruction;
};

struct trace {
	struct delayed_work end;
	pid_t pid;
	struct mm_struct *mm;
	struct file *exe;
	/* Until every probe is in, a call could be recorded without its return. */
	bool armed;
	atomic_t edges;
	u32 most_edges;
	u32 site_count;
	struct site sites[];
};

/* The part of the file from its first section of instructions to its last. */
struct text {
	u32 *words;
	u64 start, end;
};

static atomic_t running;
static DEFINE_MUTEX(arming);
/* The start times of the processes traced lately. One trace each bounds what a policy can cost. */
static u64 traced[REMEMBERED];
static atomic_t traced_count;

bool hk_was_traced(const struct task_struct *task)
{
	for (u32 index = 0; index < REMEMBERED; index++)
		if (READ_ONCE(traced[index]) == task->group_leader->start_time)
			return true;
	return false;
}

struct file *hk_exe_of(struct task_struct *task)
{
	struct file *exe = NULL;

	task_lock(task);
	if (task->mm && !(task->flags & PF_KTHREAD)) {
		scoped_guard(rcu)
			exe = get_file_rcu(&task->mm->exe_file);
	}
	task_unlock(task);
	return exe;
}

void hk_record_trace(u8 turn, u32 pid, u64 count)
{
	struct hk_lane *lane = hk_open(HK_AS(ATTEST) | HK_COUNTED | HK_ANONYMOUS, 0);
	u8 *at;

	if (!lane)
		return;
	at = hk_put_byte(hk_begin(lane), turn);
	hk_commit(lane, HK_RECORD_TRACE, hk_put_number(hk_put_number(at, pid), count));
	hk_close(lane);
}

static bool is_direct_call(u32 instruction)
{
	return (instruction & 0xfc000000) == 0x94000000;
}

static s64 call_distance(u32 instruction)
{
	return (s64)sign_extend32(instruction, 25) * 4;
}

static bool is_indirect_call(u32 instruction)
{
	return (instruction & 0xfffffc1f) == 0xd63f0000;
}

static bool is_return(u32 instruction)
{
	return (instruction & 0xfffffc1f) == 0xd65f0000;
}

/* Turns `to` into an offset in the file that is mapped there, and gives a library's file. */
static u8 locate(const struct trace *trace, u64 *to, struct file **library)
{
	const struct vm_area_struct *area = vma_lookup(current->mm, *to);

	if (!area || (!area->vm_file && area->vm_start != (u64)current->mm->context.vdso))
		return HK_PLACE_ANONYMOUS;
	*to += (area->vm_pgoff << PAGE_SHIFT) - area->vm_start;
	if (area->vm_file && file_inode(area->vm_file) == file_inode(trace->exe))
		return HK_PLACE_PROGRAM;
	if (area->vm_file)
		*library = get_file(area->vm_file);
	return HK_PLACE_LIBRARY;
}

static void record_edge(const struct site *site, u64 to)
{
	struct file *library = NULL;
	struct hk_lane *lane;
	u8 place;

	mmap_read_lock(current->mm);
	place = locate(site->trace, &to, &library);
	mmap_read_unlock(current->mm);
	hk_wait_for_room();
	lane = hk_open(HK_AS(ATTEST) | HK_COUNTED | HK_UNFILTERED, 0);
	if (lane) {
		int slot = library ? hk_slot_of_file(lane, library) : HK_NO_FILE;
		u8 *at = hk_put_byte(hk_begin(lane), is_return(site->instruction));

		at = hk_put_file(hk_put_byte(at, place), slot);
		at = hk_put_number(hk_put_number(at, site->offset), to);
		hk_commit(lane, HK_RECORD_EDGE | hk_file_tag(slot), at);
		hk_close(lane);
	}
	if (library)
		fput(library);
}

static bool is_wanted(struct uprobe_consumer *consumer, struct mm_struct *mm)
{
	const struct trace *trace = container_of(consumer, struct site, consumer)->trace;

	return mm == trace->mm && atomic_read(&trace->edges) < trace->most_edges;
}

static int on_site(struct uprobe_consumer *consumer, struct pt_regs *regs)
{
	const struct site *site = container_of(consumer, struct site, consumer);
	struct trace *trace = site->trace;
	u32 edges;

	/* A child inherits the breakpoints, but not the trace. */
	if (current->mm != trace->mm)
		return UPROBE_HANDLER_REMOVE;
	if (!smp_load_acquire(&trace->armed))
		return 0;
	edges = atomic_fetch_add_unless(&trace->edges, 1, trace->most_edges);
	if (edges == trace->most_edges)
		return UPROBE_HANDLER_REMOVE;
	if (is_direct_call(site->instruction))
		record_edge(site, regs->pc + call_distance(site->instruction));
	else
		record_edge(site, pt_regs_read_reg(regs, (site->instruction >> 5) & 31));
	if (edges + 1 == trace->most_edges)
		mod_delayed_work(system_unbound_wq, &trace->end, 0);
	return 0;
}

static void release(struct trace *trace)
{
	for (u32 index = 0; index < trace->site_count; index++) {
		struct site *site = &trace->sites[index];

		if (!IS_ERR_OR_NULL(site->probe))
			uprobe_unregister_nosync(site->probe, &site->consumer);
		cond_resched();
	}
	uprobe_unregister_sync();
	/* The last edge may have asked for the end just as the time ran out. */
	cancel_delayed_work(&trace->end);
	mmdrop(trace->mm);
	fput(trace->exe);
	kvfree(trace);
}

static void end(struct work_struct *work)
{
	struct trace *trace = container_of(to_delayed_work(work), struct trace, end);
	u32 edges;

	scoped_guard(mutex, &arming)
		edges = atomic_xchg(&trace->edges, trace->most_edges);
	hk_record_trace(edges == trace->most_edges ? HK_TRACE_VOLUME : HK_TRACE_TIME, trace->pid,
			edges);
	release(trace);
	atomic_dec(&running);
}

/*
 * By the section headers, which strip keeps. An executable segment holds constants too, and a
 * breakpoint in one of those would change what the program computes.
 */
static bool read_text(struct file *exe, struct text *text)
{
	Elf64_Shdr *sections __free(kvfree) = NULL;
	Elf64_Ehdr header;
	loff_t at = 0;
	size_t len;

	if (kernel_read(exe, &header, sizeof(header), &at) != sizeof(header) ||
	    header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_shentsize != sizeof(*sections))
		return false;
	len = header.e_shnum * sizeof(*sections);
	sections = kvmalloc(len, GFP_KERNEL);
	at = header.e_shoff;
	if (!sections || kernel_read(exe, sections, len, &at) != len)
		return false;

	*text = (struct text){ .start = U32_MAX };
	for (Elf64_Shdr *section = sections; section < sections + header.e_shnum; section++) {
		if (!(section->sh_flags & SHF_EXECINSTR))
			continue;
		if ((section->sh_offset | section->sh_size) & ~0x7ffffffcULL)
			return false;
		text->start = min(text->start, section->sh_offset);
		text->end = max(text->end, section->sh_offset + section->sh_size);
	}
	if (text->end <= text->start || text->end - text->start > MAX_TEXT_BYTES)
		return false;
	/* What lies between the sections stays zero, which is no instruction. */
	text->words = kvzalloc(text->end - text->start, GFP_KERNEL);
	for (Elf64_Shdr *section = sections; section < sections + header.e_shnum; section++) {
		at = section->sh_offset;
		if (text->words && section->sh_flags & SHF_EXECINSTR)
			kernel_read(exe, text->words + (at - text->start) / 4, section->sh_size, &at);
	}
	return text->words;
}

/* Counts the calls and returns, and describes each in `sites` if that is given. */
static u32 find_sites(const struct text *text, struct site *sites)
{
	u32 count = 0;

	for (u64 offset = text->start; offset < text->end; offset += 4) {
		u32 word = text->words[(offset - text->start) / 4];
		u64 target = offset + call_distance(word);
		/* A constant among the instructions seldom also points at one. */
		bool calls = is_direct_call(word) && target >= text->start && target < text->end;

		if (!calls && !is_indirect_call(word) && !is_return(word))
			continue;
		if (sites)
			sites[count] = (struct site){ .offset = offset, .instruction = word };
		count++;
	}
	return count;
}

static struct trace *prepare(struct task_struct *task)
{
	struct file *exe __free(fput) = hk_exe_of(task);
	struct trace *trace = NULL;
	struct mm_struct *mm;
	struct text text;
	u32 count;

	if (!exe || !read_text(exe, &text))
		return NULL;
	count = find_sites(&text, NULL);
	mm = get_task_mm(task);
	if (mm && count <= MAX_SITES)
		trace = kvzalloc(struct_size(trace, sites, count), GFP_KERNEL);
	if (trace) {
		trace->site_count = find_sites(&text, trace->sites);
		trace->pid = task->tgid;
		trace->exe = no_free_ptr(exe);
		trace->mm = mm;
		mmgrab(mm);
	}
	if (mm)
		mmput(mm);
	kvfree(text.words);
	return trace;
}

/* It sleeps, and says in the log what came of it. */
void hk_trace(struct task_struct *task, u8 cause, u32 seconds, u32 edges)
{
	struct trace *trace;

	if (cause == HK_TRACE_BY_POLICY && hk_was_traced(task))
		return;
	WRITE_ONCE(traced[(u32)atomic_inc_return(&traced_count) % REMEMBERED],
		   task->group_leader->start_time);
	if (!atomic_add_unless(&running, 1, MAX_TRACES))
		return hk_record_trace(HK_TRACE_BUSY, task->tgid, 0);
	trace = prepare(task);
	if (!trace) {
		atomic_dec(&running);
		return hk_record_trace(HK_TRACE_UNSUITABLE, task->tgid, 0);
	}

	trace->most_edges = edges;
	for (u32 index = 0; index < trace->site_count; index++) {
		struct site *site = &trace->sites[index];

		site->trace = trace;
		site->consumer = (struct uprobe_consumer){ .handler = on_site, .filter = is_wanted };
		site->probe = uprobe_register(file_inode(trace->exe), site->offset, 0, &site->consumer);
		cond_resched();
	}
	hk_record_trace(cause, task->tgid, trace->site_count);
	INIT_DELAYED_WORK(&trace->end, end);
	/* So that the trace cannot end, and be freed, between the two. */
	guard(mutex)(&arming);
	queue_delayed_work(system_unbound_wq, &trace->end, seconds * HZ);
	smp_store_release(&trace->armed, true);
}
