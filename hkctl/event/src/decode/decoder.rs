//! Merges the lanes by time, and feeds the joiner.
//!
//! A thread that moves between CPUs leaves fragments in several lanes, whose seals reach the store
//! in any order. Only the start of a generation proves that every lane has been sealed, so seals
//! wait here until then, unless the caller cannot wait.

use std::collections::VecDeque;
use std::sync::Arc;

use hk_abi::MAX_CPUS;
use hk_abi::seal::{self, Seals};

use crate::decode::describe::Context;
use crate::decode::doubt::Doubts;
use crate::decode::join::Joiner;
use crate::decode::lane::{Lane, Seal};
use crate::{Cursor, Event, Host, Origin};

/// More than an honest generation, whose size grows with the number of lanes.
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

/// Yields events in the order in which they were completed.
pub(crate) struct Decoder {
    context: Context,
    incoming: VecDeque<Seal>,
    /// The notes, and then each CPU.
    lanes: Vec<Lane>,
    waiting_bytes: usize,
    /// Fragments before this time may be joined.
    limit: u64,
    /// The last seal that a lane was given, and its generation.
    last: Option<(Cursor, u32)>,
    /// When the newest of those seals was made.
    sealed: u64,
    /// The time of the last fragment that was joined.
    pub now: u64,
    /// The generations that are left out hold nothing of the processes that matter.
    skips_processes: bool,
    ending: bool,
    pub joiner: Joiner,
    pub doubts: Doubts,
}

impl Decoder {
    pub fn new(host: Arc<Host>, skips_processes: bool) -> Self {
        Self {
            joiner: Joiner::new(host.clone()),
            context: Context { host, wall_offset: 0 },
            incoming: VecDeque::new(),
            lanes: Vec::new(),
            waiting_bytes: 0,
            limit: 0,
            last: None,
            sealed: 0,
            now: 0,
            skips_processes,
            ending: false,
            doubts: Doubts::default(),
        }
    }

    pub fn host(&self) -> &Arc<Host> {
        &self.context.host
    }

    pub fn push(&mut self, Batch { boot, resume, verified, seals }: Batch<'_>) {
        self.limit = 0;
        self.incoming.extend(Seals::new(seals).map(|seal::Seal { header, bytes }| Seal {
            header,
            bytes: bytes.to_vec(),
            boot,
            resume,
            verified,
        }));
    }

    /// Goes on without the generation's end, up to `margin` nanoseconds before the last seal.
    pub fn catch_up(&mut self, margin: u64) {
        self.limit = self.sealed.saturating_add(1).saturating_sub(margin);
    }

    /// No more will be pushed.
    pub fn end(&mut self) {
        self.ending = true;
    }

    /// No event that is still to come has a lower cursor. `None` if no record waits.
    pub fn frontier(&self) -> Option<Cursor> {
        let heads = self.lanes.iter().filter_map(|lane| Some(lane.head.as_ref()?.stamp.cursor));
        let unread = self.lanes.iter().filter_map(Lane::unread);
        let ready = self.joiner.ready.iter().map(|event| event.cursor);
        heads.chain(unread).chain(ready).chain(self.incoming.front().map(|s| s.cursor(0))).min()
    }

    /// `None` when it needs more seals.
    #[inline]
    pub fn next(&mut self) -> Option<Event> {
        loop {
            if let Some(mut event) = self.joiner.ready.pop_front() {
                self.doubts.learn(&event);
                self.doubts.mark(&mut event);
                return Some(event);
            }
            if !(self.join_earliest() || self.admit()) {
                return None;
            }
        }
    }

    #[inline]
    fn join_earliest(&mut self) -> bool {
        if self.limit == 0 {
            return false;
        }
        let mut earliest = None;
        let mut time = self.limit;
        for lane in &mut self.lanes {
            lane.fill(&self.context);
            if let Some(head) = lane.head.as_ref().filter(|head| head.stamp.mono < time) {
                time = head.stamp.mono;
                earliest = Some(lane);
            }
        }
        let Some(fragment) = earliest.and_then(|lane| lane.head.take()) else { return false };
        self.now = time;
        self.joiner.take(fragment);
        true
    }

    /// Gives the next seal to its lane, or first does what must come before that.
    fn admit(&mut self) -> bool {
        let next = self.incoming.front().map(|seal| (seal.cursor(0), seal.header));
        let Some((cursor, header)) = next else {
            return self.ending && (self.drain() || self.abandon_calls(true));
        };
        let (same_boot, same_generation, follows) = match self.last {
            Some((last, generation)) if last.boot == cursor.boot => {
                if cursor.sequence <= last.sequence {
                    // A daemon that restarted may store a seal again.
                    return self.incoming.pop_front().is_some();
                }
                (true, generation == header.generation, cursor.sequence - 1 == last.sequence)
            }
            _ => (false, false, false),
        };
        if same_boot && self.context.wall_offset == 0 {
            self.context.wall_offset = header.wall_offset;
        }
        let continues = same_generation && follows;
        let most = MAX_WAITING_BYTES + self.lanes.len() * MAX_WAITING_BYTES_A_LANE;
        if (!continues || self.waiting_bytes > most) && self.drain() {
            return true;
        }
        if !continues {
            self.lanes.iter_mut().for_each(Lane::forget_descriptions);
        }
        if !(follows || (same_boot && !same_generation && self.skips_processes)) {
            self.abandon_calls(!same_boot);
        }
        if !same_boot {
            self.lanes.clear();
            (self.context.wall_offset, self.now, self.sealed) = (header.wall_offset, 0, 0);
        }
        (self.last, self.limit) = (Some((cursor, header.generation)), 0);
        self.sealed = self.sealed.max(header.sealed);
        self.waiting_bytes += seal::stored_bytes(header.len as usize) + size_of::<Seal>();
        let is_note = header.origin != Origin::Linux as u8;
        let index = if is_note { 0 } else { 1 + usize::from(header.lane).min(MAX_CPUS) };
        if self.lanes.len() <= index {
            self.lanes.resize_with(index + 1, Lane::default);
        }
        self.incoming.pop_front().map(|seal| self.lanes[index].push(seal)).is_some()
    }

    /// Lets every waiting fragment be joined. False once none waits.
    fn drain(&mut self) -> bool {
        self.waiting_bytes = 0;
        std::mem::replace(&mut self.limit, u64::MAX) != u64::MAX
    }

    fn abandon_calls(&mut self, ends_boot: bool) -> bool {
        let Some((last, _)) = self.last else { return false };
        self.joiner.abandon_all(Cursor { offset: seal::MAX_BYTES as u32, ..last }, ends_boot);
        !self.joiner.ready.is_empty()
    }
}
