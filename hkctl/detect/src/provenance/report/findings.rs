//! The alerts of a report, in bounded memory.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use hk_event::Cursor;

use super::describe::what;
use super::html::{Row, number, table};
use crate::provenance::graph::{NodeId, clipped, time};
use crate::sigma::{Alert, Folder, Level, Rule};

/// The most alerts that are kept for each level and for each rule. Further ones are only counted.
const MAX_OF_LEVEL: usize = 3000;
const MAX_OF_RULE: usize = 500;

struct Tally<'r> {
    rule: &'r Rule,
    matches: u64,
    kept: usize,
    times: [i64; 2],
    first: String,
}

#[derive(Default)]
pub struct Findings<'r> {
    folder: Folder<'r>,
    /// The process or the request of each alert's record.
    actors: BTreeMap<Cursor, NodeId>,
    /// The matches of each rule, keyed by the rule's address in memory.
    tallies: BTreeMap<usize, Tally<'r>>,
    kept: [usize; Level::ALL.len()],
}

impl<'r> Findings<'r> {
    pub fn add(&mut self, alert: Alert<'r>, actor: Option<NodeId>) {
        let (rule, time) = (alert.rule, alert.event.time);
        let tally = self.tallies.entry(std::ptr::from_ref(rule).addr());
        let tally = tally.or_insert_with(|| Tally {
            rule,
            matches: 0,
            kept: 0,
            times: [time; 2],
            first: what(&alert),
        });
        (tally.matches, tally.times[1]) = (tally.matches + 1, time);
        if !self.folder.is_repeat(&alert) {
            let of_level = &mut self.kept[rule.level as usize];
            if *of_level == MAX_OF_LEVEL || tally.kept == MAX_OF_RULE {
                return;
            }
            (*of_level, tally.kept) = (*of_level + 1, tally.kept + 1);
            self.actors.extend(actor.map(|actor| (alert.event.cursor, actor)));
        }
        self.folder.add(alert, 0);
    }

    /// The alerts in order, each with its process or request.
    pub fn alerts(&self) -> impl Iterator<Item = (&Alert<'r>, Option<NodeId>)> {
        self.folder.waiting().map(|alert| (alert, self.actors.get(&alert.event.cursor).copied()))
    }

    /// The table of the rules that matched, the most severe first.
    pub fn table(&self) -> String {
        let mut tallies: Vec<_> = self.tallies.values().collect();
        tallies.sort_by_key(|tally| (Reverse(tally.rule.level), tally.times[0]));
        let rows = tallies.into_iter().map(|Tally { rule, matches, times, first, .. }| {
            let (level, techniques) =
                (rule.level.name(), rule.techniques().collect::<Vec<_>>().join(" "));
            let cells = vec![
                level.into(),
                number(*matches),
                rule.title.clone(),
                techniques,
                time(times[0]),
                clipped(first.clone(), 200),
            ];
            Row { class: level, cells }
        });
        table(&["Level", "Matches", "Rule", "ATT&amp;CK", "First (UTC)", "The first"], rows, 0)
    }
}
