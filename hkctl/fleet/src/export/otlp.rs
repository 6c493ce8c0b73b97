//! OpenTelemetry's logs, as protocol buffers over HTTP.
//!
//! The numbers are those of the fields in `opentelemetry/proto/logs/v1/logs.proto` and its imports.

use anyhow::Result;
use hk_event::schema::{self, Schema};
use hk_event::text::escaped;
use hk_event::{Event, Field, ValueRef};

use super::http::{Endpoint, MAX_RECORD_BYTES};
use super::sink::{Message, Sink, severity, write_within};
use crate::net::{self, Tls};

const PATH: &str = "/v1/logs";

const VARINT: u8 = 0;
const FIXED_64: u8 = 1;
const WITH_LENGTH: u8 = 2;

/// For each of syslog's severities from 1, its name and the number that OpenTelemetry gives it.
const SEVERITIES: [(&str, u64); 6] =
    [("alert", 19), ("critical", 18), ("error", 17), ("warning", 13), ("notice", 10), ("info", 9)];

/// What a collector may route by without parsing the body, under the semantic conventions' names.
const ATTRIBUTES: [(Field, &str); 7] = [
    (Field::Kind, "hitchhiker.kind"),
    (Field::Pid, "process.pid"),
    (Field::Exe, "process.executable.path"),
    (Field::User, "user.name"),
    (Field::Container, "container.id"),
    (Field::Pod, "k8s.pod.name"),
    (Field::Namespace, "k8s.namespace.name"),
];

/// An OpenTelemetry collector.
pub struct Otlp {
    endpoint: Endpoint,
    schema: Schema,
}

impl Otlp {
    /// As with `OTEL_EXPORTER_OTLP_ENDPOINT`, the path of logs is added to a URL that lacks it.
    pub fn new(url: &str, tls: &Tls, headers: &[String], schema: Schema) -> Result<Self> {
        let (base, query) = url.split_at(url.find('?').unwrap_or(url.len()));
        net::url(base)?;
        let base = base.trim().trim_end_matches('/');
        let url = net::url(&format!("{}{PATH}{query}", base.strip_suffix(PATH).unwrap_or(base)))?;
        Ok(Self { endpoint: Endpoint::new(url, tls, headers)?, schema })
    }
}

impl Sink for Otlp {
    fn identity(&self) -> String {
        net::origin(&self.endpoint.url) + self.endpoint.url.path()
    }

    /// Writes a `LogRecord`.
    fn encode(&self, event: &Event, out: &mut Vec<u8>) {
        for (number, nanos) in [(1, event.time), (11, hk_evidence::time::now())] {
            out.push(number << 3 | FIXED_64);
            out.extend_from_slice(&nanos.max(0).to_le_bytes());
        }
        let (name, number) = SEVERITIES[usize::from(severity(event)) - 1];
        integer(2, number, out);
        bytes(3, name.as_bytes(), out);
        nested(5, out, |out| {
            nested(1, out, |out| {
                write_within(event, MAX_RECORD_BYTES, out, |it, out| self.schema.write(it, out));
                out.pop();
            })
        });
        attribute(6, "log.record.uid", ValueRef::Text(schema::record_id(event).as_bytes()), out);
        for (field, key) in ATTRIBUTES {
            event.get(field).inspect(|&value| attribute(6, key, value, out));
        }
        bytes(12, ["hitchhiker.", event.kind.name()].concat().as_bytes(), out);
    }

    /// Sends an `ExportLogsServiceRequest`, in which each host is a resource.
    fn send(&self, messages: &[Message<'_>]) -> Result<u64> {
        let mut request = Vec::new();
        for run in messages.chunk_by(|left, right| std::ptr::eq(left.host, right.host)) {
            let host = run[0].host;
            let resource =
                [("service.name", "hitchhiker"), ("host.name", &host.name), ("host.id", &host.id)];
            nested(1, &mut request, |out| {
                nested(1, out, |out| {
                    for (key, text) in resource {
                        attribute(1, key, ValueRef::Text(text.as_bytes()), out);
                    }
                });
                nested(2, out, |out| {
                    nested(1, out, |out| bytes(1, b"hkctl", out));
                    run.iter().for_each(|message| bytes(2, message.bytes, out));
                });
            });
        }
        let answer = self.endpoint.post("application/x-protobuf", &request)?;
        // The protocol forbids sending these again, and does not say which they are.
        let partial = find(&answer, 1).map_or(&[][..], |(_, content)| content);
        let rejected = find(partial, 1).map_or(0, |(count, _)| count);
        if rejected > 0 {
            let cause = escaped(find(partial, 2).map_or(&[][..], |(_, text)| text));
            eprintln!("hkctl: {} dropped {rejected} records: {cause}", self.shown());
        }
        Ok(rejected)
    }
}

fn varint(mut number: u64, out: &mut Vec<u8>) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

fn integer(field: u8, number: u64, out: &mut Vec<u8>) {
    out.push(field << 3 | VARINT);
    varint(number, out);
}

fn bytes(field: u8, content: &[u8], out: &mut Vec<u8>) {
    out.push(field << 3 | WITH_LENGTH);
    varint(content.len() as u64, out);
    out.extend_from_slice(content);
}

fn nested(field: u8, out: &mut Vec<u8>, content: impl FnOnce(&mut Vec<u8>)) {
    out.push(field << 3 | WITH_LENGTH);
    let start = out.len();
    content(out);
    let len = out.len() - start;
    varint(len as u64, out);
    let digits = out.len() - start - len;
    out[start..].rotate_right(digits);
}

/// Writes a `KeyValue`. Bytes that are not UTF-8 are replaced, or the whole request would be
/// refused.
fn attribute(field: u8, key: &str, value: ValueRef<'_>, out: &mut Vec<u8>) {
    nested(field, out, |out| {
        bytes(1, key.as_bytes(), out);
        nested(2, out, |out| match value {
            ValueRef::Number(number) => integer(3, number, out),
            _ => bytes(1, String::from_utf8_lossy(&value.to_bytes()).as_bytes(), out),
        });
    });
}

/// The number, or else the content, of a field in a message that has only those two kinds.
fn find(mut message: &[u8], field: u64) -> Option<(u64, &[u8])> {
    let take_varint = |message: &mut &[u8]| {
        let digits = message.split_off(..=message.iter().position(|&byte| byte < 0x80)?)?;
        Some(digits.iter().rev().fold(0, |number, &byte| number << 7 | u64::from(byte & 0x7f)))
    };
    loop {
        let (key, number) = (take_varint(&mut message)?, take_varint(&mut message)?);
        let content = match key as u8 & 7 {
            VARINT => &[],
            WITH_LENGTH => message.split_off(..usize::try_from(number).ok()?)?,
            _ => return None,
        };
        if key >> 3 == field {
            return Some((number, content));
        }
    }
}
