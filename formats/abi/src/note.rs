//! A note: the one record format of the monitor and the daemon.
//!
//! Notes are rare, so they spell their names out and a reader needs no table. A note is its
//! version, its [`Kind`], the event's name, and then fields: a name, a type and a value. A name has
//! a one-byte length, text and bytes a two-byte length, and a number takes eight bytes.

use crate::seal::Kind;

const VERSION: u8 = 1;
const NUMBER: u8 = 0;
const ADDRESS: u8 = 1;
const TEXT: u8 = 2;
const BYTES: u8 = 3;

pub const MAX_BYTES: usize = 64 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value<'a> {
    Number(u64),
    /// A number that people read in hexadecimal.
    Address(u64),
    Text(&'a str),
    /// Shown in hexadecimal, as digests are.
    Bytes(&'a [u8]),
}

pub type Field<'a> = (&'a str, Value<'a>);

/// Gives a note's bytes to `put`, piece by piece. A value past 65,535 bytes is cut.
pub fn encode(kind: Kind, event: &str, fields: &[Field<'_>], mut put: impl FnMut(&[u8])) {
    put(&[VERSION, kind as u8]);
    put_sized::<1>(event.as_bytes(), &mut put);
    for &(name, value) in fields {
        put_sized::<1>(name.as_bytes(), &mut put);
        let (tag, number, bytes) = match value {
            Value::Number(number) => (NUMBER, Some(number), &[][..]),
            Value::Address(address) => (ADDRESS, Some(address), &[][..]),
            Value::Text(text) => (TEXT, None, text.as_bytes()),
            Value::Bytes(bytes) => (BYTES, None, bytes),
        };
        put(&[tag]);
        match number {
            Some(number) => put(&number.to_le_bytes()),
            None => put_sized::<2>(bytes, &mut put),
        }
    }
}

fn put_sized<const WIDTH: usize>(bytes: &[u8], put: &mut impl FnMut(&[u8])) {
    let len = bytes.len().min((1 << (8 * WIDTH)) - 1);
    put(&len.to_le_bytes()[..WIDTH]);
    put(&bytes[..len]);
}

/// A parsed note. It iterates over its fields, and stops before a malformed one.
#[derive(Clone, Debug)]
pub struct Note<'a> {
    pub kind: Kind,
    pub event: &'a str,
    rest: &'a [u8],
}

impl<'a> Note<'a> {
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (&[VERSION, kind], rest) = bytes.split_first_chunk()? else { return None };
        let mut note = Self { kind: Kind::from_code(kind)?, event: "", rest };
        note.event = str::from_utf8(note.sized::<1>()?).ok()?;
        Some(note)
    }

    fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (taken, rest) = self.rest.split_first_chunk()?;
        self.rest = rest;
        Some(*taken)
    }

    fn sized<const WIDTH: usize>(&mut self) -> Option<&'a [u8]> {
        let len = self.take::<WIDTH>()?.iter().rfold(0, |len, &byte| len << 8 | usize::from(byte));
        self.rest.split_off(..len)
    }
}

impl<'a> Iterator for Note<'a> {
    type Item = Field<'a>;

    fn next(&mut self) -> Option<Field<'a>> {
        let name = str::from_utf8(self.sized::<1>()?).ok()?;
        let value = match self.take()? {
            [NUMBER] => Value::Number(u64::from_le_bytes(self.take()?)),
            [ADDRESS] => Value::Address(u64::from_le_bytes(self.take()?)),
            [TEXT] => Value::Text(str::from_utf8(self.sized::<2>()?).ok()?),
            [BYTES] => Value::Bytes(self.sized::<2>()?),
            _ => return None,
        };
        Some((name, value))
    }
}
