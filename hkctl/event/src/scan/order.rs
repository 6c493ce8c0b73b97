//! Puts a stream's events in the order in which they happened, in bounded memory.
//!
//! A call is dated by its entry, so all that follows must wait until it returns, which may be days
//! later or never. When too much waits, a scout reads ahead and brings back just the slow events.

use std::collections::VecDeque;

use anyhow::Result;
use rustc_hash::FxHashMap;

use crate::decode::SizeCounter;
use crate::scan::catalog::Catalog;
use crate::scan::scope::Moment;
use crate::scan::stream::{Identity, Output, Stream};
use crate::{Cursor, Event};

/// The most events in a batch, so that they and their text fit in a core's cache.
pub(super) const BATCH_EVENTS: usize = 512;
/// An event is slow if it stays open for this many slices. A scout uses fewer, to be safe.
const SLOW_SLICES: usize = 8;
const SCOUTS_SLOW_SLICES: usize = 6;
/// Generations overlap a little in time, so the events of this many slices always wait.
const SLACK_SLICES: usize = 4;
/// The first scout reads this many blocks in full, and each later one twice as many.
const FIRST_SCOUT_BLOCKS: usize = 8;
/// The most memory for events that scouts bring. One io_uring operation can complete any number of
/// times, each dated by its submission. Past this, such events come out when they complete.
const MAX_FORESEEN_BYTES: usize = 64 << 20;

const END: Moment = (u64::MAX, u64::MAX);

/// An event's sort key: its moment, and then its cursor.
type Rank = (Moment, u64, u32);

fn rank(event: &Event) -> Rank {
    ((event.boot, event.mono), event.cursor.sequence, event.cursor.offset)
}

fn identity(event: &Event) -> Identity {
    ((event.boot, event.mono), event.tid, event.kind)
}

struct Waiting {
    rank: Rank,
    slab: u32,
    place: u32,
}

/// A batch of events. They stay in place while only their ranks are sorted.
struct Slab {
    events: Vec<Option<Event>>,
    left: usize,
    bytes: usize,
}

/// The moments of a stream's last slices, the newest first.
#[derive(Default)]
struct Recent(VecDeque<Moment>);

impl Recent {
    fn push(&mut self, moment: Moment) {
        self.0.truncate(SLOW_SLICES);
        self.0.push_front(moment);
    }

    fn ago(&self, slices: usize) -> Moment {
        let is_known = self.0.len() > slices;
        self.0.iter().take(slices + 1).min().copied().filter(|_| is_known).unwrap_or_default()
    }
}

#[derive(Default)]
pub(super) struct Sorter {
    waiting: VecDeque<Waiting>,
    /// How many events at the front of `waiting` are ready to go out.
    due: usize,
    /// How many events were added to `waiting` since it was last sorted.
    fresh: usize,
    slabs: VecDeque<Slab>,
    first_slab: u32,
    bytes: usize,
    recent: Recent,
    place: (usize, usize),
    /// Scouts have brought all the slow events that began before this.
    horizon: Moment,
    /// The events that scouts have brought and that are not due yet, the latest first.
    foreseen: Vec<Event>,
    /// The events that scouts have brought and the stream has yet to complete, by cursor.
    expected: FxHashMap<Cursor, Identity>,
    scouts: u32,
    /// Whether output waits for a slow event that no scout has brought.
    is_held_up: bool,
    /// Whether a scout found more than `MAX_FORESEEN_BYTES` of events.
    has_overflowed: bool,
}

impl Sorter {
    /// The next sorted events, or `None` at the end. It returns at least once for each block, and
    /// before a long wait.
    pub fn next(
        &mut self,
        stream: &mut Stream,
        catalog: &mut Catalog,
        max_bytes: usize,
    ) -> Result<Option<Vec<Event>>> {
        if self.due > 0 {
            return Ok(Some(self.take_due()));
        }
        if std::mem::take(&mut self.is_held_up) && self.bytes > max_bytes {
            self.scout(stream, catalog, max_bytes)?;
        }
        while let Some(Output { mut events, bytes, joined_from, place, moment, ends_block }) =
            stream.next(catalog)?
        {
            if !self.expected.is_empty() || !stream.foreseen.is_empty() {
                let is_known = |event: &mut Event| {
                    self.expected.remove(&event.cursor).is_some()
                        || stream.foreseen.contains(&identity(event))
                };
                events.extract_if(joined_from.., is_known).for_each(drop);
            }
            if stream.is_past_plan() && !self.has_overflowed {
                stream.foreseen.extend(self.expected.drain().map(|(_, identity)| identity));
            }
            self.add(events, bytes);
            self.is_held_up = false;
            self.recent.push(moment);
            self.place = place;
            // Sorting costs time for every waiting event, so it is put off until enough are new.
            let (is_full, count) = (self.bytes > max_bytes, self.waiting.len());
            let is_due =
                ends_block || 2 * self.fresh >= count || (is_full && 8 * self.fresh >= count);
            if is_due && count + self.foreseen.len() > 0 {
                let slow = self.recent.ago(SLOW_SLICES);
                let awaited = stream.open().map(|open| open.moment);
                let oldest = awaited.filter(|&moment| moment >= slow.min(self.horizon)).min();
                let events = self.release(oldest.unwrap_or(END).min(self.recent.ago(SLACK_SLICES)));
                self.is_held_up = !stream.is_past_plan() && oldest.is_some_and(|it| it < slow);
                if !events.is_empty() || (self.is_held_up && self.bytes > max_bytes) {
                    return Ok(Some(events));
                }
            }
            if ends_block {
                return Ok(Some(Vec::new()));
            }
        }
        Ok(Some(self.release(END)).filter(|events| !events.is_empty()))
    }

    fn add(&mut self, events: Vec<Event>, bytes: usize) {
        if events.is_empty() {
            return;
        }
        let slab = self.first_slab.wrapping_add(self.slabs.len() as u32);
        let bytes = bytes + (events.capacity() - events.len()) * size_of::<Event>();
        let places = events.iter().enumerate();
        self.waiting.extend(places.map(|(place, event)| Waiting {
            rank: rank(event),
            slab,
            place: place as u32,
        }));
        (self.fresh, self.bytes) = (self.fresh + events.len(), self.bytes + bytes);
        let left = events.len();
        self.slabs.push_back(Slab { events: events.into_iter().map(Some).collect(), left, bytes });
    }

    /// Marks the events from before `limit` as due, and returns the first batch of them.
    fn release(&mut self, limit: Moment) -> Vec<Event> {
        let due = self.foreseen.partition_point(|event| rank(event).0 >= limit);
        let due = self.foreseen.split_off(due);
        let mut sizes = SizeCounter::default();
        let bytes = due.iter().map(|event| sizes.measure(event)).sum();
        self.add(due, bytes);
        if std::mem::take(&mut self.fresh) > 0 {
            self.waiting.make_contiguous().sort_by_key(|waiting| waiting.rank);
        }
        self.due = self.waiting.partition_point(|waiting| waiting.rank.0 < limit);
        self.take_due()
    }

    fn take_due(&mut self) -> Vec<Event> {
        let count = self.due.min(BATCH_EVENTS);
        self.due -= count;
        let mut events = Vec::with_capacity(count);
        for Waiting { slab, place, .. } in self.waiting.drain(..count) {
            let slab = &mut self.slabs[slab.wrapping_sub(self.first_slab) as usize];
            if let Some(event) = slab.events[place as usize].take() {
                events.push(event);
            }
            slab.left -= 1;
            if slab.left == 0 {
                slab.events = Vec::new();
                self.bytes -= slab.bytes;
            }
        }
        while self.slabs.pop_front_if(|slab| slab.left == 0).is_some() {
            self.first_slab = self.first_slab.wrapping_add(1);
        }
        events
    }

    /// Reads some blocks ahead in full, and then only those that finish what is still open.
    fn scout(&mut self, stream: &Stream, catalog: &mut Catalog, max_bytes: usize) -> Result<()> {
        let unforeseen = stream.open().filter(|open| open.moment >= self.horizon);
        let Some(start) = unforeseen.map(|open| open.position).min() else { return Ok(()) };
        let (mut scout, mut recent) = (stream.scout(catalog, start), Recent::default());
        let mut blocks = FIRST_SCOUT_BLOCKS << self.scouts.min(16);
        let (mut bytes, mut sizes) = (0, SizeCounter::default());
        while let Some(Output { events, place, moment, ends_block, .. }) = scout.next(catalog)? {
            recent.push(moment);
            if place < self.place {
                continue;
            }
            let limit = scout.finishes_before.unwrap_or(recent.ago(SCOUTS_SLOW_SLICES));
            for event in events.into_iter().filter(|_| place > self.place) {
                let began = rank(&event).0;
                let is_given_up = event.pending && scout.finishes_before.is_none();
                if began >= self.horizon
                    && (began < limit || is_given_up)
                    && bytes < MAX_FORESEEN_BYTES
                {
                    bytes += sizes.measure(&event);
                    self.expected.insert(event.cursor, identity(&event));
                    self.foreseen.push(event);
                }
            }
            blocks = blocks.saturating_sub(ends_block.into());
            if ends_block && (blocks == 0 || bytes > 2 * max_bytes || scout.is_past_plan()) {
                scout.finishes_before.get_or_insert(moment.max(self.recent.ago(0)));
            }
        }
        (self.horizon, self.scouts) = (scout.finishes_before.unwrap_or(END), self.scouts + 1);
        self.has_overflowed |= bytes >= MAX_FORESEEN_BYTES;
        self.foreseen.sort_by_key(|event| std::cmp::Reverse(rank(event)));
        Ok(())
    }
}
