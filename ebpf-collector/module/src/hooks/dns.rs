//! What is sent to DNS servers, and what they answer. `hkctl` parses it.

use hk_abi::seal::Kind;
use hk_lane::Request;
use hk_record::{Address, Body, MAX_DNS_BYTES, Text, text_flags};

use super::messages;
use crate::linux::layout::{Iterator, Packet, Sock};
use crate::linux::sockets::{Endpoint, SOCK_STREAM};
use crate::linux::{is_recording, sys};
use crate::table::Table;
use crate::{Appender, Masked};

pub const PORT: u16 = 53;
const DNS: Request = Request::new(Kind::Net).counted();
/// How much of a server's answers each write to it lets be recorded, so that a server cannot fill
/// the log.
const CREDIT_BYTES: u32 = 64 * 1024;

#[derive(Clone, Copy, Default)]
struct Stream {
    /// The sequence number of the first byte that is not recorded.
    next: Option<u32>,
    credit: u32,
}

static STREAMS: Table<Stream> = Table::new();

/// Records a message. `copy` fills a buffer with the data's start, and returns how much it wrote.
fn record(
    request: Request,
    endpoint: Endpoint,
    server: &[u8],
    is_received: bool,
    len: usize,
    copy: impl FnOnce(&mut [u8]) -> usize,
) {
    let Some(mut appender) = Appender::open(request.with_text(len.min(MAX_DNS_BYTES))) else {
        return;
    };
    if let Some(socket) = appender.slot_of(endpoint) {
        let is_stream = endpoint.sock.socket_type() == SOCK_STREAM;
        appender.write_from_buffer(|buffer| {
            let copied = copy(&mut buffer[..len.min(MAX_DNS_BYTES)]);
            let flags = if copied < len { text_flags::TRUNCATED } else { 0 };
            let data = Text { pieces: sys::first(buffer, copied).into(), flags };
            Some(Body::Dns { socket, server: Address::parse(server), is_stream, is_received, data })
        });
    }
    appender.close();
}

fn copy_packet(packet: Packet, offset: u32, to: &mut [u8]) -> usize {
    // SAFETY: the length is the buffer's.
    match unsafe { sys::skb_copy_bits(packet, offset as i32, to.as_mut_ptr(), to.len() as i32) } {
        0 => to.len(),
        _ => 0,
    }
}

/// Records what is sent to a server. It may sleep.
pub fn on_send(endpoint: Endpoint, server: &[u8], data: &Iterator, len: usize) {
    if endpoint.sock.socket_type() == SOCK_STREAM
        && STREAMS.update(endpoint.key(), |stream| stream.credit = CREDIT_BYTES).is_none()
    {
        STREAMS.insert(endpoint.key(), Stream { next: None, credit: CREDIT_BYTES }, 16);
    }
    messages::touch(data, len.min(MAX_DNS_BYTES), true);
    // SAFETY: the length is the buffer's.
    let copy = |to: &mut [u8]| unsafe { sys::hk_copy_text(data, to.as_mut_ptr(), to.len()) };
    record(DNS, endpoint, server, false, len, copy);
}

pub fn on_datagram(endpoint: Endpoint, server: &[u8], packet: Packet, len: u32) {
    record(DNS, endpoint, server, true, len as usize, |to| copy_packet(packet, 0, to));
}

/// Called with each segment that waits on a stream, whenever more has come. No thread receives it.
#[unsafe(no_mangle)]
extern "C" fn hk_on_segment(sock: Sock, segment: Packet, sequence: u32, len: u32) {
    let _masked = Masked::begin();
    let Some(endpoint) = Endpoint::of_sock(sock).filter(|_| is_recording()) else { return };
    let claim = |stream: &mut Stream| {
        let seen = stream.next.map_or(0, |next| next.wrapping_sub(sequence) as i32).max(0) as u32;
        let new = len.checked_sub(seen).filter(|&new| new != 0)?;
        stream.next = Some(sequence.wrapping_add(len));
        stream.credit = stream.credit.checked_sub(new.clamp(1024, MAX_DNS_BYTES as u32))?;
        Some((seen, new))
    };
    if let Some((seen, new)) = STREAMS.update(endpoint.key(), claim).flatten() {
        let copy = |to: &mut [u8]| copy_packet(segment, seen, to);
        record(DNS.anonymous(), endpoint, &[], true, new as usize, copy);
    }
}

pub fn on_release(endpoint: Endpoint) {
    if endpoint.sock.peer_port() == PORT.to_be() {
        STREAMS.remove(endpoint.key());
    }
}
