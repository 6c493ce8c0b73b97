//! Deleting from an archive by age, around the ranges that are on hold.

use std::ops::RangeInclusive;

use anyhow::{Context, Result, ensure};
use hk_store::order::{Action, MAX_REASON_BYTES};
use hk_store::segment::Summary;
use hk_store::tree::Anchor;
use hk_store::{Codec, structure};

use super::chunks::Chunks;
use super::{Custody, Extent, Head};
use crate::chain::Step;
use crate::log::Log;
use crate::orders::Cut;
use crate::walk::Walk;
use crate::{files, time};

const HOLDS: &str = "holds";
const MAGIC: [u8; 3] = *b"HKH";
const VERSION: u8 = 1;
const MAX_HOLDS: usize = 256;

structure! {
    /// Records that must be kept, whatever their age.
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub struct Hold {
        pub name: String,
        /// Unix nanoseconds, both included.
        pub since: i64,
        pub until: i64,
    }
}

impl std::fmt::Display for Hold {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:?}: {}", self.name, time::range(&(self.since..=self.until)))
    }
}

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
}

impl Custody {
    pub fn holds(&self) -> Result<Vec<Hold>> {
        let path = self.folder.join(HOLDS);
        let unwrap =
            |bytes: Vec<u8>| files::unwrap(&bytes, MAGIC, VERSION, &path.display().to_string());
        Ok(files::read_optional(&path)?.map(unwrap).transpose()?.unwrap_or_default())
    }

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
        files::replace(
            &self.folder.join(HOLDS),
            &files::wrap(&holds, MAGIC, VERSION),
            files::PUBLIC,
        )
    }

    /// Finds the whole generations that are older than `before` and under no hold. With a
    /// `reason`, it deletes them and leaves signed tombstones.
    pub fn expire(&self, before: i64, reason: Option<&str>) -> Result<Expiry> {
        let _lock = self.lock()?;
        let (mut log, holds) = (self.read()?, self.holds()?);
        let mut head = Head::read(&self.folder)?.context("the archive's head is gone")?;
        let generations = generations(&mut log)?;
        let is_old = |generation: &Generation| generation.summary.latest < before;
        let is_held = |generation: &Generation| {
            holds.iter().any(|hold| generation.summary.overlaps(hold.since, hold.until))
        };
        let goes = |generation: &Generation| is_old(generation) && !is_held(generation);

        let held =
            generations.iter().filter(|generation| is_old(generation) && is_held(generation));
        let mut expiry = Expiry {
            bytes: 0,
            summary: Summary::EMPTY,
            held_bytes: held.map(|held| held.bytes).sum(),
        };
        // Each run ends in the generation that stays. The newest always does.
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
            // The head keeps only the newest for each gap, so every one is filed as well.
            let filed =
                self.folder.join(format!("tombstone-{:016x}-{from:016x}", cut.until.position));
            files::replace(&filed, &order.encode(), files::PUBLIC)?;
            let gap = from..=cut.until.position;
            head.expiries.retain(|old| !matches!(&old.terms.action, Action::Expire(old) if gap.contains(&old.until.position)));
            head.expiries.push(order);
        }
        if reason.is_some() {
            head.write(&self.folder)?;
            // Every gap, in case an earlier expiry was cut off here.
            let mut chunks = Chunks::new(&self.folder);
            let ends = std::iter::once(0).chain(head.extents.iter().map(|extent| extent.end));
            ends.zip(&head.extents)
                .try_for_each(|(start, next)| chunks.erase(start..next.start))?;
        }
        Ok(expiry)
    }
}

fn generations(log: &mut Log) -> Result<Vec<Generation>> {
    let mut walk = Walk::quick(0, false);
    let mut generations: Vec<Generation> = Vec::new();
    // Where the last entry ended, if that was a checkpoint or there was none.
    let mut clean = Some(0);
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
                }));
                if let Some(current) = generations.last_mut() {
                    current.segments += 1;
                    current.bytes += header.end() - header.position;
                    current.summary = current.summary.merge(header.summary);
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
    // Or a tombstone would cover up what was done to it.
    log.faults(&walk).into_iter().next().map_or(Ok(generations), |fault| Err(fault.into()))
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
