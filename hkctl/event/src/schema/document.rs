//! Nested JSON, made from values that come in any order with dotted paths.

use std::io::Write;

use crate::json::{self, Object};
use crate::{Event, Field, Type, ValueRef, Visitor};

/// The type that a schema has at a path.
#[derive(Clone, Copy)]
pub enum Form {
    /// A string. A number becomes its digits.
    Text,
    Texts,
    /// A signed 32-bit number.
    Integer,
    /// A signed 64-bit number.
    Long,
    /// An object with `ip` and `port`.
    Endpoint,
}

/// A field's dotted path and type in a schema, if it has one.
pub type Place = Option<(&'static str, Form)>;

/// A JSON document that is being built. A path's component that ends in `[]` is a list of one
/// object.
pub struct Document {
    /// Each member's path, and then its value.
    bytes: Vec<u8>,
    /// Where each path starts, where its value starts, and where that ends.
    members: Vec<[usize; 3]>,
    /// A prefix for each path that is added.
    pub prefix: &'static str,
}

impl Document {
    pub fn new() -> Self {
        Self { bytes: Vec::with_capacity(2048), members: Vec::with_capacity(48), prefix: "" }
    }

    /// Adds a member at the path that the pieces spell. Of two values with one path, the first
    /// counts.
    pub fn put_with(&mut self, path: &[&str], value: impl FnOnce(&mut Vec<u8>)) {
        let start = self.bytes.len();
        self.bytes.extend_from_slice(self.prefix.as_bytes());
        path.iter().for_each(|piece| self.bytes.extend_from_slice(piece.as_bytes()));
        let middle = self.bytes.len();
        value(&mut self.bytes);
        self.members.push([start, middle, self.bytes.len()]);
    }

    pub fn put(&mut self, path: &[&str], value: ValueRef<'_>) {
        self.put_with(path, |out| json::value(value, out));
    }

    pub fn text(&mut self, path: &str, text: impl AsRef<[u8]>) {
        self.put(&[path], ValueRef::Text(text.as_ref()));
    }

    pub fn number(&mut self, path: &str, number: impl Into<i64>) {
        self.put(&[path], ValueRef::Signed(number.into()));
    }

    /// Adds a list, unless it is empty. `write` appends one item.
    pub fn list<T>(
        &mut self,
        path: &str,
        items: impl IntoIterator<Item = T>,
        write: impl Fn(T, &mut Vec<u8>),
    ) {
        let mut items = items.into_iter().peekable();
        if items.peek().is_some() {
            self.put_with(&[path], |out| {
                let mut separator = b'[';
                for item in items {
                    out.push(std::mem::replace(&mut separator, b','));
                    write(item, out);
                }
                out.push(b']');
            });
        }
    }

    pub fn texts(&mut self, path: &str, texts: impl IntoIterator<Item = impl AsRef<[u8]>>) {
        self.list(path, texts, |text, out| json::value(ValueRef::Text(text.as_ref()), out));
    }

    /// Adds a value in this form. Returns false if it does not fit.
    fn put_as(&mut self, path: &str, form: Form, value: ValueRef<'_>) -> bool {
        match (form, value) {
            (Form::Text, _) => self.text(path, value.to_bytes()),
            (Form::Texts, ValueRef::Texts(_) | ValueRef::Bits(..)) => self.put(&[path], value),
            (Form::Texts, ValueRef::Pairs(pairs)) => self.put(&[path], ValueRef::Texts(pairs)),
            (Form::Integer, ValueRef::Number(0..=0x7fff_ffff)) => self.put(&[path], value),
            (Form::Long, ValueRef::Number(number)) if number.cast_signed() >= 0 => {
                self.put(&[path], value)
            }
            (Form::Endpoint, ValueRef::Endpoint(end)) => {
                let ip = end.ip().to_canonical();
                self.put_with(&[path, ".ip"], |out| _ = write!(out, "\"{ip}\""));
                self.put(&[path, ".port"], ValueRef::Number(end.port().into()));
            }
            _ => return false,
        }
        true
    }

    /// Takes the fields that have a place, and appends all others to `out` as one object.
    pub fn take(&mut self, event: &Event, place: impl Fn(Field) -> Place, out: &mut Vec<u8>) {
        let mut sorter = Sorter { document: self, rest: Object::new(out), place };
        event.visit(&mut sorter);
        sorter.rest.finish();
    }

    /// Appends its members to an object that has some already, and ends the object and the line.
    pub fn finish(mut self, out: &mut Vec<u8>) {
        let bytes = &self.bytes;
        let path = |&[start, middle, _]: &[usize; 3]| &bytes[start..middle];
        self.members.sort_by(|left, right| path(left).cmp(path(right)));
        self.members.dedup_by(|later, earlier| path(later) == path(earlier));
        let close = |step: &[u8], out: &mut Vec<u8>| {
            out.extend_from_slice(if step.ends_with(b"[]") { b"}]" } else { b"}" });
        };
        let (mut open, mut steps) = (Vec::<&[u8]>::new(), Vec::new());
        for member in &self.members {
            steps.clear();
            steps.extend(path(member).split(|&byte| byte == b'.'));
            let last = steps.len() - 1;
            let shared = open.iter().zip(&steps[..last]).take_while(|(a, b)| a == b).count();
            open.drain(shared..).rev().for_each(|step| close(step, out));
            out.push(b',');
            for (depth, &step) in steps.iter().enumerate().skip(shared) {
                let name = step.strip_suffix(b"[]");
                out.push(b'"');
                out.extend_from_slice(name.unwrap_or(step));
                out.extend_from_slice(b"\":");
                if depth < last {
                    out.extend_from_slice(if name.is_some() { b"[{" } else { b"{" });
                    open.push(step);
                }
            }
            out.extend_from_slice(&bytes[member[1]..member[2]]);
        }
        open.into_iter().rev().for_each(|step| close(step, out));
        out.extend_from_slice(b"}\n");
    }
}

/// Appends an object of texts.
pub fn object(members: &[(&str, &[u8])], out: &mut Vec<u8>) {
    let mut object = Object::new(out);
    for &(name, text) in members {
        json::value(ValueRef::Text(text), object.key(name));
    }
    object.finish();
}

struct Sorter<'a, P> {
    document: &'a mut Document,
    rest: Object<'a>,
    place: P,
}

impl<P> Sorter<'_, P> {
    /// Writes a field that the schema has no place for. A search engine allows one type for each
    /// name and no number past 63 bits, so a field has its Parquet column's type, and a register
    /// keeps its bits: -1 reads as -1.
    fn keep(&mut self, name: &str, of_type: Type, value: ValueRef<'_>) {
        match (value, of_type) {
            (ValueRef::Number(number) | ValueRef::Address(number), Type::Number) => {
                self.rest.member(name, ValueRef::Signed(number.cast_signed()));
            }
            (ValueRef::Number(_), _) => self.rest.member(name, ValueRef::Text(&value.to_bytes())),
            (ValueRef::Numbers(numbers), _) => {
                let out = self.rest.key(name);
                out.push(b'[');
                for (index, number) in numbers.iter().enumerate() {
                    out.extend((index > 0).then_some(b','));
                    ValueRef::Signed(number.cast_signed()).write(out);
                }
                out.push(b']');
            }
            _ => self.rest.member(name, value),
        }
    }
}

impl<'e, P: Fn(Field) -> Place> Visitor<'e> for Sorter<'_, P> {
    fn field(&mut self, field: Field, value: ValueRef<'e>) {
        match (self.place)(field) {
            Some((path, form)) if self.document.put_as(path, form, value) => {
                self.rest.exact_bytes(field.name(), value);
            }
            _ => self.keep(field.name(), field.of_type(), value),
        }
    }

    fn unlisted(&mut self, name: &'e str, value: ValueRef<'e>) {
        let is_number = matches!(value, ValueRef::Number(_));
        self.keep(name, if is_number { Type::Number } else { Type::Text }, value);
    }
}
