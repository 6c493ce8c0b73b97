//! An event as one line of JSON.

use std::io::Write;

use crate::text::{hex, is_unsafe};
use crate::{Event, Field, ValueRef, Visitor, split_pair};

/// Appends the event and a newline. The result is always UTF-8, and holds no control character.
pub fn write(event: &Event, out: &mut Vec<u8>) {
    let mut object = Object::new(out);
    event.visit(&mut object);
    object.finish();
    out.push(b'\n');
}

/// An object that is being written.
pub struct Object<'a> {
    out: &'a mut Vec<u8>,
    start: usize,
}

impl<'e> Visitor<'e> for Object<'_> {
    #[inline(always)]
    fn field(&mut self, field: Field, value: ValueRef<'e>) {
        self.member(field.name(), value);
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
            // Each member is written behind a comma.
            Some(first) => *first = b'{',
            None => self.out.push(b'{'),
        }
        self.out.push(b'}');
    }

    /// `name` must need no escape.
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

    /// Starts a member, whose value the caller must append.
    #[inline]
    pub fn key(&mut self, name: &str) -> &mut Vec<u8> {
        self.out.extend_from_slice(b",\"");
        self.out.extend_from_slice(name.as_bytes());
        self.out.extend_from_slice(b"\":");
        self.out
    }
}

#[inline]
pub fn value(value: ValueRef<'_>, out: &mut Vec<u8>) {
    match value {
        ValueRef::Number(_) | ValueRef::Signed(_) | ValueRef::Flag(_) => value.write(out),
        ValueRef::Text(text) => string(text, out),
        ValueRef::Numbers(_) => listed(value, *b"[]", out, |item, out| item.write(out)),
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
        _ => quoted(out, |out| value.write(out)),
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

#[inline]
fn quoted(out: &mut Vec<u8>, content: impl FnOnce(&mut Vec<u8>)) {
    out.push(b'"');
    content(out);
    out.push(b'"');
}

/// It has no early exit, so that the compiler can take many bytes at once.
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
