//! What a forwarder needs of a file or a server.

use std::time::{Duration, Instant};

use anyhow::Result;
use hk_event::search::texts;
use hk_event::{Alarm, Bytes, Cursor, Event, Field, Host, Kind};

/// One record, as [`Sink::encode`] made it.
#[derive(Clone, Copy)]
pub struct Message<'a> {
    pub host: &'a Host,
    pub bytes: &'a [u8],
}

/// The server will never take these very records, though it may take others.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Refused(pub String);

/// The server asks for a pause.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Busy(pub String, pub Duration);

/// A destination that takes records one by one. Several threads use it at once, each for other
/// hosts.
pub trait Sink: Send + Sync {
    /// A name for the destination that does not depend on how it was spelled. It may hold a secret.
    fn identity(&self) -> String;

    /// A name for people, with no secret in it.
    fn shown(&self) -> String {
        self.identity()
    }

    /// Appends the message for one event.
    fn encode(&self, event: &Event, out: &mut Vec<u8>);

    /// How many messages [`Self::send`] takes at once.
    fn max_messages(&self) -> usize {
        usize::MAX
    }

    /// Sends the messages, and returns how many the server says it has dropped. After an error, any
    /// of them may or may not have arrived.
    fn send(&self, messages: &[Message<'_>]) -> Result<u64>;

    /// Whether what was sent may yet be lost, until [`Self::settle`] says otherwise.
    fn needs_settling(&self) -> bool {
        false
    }

    /// Returns a time such that all that was sent before it has arrived. With `is_last`, nothing
    /// more will be sent.
    fn settle(&self, _is_last: bool) -> Result<Instant> {
        Ok(Instant::now())
    }

    /// The cursor of the host's last record, from a destination that can be read back.
    fn last_cursor(&self, _host_id: &str) -> Result<Option<Cursor>> {
        Ok(None)
    }

    /// Whether a cursor file that names no destination, as archives of format 1 have, may be this
    /// destination's.
    fn may_have_been_used(&self) -> bool {
        false
    }
}

/// An event's severity by syslog's numbers, from 1 for an alert to 6 for information.
pub fn severity(event: &Event) -> u8 {
    match (Alarm::of(event), event.get(Field::Rule).and(event.text(Field::Level))) {
        (Some(Alarm::Violation | Alarm::Tamper | Alarm::KernelChanged), _) => 1,
        (Some(_), _) | (_, Some(b"critical")) => 2,
        (_, Some(b"high")) => 3,
        _ if !event.verified => 3,
        (_, Some(b"medium")) => 4,
        (_, None) if matches!(event.kind, Kind::Syscall | Kind::App | Kind::Net) => 6,
        _ => 5,
    }
}

/// Has `write` append the event. Past `max_bytes`, its longest strings are cut and it says so.
pub fn write_within(
    event: &Event,
    max_bytes: usize,
    out: &mut Vec<u8>,
    write: impl Fn(&Event, &mut Vec<u8>),
) {
    let (start, mut longest) = (out.len(), max_bytes);
    write(event, out);
    while out.len() - start > max_bytes && longest > 0 {
        longest = longest * 3 / 4;
        out.truncate(start);
        write(&shortened(event, longest), out);
    }
}

/// A copy in which no string, nor the arguments together, is over `longest` bytes.
fn shortened(event: &Event, longest: usize) -> Event {
    let cut = |text: &[u8], len: usize| -> Bytes {
        let len = str::from_utf8(text).map_or(len, |text| text.floor_char_boundary(len));
        text[..len.min(text.len())].into()
    };
    let mut event = Event { truncated: true, ..event.clone() };
    texts::rewrite(&mut event, |_, text| (text.len() > longest).then(|| cut(text, longest)));
    if let Some(argv) = &mut event.argv {
        let within = |room: &mut usize, arg: &Bytes| {
            let kept = (*room > 0).then(|| cut(arg, *room));
            *room = room.saturating_sub(arg.len() + 1);
            kept
        };
        *argv = argv.iter().scan(longest, within).collect();
    }
    event
}
