// SPDX-License-Identifier: GPL-2.0 OR MIT
/* What programs say: lines for log files, syslog and journald, and messages for the audit. */
#include "lane.h"

#include <linux/audit.h>
#include <linux/file.h>
#include <linux/slab.h>
#include <net/af_unix.h>
#include <net/netlink.h>

static const char *const log_sockets[] = {
	"/dev/log",
	"/run/systemd/journal/dev-log",
	"/run/systemd/journal/socket",
	"/run/systemd/journal/stdout",
};

static void write_message(struct file *file, struct iov_iter text, u8 flags)
{
	struct hk_lane *lane = hk_open(HK_AS(APP) | HK_COUNTED, iov_iter_count(&text));
	int slot;
	u16 rules;

	if (!lane)
		return;
	slot = hk_slot_of_file(lane, file);
	rules = hk_slot_rules(lane, slot);
	if ((rules | lane->speaker->rules) & HK_RULE_OMIT_MESSAGES)
		flags |= HK_TEXT_OMITTED;
	if (slot >= 0 && !(rules & HK_RULE_EXCLUDE_PATH))
		hk_commit(lane, HK_RECORD_MESSAGE,
			  hk_put_text(lane, hk_put_byte(hk_begin_long(lane), slot), &text, flags));
	hk_close(lane);
}

/* Returns the flags. */
static u8 limit(struct iov_iter *text)
{
	if (iov_iter_count(text) <= HK_MAX_MESSAGE_BYTES)
		return 0;
	iov_iter_truncate(text, HK_MAX_MESSAGE_BYTES);
	return HK_TEXT_TRUNCATED;
}

/* For one who may sleep. */
void hk_record_message(struct file *file, const struct iov_iter *whole)
{
	struct iov_iter text = *whole;
	u8 flags = limit(&text);

	hk_wait_for_room();
	fault_in_iov_iter_readable(&text, iov_iter_count(&text));
	write_message(file, text, flags);
}

/* A message that waits until its thread leaves the kernel, and so may sleep. */
struct late_message {
	struct callback_head head;
	struct file *file;
	/* Either the text and the copy of its vector, or a vector that is still in user memory. */
	struct iov_iter text;
	const void *segments;
	const struct iovec __user *vector;
	size_t vector_len, written;
};

static void record_late_message(struct callback_head *head)
{
	struct late_message *late = container_of(head, struct late_message, head);
	struct iovec on_stack[UIO_FASTIOV], *segments = on_stack;

	if (late->vector && current->mm &&
	    import_iovec(ITER_SOURCE, late->vector, late->vector_len, UIO_FASTIOV, &segments,
			 &late->text) >= 0) {
		late->segments = segments;
		iov_iter_truncate(&late->text, late->written);
	}
	if (iov_iter_count(&late->text) && current->mm)
		hk_record_message(late->file, &late->text);
	else
		hk_count_lost(HK_GAP_PROBE_SKIPPED, 1);
	kfree(late->segments);
	fput(late->file);
	kfree(late);
}

static struct late_message *defer_message(struct file *file)
{
	struct late_message *late = hk_defer(sizeof(*late), record_late_message);

	if (late)
		late->file = get_file(file);
	else
		hk_count_lost(HK_GAP_PROBE_SKIPPED, 1);
	return late;
}

static bool is_in_memory(const struct iov_iter *text)
{
	size_t absent;

	pagefault_disable();
	absent = fault_in_iov_iter_readable(text, iov_iter_count(text));
	pagefault_enable();
	return !absent;
}

/* For one who may not sleep. */
void hk_record_message_soon(struct file *file, const struct iov_iter *whole)
{
	struct iov_iter text = *whole;
	struct late_message *late;
	u8 flags = limit(&text);

	if (!user_backed_iter(&text) ||
	    (is_in_memory(&text) && !hk_past_high_water(this_cpu_read(hk_own_lane))))
		return write_message(file, text, flags);
	late = defer_message(file);
	if (!late)
		return;
	text = *whole;
	late->segments = dup_iter(&late->text, &text, GFP_ATOMIC);
	if (!late->segments && !iter_is_ubuf(&text))
		iov_iter_truncate(&late->text, 0);
}

bool hk_is_log_file(struct file *file)
{
	struct hk_lane *lane;
	u16 rules;

	if (!S_ISREG(file_inode(file)->i_mode) || !smp_load_acquire(&hk_recording))
		return false;
	lane = hk_lock_own();
	rules = hk_rules_of_path(lane, &file->f_path);
	hk_unlock(lane);
	return rules & HK_RULE_APP_LOG;
}

/* At the exit of a call that wrote something. */
void hk_record_write(const struct pt_regs *regs, bool vector, size_t written)
{
	CLASS(fd, target)(hk_argument(regs, 0));
	void __user *from = u64_to_user_ptr(hk_argument(regs, 1));
	struct late_message *late;
	struct iov_iter text;

	if (!written || fd_empty(target) || !hk_is_log_file(fd_file(target)))
		return;
	if (!vector) {
		iov_iter_ubuf(&text, ITER_SOURCE, from, written);
		return hk_record_message_soon(fd_file(target), &text);
	}
	late = defer_message(fd_file(target));
	if (late) {
		late->vector = from;
		late->vector_len = hk_argument(regs, 2);
		late->written = written;
	}
}

static bool is_log_address(const struct sockaddr_un *address, int len)
{
	len -= offsetof(struct sockaddr_un, sun_path);
	if (len <= 0)
		return false;
	len = strnlen(address->sun_path, len);
	for (int index = 0; index < ARRAY_SIZE(log_sockets); index++)
		if (len == strlen(log_sockets[index]) &&
		    !memcmp(address->sun_path, log_sockets[index], len))
			return true;
	return false;
}

/* Whether a message on a Unix socket goes to syslog or journald. */
bool hk_is_log_socket(struct socket *socket, const struct msghdr *message)
{
	const struct unix_address *address;
	struct sock *sk = socket->sk;
	bool is_log;

	if (message->msg_name && message->msg_namelen)
		return is_log_address(message->msg_name, message->msg_namelen);
	unix_state_lock(sk);
	address = unix_peer(sk) ? smp_load_acquire(&unix_sk(unix_peer(sk))->addr) : NULL;
	is_log = address && is_log_address(address->name, address->len);
	unix_state_unlock(sk);
	return is_log;
}

static bool is_from_user_space(u16 type)
{
	/* This one holds what was typed at a terminal, passwords included. */
	if (type == AUDIT_USER_TTY)
		return false;
	return type == AUDIT_USER ||
	       (type >= AUDIT_FIRST_USER_MSG && type <= AUDIT_LAST_USER_MSG) ||
	       (type >= AUDIT_FIRST_USER_MSG2 && type <= AUDIT_LAST_USER_MSG2);
}

static void record_auth(const struct nlmsghdr *header)
{
	size_t len = strnlen(nlmsg_data(header), min(nlmsg_len(header), AUDIT_MESSAGE_TEXT_MAX));
	struct hk_lane *lane = hk_open(HK_AS(AUTH) | HK_COUNTED, len);
	u8 *at;

	if (!lane)
		return;
	at = hk_put_number(hk_begin(lane), header->nlmsg_type);
	hk_commit(lane, HK_RECORD_AUTH, hk_put_bytes(at, nlmsg_data(header), len));
	hk_close(lane);
}

/* The kernel's audit gets the message afterwards, so auditd works as before. */
HK_PROBE(2, void, netlink_send, struct sock *, sk, struct sk_buff *, packet)
{
	struct nlmsghdr *header;
	int left;

	/* The audit has yet to check this, and without it anyone could forge a login. */
	if (sk->sk_protocol != NETLINK_AUDIT || !ns_capable_noaudit(&init_user_ns, CAP_AUDIT_WRITE))
		return;
	nlmsg_for_each_msg(header, nlmsg_hdr(packet), (int)skb_headlen(packet), left)
		if (is_from_user_space(header->nlmsg_type))
			record_auth(header);
}
