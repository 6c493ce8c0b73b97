//! A log as a list of blocks, which can be read in any order and opened on any thread.

use std::collections::BTreeMap;

use anyhow::Result;
use hk_store::segment::{Header, Summary};
use hk_store::{Hash, structure};

use crate::absence::Absence;
use crate::chain::{Judged, Step};
use crate::fault::{Fault, Flaw, Place};
use crate::log::Log;
use crate::reader::{Encrypted, Segment};
use crate::source::Window;
use crate::walk::Walk;

/// A block ends with the first generation that takes it to this size, as stored.
const MIN_BYTES: u64 = 64 * 1024;
/// The largest block. Only a hostile kernel makes a longer generation, and that is split, since a
/// block is held in memory.
const MAX_BYTES: u64 = 256 << 20;

structure! {
    /// Whole generations of one boot that follow one another.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Block {
        /// The positions of its first segment, and just past its last.
        pub start: u64,
        pub end: u64,
        pub boot: u64,
        /// The indices of its first segment, and of the one after its last.
        pub first: u64,
        pub next: u64,
        pub summary: Summary,
        /// The leaf hashes of the segment before it, and of its last.
        previous: Hash,
        last: Hash,
    }
}

impl Block {
    pub fn bytes(&self) -> u64 {
        self.end - self.start
    }

    /// Whether `next` goes on in the same boot, with no segment missing.
    pub fn leads_to(&self, next: &Self) -> bool {
        (self.boot, self.next) == (next.boot, next.first)
    }

    fn of(header: &Header) -> Self {
        let &Header { position, boot, index, summary, previous, .. } = header;
        let (end, next, last) = (header.end(), index + 1, header.leaf());
        Self { start: position, end, boot, first: index, next, summary, previous, last }
    }

    fn takes(&self, header: &Header) -> bool {
        let limit = if header.starts_generation() { MIN_BYTES } else { MAX_BYTES };
        (self.boot, self.next) == (header.boot, header.index) && self.bytes() < limit
    }

    fn is_parent_of(&self, next: &Self) -> bool {
        (self.next, self.last) == (next.first, next.previous)
    }
}

/// One reader's place in the log. Reading the next block from here checks no signature twice.
#[derive(Default)]
pub struct Position {
    /// The walk, and the index of the segment that it gives next.
    walk: Option<(Walk, u64)>,
    window: Window,
}

pub struct Blocks {
    log: Log,
    pub all: Vec<Block>,
    /// Whether the `known` blocks did not fit the log, so that none of them was used.
    pub has_refused_known: bool,
    absences: Vec<Absence>,
    faults: Vec<Fault>,
    /// How many segments of each block this key cannot open, by the block's start.
    locked: BTreeMap<u64, u64>,
}

impl Blocks {
    /// Checks the log's headers and lists its blocks. It skips the headers of the blocks that are
    /// `known`, if their hashes lead up to a header that it does check.
    ///
    /// `visit` is given each of the other segments for which `is_wanted` holds.
    pub fn list(
        log: Log,
        known: &[Block],
        is_wanted: impl Fn(&Header) -> bool,
        mut visit: impl FnMut(&Segment),
    ) -> Result<Self> {
        let (all, absences, faults, locked) = Default::default();
        let mut blocks = Self { log, all, has_refused_known: false, absences, faults, locked };
        let mut usable = Vec::new();
        // A checkpoint that the user gave may lie in any block, so then none can be skipped.
        for extent in blocks.log.contents.extents.iter().filter(|_| !blocks.log.is_given) {
            let is_inside = |block: &&Block| extent.start <= block.start && block.end <= extent.end;
            let mut inside = Vec::from_iter(known.iter().filter(is_inside));
            // The last block is read again: it may have grown, and its headers vouch for the
            // others.
            inside.pop();
            usable.extend(inside);
        }
        if !blocks.walk(&usable, &is_wanted, &mut visit)? {
            (blocks.all, blocks.faults, blocks.has_refused_known) = (Vec::new(), Vec::new(), true);
            blocks.walk(&[], &is_wanted, &mut visit)?;
        }
        Ok(blocks)
    }

    /// Lists the blocks, skipping the `known` ones. Returns false if those do not fit the log.
    fn walk(
        &mut self,
        mut known: &[Block],
        is_wanted: &dyn Fn(&Header) -> bool,
        visit: &mut dyn FnMut(&Segment),
    ) -> Result<bool> {
        let (mut walk, mut window) = (Walk::quick(0, false), Window::default());
        // The last block that was passed over, until the header after it has been seen.
        let mut passed: Option<Block> = None;
        while let Some(step) = walk.next(&mut self.log)? {
            let Step::Segment(judged) = step else { continue };
            let (header, block) = (&judged.header, Block::of(&judged.header));
            if passed.is_some_and(|passed| header.position < passed.end) {
                continue;
            }
            let follows_known = passed.is_some();
            if passed.take().is_some_and(|passed| !passed.is_parent_of(&block) || !judged.signed) {
                return Ok(false);
            }
            known = &known[known.partition_point(|known| known.start < header.position)..];
            if known.first().is_some_and(|known| known.start == header.position) {
                let run = known.chunk_by(Block::is_parent_of).next().unwrap_or_default();
                self.all.extend(run);
                passed = run.last().copied().inspect(|last| walk.jump(last.end));
                continue;
            }
            match self.all.last_mut().filter(|open| !follows_known && open.takes(header)) {
                Some(open) => {
                    (open.end, open.next, open.last) = (block.end, block.next, block.last);
                    open.summary = open.summary.merge(block.summary);
                }
                None => self.all.push(block),
            }
            if is_wanted(header)
                && let Some(segment) = self.fetch(&judged, &mut window, header.end())?
            {
                segment.open().map_or_else(|fault| self.report(fault), |segment| visit(&segment));
            }
        }
        if passed.is_some() {
            return Ok(false);
        }
        if self.faults.is_empty() {
            self.log.remember(&walk)?;
        }
        walk.chain.faults.into_iter().for_each(|fault| self.report(fault));
        self.absences = walk.absences;
        Ok(true)
    }

    fn fetch(
        &mut self,
        judged: &Judged,
        window: &mut Window,
        horizon: u64,
    ) -> Result<Option<Encrypted>> {
        let range = judged.header.body_position()..judged.header.end();
        self.log.encrypted(judged, |source| Ok(window.get(source, range, || horizon)?.to_vec()))
    }

    /// The segments of block `number`, each checked against a signature in the log itself.
    pub fn read(&mut self, number: usize, position: &mut Position) -> Result<Vec<Encrypted>> {
        let block = self.all[number];
        let mut walk = match position.walk.take() {
            Some((walk, next)) if next == block.first => walk,
            // A walk from the start knows the whole Merkle tree, so it can verify more around
            // damage.
            _ => Walk::quick(if number == 0 { 0 } else { block.start }, false),
        };
        let (mut segments, mut locked, mut last) = (Vec::new(), 0, None);
        while last.is_none_or(|last: Header| last.end() < block.end)
            && let Some(step) = walk.next(&mut self.log)?
        {
            let Step::Segment(judged) = step else { continue };
            if judged.header.end() > block.end {
                break;
            }
            match self.fetch(&judged, &mut position.window, block.end)? {
                Some(segment) => segments.push(segment),
                None => locked += 1,
            }
            last = Some(judged.header);
        }
        std::mem::take(&mut walk.chain.faults).into_iter().for_each(|fault| self.report(fault));
        self.locked.extend((locked > 0).then_some((block.start, locked)));
        if last.is_some_and(|last| last.leaf() == block.last) {
            position.walk = Some((walk, block.next));
        } else if self.faults.is_empty() {
            let Block { start, end, .. } = block;
            let cause = format!("positions {start} to {end} are not as they were read before");
            self.report(Flaw::Rewritten.at(cause).within(start..end));
        }
        Ok(segments)
    }

    /// Adds a fault that opening a segment found. One that is known already counts once.
    pub fn report(&mut self, fault: Fault) {
        const MAX_FAULTS: usize = 1000;
        let is_same = |known: &Fault| match fault.place {
            Place::Entries(_) => known.place == fault.place,
            _ => *known == fault,
        };
        if self.faults.len() < MAX_FAULTS && !self.faults.iter().any(is_same) {
            self.faults.push(fault);
        }
    }

    /// What has failed verification so far.
    pub fn faults(&self) -> Vec<Fault> {
        let mut walk = Walk::quick(0, false);
        walk.chain.faults.clone_from(&self.faults);
        self.log.faults(&walk)
    }

    pub fn absences(&self) -> &[Absence] {
        &self.absences
    }

    /// How many segments of the blocks read so far were skipped because the key cannot open them.
    pub fn locked(&self) -> u64 {
        self.locked.values().sum()
    }

    pub fn log(&self) -> &Log {
        &self.log
    }

    pub fn into_log(self) -> Log {
        self.log
    }
}
