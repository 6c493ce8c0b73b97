//! The records and notes that are each an event by themselves.

use std::net::SocketAddr;
use std::sync::Arc;

use hk_abi::note::{self, Note};
use hk_record::{Body, Hook, Jump, Slot, SystemEvent, TraceTurn, text_flags};

use crate::decode::fragment::{Stamp, joined};
use crate::decode::login;
use crate::{Event, Field, File, Host, Key, Kind, Name, Origin, Socket, Value};

pub(crate) fn event(
    body: &Body<'_>,
    described: impl Fn(Option<Slot>) -> Option<Arc<File>>,
    library: Option<Arc<File>>,
    stamp: Stamp,
    host: &Arc<Host>,
) -> Option<Box<Event>> {
    let mut event = Box::new(stamp.event(host, Kind::System));
    match *body {
        Body::Message { file, text } => {
            event.kind = Kind::App;
            event.file = described(Some(file));
            event.truncated = text.flags & text_flags::TRUNCATED != 0;
            match text.flags & text_flags::OMITTED {
                0 => event.message = Some(joined(text.pieces).into()),
                _ => event.push(Field::Omitted, Value::Flag(true)),
            }
        }
        Body::Mapping { file, offset, len, sha256 } => {
            (event.kind, event.name) = (Kind::Attest, Name::Hash);
            event.file = described(Some(file));
            event.push(Field::Role, Value::text("mapping"));
            event.push(Field::Offset, Value::Address(offset));
            event.push(Field::Length, Value::Number(len));
            event.push(Field::Sha256, Value::Binary(sha256?[..].into()));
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
                SystemEvent::KernelLog => kernel_log(&mut event, text),
                SystemEvent::Panic => event.message = Some(text.into()),
            }
        }
        Body::Edge(edge) => {
            let name = match edge.jump {
                Jump::Call => Name::Call,
                Jump::Return => Name::Return,
                Jump::Jump => Name::Jump,
                Jump::Taken | Jump::NotTaken => Name::Branch,
            };
            (event.kind, event.name) = (Kind::Attest, name);
            event.file = described(edge.file);
            if let Some(library) = library {
                event.push(Field::FromPath, Value::text(&library.path[..]));
            }
            event.push(Field::From, Value::Number(edge.from));
            event.push(Field::To, Value::Number(edge.to));
            event.push(Field::Place, Value::text(edge.place.name()));
            if event.name == Name::Branch {
                event.push(Field::Taken, Value::Flag(edge.jump == Jump::Taken));
            }
        }
        Body::Granularity { granularity, cause, pid, count } => {
            of_trace(&mut event, Name::TraceChanged, cause, pid);
            event.push(Field::Granularity, Value::text(granularity.name()));
            event.push(Field::Probes, Value::Number(count));
        }
        Body::Trace { turn, pid, count } => {
            let (name, counted) = match turn {
                TraceTurn::ByPolicy | TraceTurn::ByOrder => {
                    (Name::TraceStarted, Some(Field::Probes))
                }
                TraceTurn::Time | TraceTurn::Volume | TraceTurn::Exit => {
                    (Name::TraceEnded, Some(Field::Edges))
                }
                TraceTurn::Child => (Name::TraceExtended, None),
                TraceTurn::Mapped => (Name::TraceExtended, Some(Field::Probes)),
                _ => (Name::TraceRefused, None),
            };
            of_trace(&mut event, name, turn, pid);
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

fn of_trace(event: &mut Event, name: Name, cause: TraceTurn, pid: u32) {
    (event.kind, event.name) = (Kind::Attest, name);
    (event.process, event.tid) = (None, 0);
    event.push(Field::TargetPid, Value::Number(pid.into()));
    event.push(Field::Cause, Value::text(cause.name()));
}

/// Parses kernel log lines. Each starts with `<PRIORITY>`, and then perhaps with `[SECONDS] `.
fn kernel_log(event: &mut Event, text: &[u8]) {
    const LEVELS: [&str; 8] =
        ["emerg", "alert", "crit", "err", "warning", "notice", "info", "debug"];
    fn between(line: &[u8], [open, close]: [u8; 2]) -> Option<(&str, &[u8])> {
        let rest = line.strip_prefix(&[open])?;
        let end = rest.iter().position(|&byte| byte == close)?;
        Some((str::from_utf8(&rest[..end]).ok()?.trim(), &rest[end + 1..]))
    }
    let lines = text.strip_suffix(b"\n").unwrap_or(text).split(|&byte| byte == b'\n').map(|line| {
        let line = between(line, *b"<>").map_or(line, |(_, rest)| rest);
        let timed = between(line, *b"[]").filter(|(time, _)| time.parse::<f64>().is_ok());
        timed.and_then(|(_, rest)| rest.strip_prefix(b" ")).unwrap_or(line)
    });
    event.message = Some(Vec::from_iter(lines).join(&b'\n').into());
    if let Some(priority) = between(text, *b"<>").and_then(|(number, _)| number.parse::<u16>().ok())
    {
        event.push(Field::Severity, Value::text(LEVELS[usize::from(priority % 8)]));
        // Only the kernel itself can use facility 0.
        if priority >= 8 {
            event.push(Field::Facility, Value::Number((priority / 8).into()));
        }
    }
}

/// Makes the event of a note from the monitor or the daemon.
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

/// Makes the gap for sealed bytes that do not parse: they were wiped or forged before their seal.
pub(crate) fn unreadable(bytes: usize, cause: &str, stamp: Stamp, host: &Arc<Host>) -> Event {
    let mut event = stamp.event(host, Kind::Gap);
    event.name = Name::Unreadable;
    event.push(Field::Bytes, Value::Number(bytes as u64));
    event.push(Field::Cause, Value::text(cause));
    event
}
