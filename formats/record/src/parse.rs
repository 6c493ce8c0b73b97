//! Reads one lane's records without copying them. The bytes may be hostile.

use core::fmt;

use hk_abi::clock::Clock;

use crate::history::History;
use crate::layout::{self, Coded};
use crate::records::*;
use crate::{Address, MAX_ARGS, TAG_ARM32, TAG_FILE, TAG_MASK, UNSET, VERSION};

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

/// Where bytes of a lane are missing, go on with a new parser.
#[derive(Clone, Debug, Default)]
pub struct Parser {
    clock: Option<Clock>,
    version: u8,
    ticks: u64,
    tid: u32,
    history: History,
}

impl Parser {
    /// Takes a record off the front of `bytes`. `None` is their end, or a record that was never
    /// committed. Only a record changes `bytes` or the parser.
    #[inline]
    pub fn parse<'a>(&mut self, bytes: &mut &'a [u8]) -> Result<Option<Record<'a>>> {
        match bytes.first() {
            Some(&header @ 1..) => self.parse_as(header & TAG_MASK, bytes).map(Some),
            _ => Ok(None),
        }
    }

    /// The same, but it takes only a [`Body::Enter`]. Half of all records are one, and a caller that
    /// knows the type keeps its fields in registers.
    #[inline(always)]
    pub fn parse_entry<'a>(&mut self, bytes: &mut &'a [u8]) -> Option<Record<'a>> {
        if bytes.first()? & TAG_MASK != layout::ENTER {
            return None;
        }
        self.parse_as(layout::ENTER, bytes).ok()
    }

    #[inline(always)]
    fn parse_as<'a>(&mut self, tag: u8, bytes: &mut &'a [u8]) -> Result<Record<'a>> {
        let (&header, rest) = bytes.split_first().ok_or(Error::Cut)?;
        let mut fields = FieldReader::new(header, rest);
        (fields.version, fields.slot) = (self.version, self.history.slot);
        if !layout::is_known(tag) && tag != layout::RETURN {
            return Err(Error::Malformed);
        }
        let (clock, ticks) = match tag {
            layout::START => fields.start()?,
            _ => (self.clock.ok_or(Error::NotStarted)?, self.ticks),
        };
        let (body, elapsed) = match tag {
            layout::RETURN => (fields.short_exit(&self.history)?, 0),
            _ => (layout::read(tag, &mut fields, &self.history)?, fields.one_more()?),
        };

        (self.ticks, self.history.slot) = (ticks.wrapping_add(elapsed), fields.slot);
        match body {
            Body::Start => {
                (self.clock, self.version, self.tid) = (Some(clock), fields.version, 0);
                self.history.forget();
            }
            Body::Thread(Thread { tid, .. }) | Body::Switch { tid } => self.tid = tid,
            Body::Enter { call, args, .. }
            | Body::Query { call, args, .. }
            | Body::Denied { call, args, .. } => *self.history.last_mut(call, self.version) = args,
            _ => {}
        }
        *bytes = fields.rest;
        Ok(Record { mono: clock.nanos(self.ticks), tid: self.tid, body })
    }

    /// Just after a [`Body::Enter`], takes the next record only if it is that call's [`Body::Exit`]
    /// at the same time and with no file, and returns its result. Most calls end so.
    #[inline(always)]
    pub fn parse_return(&self, bytes: &mut &[u8]) -> Option<i64> {
        let (&layout::RETURN, rest) = bytes.split_first()? else { return None };
        let mut fields = FieldReader::new(layout::RETURN, rest);
        let ret = fields.one_more().ok().filter(|_| self.version != 1)?;
        *bytes = fields.rest;
        Some(unzigzag(ret))
    }
}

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
fn unzigzag(number: u64) -> i64 {
    (number >> 1) as i64 ^ -((number & 1) as i64)
}

/// Has a method for each encoding in [`layout`].
pub(crate) struct FieldReader<'a> {
    version: u8,
    /// The slot that was named last.
    slot: Slot,
    header: u8,
    rest: &'a [u8],
    /// Later fields of the same record depend on these three.
    call: Call,
    auid: u32,
    has_more: bool,
}

impl<'a> FieldReader<'a> {
    #[inline(always)]
    fn new(header: u8, rest: &'a [u8]) -> Self {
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

    fn start(&mut self) -> Result<(Clock, u64)> {
        self.version = self.byte()?;
        match self.version {
            1..=VERSION => Ok((Clock { origin: 0, scale: self.number()? }, self.number()?)),
            other => Err(Error::UnknownVersion(other)),
        }
    }

    #[inline(always)]
    fn short_exit(&mut self, history: &History) -> Result<Body<'a>> {
        let call = history.latest().filter(|_| self.version != 1).ok_or(Error::Malformed)?;
        Ok(Body::Exit { call, file: self.file()?, ret: unzigzag(self.one_more()?) })
    }

    /// Reads a number that was stored with one added, so that it is never zero.
    #[inline(always)]
    fn one_more(&mut self) -> Result<u64> {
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
                layout::LONG_CALL => self.number()?,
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
