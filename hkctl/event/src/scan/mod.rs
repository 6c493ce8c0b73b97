//! Reads the part of a log that a search needs, on all cores.
//!
//! ```text
//! catalog ──→ workers, a block each ──→ stream ──→ order ──→ merge of hosts
//!   └─ index
//! ```

pub(crate) mod catalog;
mod order;
mod plan;
mod scope;
mod stream;
mod worker;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use hk_evidence::{Blocks, Log};

use self::catalog::Catalog;
use self::order::{BATCH_EVENTS, Sorter};
use self::plan::Plan;
use self::scope::Shared;
pub use self::scope::{Keep, Scope};
use self::stream::Stream;
use crate::Event;
use crate::decode::read;

/// One reading of one host's log.
pub struct Scan {
    catalog: Catalog,
    shared: Arc<Shared>,
    stream: Stream,
    sorter: Sorter,
    bytes: u64,
    unfinished: u64,
}

impl Scan {
    pub fn new(log: Log, scope: Scope) -> Result<Self> {
        let host = read::host(&log);
        let (mut catalog, doubts) = Catalog::open(log, &scope)?;
        let plan = Plan::new(&mut catalog, &scope)?;
        let bytes = plan.numbers.iter().map(|&number| catalog.blocks.all[number].bytes()).sum();
        let shared = Arc::new(Shared { scope, host, doubts });
        let stream = Stream::new(shared.clone(), plan.into(), bytes);
        Ok(Self { catalog, shared, stream, sorter: Sorter::default(), bytes, unfinished: 0 })
    }

    /// The next events, or `None` at the end. It returns often, with no events if need be.
    pub fn read(&mut self) -> Result<Option<Vec<Event>>> {
        let Scope { is_ordered, buffer_bytes, times, .. } = &self.shared.scope;
        let events = match is_ordered {
            true => self.sorter.next(&mut self.stream, &mut self.catalog, *buffer_bytes)?,
            false => self.stream.next(&mut self.catalog)?.map(|output| output.events),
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
        &self.catalog.blocks
    }

    /// How many events came as `pending`, since they end long after the searched time, or never.
    pub fn unfinished(&self) -> u64 {
        self.unfinished
    }

    /// The files of the index that are damaged, in part or in whole.
    pub fn damaged_index(&self) -> &[PathBuf] {
        self.catalog.index.as_ref().map_or(&[], |index| index.damaged())
    }

    /// How much of an archive the reader's index does not cover.
    pub fn unindexed_bytes(&self) -> u64 {
        let (all, index) = (&self.catalog.blocks.all, self.catalog.index.as_ref());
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
