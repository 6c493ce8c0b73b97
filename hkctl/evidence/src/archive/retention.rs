//! Deleting from an archive by age, around the ranges that are on hold.

use std::ops::RangeInclusive;

use anyhow::{Result, ensure};
use hk_store::order::{Action, MAX_REASON_BYTES};
use hk_store::segment::Summary;
use hk_store::tree::Anchor;

use super::chunks::Chunks;
use super::custody::Custody;
use super::head::{Extent, Head};
use super::holds::{self, Hold};
use super::tombstones;
use crate::chain::Step;
use crate::log::Log;
use crate::orders::Cut;
use crate::source::expired_span;
use crate::time;
use crate::walk::Walk;

const MAX_HOLDS: usize = 256;

/// What an expiry deletes, or would.
#[derive(Clone, Debug)]
pub struct Expiry {
    pub bytes: u64,
    pub summary: Summary,
    /// The bytes that are old enough, and stay because of a hold.
    pub held_bytes: u64,
}

struct Generation {
    start: Anchor,
    /// The first place from which entries can go without leaving a segment unsigned.
    clean_from: Option<u64>,
    segments: u64,
    bytes: u64,
    summary: Summary,
    /// The latest time in it or before it. A clock that is set back does not age the records.
    reached: i64,
}

impl Custody {
    /// The holds in force.
    pub fn holds(&self) -> Result<Vec<Hold>> {
        Ok(holds::read(&self.folder)?.0)
    }

    /// Keeps the records of these times from expiry, under a new name.
    pub fn add_hold(&self, name: &str, times: RangeInclusive<i64>) -> Result<()> {
        self.change_holds(|holds| {
            ensure!(
                name.len() <= MAX_REASON_BYTES,
                "a hold's name is at most {MAX_REASON_BYTES} bytes"
            );
            ensure!(!times.is_empty(), "the hold ends before it starts");
            ensure!(
                holds.iter().all(|hold| hold.name != name),
                "there is a hold named {name:?} already"
            );
            ensure!(holds.len() < MAX_HOLDS, "a host has at most {MAX_HOLDS} holds");
            holds.push(Hold { name: name.into(), since: *times.start(), until: *times.end() });
            Ok(())
        })
    }

    /// Ends the hold of this name.
    pub fn release_hold(&self, name: &str) -> Result<()> {
        self.change_holds(|holds| {
            holds.retain(|hold| hold.name != name);
            Ok(())
        })
    }

    fn change_holds(&self, change: impl FnOnce(&mut Vec<Hold>) -> Result<()>) -> Result<()> {
        let _lock = self.lock()?;
        let mut holds = self.holds()?;
        change(&mut holds)?;
        holds::write(&self.folder, &holds)
    }

    /// Finds the whole generations that are older than `before` and under no hold. With a
    /// `reason`, it deletes them and leaves signed tombstones.
    pub fn expire(&self, before: i64, reason: Option<&str>) -> Result<Expiry> {
        let _lock = self.lock()?;
        let (mut log, holds) = (self.read()?, self.holds()?);
        let mut head = Head::read(&self.folder)?;
        head.check_complete(&self.folder, 0)?;
        let generations = generations(&mut log)?;
        let is_old = |generation: &Generation| generation.reached < before;
        let is_held = |generation: &Generation| {
            holds.iter().any(|hold| {
                generation.summary.overlaps(hold.since, hold.until)
                    || (hold.since..=hold.until).contains(&generation.reached)
            })
        };
        let goes = |generation: &Generation| is_old(generation) && !is_held(generation);

        let held =
            generations.iter().filter(|generation| is_old(generation) && is_held(generation));
        let mut expiry = Expiry {
            bytes: 0,
            summary: Summary::EMPTY,
            held_bytes: held.map(|held| held.bytes).sum(),
        };
        // Each run ends in a generation that stays. The newest generation always stays.
        for run in generations.split_inclusive(|generation| !goes(generation)) {
            let Some((kept, going)) = run.split_last() else { continue };
            let Some(from) = going.iter().find_map(|generation| generation.clean_from) else {
                continue;
            };
            let summary =
                going.iter().fold(Summary::EMPTY, |all, generation| all.merge(generation.summary));
            let segments = going.iter().map(|generation| generation.segments).sum();
            let cut = Cut { from, until: kept.start.clone(), segments, summary };
            let bytes = remove(&mut head.extents, &cut);
            if bytes == 0 {
                continue;
            }
            (expiry.bytes, expiry.summary) = (expiry.bytes + bytes, expiry.summary.merge(summary));
            let Some(reason) = reason else { continue };
            let order = log.sign(Action::Expire(cut.tombstone(false, reason)?))?;
            ensure!(log.ledger.authorize(&order).is_some(), hk_store::Denied::NotAdministrator);
            // The head keeps only the newest order for each gap, so each order also gets a file.
            tombstones::write(&self.folder, &order)?;
            let gap = from..=cut.until.position;
            head.expiries
                .retain(|old| !expired_span(old).is_some_and(|old| gap.contains(&old.end)));
            head.expiries.push(order);
        }
        if reason.is_some() {
            head.write(&self.folder)?;
            // Every gap is erased, in case an earlier expiry was interrupted at this point.
            let mut chunks = Chunks::new(&self.folder);
            head.gaps().try_for_each(|gap| chunks.erase(gap))?;
            crate::index::erase(&self.folder, &Vec::from_iter(head.gaps()))?;
        }
        Ok(expiry)
    }
}

fn generations(log: &mut Log) -> Result<Vec<Generation>> {
    let mut walk = Walk::quick_whole();
    let mut generations: Vec<Generation> = Vec::new();
    // Where the last entry ended, if that was a checkpoint or there was none.
    let mut clean = Some(0);
    let (mut reached, now) = (i64::MIN, time::now());
    while let Some(step) = walk.next(log)? {
        match step {
            Step::Segment(judged) => {
                let header = judged.header;
                let clean_from = clean.take();
                generations.extend(judged.cut.map(|start| Generation {
                    start,
                    clean_from,
                    segments: 0,
                    bytes: 0,
                    summary: Summary::EMPTY,
                    reached,
                }));
                // A time in the future is not carried on, or it would keep all later records for
                // ever.
                let latest = header.summary.latest;
                reached = if latest <= now { reached.max(latest) } else { reached };
                if let Some(current) = generations.last_mut() {
                    current.segments += 1;
                    current.bytes += header.end() - header.position;
                    current.summary = current.summary.merge(header.summary);
                    current.reached = current.reached.max(latest);
                }
            }
            Step::Checkpoint(checkpoint, _) => {
                clean = Some(checkpoint.end());
                generations
                    .last_mut()
                    .map(|current| current.clean_from.get_or_insert(checkpoint.end()));
            }
        }
    }
    // Nothing is deleted from a faulty archive, since the tombstone would hide the fault.
    log.ensure_no_fault(&walk)?;
    Ok(generations)
}

/// Takes the cut out of the extents, and returns how many bytes they lose.
fn remove(extents: &mut Vec<Extent>, cut: &Cut) -> u64 {
    let total =
        |extents: &[Extent]| extents.iter().map(|extent| extent.end - extent.start).sum::<u64>();
    let before = total(extents);
    if cut.from < cut.until.position {
        let pieces = extents.iter().flat_map(|&Extent { start, end }| {
            [
                Extent { start, end: end.min(cut.from) },
                Extent { start: start.max(cut.until.position), end },
            ]
        });
        *extents = pieces.filter(|piece| piece.start < piece.end).collect();
    }
    before - total(extents)
}
