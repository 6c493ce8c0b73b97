// SPDX-License-Identifier: GPL-2.0
/* Commands of our own in the ITS's queue, behind the back of Linux's driver. */
#include <linux/io.h>
#include <linux/iopoll.h>
#include <linux/irqchip/arm-gic-v3.h>

#include "hostile.h"

#define QUEUE_PAGES GENMASK_ULL(7, 0)
#define PATIENCE_US (60 * USEC_PER_SEC)

struct its_command {
	u64 word[4];
};

static int run_up_to(void __iomem *its, size_t slot)
{
	u64 end = slot * sizeof(struct its_command), done;

	writeq(end, its + GITS_CWRITER);
	return readq_poll_timeout(its + GITS_CREADR, done, done == end, 0, PATIENCE_US);
}

/*
 * The driver remembers where its next command goes. So the rest of the queue is filled with SYNCs,
 * and the ITS is taken all the way round to that slot again.
 */
static int submit(void __iomem *its, struct its_command command)
{
	u64 cbaser = readq(its + GITS_CBASER);
	struct its_command *queue = phys_to_virt(GITS_CBASER_ADDRESS(cbaser));
	size_t slots = ((cbaser & QUEUE_PAGES) + 1) * SZ_4K / sizeof(*queue);
	size_t next = readq(its + GITS_CWRITER) / sizeof(*queue);

	if (!(cbaser & GITS_CBASER_VALID))
		return -ENODEV;
	for (size_t slot = 0; slot < slots; slot++)
		queue[slot] = slot == next ? command : (struct its_command){ { GITS_CMD_SYNC } };
	return run_up_to(its, (next + 1) % slots) ?: run_up_to(its, next);
}

/* its WORD0 [WORD1 [WORD2 [WORD3]]] */
int do_its(const struct request *request)
{
	void __iomem *its = map_gic(GIC_ITS);
	struct its_command command;
	int error;

	if (!its)
		return -ENODEV;
	memcpy(command.word, request->number, sizeof(command.word));
	error = submit(its, command);
	iounmap(its);
	return error;
}
