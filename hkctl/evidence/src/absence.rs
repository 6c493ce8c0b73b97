//! Why a source may lack entries and still verify.

use std::fmt;

use hk_store::order::{Action, Order, Tombstone};
use hk_store::tree::Anchor;

use crate::ledger::Ledger;
use crate::source::{Contents, Medium};
use crate::time;

/// Entries that are not here, for a reason that is accounted for.
#[derive(Clone, Debug)]
pub struct Absence {
    /// Where the log goes on.
    pub until: Anchor,
    pub excuse: Excuse,
}

#[derive(Clone, Debug)]
pub enum Excuse {
    /// From the host.
    Pruned(Deletion),
    /// From an archive.
    Expired(Deletion),
    /// From the host, by orders in a part of the ledger that is not here.
    BeforeLedger,
    OnEarlierDisk,
    BeforeBundle,
}

#[derive(Clone, Debug)]
pub struct Deletion {
    pub by: String,
    pub time: i64,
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
        match &self.excuse {
            Excuse::Pruned(deletion) if deletion.archived => {
                write!(formatter, "were archived, and pruned from the host {deletion}")
            }
            Excuse::Pruned(deletion) => {
                write!(formatter, "were pruned from the host, NOT archived, {deletion}")
            }
            Excuse::Expired(deletion) => write!(formatter, "were expired {deletion}"),
            Excuse::BeforeLedger => {
                write!(formatter, "left the host, by orders that have moved to an archive")
            }
            Excuse::OnEarlierDisk => write!(formatter, "are on the disk that this one replaced"),
            Excuse::BeforeBundle => write!(formatter, "are outside the bundle"),
        }
    }
}

/// Accounts for the gap from `from` to `until`, oldest part first.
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
    let absence = |until: &Anchor, excuse| Absence { until: until.clone(), excuse };
    if let Medium::Bundle(start) = &contents.medium
        && start.position == position
    {
        return Some((absence(start, Excuse::BeforeBundle), 0));
    }
    let expired = contents.expiries.iter().find_map(|order| match &order.terms.action {
        Action::Expire(tombstone) if tombstone.until.position == position => {
            let deletion = Deletion::new(order, tombstone, &ledger.authorize(order)?.name);
            Some((absence(&tombstone.until, Excuse::Expired(deletion)), tombstone.from))
        }
        _ => None,
    });
    let pruned = || {
        let (decision, tombstone) =
            ledger.prunes().rfind(|(_, tombstone)| tombstone.until.position == position)?;
        let deletion = Deletion::new(&decision.order, tombstone, &decision.by);
        Some((absence(&tombstone.until, Excuse::Pruned(deletion)), tombstone.from))
    };
    // An archive may begin on a later disk, but a gap inside it is not the disk's doing.
    let leading = contents.extents.first().is_none_or(|first| position <= first.start);
    let replaced = || {
        let disk = ledger.disks.iter().find(|disk| leading && disk.start.position == position)?;
        Some((absence(&disk.start, Excuse::OnEarlierDisk), 0))
    };
    let prefaced = || {
        let past = ledger.prefaces.iter().find(|past| past.start.position == position)?;
        let is_new_disk = past.disks.iter().any(|disk| disk.start.position == position);
        (!is_new_disk).then(|| (absence(&past.start, Excuse::BeforeLedger), 0))
    };
    expired.or_else(pruned).or_else(replaced).or_else(prefaced)
}
