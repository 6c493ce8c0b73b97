//! Deleting from an archive by age, around the ranges that are on hold.

use std::fs;
use std::ops::{Range, RangeInclusive};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use hk_store::order::{Action, MAX_REASON_BYTES, Order};
use hk_store::segment::Summary;
use hk_store::tree::Anchor;
use hk_store::{Codec, structure};

use super::chunks::Chunks;
use super::head::{Extent, Head};
use super::{Custody, Mending, mendable};
use crate::chain::Step;
use crate::fault::Fault;
use crate::ledger::Ledger;
use crate::log::Log;
use crate::orders::Cut;
use crate::walk::Walk;
use crate::{files, time};

/// No source has the holds, so they are kept twice.
const HOLDS: [&str; 2] = ["holds", "holds.copy"];
const TOMBSTONE: &str = "tombstone-";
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
    /// The latest time in it or before it. A clock that is set back does not age the records.
    reached: i64,
}

impl Custody {
    pub fn holds(&self) -> Result<Vec<Hold>> {
        Ok(read_holds(&self.folder)?.0)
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
        self.write_holds(&holds)
    }

    fn write_holds(&self, holds: &Vec<Hold>) -> Result<()> {
        let bytes = files::wrap(holds, MAGIC, VERSION);
        HOLDS
            .iter()
            .try_for_each(|name| files::replace(&self.folder.join(name), &bytes, files::PUBLIC))
    }

    /// Restores the holds from whichever file is intact, and the tombstones from the head.
    pub(super) fn mend_retention(&self, head: &Head, mending: &mut Mending) -> Result<()> {
        match Fault::sift(read_holds(&self.folder))? {
            Ok((holds, damage)) => {
                let has_copy = holds.is_empty() || self.folder.join(HOLDS[1]).exists();
                if damage.is_some() || !has_copy {
                    self.write_holds(&holds)?;
                }
                mending.mended.extend(damage);
            }
            Err(fault) => mending.lost.push(fault),
        }
        for order in &head.expiries {
            if let Some(fault) = misfiled(&self.folder, order)? {
                file(&self.folder, order)?;
                mending.mended.push(fault);
            }
        }
        Ok(())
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
            file(&self.folder, &order)?;
            let gap = from..=cut.until.position;
            head.expiries.retain(|old| !span(old).is_some_and(|old| gap.contains(&old.end)));
            head.expiries.push(order);
        }
        if reason.is_some() {
            head.write(&self.folder)?;
            // Every gap, in case an earlier expiry was cut off here.
            let mut chunks = Chunks::new(&self.folder);
            head.gaps().try_for_each(|gap| chunks.erase(gap))?;
            crate::index::erase(&self.folder, &Vec::from_iter(head.gaps()))?;
        }
        Ok(expiry)
    }
}

/// The holds, and what is wrong with one of their files. It is an error if neither is intact.
fn read_holds(folder: &Path) -> Result<(Vec<Hold>, Option<Fault>)> {
    let [first, second] = HOLDS.map(|name| folder.join(name));
    let read = |path: &Path| -> Result<Option<Result<Vec<Hold>, Fault>>> {
        let Some(bytes) = files::read_optional(path)? else { return Ok(None) };
        if files::has_false_version::<Vec<Hold>>(&bytes, MAGIC, VERSION) {
            return Ok(Some(Err(Fault::damaged(path, "does not match its checksum"))));
        }
        Fault::sift(files::unwrap(&bytes, MAGIC, VERSION, &path.display().to_string())).map(Some)
    };
    match (read(&first)?, read(&second)?) {
        (None, None) => Ok((Vec::new(), None)),
        (Some(Ok(holds)), copy) => Ok((holds, copy.and_then(Result::err))),
        (None, Some(Ok(holds))) => Ok((holds, Some(Fault::missing(&first)))),
        (Some(Err(fault)), Some(Ok(holds))) => Ok((holds, Some(fault))),
        (Some(Err(fault)), _) | (None, Some(Err(fault))) => {
            let advice = "and no copy is intact: delete the files, and add each hold again";
            Err(fault.flaw.at(format!("{}, {advice}", fault.detail)).into())
        }
    }
}

/// What is wrong with the files of holds and tombstones.
pub(super) fn damage(folder: &Path, head: &Head) -> Result<Vec<Fault>> {
    let holds = Fault::sift(read_holds(folder))?;
    let mut faults = Vec::from_iter(holds.map_or_else(Some, |(_, damage)| damage.map(mendable)));
    for order in &head.expiries {
        faults.extend(misfiled(folder, order)?.map(mendable));
    }
    Ok(faults)
}

/// The positions that an order to expire deleted.
pub(crate) fn span(order: &Order) -> Option<Range<u64>> {
    match &order.terms.action {
        Action::Expire(tombstone) => Some(tombstone.from..tombstone.until.position),
        _ => None,
    }
}

fn path_of(folder: &Path, order: &Order) -> PathBuf {
    let Range { start, end } = span(order).unwrap_or_default();
    folder.join(format!("{TOMBSTONE}{end:016x}-{start:016x}"))
}

fn file(folder: &Path, order: &Order) -> Result<()> {
    files::replace(&path_of(folder, order), &order.encode(), files::PUBLIC)
}

fn misfiled(folder: &Path, order: &Order) -> Result<Option<Fault>> {
    let path = path_of(folder, order);
    Ok(match files::read_optional(&path)? {
        None => Some(Fault::missing(&path)),
        Some(bytes) if bytes == order.encode() => None,
        Some(_) => Some(Fault::damaged(&path, "is not the order that was signed")),
    })
}

/// The filed orders that an administrator signed, less those that a later one took in.
pub(super) fn filed_expiries(folder: &Path, ledger: &Ledger) -> Result<Vec<Order>> {
    let mut filed = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry.file_name().to_string_lossy().starts_with(TOMBSTONE) {
            let order = Order::decode(&files::read_small(&entry.path())?).ok();
            let signed = order.filter(|order| ledger.authorize(order).is_some());
            filed.extend(signed.and_then(|order| Some((span(&order)?, order))));
        }
    }
    let is_taken_in = |inner: &Range<u64>| {
        let covers = |outer: &Range<u64>| outer.start <= inner.start && inner.end <= outer.end;
        filed.iter().any(|(outer, _)| outer != inner && covers(outer))
    };
    Ok(filed
        .iter()
        .filter(|(span, _)| !is_taken_in(span))
        .map(|(_, order)| order.clone())
        .collect())
}

fn generations(log: &mut Log) -> Result<Vec<Generation>> {
    let mut walk = Walk::quick(0, false);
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
                // Nor does a clock that was once in the future keep all that follows for ever.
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
