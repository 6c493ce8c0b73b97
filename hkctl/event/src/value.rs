//! The value of a field, as an event holds it and as a reader sees it.

use std::borrow::Cow;
use std::io::Write;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use crate::{Cursor, digits, time};

/// A string as the host had it: not always UTF-8, and never to be trusted.
pub type Bytes = Arc<[u8]>;

/// The value of one of [`crate::Event::fields`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value {
    Number(u64),
    Signed(i64),
    /// A number that people read in hexadecimal.
    Address(u64),
    Text(Bytes),
    /// Shown in hexadecimal, as digests are.
    Binary(Bytes),
    Flag(bool),
    Texts(Arc<[Bytes]>),
    /// A list of `NAME=VALUE` pairs, as in an environment.
    Pairs(Arc<[Bytes]>),
}

impl Value {
    pub fn text(text: impl AsRef<[u8]>) -> Self {
        Self::Text(text.as_ref().into())
    }
}

/// Gives the name of each bit that is set.
pub type BitNames = fn(u64, &mut dyn FnMut(&str));

/// The value of any field. What is shown as text is formatted only when it is asked for.
#[derive(Clone, Copy, Debug)]
pub enum ValueRef<'e> {
    Number(u64),
    Signed(i64),
    Flag(bool),
    Text(&'e [u8]),
    Address(u64),
    /// A file's type and permissions.
    Octal(u32),
    Binary(&'e [u8]),
    /// A time in Unix nanoseconds.
    Time(i64),
    Cursor(&'e Cursor),
    /// The boot, the thread and the call's own id.
    CallId(u64, u32, u64),
    UnknownCall(u32),
    Endpoint(&'e SocketAddr),
    Numbers(&'e [u64]),
    Texts(&'e [Bytes]),
    Pairs(&'e [Bytes]),
    /// A set of flags, which is shown as a list of names.
    Bits(u64, BitNames),
}

impl<'e> From<&'e Value> for ValueRef<'e> {
    #[inline]
    fn from(value: &'e Value) -> Self {
        match value {
            &Value::Number(number) => Self::Number(number),
            &Value::Signed(number) => Self::Signed(number),
            &Value::Address(address) => Self::Address(address),
            Value::Text(text) => Self::Text(text),
            Value::Binary(bytes) => Self::Binary(bytes),
            &Value::Flag(flag) => Self::Flag(flag),
            Value::Texts(texts) => Self::Texts(texts),
            Value::Pairs(pairs) => Self::Pairs(pairs),
        }
    }
}

impl<'e> ValueRef<'e> {
    /// Appends it with no quotes or escapes. A list has spaces between its items.
    #[inline(always)]
    pub fn write(self, out: &mut Vec<u8>) {
        match self {
            Self::Number(number) => digits::decimal(number, out),
            Self::Signed(number) => digits::signed(number, out),
            Self::Flag(flag) => out.extend_from_slice(if flag { b"true" } else { b"false" }),
            Self::Text(text) => out.extend_from_slice(text),
            Self::Address(address) => digits::address(address, out),
            Self::Octal(mode) => out.extend_from_slice(&std::array::from_fn::<_, 7, _>(|place| {
                b'0' + (mode >> (18 - 3 * place) & 7) as u8
            })),
            Self::Binary(bytes) => digits::hex(bytes, out),
            Self::Time(nanos) => out.extend_from_slice(&time::stamp(nanos)),
            Self::Cursor(cursor) => cursor.write(out),
            Self::CallId(boot, tid, id) => {
                digits::decimal(boot, out);
                out.push(b'-');
                digits::decimal(tid.into(), out);
                out.push(b'-');
                digits::decimal(id, out);
            }
            Self::UnknownCall(number) => _ = write!(out, "syscall_{number}"),
            Self::Endpoint(SocketAddr::V4(address)) => {
                write_ip((*address.ip()).into(), out);
                out.push(b':');
                digits::decimal(address.port().into(), out);
            }
            Self::Endpoint(address) => _ = write!(out, "{address}"),
            Self::Numbers(_) | Self::Texts(_) | Self::Pairs(_) | Self::Bits(..) => self.join(out),
        }
    }

    fn join(self, out: &mut Vec<u8>) {
        let mut separator = &b""[..];
        self.for_each_item(|item| {
            out.extend_from_slice(std::mem::replace(&mut separator, b" "));
            item.write(out);
        });
    }

    #[inline]
    pub fn to_bytes(self) -> Cow<'e, [u8]> {
        if let Self::Text(text) = self {
            return text.into();
        }
        let mut out = Vec::new();
        self.write(&mut out);
        out.into()
    }

    /// Shows `each` the items of a list, or else the value itself.
    #[inline]
    pub fn for_each_item(self, mut each: impl FnMut(ValueRef<'_>)) {
        match self {
            Self::Numbers(numbers) => numbers.iter().for_each(|&n| each(ValueRef::Number(n))),
            Self::Texts(texts) | Self::Pairs(texts) => {
                texts.iter().for_each(|text| each(ValueRef::Text(text)));
            }
            Self::Bits(bits, names) => {
                names(bits, &mut |name| each(ValueRef::Text(name.as_bytes())))
            }
            _ => each(self),
        }
    }
}

/// Appends an address as `Display` would, but much faster.
pub fn write_ip(address: IpAddr, out: &mut Vec<u8>) {
    let IpAddr::V4(address) = address else {
        _ = write!(out, "{address}");
        return;
    };
    for octet in address.octets() {
        digits::decimal(octet.into(), out);
        out.push(b'.');
    }
    out.pop();
}

/// The name and the value in `NAME=VALUE`.
pub fn split_pair(pair: &[u8]) -> (&[u8], &[u8]) {
    match pair.iter().position(|&byte| byte == b'=') {
        Some(at) => (&pair[..at], &pair[at + 1..]),
        None => (pair, b""),
    }
}
