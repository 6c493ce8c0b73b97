//! Puts events in the order of their cursors, so that a reader can stop and resume.

use std::sync::Arc;

use crate::decode::decoder::Decoder;
use crate::decode::merge::Batch;
use crate::decode::weight;
use crate::{Cursor, Event, Host};

/// A call that takes longer than this is blocked. It is also how long a live reader gives the other
/// CPUs' seals to arrive: several times the longest deadline.
const PATIENCE_NANOS: u64 = 100_000_000;

/// Events are sorted and released after this many bytes of them.
const STEP_BYTES: usize = 4 << 20;

/// The most memory for waiting events. Past it, even a recent open call is shown as pending.
const MAX_WAITING_BYTES: usize = 32 << 20;

pub struct StoreOrder {
    decoder: Decoder,
    after: Option<Cursor>,
    announces: bool,
    waiting: Vec<Event>,
}

impl StoreOrder {
    /// Yields the events after `after`. With `announces`, a blocked call comes first as pending.
    pub fn new(host: Arc<Host>, after: Option<Cursor>, announces: bool) -> Self {
        Self { decoder: Decoder::new(host), after, announces, waiting: Vec::new() }
    }

    pub fn push<E>(
        &mut self,
        batch: Batch<'_>,
        out: &mut impl FnMut(Event) -> Result<(), E>,
    ) -> Result<(), E> {
        self.decoder.merge.push(batch);
        self.run(false, out)
    }

    /// Says that the store has no more for now. If it is `quiet`, it had none the time before
    /// either.
    pub fn catch_up<E>(
        &mut self,
        quiet: bool,
        out: &mut impl FnMut(Event) -> Result<(), E>,
    ) -> Result<(), E> {
        self.decoder.merge.catch_up(if quiet { 0 } else { PATIENCE_NANOS });
        self.run(quiet, out)?;
        // Free the buffer, since a forwarder has thousands of idle readers.
        self.waiting.shrink_to_fit();
        Ok(())
    }

    /// Gives `out` all the rest, with the calls that have not returned.
    pub fn finish<E>(mut self, out: &mut impl FnMut(Event) -> Result<(), E>) -> Result<(), E> {
        self.decoder.end();
        self.run(true, out)
    }

    fn run<E>(&mut self, all: bool, out: &mut impl FnMut(Event) -> Result<(), E>) -> Result<(), E> {
        let (mut bytes, mut any) = (0, false);
        while let Some(event) = self.decoder.next() {
            bytes += weight::of_event(&event);
            any = true;
            self.waiting.push(event);
            if bytes > STEP_BYTES {
                bytes = 0;
                self.release(false, out)?;
            }
        }
        if any || all { self.release(all, out) } else { Ok(()) }
    }

    fn release<E>(
        &mut self,
        all: bool,
        out: &mut impl FnMut(Event) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut frontier = self.decoder.frontier();
        if self.announces {
            let is_full =
                self.waiting.iter().map(weight::of_event).sum::<usize>() > MAX_WAITING_BYTES;
            frontier = self.announce(frontier, !all && !is_full);
        }
        self.waiting.sort_by_key(|event| event.cursor);
        let ready = self.waiting.partition_point(|event| is_before(event.cursor, frontier));
        let is_new = |event: &Event| self.after.is_none_or(|after| event.cursor.is_after(after));
        self.waiting.drain(..ready).filter(is_new).try_for_each(out)
    }

    /// Queues the open calls as pending, and returns the new frontier. A pending call has its
    /// entry's cursor, so a `patient` reader stops before one that may still return soon.
    fn announce(&mut self, frontier: Option<Cursor>, patient: bool) -> Option<Cursor> {
        let (host, doubts) = (self.decoder.merge.host().clone(), self.decoder.doubts.clone());
        let blocked_before = self.decoder.merge.now.saturating_sub(PATIENCE_NANOS);
        let joiner = &mut self.decoder.joiner;
        let mut begun =
            Vec::from_iter(joiner.unannounced().map(|call| (call.stamp.mono, call.stamp.cursor)));
        let connections = joiner.network.waiting().filter(|waiting| !waiting.announced);
        begun.extend(connections.map(|waiting| (waiting.event.mono, waiting.event.cursor)));
        let young = begun.into_iter().filter(|&(mono, _)| patient && mono >= blocked_before);
        let frontier = young.map(|(_, cursor)| cursor).chain(frontier).min();
        for waiting in joiner.network.waiting().filter(|waiting| !waiting.announced) {
            waiting.announced = is_before(waiting.event.cursor, frontier);
            if waiting.announced {
                let mut event = Event { pending: true, ..waiting.unanswered() };
                doubts.mark(&mut event);
                self.waiting.push(event);
            }
        }
        for call in self.decoder.joiner.unannounced() {
            call.announced = is_before(call.stamp.cursor, frontier);
            if call.announced
                && let Some(event) = call.clone().finish(&host, (None, None), &mut self.waiting)
            {
                event.pending = true;
                event.call.iter_mut().for_each(|call| call.pending = true);
                doubts.mark(event);
            }
        }
        frontier
    }
}

fn is_before(cursor: Cursor, frontier: Option<Cursor>) -> bool {
    frontier.is_none_or(|frontier| cursor < frontier)
}
