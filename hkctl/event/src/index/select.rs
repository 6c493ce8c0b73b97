//! Chooses the blocks that a search must read.
//!
//! The index names the blocks that may have a term. An event there may have begun in an earlier
//! block or end in a later one, so those are chosen too. They are found by reading, with the index
//! only to say where not to look. Decoding the chosen blocks then gives every matching event just as
//! the whole log would.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;

use anyhow::Result;
use hk_evidence::Position;
use hk_evidence::index::Part;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::decode::block::{blocks_at_once, map_blocks};
use crate::index::bloom::Bloom;
use crate::index::inspection::{Inspection, Needs};
use crate::index::links::Link;
use crate::index::needles;
use crate::index::terms::Clause;
use crate::parallel;
use crate::scan::Scope;
use crate::scan::catalog::Catalog;

/// So many entries are read together, on all cores, before a common term is given up.
const ENTRIES_AT_ONCE: usize = 256;
const KEPT_INSPECTIONS: usize = 8;
const FIRST_LOOKS: usize = 8;
/// What inspecting an unindexed block costs. Without an index every block on the way must be
/// inspected, so the selection gives up sooner.
const UNINDEXED_COST: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Direction {
    Earlier,
    Later,
}

/// The blocks in `range` that the search needs, or `None` if that takes reading over `most`.
pub(crate) fn select(
    catalog: &mut Catalog,
    range: Range<usize>,
    scope: &Scope,
    most: usize,
) -> Result<Option<Vec<usize>>> {
    let Some((clause, hits)) = rarest(catalog, range.clone(), scope, most)? else {
        return Ok(None);
    };
    let (position, chosen, inspections, asked, open) = Default::default();
    let mut selector =
        Selector { catalog, range, clause, position, chosen, inspections, asked, open, most };
    for numbers in hits.chunks(blocks_at_once()) {
        let Selector { catalog, position, .. } = &mut selector;
        let inspection = |_, segments: &_| Inspection::of(segments, clause);
        for (number, inspection) in map_blocks(&mut catalog.blocks, numbers, position, inspection)?
        {
            // A damaged block is chosen too, so that the search reports the damage.
            if inspection.has_hits() || inspection.is_broken {
                selector.chosen.insert(number);
                selector.ask(number, inspection.needs_of_hits());
            }
            selector.keep(number, inspection);
        }
    }
    while selector.open.iter().any(|open| !open.is_empty()) {
        if !(selector.sweep(Direction::Earlier)? && selector.sweep(Direction::Later)?) {
            return Ok(None);
        }
    }
    Ok(Some(selector.chosen.into_iter().collect()))
}

/// The clause that the fewest blocks may match, and those blocks. Only one clause can be used,
/// since one event's fragments may have two clauses' terms in two blocks.
fn rarest<'c>(
    catalog: &mut Catalog,
    range: Range<usize>,
    scope: &'c Scope,
    most: usize,
) -> Result<Option<(&'c Clause, Vec<usize>)>> {
    let mut candidates = Vec::from_iter(scope.clauses.iter().map(|clause| (clause, Vec::new())));
    let mut unindexed = Vec::new();
    for numbers in Vec::from_iter(range).chunks(ENTRIES_AT_ONCE) {
        let clauses = Vec::from_iter(candidates.iter().map(|&(clause, _)| clause));
        if clauses.is_empty() {
            return Ok(None);
        }
        for (&number, answers) in numbers.iter().zip(look_up(catalog, numbers, &clauses)) {
            unindexed.extend(answers.is_none().then_some(number));
            let holders = candidates.iter_mut().zip(answers.unwrap_or_default());
            holders.filter(|&(_, may_hold)| may_hold).for_each(|((_, hits), _)| hits.push(number));
        }
        candidates.retain(|(_, hits)| hits.len() <= most);
    }
    // Past the searched time, looking through the rest could cost more than the search itself.
    let is_worth_a_look = |clause: &Clause| clause.needles.is_some() && unindexed.len() <= 6 * most;
    candidates
        .retain(|(clause, hits)| is_worth_a_look(clause) || hits.len() + unindexed.len() <= most);
    let (mut position, mut done) = (Position::default(), 0);
    let total = unindexed.iter().map(|&number| catalog.blocks.all[number].bytes()).sum();
    // A term that most of the first blocks have is taken to be common.
    let mut allowed =
        FIRST_LOOKS + candidates.iter().map(|(_, hits)| hits.len()).max().unwrap_or(0);
    for numbers in unindexed.chunks(blocks_at_once()) {
        if candidates.is_empty() {
            break;
        }
        let clauses = Vec::from_iter(candidates.iter().map(|&(clause, _)| clause));
        let look = |_, segments: &_| needles::may_hold(segments, &clauses);
        for (number, answers) in map_blocks(&mut catalog.blocks, numbers, &mut position, look)? {
            let holders = candidates.iter_mut().zip(answers).filter(|&(_, may_hold)| may_hold);
            holders.for_each(|((_, hits), _)| hits.push(number));
            done += catalog.blocks.all[number].bytes();
        }
        allowed += numbers.len() / 2;
        candidates.retain(|(_, hits)| hits.len() <= most.min(allowed));
        (scope.progress)(done, total);
    }
    let mut rarest = candidates.into_iter().min_by_key(|(_, hits)| hits.len());
    rarest.iter_mut().for_each(|(_, hits)| hits.sort_unstable());
    Ok(rarest)
}

/// For each block that has an entry, whether it may hold a term of each clause.
fn look_up(
    catalog: &mut Catalog,
    numbers: &[usize],
    clauses: &[&Clause],
) -> Vec<Option<Vec<bool>>> {
    let Some(index) = &mut catalog.index else { return vec![None; numbers.len()] };
    let answer = |terms: Vec<u8>| {
        let terms = Bloom(terms);
        Vec::from_iter(clauses.iter().map(|it| it.terms.iter().any(|&term| terms.may_hold(term))))
    };
    let blocks = Vec::from_iter(numbers.iter().map(|&number| &catalog.blocks.all[number]));
    let answers = parallel::map(blocks.clone(), |it| index.try_read(it, Part::Terms).map(answer));
    let retry = |(answers, block): (Option<_>, _)| {
        answers.or_else(|| index.read(block, Part::Terms).map(answer))
    };
    answers.into_iter().zip(blocks).map(retry).collect()
}

struct Selector<'a> {
    catalog: &'a mut Catalog,
    range: Range<usize>,
    clause: &'a Clause,
    position: Position,
    chosen: BTreeSet<usize>,
    inspections: VecDeque<(usize, Inspection)>,
    asked: FxHashSet<(usize, Direction, Link)>,
    /// For each direction and block, the links that have yet to be followed from it.
    open: [BTreeMap<usize, Vec<Link>>; 2],
    /// How many more blocks may be inspected.
    most: usize,
}

impl Selector<'_> {
    fn ask(&mut self, number: usize, Needs { earlier, later }: Needs) {
        for (direction, links) in [(Direction::Earlier, earlier), (Direction::Later, later)] {
            for link in
                links.into_iter().filter(|&link| self.asked.insert((number, direction, link)))
            {
                self.open[direction as usize].entry(number).or_default().push(link);
            }
        }
    }

    fn keep(&mut self, number: usize, inspection: Inspection) {
        self.inspections.truncate(KEPT_INSPECTIONS - 1);
        self.inspections.push_front((number, inspection));
    }

    fn inspect(&mut self, number: usize) -> Result<Inspection> {
        let kept = self.inspections.iter().position(|&(kept, _)| kept == number);
        if let Some((_, inspection)) = kept.and_then(|place| self.inspections.remove(place)) {
            return Ok(inspection);
        }
        let cost = if self.catalog.is_indexed(number) { 1 } else { UNINDEXED_COST };
        self.most = self.most.saturating_sub(cost);
        Ok(Inspection::of(&self.catalog.blocks.read(number, &mut self.position)?, self.clause))
    }

    /// Follows each open link to the nearest block that changes it. Returns false past the budget.
    fn sweep(&mut self, direction: Direction) -> Result<bool> {
        let mut numbers = Vec::from_iter(self.range.clone());
        if direction == Direction::Earlier {
            numbers.reverse();
        }
        // Each link that is being followed, with the furthest block back that asked for it.
        let (mut links, mut boot) = (FxHashMap::<Link, usize>::default(), None);
        for number in numbers {
            if boot.replace(self.catalog.blocks.all[number].boot)
                != Some(self.catalog.blocks.all[number].boot)
            {
                links.clear();
            }
            if !links.is_empty() {
                if self.most == 0 {
                    return Ok(false);
                }
                self.visit(number, direction, &mut links)?;
            }
            for link in self.open[direction as usize].remove(&number).unwrap_or_default() {
                links.entry(link).or_insert(number);
            }
        }
        Ok(true)
    }

    fn visit(
        &mut self,
        number: usize,
        direction: Direction,
        links: &mut FxHashMap<Link, usize>,
    ) -> Result<()> {
        // A call that is still open ends with the boot, or where segments are missing.
        if direction == Direction::Later && self.catalog.ends_run(number) {
            self.chosen.insert(number);
        }
        let changed = self.catalog.links(number);
        if changed.is_some_and(|changed| !links.keys().any(|link| changed.may_hold(link.hash()))) {
            return Ok(());
        }
        let (inspection, mut nodes) = (self.inspect(number)?, Vec::new());
        self.chosen.extend(inspection.is_broken.then_some(number));
        links.retain(|&link, &mut asker| {
            let Some(node) = inspection.edge(link, direction == Direction::Later) else {
                return true;
            };
            // Any open in between may have emptied the file, and with it the unfinished line.
            let is_line = node.is_some() && matches!(link, Link::Line(..));
            self.chosen.extend(number..=if is_line { asker } else { number });
            nodes.extend(node);
            false
        });
        self.ask(number, inspection.needs(nodes.into_iter()));
        self.keep(number, inspection);
        Ok(())
    }
}
