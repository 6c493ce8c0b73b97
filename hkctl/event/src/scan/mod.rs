//! Reads the part of a log that a search needs, on all cores.
//!
//! ```text
//! shelf ──→ workers, a block each ──→ stream ──→ order ──→ merge of hosts
//!   └─ index
//! ```

mod order;
mod shelf;
mod stream;
mod worker;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use hk_evidence::{Blocks, Log};

use self::order::Order;
pub(crate) use self::shelf::Shelf;
use self::stream::Stream;
pub(crate) use self::worker::parse_block;
use crate::decode::doubt::Doubts;
use crate::decode::{Sieve, read};
use crate::index::Clause;
use crate::search::Filter;
use crate::{Event, Host, Kind, parallel};

/// So many events and their text fit in a core's cache.
const BATCH_EVENTS: usize = 1024;

/// A boot, and the time since.
type Moment = (u64, u64);

/// Says which events are wanted. It sees them on any thread and in no order, and may change them.
pub type Keep = Arc<dyn Fn(&mut Event) -> bool + Send + Sync>;

/// What a search is about, so that the rest need not be read. An empty list means all. Events from
/// before its time may still come, and `keep` must refuse all else that lies outside.
#[derive(Clone)]
pub struct Scope {
    pub times: RangeInclusive<i64>,
    pub boots: Vec<u64>,
    pub kinds: Vec<Kind>,
    pub pids: Vec<u32>,
    pub clauses: Vec<Clause>,
    pub sieve: Option<Sieve>,
    pub keep: Option<Keep>,
    /// Whether `keep` can depend on `remote_name`, which only one thread knows.
    pub keep_needs_names: bool,
    pub uses_index: bool,
    /// By boot and then by `mono`. Otherwise a slow call comes when it returns, which is quicker.
    pub is_ordered: bool,
    /// How many threads decode, and how much may wait between two steps.
    pub workers: usize,
    pub buffer_bytes: usize,
    /// Gets the bytes done and the bytes in all, while the blocks to read are being chosen.
    pub progress: Arc<dyn Fn(u64, u64) + Send + Sync>,
}

impl Default for Scope {
    fn default() -> Self {
        Self {
            times: i64::MIN..=i64::MAX,
            boots: Vec::new(),
            kinds: Vec::new(),
            pids: Vec::new(),
            clauses: Vec::new(),
            sieve: None,
            keep: None,
            keep_needs_names: false,
            uses_index: true,
            is_ordered: true,
            workers: parallel::cores() + 1,
            buffer_bytes: 16 << 20,
            progress: Arc::new(|_, _| {}),
        }
    }
}

impl Scope {
    /// For the events that `keep` takes, all of which pass a filter that does not need order.
    pub fn of(filter: &Filter, keep: Keep) -> Self {
        let calls = filter.clone();
        Self {
            times: filter.times(),
            boots: filter.boots().into(),
            kinds: filter.kinds().into(),
            pids: filter.pids().into(),
            clauses: filter.clauses(),
            sieve: Some(Arc::new(move |call| calls.may_match(call))),
            keep: Some(keep),
            keep_needs_names: filter.needs_names(),
            ..Self::default()
        }
    }

    /// For each of so many hosts that are read at once.
    pub fn shared(self, hosts: usize) -> Self {
        let buffer_bytes = (self.buffer_bytes / hosts.max(1)).max(1 << 20);
        Self { workers: self.workers.div_ceil(hosts.max(1)), buffer_bytes, ..self }
    }

    fn has_boot(&self, boot: u64) -> bool {
        self.boots.is_empty() || self.boots.contains(&boot)
    }
}

/// What the threads of one scan share.
struct Setting {
    scope: Scope,
    host: Arc<Host>,
    doubts: Doubts,
}

impl Setting {
    #[inline]
    fn keeps(&self, event: &mut Event) -> bool {
        self.doubts.mark(event);
        event.time <= *self.scope.times.end() && self.scope.keep.as_ref().is_none_or(|it| it(event))
    }

    #[inline]
    fn awaits_name(&self, event: &Event) -> bool {
        self.scope.keep_needs_names && event.socket.as_ref().is_some_and(|it| it.remote.is_some())
    }

    /// For a worker's event before it has its `remote_name`, and after. One of the two decides.
    #[inline]
    fn keeps_unnamed(&self, event: &mut Event) -> bool {
        self.awaits_name(event) || self.keeps(event)
    }

    #[inline]
    fn keeps_named(&self, event: &mut Event) -> bool {
        !self.awaits_name(event) || self.keeps(event)
    }
}

/// One reading of one host's log.
pub struct Scan {
    shelf: Shelf,
    setting: Arc<Setting>,
    stream: Stream,
    order: Order,
    bytes: u64,
    unfinished: u64,
}

impl Scan {
    pub fn new(log: Log, scope: Scope) -> Result<Self> {
        let host = read::host(&log);
        let (mut shelf, doubts) = Shelf::open(log, &scope)?;
        let plan = shelf.plan(&scope)?;
        let bytes = plan.numbers.iter().map(|&number| shelf.blocks.all[number].bytes()).sum();
        let setting = Arc::new(Setting { scope, host, doubts });
        let stream = Stream::new(setting.clone(), plan.into(), bytes);
        Ok(Self { shelf, setting, stream, order: Order::default(), bytes, unfinished: 0 })
    }

    /// The next events, or `None` at the end. It returns often, with no events if need be.
    pub fn read(&mut self) -> Result<Option<Vec<Event>>> {
        let Scope { is_ordered, buffer_bytes, times, .. } = &self.setting.scope;
        let events = match is_ordered {
            true => self.order.next(&mut self.stream, &mut self.shelf, *buffer_bytes)?,
            false => self.stream.next(&mut self.shelf)?.map(|output| output.events),
        };
        if *times.end() != i64::MAX {
            self.unfinished += events.iter().flatten().filter(|event| event.pending).count() as u64;
        }
        Ok(events)
    }

    /// The bytes read so far, and the bytes to read.
    pub fn progress(&self) -> (u64, u64) {
        (self.stream.done_bytes, self.bytes)
    }

    /// The log's blocks, with what verification has found.
    pub fn blocks(&self) -> &Blocks {
        &self.shelf.blocks
    }

    /// How many events came as `pending`, since their ends lie far past the searched time.
    pub fn unfinished(&self) -> u64 {
        self.unfinished
    }

    /// The files of the index that were of no use, in part or in whole.
    pub fn damaged_index(&self) -> &[PathBuf] {
        self.shelf.index.as_ref().map_or(&[], |index| index.damaged())
    }

    /// How much of an archive the reader's index does not cover.
    pub fn unindexed_bytes(&self) -> u64 {
        let (all, index) = (&self.shelf.blocks.all, self.shelf.index.as_ref());
        let lacking = all.iter().filter(|block| index.is_some_and(|index| !index.has(block)));
        lacking.map(|block| block.bytes()).sum()
    }
}

/// Gives `out` the events of several hosts by their clocks, each host's in its own order. `out` also
/// gets the bytes that were read since it was last called.
pub fn merge(scans: &mut [Scan], out: &mut dyn FnMut(Vec<Event>, u64) -> Result<()>) -> Result<()> {
    let read = |scan: &mut Scan| {
        let before = scan.progress().0;
        anyhow::Ok(scan.read()?.map(|events| (events, scan.progress().0 - before)))
    };
    if let [scan] = scans {
        while let Some((events, bytes)) = read(scan)? {
            out(events, bytes)?;
        }
        return Ok(());
    }
    let mut queues = Vec::from_iter(scans.iter().map(|_| Vec::new().into_iter()));
    // A host with nothing in its queue goes first.
    let mut heap = BinaryHeap::from_iter((0..scans.len()).map(|host| Reverse((None, host))));
    let mut merged = Vec::new();
    while let Some(Reverse((_, host))) = heap.pop() {
        match queues[host].next() {
            Some(event) => merged.push(event),
            None => {
                let Some((events, bytes)) = read(&mut scans[host])? else { continue };
                queues[host] = events.into_iter();
                if bytes > 0 {
                    out(std::mem::take(&mut merged), bytes)?;
                }
            }
        }
        heap.push(Reverse((queues[host].as_slice().first().map(|next: &Event| next.time), host)));
        if merged.len() == BATCH_EVENTS {
            out(std::mem::take(&mut merged), 0)?;
        }
    }
    out(merged, 0)
}
