//! Events as RFC 5424 messages whose text is the JSON record.
//!
//! Syslog has no acknowledgement, and a server that dies loses what it has not yet written. So what
//! goes over a connection counts as *unconfirmed* for a while, and is sent again if the connection
//! breaks.

mod connection;
mod destination;

use std::collections::VecDeque;
use std::io::Write;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use hk_event::schema::Schema;
use hk_event::{Event, Field, rfc3339};
use rustls::ClientConfig;

use self::connection::{Connection, TIMEOUT};
pub use self::destination::Destination;
use super::sink::{Message, Sink, severity, write_within};
use crate::lock;
use crate::net::Tls;

/// The longest message, which is below rsyslog's default limit. Past that limit it splits a
/// message, and reads the rest, which a host chose, as a message of its own.
pub const DEFAULT_MAX_BYTES: usize = 8000;

/// The facility "log audit".
const FACILITY: u8 = 13;

/// A message counts as arrived once connections have been up this long since it was sent. By then a
/// server that vanished has made the connection time out.
const CONFIRMED_AFTER: Duration = TIMEOUT.saturating_add(Duration::from_secs(5));
/// Far more than the two ends' socket buffers hold.
const MAX_UNCONFIRMED_BYTES: usize = 32 << 20;

/// Appends one message without framing, in printable ASCII.
fn write_message(event: &Event, schema: Schema, out: &mut Vec<u8>) {
    let priority = FACILITY * 8 + severity(event);
    // The format allows six decimals.
    let time = &rfc3339(event.time)[..26];
    let printable = |c: char| if c.is_ascii_graphic() { c } else { '_' };
    let host: String = event.host.name.chars().map(printable).take(255).collect();
    let host = if host.is_empty() { "-" } else { &host };
    let pid = event.pid().map_or("-".into(), |pid| pid.to_string());
    let id = if event.field(Field::Rule).is_some() { "alert" } else { event.kind.name() };
    _ = write!(out, "<{priority}>1 {time}Z {host} hitchhiker {pid} {id} - ");

    let start = out.len();
    schema.write(event, out);
    out.pop();
    // Text in UTF-8 would have to start with a byte-order mark, which JSON parsers refuse.
    if !out[start..].is_ascii() {
        for unit in String::from_utf8_lossy(&out.split_off(start)).encode_utf16() {
            match unit {
                ..0x80 => out.push(unit as u8),
                _ => _ = write!(out, "\\u{unit:04x}"),
            }
        }
    }
}

/// A syslog server. It connects on first use, and again after an error.
pub struct Syslog {
    destination: Destination,
    tls: Option<Arc<ClientConfig>>,
    schema: Schema,
    max_bytes: usize,
    link: Mutex<Link>,
}

#[derive(Default)]
struct Link {
    /// The connection, and when it was last seen to be up.
    connection: Option<(Connection, Instant)>,
    /// How long connections have been up in all.
    uptime: Duration,
    unconfirmed: VecDeque<Unconfirmed>,
    unconfirmed_bytes: usize,
}

struct Unconfirmed {
    frames: Vec<u8>,
    first_sent: Instant,
    /// The link's uptime at which the messages count as arrived.
    until: Duration,
}

impl Syslog {
    pub fn new(
        destination: Destination,
        tls: &Tls,
        schema: Schema,
        max_bytes: usize,
    ) -> Result<Self> {
        let tls = matches!(destination, Destination::Tls(_)).then(|| tls.client()).transpose()?;
        Ok(Self { destination, tls, schema, max_bytes, link: Mutex::default() })
    }

    /// Takes the connection out of the link, so that an error drops it. A new connection first gets
    /// the unconfirmed messages again.
    fn take_connection(&self, link: &mut Link) -> Result<Connection> {
        if let Some((mut connection, seen)) = link.connection.take()
            && connection.check().is_ok()
        {
            link.uptime += seen.elapsed();
            return Ok(connection);
        }
        let mut connection = Connection::open(&self.destination, self.tls.as_ref())?;
        for unconfirmed in &mut link.unconfirmed {
            connection.send(&unconfirmed.frames)?;
            // They wait less this time, or a server that closes idle connections would get them for
            // ever.
            unconfirmed.until = unconfirmed.until.max(link.uptime + CONFIRMED_AFTER / 5);
        }
        Ok(connection)
    }
}

impl Link {
    fn forget_what_has_arrived(&mut self) {
        while let Some(unconfirmed) = self.unconfirmed.pop_front_if(|unconfirmed| {
            unconfirmed.until <= self.uptime || self.unconfirmed_bytes > MAX_UNCONFIRMED_BYTES
        }) {
            self.unconfirmed_bytes -= unconfirmed.frames.len();
        }
    }
}

impl Sink for Syslog {
    fn identity(&self) -> String {
        self.destination.canonical()
    }

    fn encode(&self, event: &Event, out: &mut Vec<u8>) {
        write_within(event, self.max_bytes, out, |event, out| {
            write_message(event, self.schema, out)
        });
    }

    fn send(&self, messages: &[Message<'_>]) -> Result<u64> {
        let link = &mut *lock(&self.link);
        let mut connection = self.take_connection(link)?;
        if self.needs_settling() {
            // RFC 6587's octet counting, which RFC 5425 has too.
            let mut frames = Vec::new();
            for message in messages {
                _ = write!(frames, "{} ", message.bytes.len());
                frames.extend_from_slice(message.bytes);
            }
            connection.send(&frames)?;
            link.unconfirmed_bytes += frames.len();
            let (first_sent, until) = (Instant::now(), link.uptime + CONFIRMED_AFTER);
            link.unconfirmed.push_back(Unconfirmed { frames, first_sent, until });
            link.forget_what_has_arrived();
        } else {
            messages.iter().try_for_each(|message| connection.send(message.bytes))?;
        }
        link.connection = Some((connection, Instant::now()));
        Ok(0)
    }

    fn needs_settling(&self) -> bool {
        matches!(self.destination, Destination::Tcp(_) | Destination::Tls(_))
    }

    fn settle(&self, is_last: bool) -> Result<Instant> {
        let link = &mut *lock(&self.link);
        if !link.unconfirmed.is_empty() {
            let connection = self.take_connection(link)?;
            if is_last {
                connection.close()?;
                link.uptime += CONFIRMED_AFTER;
            } else {
                link.connection = Some((connection, Instant::now()));
            }
            link.forget_what_has_arrived();
        }
        Ok(link.unconfirmed.front().map_or_else(Instant::now, |unconfirmed| unconfirmed.first_sent))
    }

    fn may_have_been_used(&self) -> bool {
        true
    }
}
