//! The two ways to read a log: in order of time, and in the store's order.

use std::ops::RangeInclusive;
use std::sync::Arc;

use anyhow::Result;
use hk_abi::seal::pid_bit;
use hk_evidence::{Log, Reader, Segment, Selection};
use hk_store::segment::Header;

use crate::decode::decoder::{Batch, Decoder};
use crate::decode::join::Sieve;
use crate::decode::store_order::StoreOrder;
use crate::decode::time_order::{self, Limits, Sink};
use crate::{Cursor, Event, Host, Kind};

/// How much of the store before a cursor is decoded again, for the calls that were under way.
const LOOKBACK_BYTES: u64 = 32 << 20;

/// What a search is about, so that generations without it are not read. An empty list means all.
/// Events outside the scope may still come.
#[derive(Clone)]
pub struct Scope {
    pub times: RangeInclusive<i64>,
    pub boots: Vec<u64>,
    pub kinds: Vec<Kind>,
    pub pids: Vec<u32>,
    pub sieve: Option<Sieve>,
}

impl Scope {
    fn wants(&self, header: &Header) -> bool {
        let summary = &header.summary;
        // Decoding makes events of these kinds out of other records.
        let is_derived = |kind| matches!(kind, Kind::System | Kind::Gap | Kind::Attest);
        let has_kind = |&kind: &Kind| is_derived(kind) || summary.kinds & kind.bit() != 0;
        // A call's result may come at any later time.
        let shows_calls = self.kinds.is_empty() || self.kinds.contains(&Kind::Syscall);
        let until = if shows_calls { i64::MAX } else { *self.times.end() };
        let has_matches = summary.overlaps(*self.times.start(), until)
            && (self.kinds.is_empty() || self.kinds.iter().any(has_kind))
            && (self.pids.is_empty()
                || self.pids.iter().any(|&pid| summary.pids & pid_bit(pid) != 0));
        (self.boots.is_empty() || self.boots.contains(&header.boot))
            && (has_matches || may_hold_doubt(header))
    }
}

fn may_hold_doubt(header: &Header) -> bool {
    header.summary.kinds & Kind::System.bit() != 0
}

fn host(log: &Log) -> Arc<Host> {
    Arc::new(Host { name: log.host_name().into(), id: hex::encode(log.host_id()) })
}

fn batch(segment: &Segment) -> Batch<'_> {
    let Segment { header, verified, run } = segment;
    Batch { boot: header.boot, resume: header.generation_position, verified: *verified, seals: run }
}

/// Gives `out` the events by boot and then by `mono`, and returns the reader with its findings.
///
/// `keep` spares events the sorting. It sees them in no order, perhaps more than once, and must
/// answer alike each time.
pub fn in_time_order(
    log: Log,
    scope: &Scope,
    keep: &mut dyn FnMut(&mut Event) -> bool,
    out: &mut dyn FnMut(Event) -> Result<()>,
) -> Result<Reader> {
    let host = host(&log);
    let selection = || {
        let scope = scope.clone();
        Selection { wanted: Box::new(move |header| scope.wants(header)), ..Selection::default() }
    };
    let mut reader = log.read(selection());
    let pass = |sink: Sink<'_, anyhow::Error>| {
        reader.restart(selection());
        let mut decoder = Decoder::new(host.clone(), !scope.pids.is_empty());
        decoder.joiner.sieve = scope.sieve.clone();
        loop {
            let segment = reader.next_segment()?;
            match &segment {
                Some(segment) => decoder.push(batch(segment)),
                None => decoder.end(),
            }
            while let Some(mut event) = decoder.next() {
                if keep(&mut event) {
                    sink(event)?;
                }
            }
            if segment.is_none() {
                return Ok(decoder.doubts);
            }
        }
    };
    time_order::sort(Limits::DEFAULT, pass, out)?;
    Ok(reader)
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

/// Reads in the store's order, behind a cursor.
pub struct Tail {
    reader: Reader,
    order: StoreOrder,
    polled: bool,
}

impl Tail {
    /// With `follow`, records wait for their signature, and a blocked call comes first as pending.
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

    /// Gives `out` what is new, and returns. The last moments wait for a poll that finds nothing
    /// newer, so poll a few times a second. After an error, start again from the last cursor.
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

    /// For a caller that takes the steps of [`Self::poll`] itself, a segment at a time.
    pub fn reader_mut(&mut self) -> &mut Reader {
        &mut self.reader
    }

    pub fn push(
        &mut self,
        segment: &Segment,
        mut out: impl FnMut(Event) -> Result<()>,
    ) -> Result<()> {
        self.order.push(batch(segment), &mut out)
    }

    /// After the last segment. The last moments wait, unless the host is known to be `quiet`.
    pub fn catch_up(
        &mut self,
        quiet: bool,
        mut out: impl FnMut(Event) -> Result<()>,
    ) -> Result<()> {
        self.order.catch_up(quiet, &mut out)
    }

    /// Whether there was a segment.
    fn read(&mut self, out: &mut impl FnMut(Event) -> Result<()>) -> Result<bool> {
        let mut any = false;
        while let Some(segment) = self.reader.next_segment()? {
            self.order.push(batch(&segment), out)?;
            any = true;
        }
        Ok(any)
    }
}
