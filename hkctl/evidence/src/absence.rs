//! Finds the signed order, or other reason, that accounts for entries which a source lacks.

use std::fmt;

use hk_store::order::{Action, Order, Tombstone};
use hk_store::tree::Anchor;

use crate::ledger::Ledger;
use crate::source::{Contents, Medium};
use crate::time;

/// A run of entries that the source lacks for a known reason, and so without a fault.
#[derive(Clone, Debug)]
pub struct Absence {
    /// The place at which the log goes on.
    pub until: Anchor,
    pub explanation: Explanation,
}

/// Why entries are absent.
#[derive(Clone, Debug)]
pub enum Explanation {
    /// An administrator deleted them from the host.
    Pruned(Deletion),
    /// An administrator deleted them from the archive.
    Expired(Deletion),
    /// They were pruned by orders in a part of the ledger that this source lacks.
    BeforeLedger,
    /// They are on a disk that this one replaced.
    OnEarlierDisk,
    /// They precede the span of time that the bundle was made for.
    BeforeBundle,
}

/// Who deleted entries, when and why, as their tombstone says.
#[derive(Clone, Debug)]
pub struct Deletion {
    pub by: String,
    pub time: i64,
    /// The signer stated that an archive had a copy.
    pub archived: bool,
    pub reason: String,
}

impl Deletion {
    fn new(order: &Order, tombstone: &Tombstone, by: &str) -> Self {
        let (archived, reason) = (tombstone.archived, tombstone.reason.clone());
        Self { by: by.into(), time: order.terms.time, archived, reason }
    }
}

impl fmt::Display for Deletion {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "by {} at {}: {:?}", self.by, time::text(self.time), self.reason)
    }
}

impl fmt::Display for Absence {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "before segment {}, entries ", self.until.tree.size())?;
        match &self.explanation {
            Explanation::Pruned(deletion) if deletion.archived => {
                write!(formatter, "were archived, and pruned from the host {deletion}")
            }
            Explanation::Pruned(deletion) => {
                write!(formatter, "were pruned from the host, NOT archived, {deletion}")
            }
            Explanation::Expired(deletion) => write!(formatter, "were expired {deletion}"),
            Explanation::BeforeLedger => {
                write!(formatter, "left the host, by orders that have moved to an archive")
            }
            Explanation::OnEarlierDisk => {
                write!(formatter, "are on the disk that this one replaced")
            }
            Explanation::BeforeBundle => write!(formatter, "are outside the bundle"),
        }
    }
}

/// The absences that together cover the positions from `from` to `until`, oldest first. Returns
/// `None` if any part is not accounted for.
pub(crate) fn explain(
    ledger: &Ledger,
    contents: &Contents,
    from: u64,
    mut until: u64,
) -> Option<Vec<Absence>> {
    let mut absences = Vec::new();
    while until > from {
        let (absence, start) = ending_at(ledger, contents, until)?;
        absences.push(absence);
        until = start;
    }
    absences.reverse();
    Some(absences)
}

/// The absence that ends at `position`, and where it starts.
fn ending_at(ledger: &Ledger, contents: &Contents, position: u64) -> Option<(Absence, u64)> {
    let absence = |until: &Anchor, explanation| Absence { until: until.clone(), explanation };
    if let Medium::Bundle(start) = &contents.medium
        && start.position == position
    {
        return Some((absence(start, Explanation::BeforeBundle), 0));
    }
    let expired = contents.expiries.iter().find_map(|order| match &order.terms.action {
        Action::Expire(tombstone) if tombstone.until.position == position => {
            let deletion = Deletion::new(order, tombstone, &ledger.authorize(order)?.name);
            Some((absence(&tombstone.until, Explanation::Expired(deletion)), tombstone.from))
        }
        _ => None,
    });
    let pruned = || {
        let (decision, tombstone) =
            ledger.prunes().rfind(|(_, tombstone)| tombstone.until.position == position)?;
        let deletion = Deletion::new(&decision.order, tombstone, &decision.by);
        Some((absence(&tombstone.until, Explanation::Pruned(deletion)), tombstone.from))
    };
    // A replaced disk explains only what precedes the first entry, never a gap between entries.
    let leading = contents.extents.first().is_none_or(|first| position <= first.start);
    let replaced = || {
        let disk = ledger.disks.iter().find(|disk| leading && disk.start.position == position)?;
        Some((absence(&disk.start, Explanation::OnEarlierDisk), 0))
    };
    let prefaced = || {
        let past = ledger.prefaces.iter().find(|past| past.start.position == position)?;
        let is_new_disk = past.disks.iter().any(|disk| disk.start.position == position);
        (!is_new_disk).then(|| (absence(&past.start, Explanation::BeforeLedger), 0))
    };
    expired.or_else(pruned).or_else(replaced).or_else(prefaced)
}
