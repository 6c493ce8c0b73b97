// SPDX-License-Identifier: GPL-2.0
/* Real DMA to and from any physical address. Linux has no IOMMU of its own to ask. */
#include <linux/bio.h>
#include <linux/blkdev.h>
#include <linux/delay.h>
#include <linux/file.h>
#include <linux/pci.h>

#include "hostile.h"

#define EDU_VENDOR 0x1234
#define EDU_DEVICE 0x11e8
#define EDU_SOURCE 0x80
#define EDU_DESTINATION 0x88
#define EDU_COUNT 0x90
#define EDU_COMMAND 0x98
#define EDU_RUNNING BIT(0)
#define EDU_TO_MEMORY BIT(1)
#define EDU_BUFFER 0x40000

#define OWN_DISK "/dev/nvme0n1"

static void __iomem *edu_registers(void)
{
	static void __iomem *registers;
	struct pci_dev *edu;

	if (registers)
		return registers;
	edu = pci_get_device(EDU_VENDOR, EDU_DEVICE, NULL);
	if (edu && !pci_enable_device(edu)) {
		pci_set_master(edu);
		registers = pci_iomap(edu, 0, 0);
	}
	pci_dev_put(edu);
	return registers;
}

/* edu from|to ADDRESS: moves four bytes between there and the buffer of QEMU's edu device. */
int do_edu(const struct request *request)
{
	bool to_memory = !strcmp(request->word[0], "to");
	void __iomem *edu = edu_registers();

	if (!edu)
		return -ENODEV;
	writeq(request->number[1], edu + (to_memory ? EDU_DESTINATION : EDU_SOURCE));
	writeq(EDU_BUFFER, edu + (to_memory ? EDU_SOURCE : EDU_DESTINATION));
	writeq(sizeof(u32), edu + EDU_COUNT);
	writeq(EDU_RUNNING | (to_memory ? EDU_TO_MEMORY : 0), edu + EDU_COMMAND);
	while (readq(edu + EDU_COMMAND) & EDU_RUNNING) {
		if (msleep_interruptible(10))
			return -EINTR;
	}
	return 0;
}

/* disk from|to ADDRESS: moves a sector between there and the start of Linux's own NVMe disk. */
int do_disk(const struct request *request)
{
	bool to_memory = !strcmp(request->word[0], "to");
	phys_addr_t address = request->number[1];
	struct bio_vec vector;
	struct file *disk;
	struct bio bio;

	disk = bdev_file_open_by_path(OWN_DISK, BLK_OPEN_READ | BLK_OPEN_WRITE, NULL, NULL);
	if (IS_ERR(disk))
		return PTR_ERR(disk);
	bio_init(&bio, file_bdev(disk), &vector, 1, to_memory ? REQ_OP_READ : REQ_OP_WRITE);
	/* Reserved memory has page structures too, and the driver only turns them into addresses. */
	__bio_add_page(&bio, pfn_to_page(PHYS_PFN(address)), SECTOR_SIZE, offset_in_page(address));
	report("done=%d", !submit_bio_wait(&bio));
	bio_uninit(&bio);
	fput(disk);
	return 0;
}
