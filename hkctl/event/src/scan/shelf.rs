//! A log's blocks, and what is known of them without reading.

use anyhow::Result;
use hk_evidence::index::{Index, Part};
use hk_evidence::{Block, Blocks, Log};
use rustc_hash::FxHashMap;

use crate::Kind;
use crate::decode::decoder::Decoder;
use crate::decode::doubt::{Doubts, may_hold_doubt};
use crate::index::bloom::Bloom;
use crate::index::select::select;
use crate::scan::Scope;

const MAX_LINK_BYTES: usize = 4 << 20;

pub(crate) struct Shelf {
    pub blocks: Blocks,
    pub index: Option<Index>,
    /// From the index, or from a reading of the block.
    links: FxHashMap<usize, Bloom>,
    link_bytes: usize,
}

/// The blocks to read, in order.
#[derive(Default)]
pub(super) struct Plan {
    pub numbers: Vec<usize>,
    /// They hold every fragment of each event that can match. Otherwise they hold its first.
    pub is_closed: bool,
    /// The first block of the time that is searched.
    pub first: usize,
}

impl Shelf {
    /// A doubt reaches back in time, so all are read before any event is shown.
    pub(super) fn open(log: Log, scope: &Scope) -> Result<(Self, Doubts)> {
        let index = if scope.uses_index { Index::open(&log)? } else { None };
        let known = index.as_ref().map(Index::blocks).unwrap_or_default();
        let mut doubts = Doubts::default();
        let is_noted = |header: &_| may_hold_doubt(header) && scope.has_boot(header.boot);
        let blocks = Blocks::list(log, &known, is_noted, |segment| {
            let mut decoder = Decoder::new(Default::default());
            decoder.merge.push_notes(segment.into());
            decoder.end();
            std::iter::from_fn(|| decoder.next()).for_each(|event| doubts.learn(&event));
        })?;
        Ok((Self { blocks, index, links: FxHashMap::default(), link_bytes: 0 }, doubts))
    }

    pub(super) fn plan(&mut self, scope: &Scope) -> Result<Plan> {
        let all = &self.blocks.all;
        let (since, until) = (*scope.times.start(), *scope.times.end());
        let is_in_time = |it: &Block| scope.has_boot(it.boot) && it.summary.overlaps(since, until);
        let Some(first) = all.iter().position(is_in_time) else { return Ok(Plan::default()) };
        // Decoding makes events of these kinds out of other records.
        let is_derived = |kind| matches!(kind, Kind::System | Kind::Gap | Kind::Attest);
        let is_wanted = |block: &Block| {
            let has_kind = |&kind: &Kind| is_derived(kind) || block.summary.may_hold(kind);
            is_in_time(block)
                && (scope.kinds.is_empty() || scope.kinds.iter().any(has_kind))
                && (scope.pids.is_empty() || scope.pids.iter().any(|&pid| has_pid(block, pid)))
        };
        let numbers = Vec::from_iter((first..all.len()).filter(|&number| is_wanted(&all[number])));
        // The fragment that has the term may come long after the time of its event.
        let boot = all.iter().rfind(|block| is_in_time(block)).map(|block| block.boot);
        let end = all.iter().rposition(|block| Some(block.boot) == boot).map_or(0, |last| last + 1);
        // A block that the index chooses is read twice.
        Ok(match select(self, first..end, scope, numbers.len() / 3)? {
            Some(numbers) => Plan { numbers, is_closed: true, first },
            None => Plan { numbers, is_closed: false, first },
        })
    }

    /// Whether the boot or the log ends with this block, or segments are missing after it.
    pub fn ends_run(&self, number: usize) -> bool {
        let all = &self.blocks.all;
        all.get(number + 1).is_none_or(|next| !all[number].leads_to(next))
    }

    pub fn is_indexed(&self, number: usize) -> bool {
        self.index.as_ref().is_some_and(|index| index.has(&self.blocks.all[number]))
    }

    /// The links whose state the block may change, if they are known.
    pub fn links(&mut self, number: usize) -> Option<&Bloom> {
        if !self.links.contains_key(&number) {
            let bytes = self.index.as_mut()?.read(&self.blocks.all[number], Part::Links)?;
            self.learn_links(number, Bloom(bytes));
        }
        self.links.get(&number)
    }

    pub(super) fn learn_links(&mut self, number: usize, links: Bloom) {
        if self.link_bytes > MAX_LINK_BYTES {
            (self.links, self.link_bytes) = Default::default();
        }
        self.link_bytes += links.0.len();
        self.links.insert(number, links);
    }
}

pub(super) fn has_pid(block: &Block, pid: u32) -> bool {
    block.summary.pids & hk_abi::seal::pid_bit(pid) != 0
}
