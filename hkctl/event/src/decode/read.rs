//! Reads a log in the store's order, which a reader can stop and resume.

use std::sync::Arc;

use anyhow::Result;
use hk_evidence::{Log, Reader, Segment, Selection};
use hk_store::segment::Header;

use crate::decode::doubt::may_hold_doubt;
use crate::decode::store_order::StoreOrder;
use crate::{Cursor, Event, Host};

/// How much of the store before a cursor is decoded again, for the calls that were under way.
const LOOKBACK_BYTES: u64 = 32 << 20;

pub(crate) fn host(log: &Log) -> Arc<Host> {
    Arc::new(Host { name: log.host_name().into(), id: hex::encode(log.host_id()) })
}

/// Gives `out` the events of the selected generations alone, in the store's order.
pub fn in_store_order(
    log: Log,
    selection: Selection,
    out: impl FnMut(Event) -> Result<()>,
) -> Result<Reader> {
    let order = StoreOrder::new(host(&log), None, false);
    Tail { reader: log.read(selection), order, polled: false }.finish(out)
}

/// Reads a log in the store's order, starting after a cursor.
pub struct Tail {
    reader: Reader,
    order: StoreOrder,
    polled: bool,
}

impl Tail {
    /// Starts a reader. With `follow`, records wait for their signature, and a blocked call comes
    /// first as pending.
    pub fn new(log: Log, after: Option<Cursor>, follow: bool) -> Self {
        let order = StoreOrder::new(host(&log), after, follow);
        let Cursor { boot, resume, .. } = after.unwrap_or_default();
        let is_near =
            move |header: &Header| header.position >= resume.saturating_sub(LOOKBACK_BYTES);
        let wanted = Box::new(move |header: &Header| {
            header.position >= resume
                || (header.boot == boot && (is_near(header) || may_hold_doubt(header)))
        });
        Self { reader: log.read(Selection { from: 0, wanted, follow }), order, polled: false }
    }

    /// Gives `out` the new events. The very newest wait for a poll that finds nothing newer, so
    /// poll a few times a second. After an error, start again from the last cursor.
    pub fn poll(&mut self, mut out: impl FnMut(Event) -> Result<()>) -> Result<()> {
        if std::mem::replace(&mut self.polled, true) {
            self.reader.refresh()?;
        }
        let quiet = !self.read(&mut out)?;
        self.order.catch_up(quiet, &mut out)
    }

    /// Gives `out` all the rest, with the calls that have not returned.
    pub fn finish(mut self, mut out: impl FnMut(Event) -> Result<()>) -> Result<Reader> {
        self.read(&mut out)?;
        self.order.finish(&mut out)?;
        Ok(self.reader)
    }

    pub fn reader(&self) -> &Reader {
        &self.reader
    }

    /// The reader, for a caller that takes the steps of [`Self::poll`] itself, a segment at a time.
    pub fn reader_mut(&mut self) -> &mut Reader {
        &mut self.reader
    }

    pub fn push(
        &mut self,
        segment: &Segment,
        mut out: impl FnMut(Event) -> Result<()>,
    ) -> Result<()> {
        self.order.push(segment.into(), &mut out)
    }

    /// Releases the events after the last segment. The very newest wait, unless the host is
    /// `quiet`.
    pub fn catch_up(
        &mut self,
        quiet: bool,
        mut out: impl FnMut(Event) -> Result<()>,
    ) -> Result<()> {
        self.order.catch_up(quiet, &mut out)
    }

    /// Decodes all available segments. Returns whether there were any.
    fn read(&mut self, out: &mut impl FnMut(Event) -> Result<()>) -> Result<bool> {
        let mut any = false;
        while let Some(segment) = self.reader.next_segment()? {
            self.order.push((&segment).into(), out)?;
            any = true;
        }
        Ok(any)
    }
}
