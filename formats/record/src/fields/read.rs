//! Reads fields. The bytes may be hostile.

use core::fmt;

use hk_abi::clock::Clock;

use super::{Coded, LONG_CALL};
use crate::history::History;
use crate::records::*;
use crate::{Address, MAX_ARGS, TAG_ARM32, TAG_FILE, UNSET, VERSION};

/// Why a record cannot be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Error {
    /// The bytes end inside the record, as a snapshot's may.
    Cut,
    Malformed,
    UnknownVersion(u8),
    /// No [`Body::Start`] has come, so the record's time and arguments are unknown.
    NotStarted,
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cut => out.write_str("a record is cut short"),
            Self::Malformed => out.write_str("a record is malformed"),
            Self::UnknownVersion(version) => write!(out, "records have unknown version {version}"),
            Self::NotStarted => out.write_str("records lack their start"),
        }
    }
}

impl core::error::Error for Error {}

pub(crate) type Result<T> = core::result::Result<T, Error>;

impl<'a> Iterator for Pieces<'a> {
    type Item = &'a [u8];

    fn next(&mut self) -> Option<&'a [u8]> {
        let mut fields = FieldReader::new(0, self.rest);
        let piece = core::mem::replace(&mut self.next, fields.bytes().unwrap_or_default());
        self.rest = fields.rest;
        Some(piece).filter(|piece| !piece.is_empty())
    }
}

#[inline]
pub fn unzigzag(number: u64) -> i64 {
    (number >> 1) as i64 ^ -((number & 1) as i64)
}

/// Reads fields, with a method for each encoding in the layout.
pub(crate) struct FieldReader<'a> {
    pub version: u8,
    /// The slot that was named last.
    pub slot: Slot,
    header: u8,
    pub rest: &'a [u8],
    /// Later fields of the same record depend on these three.
    call: Call,
    auid: u32,
    has_more: bool,
}

impl<'a> FieldReader<'a> {
    #[inline(always)]
    pub fn new(header: u8, rest: &'a [u8]) -> Self {
        Self {
            version: VERSION,
            slot: 0,
            header,
            rest,
            call: Call::default(),
            auid: UNSET,
            has_more: false,
        }
    }

    pub fn start(&mut self) -> Result<(Clock, u64)> {
        self.version = self.byte()?;
        match self.version {
            1..=VERSION => Ok((Clock { origin: 0, scale: self.number()? }, self.number()?)),
            other => Err(Error::UnknownVersion(other)),
        }
    }

    #[inline(always)]
    pub fn short_exit(&mut self, history: &History) -> Result<Body<'a>> {
        let call = history.latest().filter(|_| self.version != 1).ok_or(Error::Malformed)?;
        Ok(Body::Exit { call, file: self.file()?, ret: unzigzag(self.one_more()?) })
    }

    /// Reads a number that was stored with one added, so that it is never zero.
    #[inline(always)]
    pub fn one_more(&mut self) -> Result<u64> {
        self.number::<u64>()?.checked_sub(1).ok_or(Error::Malformed)
    }

    #[inline(always)]
    pub fn slot(&mut self) -> Result<Slot> {
        let byte = self.byte()?;
        self.slot = if self.version == 1 { byte } else { self.slot.wrapping_add(byte) };
        Ok(self.slot)
    }

    #[inline(always)]
    pub fn call(&mut self) -> Result<Call> {
        let number = match self.version {
            1 => self.number()?,
            _ => match self.byte()? {
                LONG_CALL => self.number()?,
                short => short.into(),
            },
        };
        self.call = Call { number, arm32: self.header & TAG_ARM32 != 0 };
        Ok(self.call)
    }

    #[inline(always)]
    pub fn args(&mut self, history: &History) -> Result<[u64; MAX_ARGS]> {
        let (mut args, mut changed) = (history.last(self.call, self.version), self.byte()?);
        while changed != 0 {
            let arg = args.get_mut(changed.trailing_zeros() as usize).ok_or(Error::Malformed)?;
            *arg = arg.wrapping_add_signed(self.signed()?);
            changed &= changed - 1;
        }
        Ok(args)
    }

    pub fn auid(&mut self) -> Result<u32> {
        self.auid = self.number()?;
        Ok(self.auid)
    }

    pub fn bytes_if_auid(&mut self) -> Result<&'a [u8]> {
        if self.auid == UNSET { Ok(b"") } else { self.bytes() }
    }

    pub fn file_flags(&mut self) -> Result<u8> {
        self.byte().inspect(|flags| self.has_more = flags & file_flags::MORE != 0)
    }

    pub fn bytes_if_more(&mut self) -> Result<&'a [u8]> {
        if self.has_more { self.bytes() } else { Ok(b"") }
    }

    pub fn flag(&mut self) -> Result<bool> {
        Ok(self.byte()? != 0)
    }

    pub fn optional_signed(&mut self) -> Result<Option<i64>> {
        self.flag()?.then(|| self.signed()).transpose()
    }

    pub fn digest(&mut self) -> Result<Option<&'a [u8; 32]>> {
        Ok(self.bytes()?.try_into().ok())
    }

    #[inline(always)]
    pub fn file(&mut self) -> Result<Option<Slot>> {
        if self.header & TAG_FILE == 0 { Ok(None) } else { self.slot().map(Some) }
    }

    pub fn text(&mut self) -> Result<Text<'a>> {
        Ok(Text { pieces: self.pieces()?, flags: self.byte()? })
    }

    pub fn pieces(&mut self) -> Result<Pieces<'a>> {
        let next = self.bytes()?;
        let rest = self.rest;
        while !next.is_empty() && !self.bytes()?.is_empty() {}
        Ok(Pieces { next, rest: &rest[..rest.len() - self.rest.len()] })
    }

    pub fn address(&mut self) -> Result<Address<'a>> {
        self.bytes().map(Address::parse)
    }

    pub fn coded<T: Coded>(&mut self) -> Result<T> {
        T::from_byte(self.byte()?).ok_or(Error::Malformed)
    }

    #[inline]
    pub fn bytes(&mut self) -> Result<&'a [u8]> {
        let len: usize = self.number()?;
        self.rest.split_off(..len).ok_or(Error::Cut)
    }

    #[inline(always)]
    pub fn signed<T: TryFrom<i64>>(&mut self) -> Result<T> {
        T::try_from(unzigzag(self.number()?)).map_err(|_| Error::Malformed)
    }

    #[inline(always)]
    pub fn number<T: TryFrom<u64>>(&mut self) -> Result<T> {
        let (mut number, mut shift) = (0, 0);
        while shift < u64::BITS {
            let byte = self.byte()?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return T::try_from(number).map_err(|_| Error::Malformed);
            }
            shift += 7;
        }
        Err(Error::Malformed)
    }

    #[inline(always)]
    pub fn byte(&mut self) -> Result<u8> {
        self.rest.split_off_first().copied().ok_or(Error::Cut)
    }
}
