//! The life of network sockets. The hooks lie below the system calls, so they see io_uring's work
//! too, in the thread that asked.
//!
//! Most events are one record, from a probe on the protocol's own function. A handshake has no
//! result yet, and a protocol in a module has no probe. These are an attempt, and later an outcome.

use core::ffi::c_void;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use hk_abi::seal::Kind;
use hk_lane::Request;
use hk_record::{Address, Body, Hook, Net, NetEvent, Slot};

use super::{dns, lookups, messages, subjects};
use crate::guard::selftest;
use crate::linux::layout::{File, Iterator, Packet, Sock, Socket, Task};
use crate::linux::sockets::{AF_INET, AF_INET6, AF_UNIX, Endpoint, Protocol, SOCK_STREAM};
use crate::linux::{is_recording, sys};
use crate::table::Table;
use crate::{Appender, Masked};

const NET: Request = Request::new(Kind::Net).counted();

const ECONNABORTED: i32 = 103;
const EISCONN: i32 = 106;
const EALREADY: i32 = 114;
const EINPROGRESS: i32 = 115;

// TCP's states, which the other protocols borrow.
const ESTABLISHED: u8 = 1;
const SYN_SENT: u8 = 2;
const CLOSED: u8 = 7;

/// The start of a `struct sockaddr`, as long as IPv6's.
type Peer = [u8; 28];

/// What the kernel does not count for datagrams.
#[derive(Clone, Copy, Default)]
struct Traffic {
    sent: Flow,
    received: Flow,
}

#[derive(Clone, Copy, Default)]
struct Flow {
    bytes: u64,
    last_peer: Option<Peer>,
}

static DATAGRAMS: Table<Traffic> = Table::new();
/// The process that made each recent attempt, so that a search for it reads the outcome too.
static ASKERS: [AtomicU32; 4096] = [const { AtomicU32::new(0) }; _];

fn asker(endpoint: Endpoint) -> &'static AtomicU32 {
    &ASKERS[endpoint.socket.number() as usize % ASKERS.len()]
}

#[inline(never)]
fn open(request: Request, endpoint: Endpoint) -> Option<(Appender, Slot)> {
    let mut appender = Appender::open(request)?;
    let slot = appender.slot_of(endpoint)?;
    Some((appender, slot))
}

fn record(endpoint: Endpoint, event: NetEvent, sockaddr: &[u8], result: i32, bytes: [u64; 2]) {
    if let Some((mut appender, socket)) = open(NET, endpoint) {
        let (address, [sent, received]) = (Address::parse(sockaddr), bytes);
        appender.write(&Body::Net(Net { event, socket, address, result, sent, received }));
        appender.close();
    }
}

fn record_attempt(endpoint: Endpoint, event: NetEvent, sockaddr: &[u8]) {
    if let Some((mut appender, socket)) = open(NET, endpoint) {
        asker(endpoint).store(Task::current().group_id(), Relaxed);
        appender.write(&Body::Attempt { event, socket, address: Address::parse(sockaddr) });
        appender.close();
    }
}

fn record_outcome(endpoint: Endpoint, result: i32) {
    if let Some((mut appender, socket)) = open(Request::new(Kind::Net).anonymous(), endpoint) {
        appender.mention(asker(endpoint).load(Relaxed));
        appender.write(&Body::Outcome { socket, result });
        appender.close();
    }
}

impl Protocol {
    /// Whether no probe gives the result of this event, so that the call's own has to serve.
    fn lacks_probe(self, event: NetEvent) -> bool {
        match self {
            Self::Packet | Self::Vsock => true,
            Self::Multipath => event != NetEvent::Connect,
            Self::Sctp => event != NetEvent::Bind,
            Self::Tcp | Self::Udp | Self::Raw => false,
        }
    }
}

/// Records an event with its result, from a probe on the protocol's own function.
pub fn on_result(socket: Socket, event: NetEvent, sockaddr: &[u8], result: i32) {
    if let Some(endpoint) = Endpoint::watched(socket) {
        record(endpoint, event, sockaddr, result, [0, 0]);
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
pub fn hk_on_connect(socket: Socket, peer: &[u8], result: i32) {
    selftest::note_fired(Hook::Fexit);
    on_result(socket, NetEvent::Connect, peer, result);
}

pub fn on_accept(file: File) {
    file.socket().inspect(|&socket| on_result(socket, NetEvent::Accept, &[], 0));
}

/// Called before a bind, a listen or a connect of any socket.
pub fn on_asking(socket: Socket, event: NetEvent, sockaddr: &[u8]) {
    if event != NetEvent::Listen {
        note_address(sockaddr);
    }
    let Some(endpoint) = Endpoint::watched(socket) else { return };
    // A second connect only asks how the first is doing.
    let is_repeated =
        event == NetEvent::Connect && matches!(endpoint.sock.state(), ESTABLISHED | SYN_SENT);
    if endpoint.sock.kind().is_some_and(|kind| kind.lacks_probe(event)) && !is_repeated {
        record_attempt(endpoint, event, sockaddr);
    }
}

/// Called when a bind, a listen or a connect has its result.
pub fn on_answer(file: File, is_connect: bool, result: i32) {
    let event = if is_connect { NetEvent::Connect } else { NetEvent::Listen };
    if let Some(endpoint) = file.socket().and_then(Endpoint::watched)
        && endpoint.sock.kind().is_some_and(|kind| kind.lacks_probe(event))
        && !matches!(-result, EINPROGRESS | EALREADY)
    {
        record_outcome(endpoint, if result == -EISCONN { 0 } else { result });
    }
}

fn note_address(sockaddr: &[u8]) {
    let address = Address::parse(sockaddr);
    subjects::record(&Body::Address(address));
    if matches!(address, Address::Unix([1..=u8::MAX, ..])) {
        lookups::expect_address();
    }
}

/// Records that a handshake has begun. The socket is locked, so the outcome cannot come before this
/// has returned.
pub fn on_handshake(sock: Sock, peer: &[u8], result: i32) {
    let Some(endpoint) = Endpoint::of_sock(sock) else { return };
    if result != 0 {
        return record(endpoint, NetEvent::Connect, peer, result, [0, 0]);
    }
    record_attempt(endpoint, NetEvent::Connect, peer);
    if sock.peer_port() == dns::PORT.to_be() && sock.kind() == Some(Protocol::Tcp) {
        // SAFETY: it is a TCP socket, and is locked.
        unsafe { sys::hk_watch_stream(sock) };
    }
}

/// The tracepoint `inet_sock_set_state`, which comes in any context.
#[unsafe(no_mangle)]
extern "C" fn hk_on_socket_state(_: *mut c_void, sock: Sock, old: u32, new: u32) {
    let (old, new) = (old as u8, new as u8);
    if old != SYN_SENT && (old, new) != (CLOSED, ESTABLISHED) {
        return;
    }
    // Multipath TCP goes by its first flow, which knows why it failed.
    let ends_handshake = match sock.kind() {
        Some(Protocol::Tcp) => old == SYN_SENT && new != SYN_SENT,
        Some(Protocol::Sctp) => true,
        _ => false,
    };
    let _masked = Masked::begin();
    if let Some(endpoint) = Endpoint::of_sock(sock).filter(|_| ends_handshake && is_recording()) {
        record_outcome(endpoint, if new == CLOSED { failure(sock) } else { 0 });
    }
}

/// Why a handshake has ended without a connection.
fn failure(sock: Sock) -> i32 {
    match sock.error() {
        0 => -ECONNABORTED,
        error => error.wrapping_neg(),
    }
}

/// Records the outcome of a handshake that SCTP or vsock ended unseen. It looks when the program
/// does, and at the close.
pub fn settle(socket: Socket, is_closing: bool) {
    let Some(endpoint @ Endpoint { sock, .. }) = Endpoint::watched(socket) else { return };
    let is_quiet = matches!(sock.kind(), Some(Protocol::Sctp | Protocol::Vsock));
    match sock.state() {
        SYN_SENT if is_closing => record_outcome(endpoint, -ECONNABORTED),
        _ if !is_quiet || sock.socket_type() != SOCK_STREAM => {}
        CLOSED if is_closing || sock.error() != 0 => record_outcome(endpoint, failure(sock)),
        CLOSED | SYN_SENT => {}
        _ => record_outcome(endpoint, 0),
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
pub fn hk_on_release(socket: Socket, sent: u64, received: u64) {
    selftest::note_fired(Hook::Fentry);
    let Some(endpoint) = Endpoint::watched(socket).filter(|_| is_recording()) else { return };
    settle(socket, true);
    let (sock, mut has_traffic) = (endpoint.sock, false);
    let bytes = match sock.kind() {
        Some(Protocol::Tcp) => {
            dns::on_release(endpoint);
            [sent, received]
        }
        Some(Protocol::Multipath) => sock.multipath_traffic(),
        _ => {
            let traffic = DATAGRAMS.remove(endpoint.key()).inspect(|_| has_traffic = true);
            traffic.map_or([0, 0], |traffic| [traffic.sent.bytes, traffic.received.bytes])
        }
    };
    // Without a port it never was on the network.
    if has_traffic || !sock.is_inet() || sock.local_port() != 0 {
        record(endpoint, NetEvent::Close, &[], 0, bytes);
    }
}

/// Counts a datagram, and records it if it names a peer other than the one before.
fn count_datagram(endpoint: Endpoint, event: NetEvent, sockaddr: &[u8], len: u64) {
    let is_sent = event == NetEvent::Send;
    // A packet socket needs no address, and has no connect that would tell of it.
    let has_peer = !sockaddr.is_empty() || !endpoint.sock.is_inet();
    let mut peer = Peer::default();
    peer.iter_mut().zip(sockaddr).for_each(|(to, &byte)| *to = byte);
    let count = |traffic: &mut Traffic| {
        let flow = if is_sent { &mut traffic.sent } else { &mut traffic.received };
        flow.bytes = flow.bytes.wrapping_add(len);
        has_peer && flow.last_peer.replace(peer) != Some(peer)
    };
    let is_new = DATAGRAMS.update(endpoint.key(), count).or_else(|| {
        DATAGRAMS.insert(endpoint.key(), Traffic::default(), usize::MAX);
        DATAGRAMS.update(endpoint.key(), count)
    });
    if is_new.unwrap_or(has_peer) {
        record(endpoint, event, sockaddr, 0, if is_sent { [len, 0] } else { [0, len] });
    }
}

/// Counts a datagram that was received. `port` is in the network's byte order.
pub fn on_receive(socket: Socket, packet: Packet, host: &[u8], port: u16, len: u32) {
    let Some(endpoint @ Endpoint { sock, .. }) = Endpoint::watched(socket) else { return };
    let is_udp = sock.kind() == Some(Protocol::Udp);
    let (family, host_offset) = if host.len() == 4 { (AF_INET, 4) } else { (AF_INET6, 8) };
    let mut peer = Peer::default();
    [peer[0], peer[1]] = family.to_ne_bytes();
    [peer[2], peer[3]] = if is_udp { port.to_ne_bytes() } else { [0, 0] };
    peer.iter_mut().skip(host_offset).zip(host).for_each(|(to, &byte)| *to = byte);
    let is_connected = sock.state() == ESTABLISHED;
    count_datagram(endpoint, NetEvent::Receive, if is_connected { &[] } else { &peer }, len.into());
    if is_udp && port == dns::PORT.to_be() {
        dns::on_datagram(endpoint, &peer, packet, len);
    }
}

/// Every way of sending comes by here. It may sleep.
pub fn on_send(socket: Socket, peer: &[u8], data: &Iterator) {
    let Some((file, sock)) = socket.file().zip(socket.sock()) else { return };
    let len = sys::hk_text_len(data);
    if !peer.is_empty() {
        note_address(peer);
    }
    if sock.family() == AF_UNIX && len != 0 {
        let mut name = [0; _];
        let address =
            if peer.is_empty() { sock.unix_address(true, &mut name) } else { Address::parse(peer) };
        if messages::is_log_socket(address) {
            messages::record(file, data, len);
        }
    }
    let (Some(kind), endpoint) = (sock.kind(), Endpoint { socket, sock }) else { return };
    if !matches!(kind, Protocol::Tcp | Protocol::Multipath) {
        count_datagram(endpoint, NetEvent::Send, peer, len as u64);
    }
    // A stream that is connected ignores the address.
    let port = match *peer {
        [_, _, high, low, ..] if sock.socket_type() != SOCK_STREAM || sock.state() == CLOSED => {
            u16::from_be_bytes([high, low])
        }
        _ => u16::from_be(sock.peer_port()),
    };
    if port == dns::PORT && matches!(kind, Protocol::Tcp | Protocol::Multipath | Protocol::Udp) {
        dns::on_send(endpoint, peer, data, len);
    }
}
