// SPDX-License-Identifier: GPL-2.0 OR MIT
/* /dev/hitchhiker, which formats/record/src/collector/mod.rs describes. */
#include "hitchhiker.h"

#include <linux/file.h>
#include <linux/miscdevice.h>
#include <linux/mm.h>
#include <linux/module.h>
#include <linux/poll.h>

static DEFINE_MUTEX(control_lock);

void hk_lock_control(void)
{
	mutex_lock(&control_lock);
}

void hk_unlock_control(void)
{
	mutex_unlock(&control_lock);
}

int hk_copy_from_user(void *to, const void __user *from, size_t len)
{
	return copy_from_user(to, from, len) ? -EFAULT : 0;
}

int hk_copy_to_user(void __user *to, const void *from, size_t len)
{
	return copy_to_user(to, from, len) ? -EFAULT : 0;
}

/* Takes over the caller's reference, and returns a descriptor or an error. */
int hk_install_file(struct file *file)
{
	int fd = get_unused_fd_flags(O_CLOEXEC);

	if (fd < 0)
		fput(file);
	else
		fd_install(fd, file);
	return fd;
}

static long control(struct file *file, unsigned int command, unsigned long argument)
{
	return hk_control(command, argument);
}

static __poll_t poll_consumer(struct file *file, poll_table *table)
{
	poll_wait(file, &hk_queues[0], table);
	/* Pairs with hk_wake(): either the waker sees this waiter, or this sees what it changed. */
	smp_mb();
	return hk_consumer_has_run() ? EPOLLIN | EPOLLRDNORM : 0;
}

static ssize_t read_settings(struct file *file, char __user *to, size_t most, loff_t *position)
{
	size_t len;
	const void *text = hk_settings(&len);

	return simple_read_from_buffer(to, most, position, text, len);
}

static int map_relay(struct file *file, struct vm_area_struct *area)
{
	size_t len;
	u64 relay = hk_relay(&len);

	if (!relay || !(area->vm_flags & VM_SHARED))
		return relay ? -EINVAL : -ENODEV;
	vm_flags_set(area, VM_DONTCOPY);
	return vm_iomap_memory(area, relay, len);
}

static int open_device(struct inode *inode, struct file *file)
{
	return capable(CAP_SYS_ADMIN) ? 0 : -EPERM;
}

int hk_register_device(void)
{
	static const struct file_operations operations = {
		.owner = THIS_MODULE,
		.open = open_device,
		.read = read_settings,
		.poll = poll_consumer,
		.mmap = map_relay,
		.unlocked_ioctl = control,
	};
	static struct miscdevice device = { MISC_DYNAMIC_MINOR, KBUILD_MODNAME, &operations, .mode = 0600 };

	return misc_register(&device);
}
