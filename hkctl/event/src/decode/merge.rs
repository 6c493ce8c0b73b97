//! Merges the lanes by time.
//!
//! A thread that moves between CPUs leaves fragments in several lanes, whose seals reach the store
//! in any order. Only the start of a generation proves that every lane has been sealed, so seals
//! wait here until then, unless the caller cannot wait.

use std::collections::VecDeque;
use std::sync::Arc;

use hk_abi::MAX_CPUS;
use hk_abi::seal::{self, Seals};
use hk_evidence::Segment;

use crate::decode::describe::Context;
use crate::decode::focus::Focus;
use crate::decode::fragment::Sink;
use crate::decode::lane::{Lane, Overlap, Run, Seal};
use crate::{Cursor, Host, Origin};

/// The most bytes that may wait. An honest generation has fewer, but grows with the number of
/// lanes.
const MAX_WAITING_BYTES: usize = 16 << 20;
const MAX_WAITING_BYTES_A_LANE: usize = 1 << 20;

/// The seals of one segment.
#[derive(Clone, Copy)]
pub struct Batch<'a> {
    pub boot: u64,
    /// Where in the store the first segment of this generation is.
    pub resume: u64,
    pub verified: bool,
    pub seals: &'a [u8],
}

impl<'a> From<&'a Segment> for Batch<'a> {
    fn from(Segment { header, verified, run }: &'a Segment) -> Self {
        let (boot, resume) = (header.boot, header.generation_position);
        Self { boot, resume, verified: *verified, seals: run }
    }
}

/// The state that parsing a generation needs from the earlier ones of its boot.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct Carryover {
    pub overlaps: Vec<(usize, Overlap)>,
    pub wall_offset: i64,
    /// The seals up to this one have been read.
    pub sequence: Option<u64>,
}

pub(crate) struct Merge {
    context: Context,
    incoming: VecDeque<Seal>,
    /// The lane of the notes, and then one for each CPU.
    lanes: Vec<Lane>,
    /// The time of each lane's head. It is empty while a lane may have a seal that it has not begun.
    times: Vec<u64>,
    waiting_bytes: usize,
    /// Fragments before this time may go to the sink.
    limit: u64,
    /// The last seal that a lane was given, and its generation.
    last: Option<(Cursor, u32)>,
    /// When the newest of those seals was made.
    sealed: u64,
    /// The time of the last fragment that went to the sink.
    pub now: u64,
    inherited: Carryover,
    ending: bool,
}

impl Default for Merge {
    fn default() -> Self {
        Self::new(Arc::default(), Carryover::default())
    }
}

impl Merge {
    pub fn new(host: Arc<Host>, inherited: Carryover) -> Self {
        Self {
            context: Context { host, wall_offset: 0, focus: Focus::default() },
            incoming: VecDeque::new(),
            lanes: Vec::new(),
            times: Vec::new(),
            waiting_bytes: 0,
            limit: 0,
            last: None,
            sealed: 0,
            now: 0,
            inherited,
            ending: false,
        }
    }

    pub fn with_focus(mut self, focus: Focus) -> Self {
        self.context.focus = focus;
        self
    }

    pub fn host(&self) -> &Arc<Host> {
        &self.context.host
    }

    pub fn push(&mut self, batch: Batch<'_>) {
        self.push_some(batch, |_| true);
    }

    /// Adds only the notes of a segment, and not Linux's seals.
    pub fn push_notes(&mut self, batch: Batch<'_>) {
        self.push_some(batch, |seal| seal.header.origin != Origin::Linux as u8);
    }

    fn push_some(&mut self, batch: Batch<'_>, is_wanted: impl FnMut(&seal::Seal<'_>) -> bool) {
        let Batch { boot, resume, verified, seals } = batch;
        self.limit = 0;
        self.incoming.extend(Seals::new(seals).filter(is_wanted).map(
            |seal::Seal { header, bytes }| Seal {
                header,
                bytes: bytes.to_vec(),
                boot,
                resume,
                verified,
            },
        ));
    }

    /// Releases fragments up to `margin` nanoseconds before the last seal, without waiting for the
    /// generation's end.
    pub fn catch_up(&mut self, margin: u64) {
        self.limit = self.sealed.saturating_add(1).saturating_sub(margin);
    }

    /// Marks the end of the input.
    pub fn end(&mut self) {
        self.ending = true;
    }

    /// The last seal that a lane was given.
    pub fn last(&self) -> Option<Cursor> {
        self.last.map(|(cursor, _)| cursor)
    }

    /// The state that the next generation needs. Call this once all has been read.
    pub fn carryover(&self) -> Carryover {
        let overlaps = self.lanes.iter().enumerate().filter_map(|(n, it)| Some((n, it.overlap()?)));
        let wall_offset = self.context.wall_offset;
        match self.last {
            Some(_) => Carryover { overlaps: overlaps.collect(), wall_offset, sequence: None },
            None => Carryover { sequence: None, ..self.inherited.clone() },
        }
    }

    /// A lower bound on the cursors of the fragments to come, or `None` if no record waits.
    pub fn frontier(&self) -> Option<Cursor> {
        let heads = self.lanes.iter().filter_map(|lane| Some(lane.head.as_ref()?.stamp.cursor));
        let unread = self.lanes.iter().filter_map(Lane::unread);
        heads.chain(unread).chain(self.incoming.front().map(|seal| seal.cursor(0))).min()
    }

    /// Gives the sink a few fragments, or none. Returns false when it needs more seals.
    #[inline]
    pub fn advance(&mut self, sink: &mut impl Sink) -> bool {
        self.give_earliest(sink) || self.admit(sink)
    }

    #[inline]
    fn give_earliest(&mut self, sink: &mut impl Sink) -> bool {
        if self.limit == 0 {
            return false;
        }
        if self.times.is_empty() {
            let mut run = Run::new(&mut *sink, 0);
            self.times
                .extend(self.lanes.iter_mut().map(|lane| lane.advance(&self.context, &mut run)));
        }
        let (mut earliest, mut time, mut next_time) = (usize::MAX, self.limit, self.limit);
        for (index, &head) in self.times.iter().enumerate() {
            next_time = next_time.min(head.max(time));
            if head < time {
                (earliest, time) = (index, head);
            }
        }
        let Some(lane) = self.lanes.get_mut(earliest) else { return false };
        if let Some(fragment) = lane.head.take() {
            sink.take(fragment);
        }
        let mut run = Run::new(sink, next_time);
        self.times[earliest] = lane.advance(&self.context, &mut run);
        self.now = run.last_time.unwrap_or(time);
        true
    }

    /// Gives the next seal to its lane, after draining the lanes if a generation ends there.
    fn admit(&mut self, sink: &mut impl Sink) -> bool {
        let next = self.incoming.front().map(|seal| (seal.cursor(0), seal.header));
        let Some((cursor, header)) = next else { return self.ending && self.drain() };
        let last = self.last.filter(|(last, _)| last.boot == cursor.boot);
        let read = last.map(|(last, _)| last.sequence).or(self.inherited.sequence);
        if read.is_some_and(|read| cursor.sequence <= read) {
            // A daemon that restarted may store a seal again.
            return self.incoming.pop_front().is_some();
        }
        let follows = last.is_some_and(|(last, _)| cursor.sequence - 1 == last.sequence);
        let continues = follows && last.is_some_and(|(_, old)| old == header.generation);
        if last.is_some() && self.context.wall_offset == 0 {
            self.context.wall_offset = header.wall_offset;
        }
        let most = MAX_WAITING_BYTES + self.lanes.len() * MAX_WAITING_BYTES_A_LANE;
        if (!continues || self.waiting_bytes > most) && self.drain() {
            return true;
        }
        if !continues {
            self.lanes.iter_mut().for_each(Lane::forget_descriptions);
        }
        if let Some((before, _)) = self.last.filter(|_| !follows) {
            sink.interrupt(before, last.is_none());
        }
        if last.is_none() {
            self.start_boot(header.wall_offset);
        }
        (self.last, self.limit) = (Some((cursor, header.generation)), 0);
        self.sealed = self.sealed.max(header.sealed);
        self.waiting_bytes += seal::stored_bytes(header.len as usize) + size_of::<Seal>();
        let is_note = header.origin != Origin::Linux as u8;
        let index = if is_note { 0 } else { 1 + usize::from(header.lane).min(MAX_CPUS) };
        self.times.clear();
        self.incoming.pop_front().map(|seal| self.lane(index).push(seal)).is_some()
    }

    fn start_boot(&mut self, claimed: i64) {
        let Carryover { overlaps, wall_offset, .. } = std::mem::take(&mut self.inherited);
        self.lanes.clear();
        overlaps.into_iter().for_each(|(index, overlap)| *self.lane(index) = Lane::after(overlap));
        self.context.wall_offset = if wall_offset == 0 { claimed } else { wall_offset };
        (self.now, self.sealed) = (0, 0);
    }

    fn lane(&mut self, index: usize) -> &mut Lane {
        if self.lanes.len() <= index {
            self.lanes.resize_with(index + 1, Lane::default);
        }
        &mut self.lanes[index]
    }

    /// Lets every waiting fragment go to the sink. Returns false if that was already allowed.
    fn drain(&mut self) -> bool {
        self.waiting_bytes = 0;
        std::mem::replace(&mut self.limit, u64::MAX) != u64::MAX
    }
}
