//! A log's blocks, and what is known of them without reading.

use anyhow::Result;
use hk_evidence::index::{Index, Part};
use hk_evidence::{Blocks, Log};
use rustc_hash::FxHashMap;

use crate::decode::decoder::Decoder;
use crate::decode::doubt::{Doubts, may_hold_doubt};
use crate::index::bloom::Bloom;
use crate::scan::Scope;

const MAX_LINK_BYTES: usize = 4 << 20;

pub(crate) struct Catalog {
    pub blocks: Blocks,
    pub index: Option<Index>,
    /// The cached links of blocks, from the index or from reading the block.
    links: FxHashMap<usize, Bloom>,
    link_bytes: usize,
}

impl Catalog {
    /// Lists the blocks and reads all doubts first, since a doubt applies to earlier events too.
    pub(super) fn open(log: Log, scope: &Scope) -> Result<(Self, Doubts)> {
        let index = if scope.uses_index { Index::open(&log)? } else { None };
        let known = index.as_ref().map(Index::blocks).unwrap_or_default();
        let mut doubts = Doubts::default();
        let is_wanted = |header: &_| may_hold_doubt(header) && scope.has_boot(header.boot);
        let blocks = Blocks::list(log, &known, is_wanted, |segment| {
            let mut decoder = Decoder::new(Default::default());
            decoder.merge.push_notes(segment.into());
            decoder.end();
            std::iter::from_fn(|| decoder.next()).for_each(|event| doubts.learn(&event));
        })?;
        Ok((Self { blocks, index, links: FxHashMap::default(), link_bytes: 0 }, doubts))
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
