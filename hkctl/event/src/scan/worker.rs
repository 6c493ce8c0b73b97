//! Decodes one block on a thread of its own.
//!
//! A worker makes the events that lie wholly in its block and are soon over, which is nearly all.
//! The other fragments go to the one [`super::stream`], which has seen what came before.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread;

use hk_evidence::{Encrypted, Fault};
use rustc_hash::FxHashSet;

use crate::decode::SizeCounter;
use crate::decode::block::parse_block;
use crate::decode::call::OpenCall;
use crate::decode::focus::Focus;
use crate::decode::fragment::{Fragment, Object, Part, Sink, Subject};
use crate::decode::join::{Joiner, Key, is_unaddressed};
use crate::decode::merge::{Carryover, Merge};
use crate::index::bloom::Bloom;
use crate::index::links::{Accepted, Links};
use crate::scan::scope::Shared;
use crate::{Cursor, Event, Host, Kind};

/// The fragments in a slice. It does not depend on the search, so all streams cut alike.
const SLICE_FRAGMENTS: usize = 1024;
/// Slices are sent together once they take this much memory.
const MESSAGE_BYTES: usize = 512 * 1024;

/// Something that a worker passes on, since only the stream can join it.
#[allow(clippy::large_enum_variant, reason = "nearly all are fragments")]
pub(super) enum Piece {
    Fragment(Fragment),
    /// A call that began in this slice and is still open.
    Open(Key, Box<OpenCall>),
    /// Seals are missing after this one.
    Interruption(Cursor),
}

/// A stretch of a block. When it ends, the worker holds no open call.
#[derive(Default)]
pub(super) struct Slice {
    pub events: Vec<Event>,
    /// Roughly the memory that those hold.
    pub bytes: usize,
    /// The pieces for the stream, each with the number of events before it.
    pub pieces: Vec<(usize, Piece)>,
    /// The time of its last fragment.
    pub time: u64,
    /// The block's results, which only its last slice has.
    pub end: Option<Box<End>>,
}

pub(super) struct End {
    pub last: Option<Cursor>,
    pub carryover: Carryover,
    pub links: Option<Bloom>,
    pub faults: Vec<Fault>,
}

pub(super) enum Message {
    /// The number of the block's first seal.
    Start(Option<u64>),
    Slices(Vec<Slice>),
}

pub(super) struct Task {
    pub segments: Arc<[Encrypted]>,
    pub inherited: Carryover,
    /// Whether the events that lie wholly in the block are wanted.
    pub makes_events: bool,
    pub collects_links: bool,
    /// Whether log lines are read. This and `threads` go into the worker's [`Focus`].
    pub has_lines: bool,
    pub threads: Option<Arc<FxHashSet<u32>>>,
    /// How far the worker may get ahead of its reader.
    pub buffer_bytes: usize,
}

/// Starts a worker. It ends when the receiver is dropped.
pub(super) fn start(shared: Arc<Shared>, task: Task) -> Receiver<Message> {
    let (sender, receiver) = mpsc::sync_channel(1 + task.buffer_bytes / (2 * MESSAGE_BYTES));
    thread::spawn(move || {
        let first = task.segments.first().and_then(|segment| segment.open().ok());
        let first = first.and_then(|first| Some(first.seals().next()?.header.sequence));
        // Each worker has its own copy, or all cores would contend for one reference count.
        let host = Arc::new(Host::clone(&shared.host));
        let mut worker = Worker::new(&shared, &task, host.clone(), sender);
        worker.has_reader = worker.sender.send(Message::Start(first)).is_ok();
        let (times, sieve) = (shared.scope.times.clone(), worker.joiner.sieve.clone());
        let focus = Focus { times, sieve, has_lines: task.has_lines, threads: task.threads };
        let merge = Merge::new(host, task.inherited).with_focus(focus);
        let (merge, faults) = parse_block(&task.segments, merge, &mut worker, |it| it.has_reader);
        let links = worker.links.take().map(|links| links.finish(usize::MAX));
        let end = End { last: merge.last(), carryover: merge.carryover(), links, faults };
        worker.slice.end = Some(end.into());
        worker.end_slice();
    });
    receiver
}

struct Worker<'a> {
    shared: &'a Shared,
    makes_events: bool,
    /// The joiner, whose `ready` events become the slice's.
    joiner: Joiner,
    /// How many of those events have passed the search's filter.
    kept: usize,
    /// The threads for which the stream holds nothing, so that their calls can be joined here.
    own: FxHashSet<u32>,
    last_own: Option<u32>,
    accepted: Accepted,
    links: Option<Links>,
    slice: Slice,
    fragments: usize,
    sizes: SizeCounter,
    waiting: Vec<Slice>,
    waiting_bytes: usize,
    sender: SyncSender<Message>,
    has_reader: bool,
}

impl Sink for Worker<'_> {
    #[inline(always)]
    fn take(&mut self, fragment: Fragment) {
        self.slice.time = fragment.stamp.mono;
        let is_call = matches!(fragment.part, Part::Call(..) | Part::Passed | Part::Enter(_));
        if is_call && self.last_own == Some(fragment.stamp.tid) && self.links.is_none() {
            self.joiner.take(fragment);
        } else {
            self.route(fragment);
        }
        if self.joiner.ready.len() > self.kept {
            self.collect();
        }
        self.fragments += 1;
        if self.fragments == SLICE_FRAGMENTS {
            self.end_slice();
        }
    }

    fn interrupt(&mut self, last: Cursor, _: bool) {
        self.links.iter_mut().for_each(|links| links.is_broken = true);
        self.hand_over_open_calls();
        self.pass_on(Piece::Interruption(last));
    }
}

impl<'a> Worker<'a> {
    fn new(shared: &'a Shared, task: &Task, host: Arc<Host>, sender: SyncSender<Message>) -> Self {
        let mut joiner = Joiner::new(host);
        joiner.sieve = match task.makes_events {
            true => shared.scope.sieve.clone(),
            false => Some(Arc::new(|_| false)),
        };
        Self {
            shared,
            makes_events: task.makes_events,
            joiner,
            kept: 0,
            own: FxHashSet::default(),
            last_own: None,
            accepted: Accepted::default(),
            links: task.collects_links.then(Links::default),
            slice: Slice::default(),
            fragments: 0,
            sizes: SizeCounter::default(),
            waiting: Vec::new(),
            waiting_bytes: 0,
            sender,
            has_reader: true,
        }
    }

    #[inline(never)]
    fn route(&mut self, fragment: Fragment) {
        if let Some(links) = &mut self.links {
            links.add(&fragment);
        }
        match self.is_local(&fragment) {
            true => self.joiner.take(fragment),
            false => self.pass_on(Piece::Fragment(fragment)),
        }
    }

    /// Whether the worker can join the fragment. If not, it first hands the stream the open call.
    #[inline]
    fn is_local(&mut self, Fragment { stamp, part }: &Fragment) -> bool {
        let tid = stamp.tid;
        match part {
            // The stream knows which logs have an unfinished line, and what each tool was given.
            Part::Exit { object: Some(Object::File(_)), .. }
                if self.joiner.call_of(tid).is_some_and(OpenCall::starts_file) =>
            {
                self.hand_over(tid);
                self.own.insert(tid);
                false
            }
            Part::Subject(Subject::Argv { .. }) | Part::Submit { .. } | Part::KernelExec(_) => {
                self.hand_over(tid);
                false
            }
            Part::Nothing => true,
            Part::Call(..)
            | Part::Passed
            | Part::Exit { .. }
            | Part::Query(..)
            | Part::Denied(..)
            | Part::Ended { .. } => self.is_own(tid) || !self.own.insert(tid),
            Part::Enter(_) | Part::Subject(_) => self.is_own(tid),
            &Part::Renumbered { old_tid } => {
                [tid, old_tid].into_iter().for_each(|tid| self.hand_over(tid));
                false
            }
            Part::Whole(event) if event.kind == Kind::App => {
                if is_unaddressed(event) {
                    self.hand_over(tid);
                }
                false
            }
            Part::Whole(event) => {
                self.accepted.observe(part);
                event.kind != Kind::Auth
            }
            Part::Network { .. } => self.accepted.observe(part),
            Part::SubmitName { .. }
            | Part::Lookup { .. }
            | Part::OfLookup { .. }
            | Part::Complete { .. } => false,
        }
    }

    #[inline]
    fn is_own(&mut self, tid: u32) -> bool {
        if self.last_own != Some(tid) {
            self.last_own = self.own.get(&tid).copied();
        }
        self.last_own.is_some()
    }

    fn collect(&mut self) {
        let events = &mut self.joiner.ready;
        while let Some(event) = events.get_mut(self.kept) {
            if self.makes_events && self.shared.keeps_unnamed(event) {
                self.slice.bytes += self.sizes.measure(event);
                self.kept += 1;
            } else {
                events[self.kept..].rotate_left(1);
                events.truncate(events.len() - 1);
            }
        }
    }

    #[inline]
    fn pass_on(&mut self, piece: Piece) {
        self.waiting_bytes += 2 * size_of::<Piece>();
        self.slice.pieces.push((self.kept, piece));
    }

    fn hand_over(&mut self, tid: u32) {
        self.own.remove(&tid);
        self.last_own = None;
        for key in [Key::Thread(tid), Key::Early(tid)] {
            if let Some(call) = self.joiner.release(key) {
                self.pass_on(Piece::Open(key, call));
            }
        }
    }

    fn hand_over_open_calls(&mut self) {
        for key in Vec::from_iter(self.joiner.open_calls().map(|(key, _)| key)) {
            if let Key::Thread(tid) | Key::Early(tid) = key {
                self.hand_over(tid);
            }
        }
    }

    fn end_slice(&mut self) {
        self.hand_over_open_calls();
        // Leave spare capacity, since the stream appends its own events.
        let kept = std::mem::take(&mut self.kept);
        if kept > 0 {
            let next = Vec::with_capacity(kept + kept / 4);
            self.slice.events = std::mem::replace(&mut self.joiner.ready, next);
        }
        let pieces = Vec::with_capacity(self.slice.pieces.len() + 16);
        let next = Slice { pieces, time: self.slice.time, ..Slice::default() };
        let is_last = self.slice.end.is_some();
        self.waiting_bytes += self.slice.bytes;
        self.waiting.push(std::mem::replace(&mut self.slice, next));
        self.fragments = 0;
        if is_last || self.waiting_bytes >= MESSAGE_BYTES {
            self.waiting_bytes = 0;
            let message = Message::Slices(std::mem::take(&mut self.waiting));
            self.has_reader = self.sender.send(message).is_ok();
        }
    }
}
