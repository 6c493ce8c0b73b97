//! An archive's search index: for each block, what it may mention.
//!
//! The index holds no record and no part of one. It only lets a search pass over blocks, and all
//! that a search shows is read from the log and verified there.

pub(crate) mod bloom;
mod inspection;
pub(crate) mod links;
mod needles;
pub(crate) mod select;
pub(crate) mod terms;

use anyhow::{Context, Result};
use hk_evidence::index::{Index, Part};
use hk_evidence::{Block, Blocks, Encrypted, Fault, Log, Position};
use rustc_hash::FxHashSet;

use self::bloom::Bloom;
use self::links::Links;
pub use self::terms::Clause;
use self::terms::Terms;
use crate::Cursor;
use crate::decode::block::{blocks_at_once, map_blocks, parse_block};
use crate::decode::doubt::is_doubt;
use crate::decode::fragment::{self, Fragment, Sink};
use crate::decode::merge::Merge;

/// The filter's bits for each term, which gives about one false positive in 7,000.
const BITS_A_TERM: usize = 20;
/// An entry takes at most its block's size divided by this.
const MAX_SHARE: usize = 5;
/// The size of an entry without its two filters, and the smallest filters that are worth storing.
const ENTRY_BYTES: usize = 224;
const MIN_FILTER_BYTES: usize = 32;

/// What an update did.
pub struct Indexed {
    /// How many bytes of the log were indexed.
    pub bytes: u64,
    /// How many segments the key cannot open.
    pub locked: u64,
    /// The damage that was found. Such a block gets no entry, so every search reads and reports it.
    pub faults: Vec<Fault>,
}

/// Indexes the blocks that have no entry in the index of the reader's key. `progress` gets the
/// bytes done and the bytes in all.
pub fn update(log: Log, progress: &mut dyn FnMut(u64, u64)) -> Result<Indexed> {
    build(log, false, progress)
}

/// Like [`update`], but first reads every entry to find and replace the damaged ones.
pub fn mend(log: Log, progress: &mut dyn FnMut(u64, u64)) -> Result<Indexed> {
    build(log, true, progress)
}

fn build(log: Log, checks: bool, progress: &mut dyn FnMut(u64, u64)) -> Result<Indexed> {
    let mut index = Index::open_to_write(&log)?.context("only an archive has an index")?;
    for block in index.blocks().iter().filter(|_| checks) {
        _ = index.read(block, Part::Links).and(index.read(block, Part::Terms));
    }
    let mut blocks = Blocks::list(log, &index.blocks(), |_| false, |_| {})?;
    index.retain(&blocks.all)?;
    let room = |bytes: u64| (bytes as usize / MAX_SHARE).saturating_sub(ENTRY_BYTES);
    let all = blocks.all.clone();
    let is_new = |block: &Block| !index.has(block) && room(block.bytes()) >= MIN_FILTER_BYTES;
    let new = Vec::from_iter((0..all.len()).filter(|&number| is_new(&all[number])));
    let total = new.iter().map(|&number| all[number].bytes()).sum();
    let (mut position, mut done, mut bytes) = (Position::default(), 0, 0);
    for numbers in new.chunks(blocks_at_once()) {
        let filters = map_blocks(&mut blocks, numbers, &mut position, |number, segments| {
            let block = &all[number];
            let is_whole = segments.len() as u64 == block.next - block.first;
            is_whole.then(|| filters(segments, room(block.bytes())))
        })?;
        for (number, filters) in filters {
            let block = all[number];
            match filters {
                Some(Ok(Some([links, terms]))) => {
                    index.add(&block, links.0, terms.0)?;
                    bytes += block.bytes();
                }
                Some(Err(faults)) => faults.into_iter().for_each(|fault| blocks.report(fault)),
                _ => {}
            }
            done += block.bytes();
        }
        progress(done, total);
    }
    index.save()?;
    Ok(Indexed { bytes, locked: blocks.locked(), faults: blocks.faults() })
}

/// For each clause, whether a block of the log has both one of its terms and its bytes. That must
/// hold for whatever an event matches, so tests ask it of real logs.
pub fn mentions(log: Log, clauses: &[Clause]) -> Result<Vec<bool>> {
    let (mut blocks, mut position) =
        (Blocks::list(log, &[], |_| false, |_| {})?, Position::default());
    let mut answers = vec![false; clauses.len()];
    for number in 0..blocks.all.len() {
        let segments = blocks.read(number, &mut position)?;
        let Ok(Some([_, terms])) = filters(&segments, usize::MAX) else { continue };
        let has_term = |clause: &Clause| clause.terms.iter().any(|&term| terms.may_hold(term));
        let (open, clauses): (Vec<_>, Vec<_>) = answers
            .iter_mut()
            .zip(clauses)
            .filter(|(answer, it)| !**answer && has_term(it))
            .unzip();
        open.into_iter().zip(needles::may_hold(&segments, &clauses)).for_each(|(it, is)| *it = is);
    }
    Ok(answers)
}

struct Collector<F> {
    terms: Terms<F>,
    links: Links,
    has_doubt: bool,
}

impl<F: FnMut(u64) -> bool> Sink for Collector<F> {
    #[inline]
    fn take(&mut self, fragment: Fragment) {
        self.terms.fragment(&fragment);
        self.links.add(&fragment);
        self.has_doubt |= matches!(&fragment.part, fragment::Part::Whole(event) if is_doubt(event));
    }

    fn interrupt(&mut self, _: Cursor, _: bool) {
        self.links.is_broken = true;
    }
}

/// Builds a block's filters of links and of terms. A block with a doubt gets none, since every
/// search must read it.
fn filters(segments: &[Encrypted], room: usize) -> Result<Option<[Bloom; 2]>, Vec<Fault>> {
    let mut all = FxHashSet::default();
    let terms = Terms::new(|term| all.insert(term));
    let mut collector = Collector { terms, links: Links::default(), has_doubt: false };
    let (_, faults) = parse_block(segments, Merge::default(), &mut collector, |_| true);
    if !faults.is_empty() {
        return Err(faults);
    }
    let Collector { links, has_doubt, .. } = collector;
    let links = links.finish(room / 3);
    let bytes = ((all.len() + 1) * BITS_A_TERM / 8).min(room - links.0.len());
    Ok((!has_doubt).then(|| [links, Bloom::new(all, bytes)]))
}
