//! An event as one line of JSON.

use std::io::Write;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::digits::{self, hex};
use crate::text::is_unsafe;
use crate::{Event, Field, Host, Process, ValueRef, Visitor, split_pair};

/// Appends the event and a newline. The result is always UTF-8, and holds no control character.
pub fn write(event: &Event, out: &mut Vec<u8>) {
    let mut object = Object::new(out);
    event.visit(&mut object);
    object.finish();
    out.push(b'\n');
}

/// Writes the same as [`write`], and faster, since it remembers what many events share.
#[derive(Default)]
pub struct Writer {
    /// Each process's JSON members, by address. Holding the `Arc` keeps the address from reuse.
    processes: FxHashMap<usize, (Arc<Process>, Vec<u8>)>,
    host: Option<(Arc<Host>, Vec<u8>)>,
}

impl Writer {
    const MAX_PROCESSES: usize = 1024;

    pub fn write(&mut self, event: &Event, out: &mut Vec<u8>) {
        self.host.take_if(|(host, _)| !Arc::ptr_eq(host, &event.host));
        self.host.get_or_insert_with(|| {
            let mut members = Vec::new();
            let mut object = Object::new(&mut members);
            for field in [Field::Host, Field::HostId] {
                event.get(field).into_iter().for_each(|value| object.field(field, value));
            }
            (event.host.clone(), members)
        });
        let mut line = Line { object: Object::new(out), writer: self };
        event.visit(&mut line);
        line.object.finish();
        out.push(b'\n');
    }
}

struct Line<'a> {
    object: Object<'a>,
    writer: &'a mut Writer,
}

impl<'e> Visitor<'e> for Line<'_> {
    #[inline(always)]
    fn field(&mut self, field: Field, value: ValueRef<'e>) {
        match (field, &self.writer.host) {
            (Field::Host, Some((_, members))) => self.object.out.extend_from_slice(members),
            (Field::HostId, Some(_)) => {}
            _ => self.object.field(field, value),
        }
    }

    fn unlisted(&mut self, name: &'e str, value: ValueRef<'e>) {
        self.object.member(name, value);
    }

    #[inline]
    fn process(&mut self, process: &'e Arc<Process>) {
        let known = &mut self.writer.processes;
        if known.len() == Writer::MAX_PROCESSES {
            known.clear();
        }
        let (_, members) = known.entry(Arc::as_ptr(process).addr()).or_insert_with(|| {
            let mut members = Vec::new();
            process.visit(&mut Object::new(&mut members));
            (process.clone(), members)
        });
        self.object.out.extend_from_slice(members);
    }
}

/// An object that is being written.
pub struct Object<'a> {
    out: &'a mut Vec<u8>,
    start: usize,
}

impl<'e> Visitor<'e> for Object<'_> {
    #[inline(always)]
    fn field(&mut self, field: Field, value: ValueRef<'e>) {
        // The commonest values come first, where the field's name is still a constant.
        match value {
            ValueRef::Number(_) | ValueRef::Signed(_) | ValueRef::Flag(_) => {
                value.write(self.start(field));
            }
            ValueRef::Text(text) if is_plain(text) => {
                quoted(self.start(field), |out| out.extend_from_slice(text));
            }
            ValueRef::Text(_) | ValueRef::Texts(_) | ValueRef::Pairs(_) => {
                self.member(field.name(), value)
            }
            _ => self::value(value, self.start(field)),
        }
    }

    fn unlisted(&mut self, name: &'e str, value: ValueRef<'e>) {
        self.member(name, value);
    }
}

impl<'a> Object<'a> {
    pub fn new(out: &'a mut Vec<u8>) -> Self {
        Self { start: out.len(), out }
    }

    pub fn is_empty(&self) -> bool {
        self.out.len() == self.start
    }

    pub fn finish(self) {
        match self.out.get_mut(self.start) {
            // Each member starts with a comma, so the first comma becomes the brace.
            Some(first) => *first = b'{',
            None => self.out.push(b'{'),
        }
        self.out.push(b'}');
    }

    /// Appends a member. `name` must need no escaping.
    #[inline]
    pub fn member(&mut self, name: &str, value: ValueRef<'_>) {
        let out = self.key(name);
        match value {
            ValueRef::Text(text) if is_plain(text) => {
                quoted(out, |out| out.extend_from_slice(text))
            }
            ValueRef::Text(_) | ValueRef::Texts(_) | ValueRef::Pairs(_) => {
                self::value(value, out);
                self.exact_bytes(name, value);
            }
            _ => self::value(value, out),
        }
    }

    /// Adds `<name>_hex`, if the value is not all UTF-8.
    pub fn exact_bytes(&mut self, name: &str, value: ValueRef<'_>) {
        let is_broken = |text: &[u8]| str::from_utf8(text).is_err();
        let as_hex = |text: &[u8], out: &mut Vec<u8>| quoted(out, |out| hex(text, out));
        match value {
            ValueRef::Text(text) if is_broken(text) => {
                as_hex(text, self.key(&format!("{name}_hex")))
            }
            ValueRef::Texts(texts) | ValueRef::Pairs(texts)
                if texts.iter().any(|t| is_broken(t)) =>
            {
                let out = self.key(&format!("{name}_hex"));
                listed(value, *b"[]", out, |item, out| as_hex(&item.to_bytes(), out));
            }
            _ => {}
        }
    }

    /// Like [`Self::key`], but copies a field's ready-made key in one step.
    #[inline(always)]
    fn start(&mut self, field: Field) -> &mut Vec<u8> {
        self.out.extend_from_slice(field.json_key().as_bytes());
        self.out
    }

    /// Starts a member, whose value the caller must append.
    #[inline(always)]
    pub fn key(&mut self, name: &str) -> &mut Vec<u8> {
        self.out.extend_from_slice(b",\"");
        self.out.extend_from_slice(name.as_bytes());
        self.out.extend_from_slice(b"\":");
        self.out
    }
}

#[inline(always)]
pub fn value(value: ValueRef<'_>, out: &mut Vec<u8>) {
    match value {
        ValueRef::Number(_) | ValueRef::Signed(_) | ValueRef::Flag(_) => value.write(out),
        ValueRef::Text(text) => string(text, out),
        ValueRef::Numbers(numbers) => {
            out.push(b'[');
            for &number in numbers {
                digits::decimal(number, out);
                out.push(b',');
            }
            out.pop_if(|last| *last == b',');
            out.push(b']');
        }
        ValueRef::Texts(_) | ValueRef::Bits(..) => {
            listed(value, *b"[]", out, |item, out| string(&item.to_bytes(), out));
        }
        ValueRef::Pairs(_) => listed(value, *b"{}", out, |item, out| {
            let pair = item.to_bytes();
            let (name, text) = split_pair(&pair);
            string(name, out);
            out.push(b':');
            string(text, out);
        }),
        _ => {
            out.push(b'"');
            value.write(out);
            out.push(b'"');
        }
    }
}

#[inline]
fn listed(
    list: ValueRef<'_>,
    [open, close]: [u8; 2],
    out: &mut Vec<u8>,
    write: impl Fn(ValueRef<'_>, &mut Vec<u8>),
) {
    out.push(open);
    let start = out.len();
    list.for_each_item(|item| {
        if out.len() > start {
            out.push(b',');
        }
        write(item, out);
    });
    out.push(close);
}

#[inline(always)]
fn quoted(out: &mut Vec<u8>, content: impl FnOnce(&mut Vec<u8>)) {
    out.push(b'"');
    content(out);
    out.push(b'"');
}

/// Whether the bytes need no escaping. It has no early exit, so that it can be vectorised.
#[inline]
fn is_plain(bytes: &[u8]) -> bool {
    let plain = |byte: u8| (b' '..=b'~').contains(&byte) & (byte != b'"') & (byte != b'\\');
    bytes.iter().fold(true, |all, &byte| all & plain(byte))
}

fn string(bytes: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    if is_plain(bytes) {
        out.extend_from_slice(bytes);
    } else {
        for character in String::from_utf8_lossy(bytes).chars() {
            match character {
                '"' | '\\' => out.extend_from_slice(&[b'\\', character as u8]),
                '\n' => out.extend_from_slice(b"\\n"),
                '\t' => out.extend_from_slice(b"\\t"),
                _ if is_unsafe(character) => _ = write!(out, "\\u{:04x}", u32::from(character)),
                _ => out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes()),
            }
        }
    }
    out.push(b'"');
}
