//! Sockets, and what a lane needs to describe them.

use core::net::{IpAddr, Ipv6Addr, SocketAddr};
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use hk_lane::{Buffer, FileKey, Object};
use hk_record::collector::setup::{ABSENT, Field};
use hk_record::{Address, Body, Slot};

use super::files::pair;
use super::layout::{File, Inode, Sock, Socket};
use super::sys;
use crate::device::offset;
use crate::table::Key;

pub const AF_UNIX: u16 = 1;
pub const AF_INET: u16 = 2;
pub const AF_INET6: u16 = 10;
const AF_PACKET: u16 = 17;
const AF_VSOCK: u16 = 40;
pub const SOCK_STREAM: u16 = 1;
const SOCK_DGRAM: u16 = 2;
const SOCK_RAW: u16 = 3;

/// The kinds of socket that reach a peer over a network.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Protocol {
    Tcp,
    Multipath,
    Udp,
    Sctp,
    /// It has no ports: raw IP, or ping.
    Raw,
    Packet,
    Vsock,
}

impl File {
    #[inline(always)]
    pub fn socket(self) -> Option<Socket> {
        let inode = self.inode_if_any().filter(|inode| inode.is_socket())?;
        // SAFETY: only the address is used until the next line has proved it to be a socket's.
        let socket = unsafe { Socket::at(self.private()) }?;
        // By its mode alone, a socket's name in a folder would pass for one.
        (socket.inode() as u64 == inode.address()).then_some(socket)
    }
}

/// The kernel's table of operations for TCP over IPv4 and over IPv6, once a socket has shown it.
static TCP_OPERATIONS: [AtomicU64; 2] = [const { AtomicU64::new(0) }; _];

impl Socket {
    /// Whether its protocol's state can still be read if another thread closes it while interrupts
    /// are masked. RCU keeps the socket itself, and keeps TCP's memory for TCP.
    #[inline(always)]
    pub fn outlives_its_close(self) -> bool {
        let (operations, [v4, v6]) = (self.operations(), &TCP_OPERATIONS);
        operations != 0 && (operations == v4.load(Relaxed) || operations == v6.load(Relaxed))
    }

    #[inline(always)]
    pub fn number(self) -> u64 {
        // SAFETY: a socket and its inode are one allocation.
        unsafe { Inode::at(self.inode() as u64).unwrap_unchecked() }.number()
    }
}

impl Sock {
    #[inline(always)]
    pub fn is_inet(self) -> bool {
        matches!(self.family(), AF_INET | AF_INET6)
    }

    #[inline(always)]
    pub fn kind(self) -> Option<Protocol> {
        Some(match (self.family(), self.socket_type(), self.protocol()) {
            (AF_INET | AF_INET6, SOCK_RAW, _) | (AF_INET | AF_INET6, SOCK_DGRAM, 1 | 58) => {
                Protocol::Raw
            }
            (AF_INET | AF_INET6, SOCK_DGRAM, _) => Protocol::Udp,
            (AF_INET | AF_INET6, _, 6) => Protocol::Tcp,
            (AF_INET | AF_INET6, _, 262) => Protocol::Multipath,
            (AF_INET | AF_INET6, _, 132) => Protocol::Sctp,
            (AF_PACKET, ..) => Protocol::Packet,
            (AF_VSOCK, ..) => Protocol::Vsock,
            _ => return None,
        })
    }

    /// The bytes that a Multipath TCP socket has sent and received.
    pub fn multipath_traffic(self) -> [u64; 2] {
        [Field::MultipathSent, Field::MultipathReceived].map(|field| match offset(field) {
            ABSENT => 0,
            offset => sys::peek(self.address() + u64::from(offset)).unwrap_or(0),
        })
    }

    fn address_of(self, port: u16, v4: u32, v6: *const [u8; 16]) -> Address<'static> {
        // SAFETY: the address is in the socket.
        let v6 = Ipv6Addr::from(unsafe { v6.read() });
        let is_v4 = self.family() == AF_INET || v6.to_ipv4_mapped().is_some();
        let host: IpAddr = if is_v4 { v4.to_ne_bytes().into() } else { v6.into() };
        match self.kind() {
            Some(Protocol::Raw) if host.is_unspecified() => Address::None,
            Some(Protocol::Raw) => Address::Inet(SocketAddr::new(host, 0)),
            _ if port == 0 => Address::None,
            _ => Address::Inet(SocketAddr::new(host, u16::from_be(port))),
        }
    }

    /// The name of a Unix socket, or of its peer.
    pub fn unix_address(self, of_peer: bool, buffer: &mut [u8; 128]) -> Address<'_> {
        let len = sys::hk_unix_name(self, of_peer, buffer);
        Address::parse(sys::first(buffer, len))
    }

    /// The port and the context id of each end of a vsock socket.
    #[inline(always)]
    fn vsock_ends(self) -> [u64; 2] {
        // SAFETY: both follow the family and its padding in a `struct sockaddr_vm`.
        [self.local_vsock(), self.peer_vsock()]
            .map(|end| unsafe { end.add(4).cast::<u64>().read_unaligned() })
    }
}

fn vsock_address(end: u64, buffer: &mut [u8; 128]) -> Address<'_> {
    let bytes = &mut buffer[..10];
    bytes.copy_from_slice(&(u128::from(end) << 16).to_le_bytes()[..10]);
    Address::Other { family: AF_VSOCK, bytes }
}

/// A socket with its protocol's state. For Multipath TCP that may be one flow's.
#[derive(Clone, Copy)]
pub struct Endpoint {
    pub socket: Socket,
    pub sock: Sock,
}

impl Endpoint {
    /// The endpoint of a socket, if that is a program's network socket.
    pub fn watched(socket: Socket) -> Option<Self> {
        Self::of_sock(socket.sock()?).filter(|endpoint| endpoint.socket == socket)
    }

    /// Like [`Self::watched`], from the protocol's state. Unless the thread has the socket's file,
    /// interrupts must be masked.
    pub fn of_sock(sock: Sock) -> Option<Self> {
        let socket = sock.kind().and(sock.socket())?;
        socket.file().map(|_| Self { socket, sock })
    }

    /// Its key in a table. The socket's number spreads the keys, and its address tells two with one
    /// number apart.
    pub fn key(self) -> Key {
        (self.socket.number(), self.socket.address() as u32)
    }
}

impl Object for Endpoint {
    #[inline(always)]
    fn key(self) -> Option<(Slot, FileKey)> {
        let (sock, number) = (self.sock, self.socket.number());
        let [local, peer] = if sock.is_inet() {
            [pair(sock.local_port().into(), sock.peer_port().into()), sock.hosts()]
        } else {
            match sock.family() {
                AF_UNIX => [sock.unix_name(), sock.unix_peer()],
                AF_VSOCK => sock.vsock_ends(),
                _ => [0, 0],
            }
        };
        // SAFETY: every kind of socket has this member.
        let [high, low] = unsafe { sock.peer_v6().cast::<[u64; 2]>().read_unaligned() };
        // Sockets are numbered in turn, so those of a busy server seldom share a slot.
        Some((number as Slot, [sock.address(), number, local, peer, high, low, 0]))
    }

    fn describe(self, slot: Slot, buffer: &mut Buffer) -> Option<Body<'_>> {
        let sock = self.sock;
        let known = &TCP_OPERATIONS[usize::from(sock.family() == AF_INET6)];
        if known.load(Relaxed) == 0
            && sock.kind() == Some(Protocol::Tcp)
            && self.socket.sock() == Some(sock)
        {
            known.store(self.socket.operations(), Relaxed);
        }
        let [own_name, peer_name, ..] = buffer.as_chunks_mut().0 else { return None };
        let (local, remote) = match sock.family() {
            AF_INET | AF_INET6 => (
                sock.address_of(sock.local_port(), (sock.hosts() >> 32) as u32, sock.local_v6()),
                sock.address_of(sock.peer_port(), sock.hosts() as u32, sock.peer_v6()),
            ),
            AF_UNIX => (sock.unix_address(false, own_name), sock.unix_address(true, peer_name)),
            AF_VSOCK => {
                let [local, peer] = sock.vsock_ends();
                (vsock_address(local, own_name), vsock_address(peer, peer_name))
            }
            _ => (Address::None, Address::None),
        };
        let (family, socket_type, protocol) = (sock.family(), sock.socket_type(), sock.protocol());
        let inode = self.socket.number();
        Some(Body::Socket(hk_record::Socket {
            slot,
            family,
            socket_type,
            protocol,
            inode,
            local,
            remote,
        }))
    }
}
