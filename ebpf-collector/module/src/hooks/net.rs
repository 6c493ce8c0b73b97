//! The life of TCP and UDP sockets, and what is sent to DNS servers. The probes are on the
//! protocols' own functions, so they see io_uring's work too, in the thread that asked.

use hk_abi::seal::Kind;
use hk_lane::Request;
use hk_record::{Address, Body, Hook, MAX_DNS_BYTES, Net, NetEvent};

use super::{messages, subjects};
use crate::Pen;
use crate::guard::selftest;
use crate::linux::files::{AF_INET, AF_INET6, AF_UNIX};
use crate::linux::layout::{Iterator, Sock, Socket};
use crate::linux::{is_recording, sys};
use crate::table::Table;

const SOCK_STREAM: u16 = 1;
const SOCK_DGRAM: u16 = 2;
const IPPROTO_UDP: u16 = 17;
const DNS_PORT: u16 = 53;

/// The start of a `struct sockaddr`, as long as IPv6's.
type Peer = [u8; 28];

/// What the kernel does not count for UDP.
#[derive(Clone, Copy, Default)]
struct Traffic {
    sent: Flow,
    received: Flow,
}

#[derive(Clone, Copy, Default)]
struct Flow {
    bytes: u64,
    last_peer: Peer,
}

/// By the socket's address.
static UDP: Table<Traffic> = Table::new();

fn key(socket: Socket) -> crate::table::Key {
    // The socket's number spreads the keys, and its address tells two with one number apart.
    (socket.number(), socket.address() as u32)
}

impl Sock {
    fn is_udp(self) -> bool {
        self.is_inet() && self.socket_type() == SOCK_DGRAM && self.protocol() == IPPROTO_UDP
    }
}

/// The socket's protocol state, if it is a program's TCP or UDP socket.
fn watched(socket: Socket) -> Option<Sock> {
    let is_known =
        |sock: &Sock| sock.is_udp() || (sock.is_inet() && sock.socket_type() == SOCK_STREAM);
    socket.file().and(socket.sock()).filter(is_known)
}

#[inline(never)]
fn open(socket: Socket) -> Option<(Pen, u8)> {
    let mut pen = Pen::open(Request::new(Kind::Net).counted())?;
    let slot = pen.slot_of(socket)?;
    Some((pen, slot))
}

pub fn record(
    socket: Socket,
    event: NetEvent,
    sockaddr: &[u8],
    result: i32,
    [sent, received]: [u64; 2],
) {
    if let Some((mut pen, socket)) = watched(socket).and_then(|_| open(socket)) {
        let address = Address::parse(sockaddr);
        pen.write(&Body::Net(Net { event, socket, address, result, sent, received }));
        pen.close();
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
pub fn hk_on_connect(socket: Socket, peer: &[u8], result: i32) {
    selftest::note_fired(Hook::Fexit);
    record(socket, NetEvent::Connect, peer, result, [0, 0]);
}

#[unsafe(no_mangle)]
#[inline(never)]
pub fn hk_on_release(socket: Socket, sent: u64, received: u64) {
    selftest::note_fired(Hook::Fentry);
    let Some(sock) = watched(socket).filter(|_| is_recording()) else { return };
    let bytes = match sock.is_udp() {
        true => UDP.remove(key(socket)).map_or([0, 0], |udp| [udp.sent.bytes, udp.received.bytes]),
        false => [sent, received],
    };
    // Without a port it never was on the network.
    if sock.local_port() != 0 {
        record(socket, NetEvent::Close, &[], 0, bytes);
    }
}

/// Counts a datagram, and records it if it names a peer other than the one before.
fn count_datagram(socket: Socket, event: NetEvent, sockaddr: &[u8], len: u64) {
    let is_sent = event == NetEvent::Send;
    let mut peer = Peer::default();
    peer.iter_mut().zip(sockaddr).for_each(|(to, &byte)| *to = byte);
    let count = |traffic: &mut Traffic| {
        let flow = if is_sent { &mut traffic.sent } else { &mut traffic.received };
        flow.bytes = flow.bytes.wrapping_add(len);
        !sockaddr.is_empty() && core::mem::replace(&mut flow.last_peer, peer) != peer
    };
    let is_new = UDP.update(key(socket), count).or_else(|| {
        UDP.insert(key(socket), Traffic::default(), usize::MAX);
        UDP.update(key(socket), count)
    });
    if is_new.unwrap_or(!sockaddr.is_empty()) {
        record(socket, event, sockaddr, 0, if is_sent { [len, 0] } else { [0, len] });
    }
}

/// `port` is in the network's byte order.
pub fn on_receive(socket: Socket, host: &[u8], port: u16, len: u32) {
    let Some(sock) = watched(socket).filter(|sock| sock.is_udp()) else { return };
    let (family, host_offset) = if host.len() == 4 { (AF_INET, 4) } else { (AF_INET6, 8) };
    let mut peer = Peer::default();
    [peer[0], peer[1]] = family.to_ne_bytes();
    [peer[2], peer[3]] = port.to_ne_bytes();
    peer.iter_mut().skip(host_offset).zip(host).for_each(|(to, &byte)| *to = byte);
    let is_connected = sock.peer_port() != 0;
    count_datagram(socket, NetEvent::Receive, if is_connected { &[] } else { &peer }, len.into());
}

/// Every way of sending comes by here. It may sleep.
pub fn on_send(socket: Socket, peer: &[u8], data: &Iterator) {
    let Some((file, sock)) = socket.file().zip(socket.sock()) else { return };
    let len = sys::hk_text_len(data);
    if !peer.is_empty() {
        subjects::record_address(peer);
    }
    if sock.family() == AF_UNIX && len != 0 {
        let mut name = [0; _];
        let address =
            if peer.is_empty() { sock.unix_address(true, &mut name) } else { Address::parse(peer) };
        if messages::is_log_socket(address) {
            messages::record(file, data, len);
        }
    }
    if watched(socket).is_none() {
        return;
    }
    if sock.is_udp() {
        count_datagram(socket, NetEvent::Send, peer, len as u64);
    }
    let port = match *peer {
        [_, _, high, low, ..] => u16::from_be_bytes([high, low]),
        _ => u16::from_be(sock.peer_port()),
    };
    if port == DNS_PORT {
        record_dns(socket, sock, peer, data, len.min(MAX_DNS_BYTES));
    }
}

fn record_dns(socket: Socket, sock: Sock, server: &[u8], data: &Iterator, len: usize) {
    let mut buffer = [0; MAX_DNS_BYTES];
    messages::touch(data, len, true);
    // SAFETY: the length is at most the buffer's.
    let len = unsafe { sys::hk_copy_text(data, buffer.as_mut_ptr(), len.min(MAX_DNS_BYTES)) };
    if let Some((mut pen, socket)) = open(socket) {
        let (server, is_stream) = (Address::parse(server), sock.socket_type() == SOCK_STREAM);
        pen.write(&Body::Dns { socket, server, is_stream, bytes: sys::first(&buffer, len) });
        pen.close();
    }
}
