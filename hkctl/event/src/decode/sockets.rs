//! What a socket's description and its records say.

use std::net::SocketAddr;

use hk_record::{self as record, Address, Body, Net, NetEvent, Slot, text_flags};

use crate::decode::fragment::{Object, Part, Step, joined};
use crate::decode::network::note_result;
use crate::{Bytes, Event, Field, File, Name, Protocol, Socket, Value};

const AF_UNIX: u16 = 1;
const AF_INET: u16 = 2;
const AF_INET6: u16 = 10;
const AF_PACKET: u16 = 17;
const AF_VSOCK: u16 = 40;
const SOCK_STREAM: u16 = 1;
const SOCK_DGRAM: u16 = 2;
const SOCK_RAW: u16 = 3;
const S_IFSOCK: u32 = 0o140_000;

fn protocol(socket: &record::Socket<'_>) -> Option<Protocol> {
    Some(match (socket.family, socket.socket_type, socket.protocol) {
        (AF_PACKET, ..) => Protocol::Packet,
        (AF_VSOCK, ..) => Protocol::Vsock,
        (_, SOCK_DGRAM | SOCK_RAW, 1) => Protocol::Icmp,
        (_, SOCK_DGRAM | SOCK_RAW, 58) => Protocol::Icmpv6,
        (_, SOCK_RAW, _) => Protocol::Raw,
        // 262 is Multipath TCP, and 136 UDP-Lite.
        (_, SOCK_STREAM, 0 | 6 | 262) => Protocol::Tcp,
        (_, SOCK_DGRAM, 0 | 17 | 136) => Protocol::Udp,
        (_, _, 132) => Protocol::Sctp,
        _ => return None,
    })
}

pub(crate) fn object(socket: &record::Socket<'_>) -> Object {
    if matches!(socket.family, AF_INET | AF_INET6 | AF_PACKET | AF_VSOCK) {
        let ends = [socket.local, socket.remote];
        let is_set = |address: &SocketAddr| address.port() != 0 || !address.ip().is_unspecified();
        let [local, remote] = ends.map(|address| inet(address).filter(is_set));
        let (proto, vsock, inode) = (protocol(socket), ends.map(vsock), socket.inode);
        return Object::Socket(Socket { proto, local, remote, vsock, inode }.into());
    }
    let path = match (socket.family, socket.remote, socket.local) {
        (AF_UNIX, Address::Unix(name @ [_, ..]), _)
        | (AF_UNIX, _, Address::Unix(name @ [_, ..])) => unix_name(name),
        _ => format!("socket:[{}]", socket.inode).as_bytes().into(),
    };
    Object::File(File { path, inode: socket.inode, mode: S_IFSOCK, ..File::default() }.into())
}

fn inet(address: Address<'_>) -> Option<SocketAddr> {
    match address {
        Address::Inet(address) => Some(address),
        _ => None,
    }
}

/// The 32 bits at this offset after the family field, if the address is of family `of`.
fn word(address: Address<'_>, of: u16, offset: usize) -> Option<u32> {
    let Address::Other { family, bytes } = address else { return None };
    Some(u32::from_le_bytes(*bytes.get(offset..)?.first_chunk()?)).filter(|_| family == of)
}

/// A vsock address as `CID:PORT`, with a star for any.
pub(crate) fn vsock(address: Address<'_>) -> Option<Bytes> {
    let parts = [word(address, AF_VSOCK, 6)?, word(address, AF_VSOCK, 2)?];
    let texts = parts.map(|part| if part == u32::MAX { "*".into() } else { part.to_string() });
    (parts != [u32::MAX; 2]).then(|| texts.join(":").as_bytes().into())
}

/// A Unix socket's name. An abstract one starts with `@`, as `ss` shows it.
pub(crate) fn unix_name(name: &[u8]) -> Bytes {
    match name {
        [0, name @ ..] => [b"@", name].concat().into(),
        _ => name.into(),
    }
}

/// Turns a record of the network into its event, or into a step towards one.
pub(crate) fn part<'d>(
    body: &Body<'_>,
    described: impl Fn(Slot) -> Option<&'d Object>,
    mut event: Box<Event>,
) -> Option<Part> {
    let described = |slot: Slot| match described(slot) {
        Some(Object::Socket(socket)) => Socket::clone(socket),
        _ => Socket::default(),
    };
    let mut begin = |name: Name, slot, address| {
        let mut socket = described(slot);
        let is_local = name == Name::Bind;
        let end = if is_local { &mut socket.local } else { &mut socket.remote };
        *end = inet(address).or(*end);
        let end = &mut socket.vsock[usize::from(!is_local)];
        *end = vsock(address).or(end.take());
        if let Some(index) = word(address, AF_PACKET, 2) {
            event.push(Field::Interface, Value::Number(index.into()));
        }
        let facts = (socket.inode, socket.proto);
        (event.name, event.socket) = (name, Some(socket.into()));
        facts
    };
    let (socket, step) = match *body {
        Body::Net(Net { event: name, socket, address, result, sent, received }) => {
            let (socket, proto) = begin(name.name().into(), socket, address);
            // The collector does not count the bytes of SCTP, packet or vsock sockets.
            let has_totals = name == NetEvent::Close
                && !matches!(proto, Some(Protocol::Sctp | Protocol::Packet | Protocol::Vsock));
            if has_totals || name == NetEvent::Send {
                event.push(Field::Sent, Value::Number(sent));
            }
            if has_totals || name == NetEvent::Receive {
                event.push(Field::Received, Value::Number(received));
            }
            note_result(&mut event, result);
            if name != NetEvent::Close {
                return Some(Part::Whole(event));
            }
            (socket, Step::Close(event))
        }
        Body::Question { socket, server, record_type, name } => {
            begin(Name::Dns, socket, server);
            event.push(Field::Question, Value::text(name));
            event.push(Field::QuestionType, Value::Number(record_type.into()));
            return Some(Part::Whole(event));
        }
        Body::Attempt { event: name, socket, address } => {
            (begin(name.name().into(), socket, address).0, Step::Attempt(event))
        }
        Body::Outcome { socket, result } => {
            let socket = described(socket);
            (socket.inode, Step::Outcome(socket, result))
        }
        Body::Dns { socket, server, is_stream, is_received, data } => {
            let is_cut = data.flags & text_flags::TRUNCATED != 0;
            let (socket, data) = (begin(Name::Dns, socket, server).0, joined(data.pieces).into());
            (socket, Step::Dns { event, is_stream, is_received, data, is_cut })
        }
        _ => return None,
    };
    Some(Part::Network { socket, step: step.into() })
}
