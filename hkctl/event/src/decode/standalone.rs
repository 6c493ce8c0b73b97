//! The records and notes that are each an event by themselves.

use std::net::SocketAddr;
use std::sync::Arc;

use hk_abi::note::{self, Note};
use hk_record::{Address, Body, Hook, Net, NetEvent, Slot, SystemEvent, TraceTurn, text_flags};

use crate::decode::describe::{Descriptions, inet, joined};
use crate::decode::fragment::{Object, Stamp};
use crate::decode::{dns, login};
use crate::{Event, Field, Host, Key, Kind, Name, Origin, Socket, Value, names};

pub(crate) fn event(
    body: Body<'_>,
    descriptions: &Descriptions,
    stamp: Stamp,
    host: &Arc<Host>,
) -> Option<Event> {
    let socket = |slot: Slot| match descriptions.get(Some(slot)) {
        Some(Object::Socket(socket)) => Socket::clone(&socket),
        _ => Socket::default(),
    };
    let mut event = stamp.event(host, Kind::System);
    match body {
        Body::Message { file, text } => {
            event.kind = Kind::App;
            event.file = descriptions.get(Some(file)).and_then(Object::into_file);
            event.truncated = text.flags & text_flags::TRUNCATED != 0;
            match text.flags & text_flags::OMITTED {
                0 => event.message = Some(joined(text.pieces).into()),
                _ => event.push(Field::Omitted, Value::Flag(true)),
            }
        }
        Body::Net(net) => network(&mut event, &net, socket(net.socket)),
        Body::Question { socket: slot, server, record_type, name } => {
            question(&mut event, socket(slot), server, name, record_type);
        }
        Body::Dns { socket: slot, server, is_stream, bytes } => {
            let (name, record_type) = dns::question(bytes.get(if is_stream { 2 } else { 0 }..)?)?;
            question(&mut event, socket(slot), server, &name, record_type);
        }
        Body::Auth { message_type, text } => login::fill(&mut event, message_type, text),
        Body::System { event: name, value, text } => {
            event.name = name.name().into();
            match name {
                SystemEvent::CollectorStarted => event.push(Field::Kernel, Value::text(text)),
                SystemEvent::ProcessFound => {}
                SystemEvent::ClockStep => event.push(Field::Step, Value::Signed(value)),
                SystemEvent::Shutdown => event.push(Field::Action, Value::text(text)),
                SystemEvent::Tamper => {
                    event.push(Field::Action, Value::text(text));
                    let code = u8::try_from(value.wrapping_sub(1)).ok();
                    if let Some(hook) = code.and_then(Hook::from_code) {
                        event.push(Field::Hook, Value::text(hook.name()));
                    }
                }
                SystemEvent::PolicyInstalled => {
                    event.push(Field::PolicySha256, Value::text(text));
                    event.push(Field::Programs, Value::Number(value.unsigned_abs()));
                }
                SystemEvent::Slowed => {
                    let user = u64::try_from(value).into_iter();
                    user.for_each(|uid| event.push(Field::SlowedUid, Value::Number(uid)));
                }
                SystemEvent::Panic => event.message = Some(text.into()),
            }
        }
        Body::Edge(edge) => {
            let name = if edge.is_return { Name::Return } else { Name::Call };
            (event.kind, event.name) = (Kind::Attest, name);
            event.file = descriptions.get(edge.file).and_then(Object::into_file);
            event.push(Field::From, Value::Number(edge.from));
            event.push(Field::To, Value::Number(edge.to));
            event.push(Field::Place, Value::text(edge.place.name()));
        }
        Body::Trace { turn, pid, count } => {
            let (name, counted) = match turn {
                TraceTurn::ByPolicy | TraceTurn::ByOrder => {
                    (Name::TraceStarted, Some(Field::Probes))
                }
                TraceTurn::Time | TraceTurn::Volume => (Name::TraceEnded, Some(Field::Edges)),
                _ => (Name::TraceRefused, None),
            };
            (event.kind, event.name) = (Kind::Attest, name);
            (event.process, event.tid) = (None, 0);
            event.push(Field::TargetPid, Value::Number(pid.into()));
            event.push(Field::Cause, Value::text(turn.name()));
            counted.inspect(|&field| event.push(field, Value::Number(count)));
        }
        Body::Gap { cause, lost } => {
            (event.kind, event.name) = (Kind::Gap, cause.name().into());
            (event.process, event.tid) = (None, 0);
            event.push(Field::Lost, Value::Number(lost));
        }
        _ => return None,
    }
    Some(event)
}

fn question(event: &mut Event, socket: Socket, server: Address<'_>, name: &[u8], record_type: u16) {
    (event.kind, event.name) = (Kind::Net, Name::Dns);
    event.socket = Some(Socket { remote: inet(server).or(socket.remote), ..socket }.into());
    event.push(Field::Question, Value::text(name));
    event.push(Field::QuestionType, Value::Number(record_type.into()));
}

fn network(event: &mut Event, net: &Net<'_>, mut socket: Socket) {
    let end = if net.event == NetEvent::Bind { &mut socket.local } else { &mut socket.remote };
    *end = inet(net.address).or(*end);
    (event.kind, event.name) = (Kind::Net, net.event.name().into());
    event.socket = Some(socket.into());
    if matches!(net.event, NetEvent::Close | NetEvent::Send) {
        event.push(Field::Sent, Value::Number(net.sent));
    }
    if matches!(net.event, NetEvent::Close | NetEvent::Receive) {
        event.push(Field::Received, Value::Number(net.received));
    }
    if net.result < 0 {
        let name = u16::try_from(net.result.unsigned_abs()).ok().and_then(names::errno);
        event.push(Field::Error, Value::text(name.map_or(net.result.to_string(), String::from)));
    }
}

/// What the monitor or the daemon said.
pub(crate) fn note(note: Note<'_>, origin: Origin, stamp: Stamp, host: &Arc<Host>) -> Event {
    let mut event = stamp.event(host, note.kind);
    (event.origin, event.name) = (origin, note.event.into());
    for (name, value) in note {
        if let ("remote", note::Value::Text(text)) = (name, value)
            && let Ok(address) = text.parse::<SocketAddr>()
        {
            event.socket = Some(Socket { remote: Some(address), ..Socket::default() }.into());
            continue;
        }
        let value = match value {
            note::Value::Number(number) => Value::Number(number),
            note::Value::Address(address) => Value::Address(address),
            note::Value::Text(text) => Value::text(text),
            note::Value::Bytes(bytes) => Value::Binary(bytes.into()),
        };
        event.fields.push((Key::of_note(name), value));
    }
    event
}

/// Sealed bytes that are no records: they were wiped or forged before their seal.
pub(crate) fn unreadable(bytes: usize, cause: &str, stamp: Stamp, host: &Arc<Host>) -> Event {
    let mut event = stamp.event(host, Kind::Gap);
    event.name = Name::Unreadable;
    event.push(Field::Bytes, Value::Number(bytes as u64));
    event.push(Field::Cause, Value::text(cause));
    event
}
