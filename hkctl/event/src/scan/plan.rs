//! Which blocks a search reads.

use anyhow::Result;
use hk_evidence::Block;

use crate::Kind;
use crate::index::select::select;
use crate::scan::catalog::Catalog;
use crate::scan::scope::Scope;

/// The blocks to read, in order.
#[derive(Default)]
pub(super) struct Plan {
    pub numbers: Vec<usize>,
    /// Whether the blocks hold every fragment of each event that can match, and not only its first.
    pub is_closed: bool,
    /// The first block of the time that is searched.
    pub first: usize,
}

impl Plan {
    pub fn new(catalog: &mut Catalog, scope: &Scope) -> Result<Self> {
        let all = &catalog.blocks.all;
        let (since, until) = (*scope.times.start(), *scope.times.end());
        let is_in_time = |it: &Block| scope.has_boot(it.boot) && it.summary.overlaps(since, until);
        let Some(first) = all.iter().position(is_in_time) else { return Ok(Self::default()) };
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
        // A block that the index chooses is read twice, so it must choose far fewer to be of use.
        Ok(match select(catalog, first..end, scope, numbers.len() / 3)? {
            Some(numbers) => Self { numbers, is_closed: true, first },
            None => Self { numbers, is_closed: false, first },
        })
    }
}

pub(super) fn has_pid(block: &Block, pid: u32) -> bool {
    block.summary.pids & hk_abi::seal::pid_bit(pid) != 0
}
