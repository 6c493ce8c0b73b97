//! The life of sockets, what they send and receive, and messages for the kernel's audit.

use aya_ebpf::helpers::generated::bpf_skc_to_tcp_sock;
use aya_ebpf::macros::{fentry, fexit, lsm};
use aya_ebpf::programs::{FEntryContext, FExitContext, LsmContext};
use hk_record::NetEvent;
use hk_record::collector::report::{Address, Report, Sockaddr};

use crate::kernel::{ALLOW, peek, report, report_and_sleep};

const AF_UNIX: u16 = 1;
const AF_INET: u16 = 2;
const AF_INET6: u16 = 10;
const AF_PACKET: u16 = 17;
const AF_VSOCK: u16 = 40;
const SOCK_STREAM: u16 = 1;
const DNS_PORT: u16 = 53;

#[inline(always)]
fn address(context: &FExitContext) -> Sockaddr {
    Sockaddr { bytes: context.arg(1), len: context.arg(2) }
}

#[fexit]
fn inet_bind(context: FExitContext) -> i32 {
    report(Report::Bound {
        socket: context.arg(0),
        asked: address(&context),
        result: context.arg(3),
    })
}

#[fexit]
fn inet6_bind(context: FExitContext) -> i32 {
    report(Report::Bound {
        socket: context.arg(0),
        asked: address(&context),
        result: context.arg(3),
    })
}

#[fexit]
fn inet_dgram_connect(context: FExitContext) -> i32 {
    report(Report::Connected {
        socket: context.arg(0),
        peer: address(&context),
        result: context.arg(4),
    })
}

/// Every way to open a TCP connection comes by here: Fast Open and Multipath TCP too.
#[inline(always)]
fn connecting(context: &FExitContext) -> i32 {
    report(Report::Connecting {
        sock: context.arg(0),
        peer: address(context),
        result: context.arg(3),
    })
}

#[fexit]
fn tcp_v4_connect(context: FExitContext) -> i32 {
    // IPv6 calls this for a mapped address.
    let is_own = load!(context.arg::<Address>(0), SockFamily as u16) == AF_INET;
    if is_own { connecting(&context) } else { ALLOW }
}

#[fexit]
fn tcp_v6_connect(context: FExitContext) -> i32 {
    connecting(&context)
}

/// SCTP can also connect by a socket option.
#[lsm]
fn sctp_bind_connect(context: LsmContext) -> i32 {
    const SCTP_SOCKOPT_CONNECTX: i32 = 110;
    if context.arg::<i32>(1) != SCTP_SOCKOPT_CONNECTX {
        return ALLOW;
    }
    let peer = Sockaddr { bytes: context.arg(2), len: context.arg(3) };
    report(Report::Connecting { sock: context.arg(0), peer, result: 0 })
}

#[inline(always)]
fn asking(context: &LsmContext, event: NetEvent, address: Sockaddr) -> i32 {
    report(Report::Asking { socket: context.arg(0), event: event as u8, address })
}

#[lsm]
fn socket_bind(context: LsmContext) -> i32 {
    asking(&context, NetEvent::Bind, Sockaddr { bytes: context.arg(1), len: context.arg(2) })
}

#[lsm]
fn socket_connect(context: LsmContext) -> i32 {
    asking(&context, NetEvent::Connect, Sockaddr { bytes: context.arg(1), len: context.arg(2) })
}

#[lsm]
fn socket_listen(context: LsmContext) -> i32 {
    asking(&context, NetEvent::Listen, Sockaddr { bytes: 0, len: 0 })
}

#[lsm]
fn socket_getsockopt(context: LsmContext) -> i32 {
    const SOL_SOCKET: i32 = 1;
    const SO_ERROR: i32 = 4;
    if context.arg::<i32>(1) != SOL_SOCKET || context.arg::<i32>(2) != SO_ERROR {
        return ALLOW;
    }
    report(Report::Polled { socket: context.arg(0) })
}

#[fexit]
fn inet_listen(context: FExitContext) -> i32 {
    report(Report::Listening { socket: context.arg(0), result: context.arg(2) })
}

#[fexit]
fn do_accept(context: FExitContext) -> i32 {
    let file: Address = context.arg(5);
    // If the result is an error, this reads zero.
    if load!(file, FileMode as u32) == 0 { ALLOW } else { report(Report::Accepted { file }) }
}

/// The bytes that a TCP socket has sent and received, or zeros for any other.
#[inline(always)]
fn traffic(sock: Address) -> (u64, u64) {
    const ESTABLISHED: u8 = 1;
    const CLOSE_WAIT: u8 = 8;
    const SOCK_DONE: u64 = 1 << 1;
    if sock == 0 || load!(sock, SockType as u16) != SOCK_STREAM {
        return (0, 0);
    }
    let (state, flags) = (load!(sock, SockState as u8), load!(sock, SockFlags as u64));
    // SAFETY: the verifier knows this for a socket.
    let tcp = unsafe { bpf_skc_to_tcp_sock(sock as _) } as Address;
    if tcp == 0 {
        return (0, 0);
    }
    let mut sent = load!(tcp, TcpSent as u64).wrapping_sub(load!(tcp, TcpResent as u64));
    // What is queued goes out after the close.
    if state == ESTABLISHED || state == CLOSE_WAIT {
        let queued = load!(tcp, TcpQueuedEnd as u32).wrapping_sub(load!(tcp, TcpSentEnd as u32));
        sent = sent.wrapping_add(queued.into());
    }
    // The peer's FIN counts as a byte.
    (sent, load!(tcp, TcpReceived as u64).saturating_sub((flags & SOCK_DONE != 0).into()))
}

#[inline(always)]
fn released(socket: Address) -> i32 {
    let (sent, received) = traffic(load!(socket, SocketSock as u64));
    report(Report::Released { socket, sent, received })
}

#[fentry]
fn inet_release(context: FEntryContext) -> i32 {
    released(context.arg(0))
}

#[fentry]
fn __sock_release(context: FEntryContext) -> i32 {
    let socket: Address = context.arg(0);
    let sock = load!(socket, SocketSock as u64);
    match load!(sock, SockFamily as u16) {
        AF_PACKET | AF_VSOCK => released(socket),
        _ => ALLOW,
    }
}

/// Each receiver of UDP takes its datagram from here.
#[fexit]
fn __skb_recv_udp(context: FExitContext) -> i32 {
    received(&context, context.arg(4))
}

/// So does each receiver of ICMP or raw IP from here.
#[fexit]
fn skb_recv_datagram(context: FExitContext) -> i32 {
    match load!(context.arg::<Address>(0), SockFamily as u16) {
        AF_INET | AF_INET6 => received(&context, context.arg(3)),
        _ => ALLOW,
    }
}

#[inline(always)]
fn received(context: &FExitContext, packet: Address) -> i32 {
    const MSG_PEEK: u32 = 2;
    const ETH_P_IP: u16 = 0x0800;
    const IPV4_SOURCE: u64 = 12;
    const IPV6_SOURCE: u64 = 8;
    if packet == 0 || context.arg::<u32>(1) & MSG_PEEK != 0 {
        return ALLOW;
    }
    let is_ipv6 = load!(packet, PacketProtocol as u16) != ETH_P_IP.to_be();
    let (network, transport) =
        (load!(packet, PacketNetwork as u16), load!(packet, PacketTransport as u16));
    let (bytes, head) = (
        load!(packet, PacketLen as u32),
        peek::<Address>(packet.wrapping_add(offset!(PacketHead))),
    );
    let host =
        head.wrapping_add(u64::from(network) + if is_ipv6 { IPV6_SOURCE } else { IPV4_SOURCE });
    let port = peek(head.wrapping_add(transport.into()));
    let socket = load!(context.arg::<Address>(0), SockSocket as u64);
    if head == 0 {
        return ALLOW;
    }
    report(Report::Received { socket, packet, host, port, is_ipv6, bytes })
}

/// Every way of sending comes by here, so what has no record of its own must end here too.
#[lsm(sleepable)]
fn socket_sendmsg(context: LsmContext) -> i32 {
    /// The family and the port.
    const SHORTEST_ADDRESS: i32 = 4;
    let (socket, message): (Address, Address) = (context.arg(0), context.arg(1));
    let sock = load!(socket, SocketSock as u64);
    if sock == 0 {
        return ALLOW;
    }
    let (family, len) =
        (load!(sock, SockFamily as u16), load!(message, MessageNameLen as u32) as i32);
    let is_wanted = len >= SHORTEST_ADDRESS
        || family == AF_UNIX
        || family == AF_PACKET
        || ((family == AF_INET || family == AF_INET6)
            && (load!(sock, SockType as u16) != SOCK_STREAM
                || load!(sock, SockPeerPort as u16) == DNS_PORT.to_be()));
    if !is_wanted {
        return ALLOW;
    }
    let peer = Sockaddr {
        bytes: load!(message, MessageName as u64),
        len: if len >= SHORTEST_ADDRESS { len } else { 0 },
    };
    report_and_sleep(Report::Sending {
        socket,
        peer,
        data: message.wrapping_add(offset!(MessageData)),
    })
}

/// Picks the programs' own messages out of a batch for the audit, by their headers alone.
#[lsm]
fn netlink_send(context: LsmContext) -> i32 {
    const NETLINK_AUDIT: u16 = 9;
    const HEADER_BYTES: u32 = 16;
    /// Programs send one message at a time.
    const MOST_MESSAGES: u32 = 32;
    /// This one holds what was typed at a terminal, passwords included.
    const AUDIT_USER_TTY: u16 = 1124;
    let packet: Address = context.arg(1);
    if load!(context.arg::<Address>(0), SockProtocol as u16) != NETLINK_AUDIT {
        return ALLOW;
    }
    let start: Address = peek(packet.wrapping_add(offset!(PacketData)));
    let end = start.wrapping_add(
        load!(packet, PacketLen as u32).wrapping_sub(load!(packet, PacketPagedLen as u32)).into(),
    );
    let mut at = start;
    for _ in 0..MOST_MESSAGES {
        let header: u64 = peek(at);
        let (len, message_type) = (header as u32, (header >> 32) as u16);
        if len < HEADER_BYTES || at.wrapping_add(len.into()) > end {
            return ALLOW;
        }
        if matches!(message_type, 1005 | 1100..=1199 | 2100..=2999)
            && message_type != AUDIT_USER_TTY
        {
            let text = at.wrapping_add(HEADER_BYTES.into());
            report(Report::Audit { text, len: len - HEADER_BYTES, message_type });
        }
        at = at.wrapping_add((u64::from(len) + 3) & !3);
    }
    if at < end { report(Report::AuditUnread) } else { ALLOW }
}
