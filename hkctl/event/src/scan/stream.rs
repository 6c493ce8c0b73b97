//! Puts the workers' output in block order, and joins the events that span several slices.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::Receiver;

use anyhow::{Context, Result, bail};
use hk_evidence::{Encrypted, Position};
use rustc_hash::FxHashSet;

use crate::decode::SizeCounter;
use crate::decode::call::OpenCall;
use crate::decode::fragment::{Fragment, Part, Step};
use crate::decode::join::{Joiner, Key};
use crate::decode::merge::Carryover;
use crate::index::links::Link;
use crate::scan::catalog::Catalog;
use crate::scan::plan::{Plan, has_pid};
use crate::scan::scope::{Moment, Shared};
use crate::scan::worker::{self, End, Message, Piece, Slice, Task};
use crate::{Cursor, Event, Kind, Operation, parallel};

/// With no index, calls' results are sought past the searched time in as many bytes as that time
/// has, but in at least this many.
const MIN_LOOKAHEAD_BYTES: u64 = 4 << 20;
/// Linux has no more thread ids than this.
const THREAD_IDS: usize = 1 << 22;

/// The events that one slice completed.
pub(super) struct Output {
    pub events: Vec<Event>,
    /// Roughly the memory that those hold.
    pub bytes: usize,
    /// The index of the first event that the stream joined itself. Those may have begun long ago.
    pub joined_from: usize,
    /// The numbers of the block and of its slice, which are the same in every stream.
    pub place: (usize, usize),
    /// A lower bound on the start of every event that is not open yet.
    pub moment: Moment,
    pub ends_block: bool,
}

/// What an event is known by before it is complete: its moment, its thread and its kind.
pub(super) type Identity = (Moment, u32, Kind);

/// An event that may be wanted, and waits for a later fragment.
pub(super) struct Open {
    pub moment: Moment,
    /// Where its generation starts.
    pub position: u64,
    tid: u32,
    kind: Kind,
    link: Link,
    peer: Option<Link>,
    pid: Option<u32>,
}

struct Job {
    segments: Arc<[Encrypted]>,
    /// The carryover that the worker was given. It was a guess, since earlier blocks were unread.
    inherited: Carryover,
    messages: Receiver<Message>,
}

pub(super) struct Stream {
    shared: Arc<Shared>,
    plan: Arc<Plan>,
    /// Whether this is a scout, which wants only the events that it joins itself.
    is_scout: bool,
    /// If this is set, the stream reads on only to finish the events that began before it.
    pub finishes_before: Option<Moment>,
    /// Open events that scouts have brought, for which the stream need not read on.
    pub foreseen: FxHashSet<Identity>,
    /// How many of the plan's blocks have been read.
    planned: usize,
    /// The block that is being read or was read last, and how many of its slices have been.
    place: Option<(usize, usize)>,
    current: Option<(Job, std::vec::IntoIter<Slice>)>,
    ahead: BTreeMap<usize, Job>,
    /// How many workers may run, and how many events the present block has given.
    depth: usize,
    yielded: usize,
    position: Position,
    joiner: Joiner,
    inherited: Carryover,
    last: Option<Cursor>,
    /// A bit for each thread that has made a call since blocks were last skipped.
    seen: Option<Vec<u64>>,
    lookahead_bytes: u64,
    is_over: bool,
    /// The bytes of the plan's blocks that have been read.
    pub done_bytes: u64,
}

impl Stream {
    pub fn new(shared: Arc<Shared>, plan: Arc<Plan>, bytes: u64) -> Self {
        let mut joiner = Joiner::new(shared.host.clone());
        joiner.sieve = shared.scope.sieve.clone();
        Self {
            depth: shared.scope.workers.min(2),
            shared,
            plan,
            is_scout: false,
            finishes_before: None,
            foreseen: FxHashSet::default(),
            planned: 0,
            place: None,
            current: None,
            ahead: BTreeMap::new(),
            yielded: 0,
            position: Position::default(),
            joiner,
            inherited: Carryover::default(),
            last: None,
            seen: None,
            lookahead_bytes: bytes.max(MIN_LOOKAHEAD_BYTES),
            is_over: false,
            done_bytes: 0,
        }
    }

    /// A stream that runs ahead of this one, from the block that has `position`.
    pub fn scout(&self, catalog: &Catalog, position: u64) -> Self {
        let is_before = |&number: &usize| catalog.blocks.all[number].end <= position;
        let mut scout = Self::new(self.shared.clone(), self.plan.clone(), self.lookahead_bytes);
        (scout.is_scout, scout.planned) = (true, self.plan.numbers.partition_point(is_before));
        scout.joiner.network = self.joiner.network.names_only();
        scout
    }

    pub fn open(&self) -> impl Iterator<Item = Open> {
        let scope = &self.shared.scope;
        let is_wanted = move |kind, time, pid: Option<u32>| {
            scope.times.contains(&time)
                && (scope.kinds.is_empty() || scope.kinds.contains(&kind))
                && (scope.pids.is_empty() || pid.is_some_and(|pid| scope.pids.contains(&pid)))
        };
        let calls = self.joiner.open_calls().filter_map(move |(key, call)| {
            let (stamp, pid) = (&call.stamp, call.stamp.process.as_ref().map(|it| it.pid));
            let link = match key {
                Key::Thread(tid) => Link::Thread(tid),
                Key::Operation(request) => Link::Operation(request),
                Key::Early(_) => return None,
            };
            let kind = if call.is_kernels { Kind::System } else { Kind::Syscall };
            (is_wanted(kind, stamp.time(), pid) && self.joiner.passes(call, true)).then(|| Open {
                moment: (stamp.cursor.boot, stamp.mono),
                position: stamp.cursor.resume,
                tid: stamp.tid,
                kind,
                link,
                peer: Link::peer_behind(call.request.object.as_ref()),
                // An io_uring completion has no process, so it may be in any block.
                pid: pid.filter(|_| call.op.is_none()),
            })
        });
        let connections =
            self.joiner.network.unfinished().filter_map(move |(inode, _, waiting)| {
                let Event { boot, mono, time, cursor, tid, .. } = waiting.event;
                is_wanted(Kind::Net, time, waiting.event.pid()).then_some(Open {
                    moment: (boot, mono),
                    position: cursor.resume,
                    tid,
                    kind: Kind::Net,
                    link: Link::Socket(inode),
                    peer: None,
                    pid: None,
                })
            });
        calls.chain(connections)
    }

    pub fn next(&mut self, catalog: &mut Catalog) -> Result<Option<Output>> {
        loop {
            let Some((job, slices)) = &mut self.current else {
                let upcoming = if self.is_over { Vec::new() } else { self.upcoming(catalog) };
                match upcoming.first() {
                    None => return Ok(None),
                    Some(&number) if !self.may_read(catalog, number) => {
                        return Ok(Some(self.give_up()));
                    }
                    Some(_) => self.begin(catalog, &upcoming)?,
                }
                continue;
            };
            match slices.next() {
                Some(slice) => return Ok(Some(self.join(catalog, slice))),
                None => match job.messages.recv() {
                    Ok(Message::Slices(more)) => *slices = more.into_iter(),
                    _ => bail!("a worker has failed"),
                },
            }
        }
    }

    /// The next block, and a guess at those after it.
    fn upcoming(&self, catalog: &mut Catalog) -> Vec<usize> {
        let follows_plan = self.finishes_before.is_none() || self.plan.is_closed;
        let planned = if follows_plan { &self.plan.numbers[self.planned..] } else { &[] };
        let mut numbers = Vec::new();
        if let Some((last, _)) = self.place.filter(|_| !self.plan.is_closed) {
            let gap = last + 1..planned.first().copied().unwrap_or(catalog.blocks.all.len());
            let is_early = |open: &Open| {
                self.finishes_before.is_none_or(|end| open.moment < end)
                    && !self.foreseen.contains(&(open.moment, open.tid, open.kind))
            };
            let mut open =
                Vec::from_iter(self.open().take_while(|_| !gap.is_empty()).filter(is_early));
            for number in gap {
                let block = catalog.blocks.all[number];
                open.retain(|open| open.moment.0 == block.boot);
                if open.is_empty() || numbers.len() == self.depth {
                    break;
                }
                let is_needed = match catalog.links(number) {
                    Some(changed) => {
                        let (count, has) = (open.len(), |link: Link| changed.may_hold(link.hash()));
                        open.retain(|open| !has(open.link));
                        open.len() < count || open.iter().any(|open| open.peer.is_some_and(has))
                    }
                    None => open.iter().any(|open| open.pid.is_none_or(|pid| has_pid(&block, pid))),
                };
                numbers.extend((is_needed || catalog.ends_run(number)).then_some(number));
            }
        }
        numbers.extend(planned.iter().take(self.depth - numbers.len()));
        numbers
    }

    fn may_read(&mut self, catalog: &Catalog, number: usize) -> bool {
        if self.plan.numbers.last().is_some_and(|&last| number <= last)
            || catalog.is_indexed(number)
        {
            return true;
        }
        let left = self.lookahead_bytes;
        self.lookahead_bytes = left.saturating_sub(catalog.blocks.all[number].bytes());
        left > 0
    }

    /// Stops reading, and returns the events that are still open as pending.
    fn give_up(&mut self) -> Output {
        self.is_over = true;
        self.interrupt(true);
        for event in &mut self.joiner.ready {
            event.pending = true;
            event.call.iter_mut().for_each(|call| call.pending = true);
        }
        let (mut events, place, moment) = (Vec::new(), (usize::MAX, 0), (u64::MAX, 0));
        let bytes = self.take_ready(&mut events);
        Output { events, bytes, joined_from: 0, place, moment, ends_block: true }
    }

    fn interrupt(&mut self, ends_boot: bool) {
        self.last.into_iter().for_each(|last| self.joiner.abandon_all(last, ends_boot));
        self.seen = None;
        if ends_boot {
            (self.last, self.inherited) = Default::default();
        }
    }

    fn begin(&mut self, catalog: &mut Catalog, upcoming: &[usize]) -> Result<()> {
        let number = upcoming[0];
        let is_adjacent = self.skip_to(catalog, number);
        self.ahead.retain(|&ahead, _| ahead >= number);
        for &number in upcoming {
            let inherited = self.carryover_for(catalog, number);
            let segments = match self.ahead.get(&number) {
                Some(job) if job.inherited == inherited => continue,
                Some(job) => job.segments.clone(),
                None => catalog.blocks.read(number, &mut self.position)?.into(),
            };
            let job = self.start(catalog, number, segments, inherited);
            self.ahead.insert(number, job);
        }
        let mut job = self.ahead.remove(&number).context("a block has no worker")?;
        let Ok(Message::Start(first)) = job.messages.recv() else { bail!("a worker has failed") };
        match self.last.map(|last| last.sequence) {
            Some(last) if first.is_some_and(|first| first <= last) => {
                let inherited = Carryover { sequence: Some(last), ..job.inherited };
                job = self.start(catalog, number, job.segments, inherited);
                job.messages.recv().context("a worker has failed")?;
            }
            Some(last) if is_adjacent && first.is_none_or(|first| first - 1 != last) => {
                self.interrupt(false);
            }
            _ => {}
        }
        self.current = Some((job, Vec::new().into_iter()));
        (self.place, self.yielded) = (Some((number, 0)), 0);
        Ok(())
    }

    /// Updates the state for the skipped blocks before `number`. Returns true if none is skipped.
    fn skip_to(&mut self, catalog: &Catalog, number: usize) -> bool {
        let all = &catalog.blocks.all;
        let from = self.place.map(|(last, _)| last + 1);
        if from == Some(number) {
            return true;
        }
        if self.last.is_some_and(|last| last.boot != all[number].boot) {
            self.interrupt(true);
        }
        // A closed plan has every block that a matching call needs, unless it began before the first.
        let skipped = match from {
            _ if !self.plan.is_closed => from.unwrap_or(0)..number,
            None => self.plan.first.saturating_sub(1)..number,
            Some(from) => from..number,
        };
        let is_cut_off = from.is_none() && self.plan.first > 0;
        let last_break = skipped.clone().rfind(|&skipped| catalog.ends_run(skipped));
        if last_break.is_some() {
            self.interrupt(false);
        }
        let is_midway = match self.plan.is_closed {
            true => is_cut_off && last_break.is_none(),
            false => !skipped.is_empty() && !catalog.ends_run(number - 1),
        };
        if is_midway {
            self.seen = Some(vec![0; THREAD_IDS / 64]);
        }
        false
    }

    fn carryover_for(&self, catalog: &Catalog, number: usize) -> Carryover {
        let block = &catalog.blocks.all[number];
        match self.last.is_some_and(|last| last.boot == block.boot) {
            true if block.summary.untimed => self.inherited.clone(),
            true => Carryover { wall_offset: 0, ..self.inherited.clone() },
            false => Carryover::default(),
        }
    }

    fn start(
        &self,
        catalog: &mut Catalog,
        number: usize,
        segments: Arc<[Encrypted]>,
        inherited: Carryover,
    ) -> Job {
        let collects_links = self.finishes_before.is_some() && catalog.links(number).is_none();
        let only_finishes = !self.plan.is_closed
            && (self.finishes_before.is_some() || self.plan.numbers.last() < Some(&number));
        let task = Task {
            segments: segments.clone(),
            inherited: inherited.clone(),
            makes_events: !self.is_scout && self.plan.numbers.binary_search(&number).is_ok(),
            collects_links,
            has_lines: collects_links || !self.is_scout,
            threads: (only_finishes && !collects_links).then(|| self.awaited_threads()).flatten(),
            buffer_bytes: self.shared.scope.buffer_bytes / 2,
        };
        Job { segments, inherited, messages: worker::start(self.shared.clone(), task) }
    }

    /// The threads that have an open call, or `None` during an exec, which can change a thread's
    /// id.
    fn awaited_threads(&self) -> Option<Arc<FxHashSet<u32>>> {
        let thread = |(key, call): (Key, &OpenCall)| match key {
            _ if call.outline(false).operation() == Some(Operation::Exec) => None,
            Key::Thread(tid) | Key::Early(tid) => Some(tid),
            Key::Operation(_) => Some(call.stamp.tid),
        };
        self.joiner.open_calls().map(thread).collect::<Option<_>>().map(Arc::new)
    }

    /// Whether it has read all that it must, and reads on only to finish what is open.
    pub fn is_past_plan(&self) -> bool {
        self.planned == self.plan.numbers.len()
    }

    fn join(
        &mut self,
        catalog: &mut Catalog,
        Slice { mut events, bytes, pieces, time, end }: Slice,
    ) -> Output {
        let mut named = 0;
        for (before, piece) in pieces {
            match piece {
                Piece::Fragment(fragment) => {
                    // Only DNS changes an address's name, so name the earlier events first.
                    if matches!(&fragment.part, Part::Network { step, .. } if matches!(**step, Step::Dns { .. }))
                    {
                        self.name(&mut events[std::mem::replace(&mut named, before)..before]);
                    }
                    if !self.began_unread(&fragment) {
                        self.joiner.take(fragment);
                    }
                }
                Piece::Open(key, call) => self.joiner.hold(key, call),
                Piece::Interruption(last) => {
                    self.last = Some(last);
                    self.interrupt(false);
                }
            }
        }
        self.name(&mut events[named..]);
        if self.shared.scope.keep_needs_names {
            events.retain_mut(|event| self.shared.keeps_named(event));
        }
        let (number, slices) = self.place.unwrap_or_default();
        self.place = Some((number, slices + 1));
        self.yielded += events.len();
        let (joined_from, ends_block) = (events.len(), end.is_some());
        end.into_iter().for_each(|end| self.end_block(catalog, number, *end));
        let bytes = bytes + self.take_ready(&mut events);
        let moment = (catalog.blocks.all[number].boot, time);
        Output { events, bytes, joined_from, place: (number, slices), moment, ends_block }
    }

    fn name(&self, events: &mut [Event]) {
        if self.joiner.network.has_names() {
            events.iter_mut().for_each(|event| self.joiner.network.name_remote(event));
        }
    }

    /// Whether this is the exit of a call whose entry lies in a block that was passed over. It would
    /// otherwise show as a call with no arguments, at a time when none was made.
    #[inline]
    fn began_unread(&mut self, Fragment { stamp, part }: &Fragment) -> bool {
        let Some(seen) = &mut self.seen else { return false };
        let is_call = matches!(
            part,
            Part::Enter(_)
                | Part::Call(..)
                | Part::Passed
                | Part::Query(..)
                | Part::KernelExec(_)
                | Part::Exit { .. }
        );
        let (word, bit) = (&mut seen[stamp.tid as usize % THREAD_IDS / 64], 1 << (stamp.tid % 64));
        let is_first = *word & bit == 0;
        *word |= if is_call { bit } else { 0 };
        let is_orphan = is_first
            && matches!(part, Part::Exit { .. })
            && self.joiner.call_of(stamp.tid).is_none();
        if is_orphan {
            self.joiner.release(Key::Early(stamp.tid));
        }
        is_orphan
    }

    /// Appends the events that the stream has joined itself, and returns their size in memory.
    fn take_ready(&mut self, events: &mut Vec<Event>) -> usize {
        let (ready, mut sizes) = (&mut self.joiner.ready, SizeCounter::default());
        ready.retain_mut(|event| self.shared.keeps(event));
        let bytes = ready.iter().map(|event| sizes.measure(event)).sum();
        events.append(ready);
        bytes
    }

    fn end_block(&mut self, catalog: &mut Catalog, number: usize, end: End) {
        let End { last, carryover, links, faults } = end;
        faults.into_iter().for_each(|fault| catalog.blocks.report(fault));
        links.into_iter().for_each(|links| catalog.learn_links(number, links));
        (self.current, self.last, self.inherited) = (None, last.or(self.last), carryover);
        let all = &catalog.blocks.all;
        if catalog.ends_run(number) {
            self.interrupt(all.get(number + 1).is_none_or(|next| next.boot != all[number].boot));
        }
        if self.plan.numbers.get(self.planned) == Some(&number) {
            self.planned += 1;
            self.done_bytes += all[number].bytes();
        }
        // A worker that makes many events mostly waits for its reader, and holds memory meanwhile.
        let scope = &self.shared.scope;
        self.depth = match self.yielded {
            0 => (2 * self.depth).min(parallel::cores() + 1),
            few if few * size_of::<Event>() < scope.buffer_bytes / 2 => scope.workers,
            _ => scope.workers.min(2),
        };
    }
}
