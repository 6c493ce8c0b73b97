//! Reads one lane's records without copying them. The bytes may be hostile.

use hk_abi::clock::Clock;

use crate::fields::read::{Error, FieldReader, Result, unzigzag};
use crate::history::History;
use crate::records::*;
use crate::{TAG_MASK, layout};

/// Reads one lane's records. Where bytes of the lane are missing, go on with a new parser.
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
