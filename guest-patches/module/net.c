// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * The life of TCP and UDP sockets, and DNS questions. The hooks are on the protocols' own
 * functions, so they see io_uring's work too, and each runs in the thread that asked.
 */
#include "lane.h"

#include <linux/ip.h>
#include <linux/tcp.h>
#include <linux/udp.h>
#include <linux/unaligned.h>
#include <linux/xarray.h>
#include <net/ipv6.h>

#define DNS_PORT 53
#define DNS_HEADER_BYTES 12
#define DNS_MAX_NAME_BYTES 255
#define DNS_MAX_LABEL_BYTES 63
/* In the third byte: a response, or an operation other than a query. */
#define DNS_NOT_A_QUESTION 0xf8

union inet_address {
	struct sockaddr any;
	struct sockaddr_in v4;
	struct sockaddr_in6 v6;
};

/* What the kernel does not count for UDP. */
struct traffic {
	spinlock_t lock;
	u64 sent, received;
	union inet_address last_to, last_from;
};

/* By the socket's inode. */
static DEFINE_XARRAY(udp_traffic);

struct event {
	u8 event;
	const void *address;
	int address_len;
	int result;
	u64 sent, received;
};

static bool is_watched(const struct socket *socket)
{
	const struct sock *sk = socket->sk;

	return sk && socket->file && sk_is_inet(sk) &&
	       (sk->sk_type == SOCK_STREAM || sk_is_udp(sk)) && READ_ONCE(hk_recording);
}

static void record_event(struct socket *socket, const struct event event)
{
	struct hk_lane *lane = is_watched(socket) ? hk_open(HK_AS(NET) | HK_COUNTED, 0) : NULL;
	int slot;
	u8 *at;

	if (!lane)
		return;
	slot = hk_slot_of_socket(lane, socket);
	at = hk_put_byte(hk_begin(lane), slot);
	at = hk_put_byte(at, event.event);
	at = hk_put_address(at, event.address, event.address_len);
	at = hk_put_signed(at, event.result);
	at = hk_put_number(at, event.sent);
	at = hk_put_number(at, event.received);
	hk_commit(lane, HK_RECORD_NET, at);
	hk_close(lane);
}

HK_PROBE(2, void, socket_bind, const struct sockaddr *, address, int, len)
{
	hk_record_address(address, len);
}

HK_PROBE(2, void, socket_connect, const struct sockaddr *, address, int, len)
{
	hk_record_address(address, len);
}

static void record_bind(struct socket *socket, const struct sockaddr *address, int len, int result)
{
	record_event(socket, (struct event){ HK_NET_BIND, result ? address : NULL, len, result });
}

HK_PROBE(4, void, inet_bind, struct socket *, socket, const struct sockaddr *, address, int, len,
	 int, result)
{
	record_bind(socket, address, len, result);
}

HK_PROBE(4, void, inet6_bind, struct socket *, socket, const struct sockaddr *, address, int, len,
	 int, result)
{
	record_bind(socket, address, len, result);
}

static void record_connect(struct socket *socket, const struct sockaddr *address, int len,
			   int result)
{
	/* These only ask how an earlier connect is doing. */
	if (result != -EALREADY && result != -EISCONN)
		record_event(socket, (struct event){ HK_NET_CONNECT, address, len, result });
}

HK_PROBE(4, void, inet_stream_connect, struct socket *, socket, const struct sockaddr *, address,
	 int, len, int, result)
{
	record_connect(socket, address, len, result);
}

HK_PROBE(4, void, inet_dgram_connect, struct socket *, socket, const struct sockaddr *, address,
	 int, len, int, result)
{
	hk_note_fired(HK_HOOK_FEXIT);
	record_connect(socket, address, len, result);
}

HK_PROBE(2, void, inet_listen, struct socket *, socket, int, result)
{
	record_event(socket, (struct event){ HK_NET_LISTEN, .result = result });
}

HK_PROBE(2, void, inet_accept, struct socket *, accepted, int, result)
{
	if (!result)
		record_event(accepted, (struct event){ HK_NET_ACCEPT });
}

static void count_tcp(const struct sock *sk, struct event *close)
{
	const struct tcp_sock *tcp = tcp_sk(sk);
	bool got_fin = sock_flag(sk, SOCK_DONE) && tcp->bytes_received;

	close->sent = tcp->bytes_sent - tcp->bytes_retrans;
	/* What is queued goes out after the close. */
	if (sk->sk_state == TCP_ESTABLISHED || sk->sk_state == TCP_CLOSE_WAIT)
		close->sent += tcp->write_seq - tcp->snd_nxt;
	close->received = tcp->bytes_received - got_fin;
}

/* The last descriptor is gone. */
HK_PROBE(1, void, inet_release, struct socket *, socket)
{
	struct event close = { HK_NET_CLOSE };
	struct sock *sk = socket->sk;

	hk_note_fired(HK_HOOK_FENTRY);
	if (sk && sk_is_tcp(sk)) {
		count_tcp(sk, &close);
	} else if (sk && sk_is_udp(sk)) {
		struct traffic *traffic = xa_erase(&udp_traffic, SOCK_INODE(socket)->i_ino);

		if (traffic) {
			close.sent = traffic->sent;
			close.received = traffic->received;
		}
		kfree(traffic);
	}
	/* Without a port it never was on the network. */
	if (sk && inet_sk(sk)->inet_sport)
		record_event(socket, close);
}

static struct traffic *traffic_of(struct socket *socket)
{
	unsigned long inode = SOCK_INODE(socket)->i_ino;
	struct traffic *traffic = xa_load(&udp_traffic, inode);

	if (traffic)
		return traffic;
	traffic = kzalloc(sizeof(*traffic), GFP_ATOMIC | __GFP_NOWARN);
	if (!traffic)
		return NULL;
	spin_lock_init(&traffic->lock);
	if (!xa_insert(&udp_traffic, inode, traffic, GFP_ATOMIC))
		return traffic;
	kfree(traffic);
	return xa_load(&udp_traffic, inode);
}

/* Counts a datagram, and records it if its peer is not the one before. */
static void count_datagram(struct socket *socket, const struct event event)
{
	struct traffic *traffic = traffic_of(socket);
	size_t len = clamp_t(int, event.address_len, 0, sizeof(union inet_address));
	bool is_new = event.address;

	if (traffic) {
		void *last = event.event == HK_NET_SEND ? &traffic->last_to : &traffic->last_from;

		guard(spinlock)(&traffic->lock);
		traffic->sent += event.sent;
		traffic->received += event.received;
		is_new = is_new && memcmp(last, event.address, len);
		if (is_new)
			memcpy(last, event.address, len);
	}
	if (is_new)
		record_event(socket, event);
}

/* Each receiver of UDP takes its datagram from here. */
HK_PROBE(3, void, skb_recv_udp, struct sock *, sk, unsigned int, flags, struct sk_buff *, packet)
{
	union inet_address from = {};

	if (!packet || flags & MSG_PEEK || !sk->sk_socket || !is_watched(sk->sk_socket))
		return;
	from.v4.sin_port = udp_hdr(packet)->source;
	if (packet->protocol == htons(ETH_P_IP)) {
		from.v4.sin_family = AF_INET;
		from.v4.sin_addr.s_addr = ip_hdr(packet)->saddr;
	} else {
		from.v6.sin6_family = AF_INET6;
		from.v6.sin6_addr = ipv6_hdr(packet)->saddr;
	}
	count_datagram(sk->sk_socket, (struct event){ HK_NET_RECEIVE, sk->sk_dport ? NULL : &from,
						      sizeof(from), .received = packet->len });
}

/* Turns the labels at `name` into dotted text from name[1] on. Returns the closing zero's index. */
static int dot_labels(u8 *name, int len)
{
	int at = 0;

	while (at < len && name[at]) {
		int label = name[at];

		if (label > DNS_MAX_LABEL_BYTES)
			return -EINVAL;
		name[at] = '.';
		at += 1 + label;
	}
	/* The type follows. */
	return at + 1 + (int)sizeof(u16) <= len ? at : -EINVAL;
}

static noinline void record_question(struct socket *socket, const struct msghdr *message,
				     const void *server)
{
	u8 bytes[sizeof(u16) + DNS_HEADER_BYTES + DNS_MAX_NAME_BYTES + sizeof(u16)];
	/* On a stream, a length comes first. */
	u8 *header = bytes + (socket->type == SOCK_STREAM ? sizeof(u16) : 0);
	u8 *name = header + DNS_HEADER_BYTES;
	struct iov_iter data = message->msg_iter;
	size_t copied = copy_from_iter(bytes, sizeof(bytes), &data);
	int end = dot_labels(name, bytes + copied - name), slot;
	struct hk_lane *lane;
	u8 *at;

	if (end < 0 || header[2] & DNS_NOT_A_QUESTION || !get_unaligned_be16(header + 4))
		return;
	lane = hk_open(HK_AS(NET) | HK_COUNTED, 0);
	if (!lane)
		return;
	slot = hk_slot_of_socket(lane, socket);
	at = hk_put_byte(hk_begin(lane), slot);
	at = hk_put_address(at, server, message->msg_namelen);
	at = hk_put_number(at, get_unaligned_be16(name + end + 1));
	at = end ? hk_put_bytes(at, name + 1, end - 1) : hk_put_bytes(at, ".", 1);
	hk_commit(lane, HK_RECORD_QUESTION, at);
	hk_close(lane);
}

/* Every way of sending comes by here, and may sleep. */
HK_PROBE(2, void, socket_sendmsg, struct socket *, socket, const struct msghdr *, message)
{
	bool addressed = message->msg_namelen >= (int)offsetofend(struct sockaddr_in, sin_port);
	const union inet_address *to = addressed ? message->msg_name : NULL;
	size_t len = iov_iter_count(&message->msg_iter);
	struct sock *sk = socket->sk;

	if (!READ_ONCE(hk_recording) || !sk || !socket->file)
		return;
	if (to)
		hk_record_address(to, message->msg_namelen);
	if (sk->sk_family == AF_UNIX && len && hk_is_log_socket(socket, message))
		return hk_record_message(socket->file, &message->msg_iter);
	if (!is_watched(socket))
		return;
	if (sk_is_udp(sk))
		count_datagram(socket, (struct event){ HK_NET_SEND, to, message->msg_namelen,
						       .sent = len });
	if ((to ? to->v4.sin_port : sk->sk_dport) == htons(DNS_PORT))
		record_question(socket, message, to);
}
