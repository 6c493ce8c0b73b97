//! Walks a source's entries by their headers, across gaps and damage.

use std::ops::Range;

use anyhow::Result;
use hk_store::Stream;
use hk_store::checkpoint::Checkpoint;
use hk_store::entry::{Entry, MAX_HEAD_BYTES};
use hk_store::tree::Anchor;

use crate::absence::{self, Absence, Explanation};
use crate::chain::{Chain, Step};
use crate::fault::{Fault, Flaw, segments};
use crate::log::Log;
use crate::source::{self, Medium};

const SEARCH_BYTES: u64 = 256 * 1024;

/// One pass over a log's entries.
pub(crate) struct Walk {
    position: u64,
    /// Check every checkpoint, even one that a later one makes needless.
    thorough: bool,
    /// At the end, keep unsigned segments back until more arrives.
    follow: bool,
    ended: bool,
    pub chain: Chain,
    pub absences: Vec<Absence>,
    /// The segments of the absences that the host caused, as opposed to an archive or a bundle.
    pub pruned: Vec<Range<u64>>,
    /// The last checkpoint that passed.
    pub newest: Option<Checkpoint>,
    /// The remembered checkpoint was found in its place.
    pub met_remembered: bool,
}

impl Walk {
    /// A walk that checks every signature from `start` on.
    pub fn thorough(start: &Anchor) -> Self {
        Self { thorough: true, ..Self::quick_from(start) }
    }

    /// A [quick](Self::quick) walk that knows the tree at its start.
    pub fn quick_from(start: &Anchor) -> Self {
        let mut walk = Self::quick(start.position, false);
        walk.chain.restart(Some(start));
        walk
    }

    /// A walk that checks every signature from the entry at `position` on, without knowing the
    /// tree.
    pub fn thorough_from(position: u64) -> Self {
        Self { thorough: true, ..Self::quick(position, false) }
    }

    /// A [quick](Self::quick) walk of the whole log.
    pub fn quick_whole() -> Self {
        Self::quick(0, false)
    }

    /// A walk from the entry at `position` that skips each checkpoint's signature if a later one
    /// covers the same segments. With `follow`, it holds the newest segments back until they are
    /// signed.
    pub fn quick(position: u64, follow: bool) -> Self {
        let mut chain = Chain::default();
        chain.restart((position == 0).then(Anchor::default).as_ref());
        let (absences, newest) = (Vec::new(), None);
        Self {
            position,
            thorough: false,
            follow,
            ended: false,
            chain,
            absences,
            pruned: Vec::new(),
            newest,
            met_remembered: false,
        }
    }

    /// Lets the walk go on into what the source has gained.
    pub fn resume(&mut self) {
        self.ended = false;
    }

    /// Goes on from the entry at `position`, unless it is past that already.
    pub fn jump(&mut self, position: u64) {
        if position > self.position {
            let faults = std::mem::take(&mut self.chain.faults);
            (self.position, self.chain) = (position, Chain::default());
            self.chain.faults = faults;
        }
    }

    /// The next entry whose checks are complete, or `None` at the log's end.
    pub fn next(&mut self, log: &mut Log) -> Result<Option<Step>> {
        while self.chain.steps.is_empty() && !self.ended {
            let extent = log.contents.extents.iter().find(|extent| extent.end > self.position);
            match extent.cloned() {
                None => self.end(log),
                Some(extent) if extent.start > self.position => self.cross(log, extent.start),
                Some(extent) => self.advance(log, extent.end)?,
            }
        }
        let step = self.chain.steps.pop_front();
        if let Some(Step::Checkpoint(checkpoint, _)) = step {
            self.newest = Some(checkpoint);
        }
        Ok(step)
    }

    /// The end of the entries that are ready and follow `from` with no gap, for reading ahead.
    pub fn horizon(&self, from: u64) -> u64 {
        let mut end = from;
        for step in &self.chain.steps {
            match step {
                Step::Segment(judged) if judged.header.position == end => end = judged.header.end(),
                Step::Checkpoint(checkpoint, _) if checkpoint.mark.position == end => {
                    end = checkpoint.end();
                }
                _ => break,
            }
        }
        end
    }

    fn advance(&mut self, log: &mut Log, until: u64) -> Result<()> {
        let heads = log.source.skim(self.position, until)?;
        let (mut rest, mut position, mut entries) = (&heads[..], self.position, Vec::new());
        while let Ok(entry) = Entry::parse(rest)
            && entry.position() == position
            && entry.end() <= until
        {
            (rest, position) = (&rest[entry.head_bytes()..], entry.end());
            entries.push(entry);
        }
        if entries.is_empty() {
            return self.step_over_damage(log, until);
        }
        for (place, entry) in entries.iter().enumerate() {
            match *entry {
                // Past a fault in the ledger, nothing can be checked or decrypted.
                Entry::Segment(header)
                    if log.ledger.fault.is_some()
                        && log
                            .ledger
                            .epochs
                            .last()
                            .is_none_or(|last| header.epoch > last.number) =>
                {
                    self.chain.release(|_| false);
                    self.ended = true;
                    return Ok(());
                }
                Entry::Segment(header) => self.chain.segment(header, &log.ledger),
                Entry::Checkpoint(checkpoint) => {
                    let superseded = entries[place + 1..].iter().any(|later| {
                        matches!(later, Entry::Checkpoint(later) if later.epoch == checkpoint.epoch)
                    });
                    self.chain.checkpoint(checkpoint, self.thorough || !superseded, &log.ledger);
                }
            }
            self.arrive(log, entry.end());
        }
        Ok(())
    }

    /// Moves to `position`, and compares the log with an epoch or a remembered checkpoint there.
    fn arrive(&mut self, log: &Log, position: u64) {
        self.position = position;
        if let Some(epoch) = log.ledger.epoch_starting(position) {
            self.chain.link(epoch.start.size, epoch.start.last, position);
            self.chain.vouch(&epoch.start, &format!("epoch {}", epoch.number));
        }
        if let Some(remembered) = log.remembered.map(|checkpoint| checkpoint.mark)
            && self.chain.size() == Some(remembered.size)
            && !self.met_remembered
        {
            self.met_remembered = true;
            if self.chain.last() != Some(remembered.last) {
                let (what, size) = (segments(0, remembered.size), remembered.size);
                let cause = format!("not those that the remembered checkpoint of {size} signs");
                self.chain.fault(Flaw::RolledBack.at(format!("{what} are {cause}")));
            }
        }
    }

    fn step_over_damage(&mut self, log: &mut Log, until: u64) -> Result<()> {
        let position = self.position;
        let (found, next) = search(log, position, until)?;
        let resumed = next.map_or(until, |entry| entry.position());
        let size_after = next.map(|entry| match entry {
            Entry::Segment(header) => header.index,
            Entry::Checkpoint(checkpoint) => checkpoint.mark.size,
        });
        let what = match (self.chain.size(), size_after) {
            (Some(before), Some(after)) if before < after => segments(before, after),
            (Some(before), Some(_)) => format!("the checkpoint before segment {before}"),
            (Some(before), None) => format!("all from segment {before} on"),
            (None, _) => "the entry".into(),
        };
        let place = format!("{what}, at positions {position} to {resumed}");
        let fault = match found {
            Ok(entry) if entry.position() == position => {
                Flaw::CutShort.at(format!("{place}: it ends past what is held"))
            }
            Ok(Entry::Segment(header)) => {
                Flaw::Reordered.at(format!("{place}: segment {} is there instead", header.index))
            }
            Ok(Entry::Checkpoint(_)) => {
                Flaw::Reordered.at(format!("{place}: a checkpoint of another place is there"))
            }
            Err(hk_store::Error::Unrecognized) => {
                Flaw::Damaged.at(format!("{place}: no entry is there"))
            }
            Err(error) => Flaw::Damaged.at(format!("{place}: {error}")),
        };
        self.chain.fault(fault.within(position..resumed));
        self.chain.skip();
        self.arrive(log, resumed);
        Ok(())
    }

    /// Crosses a gap that ends at `until`. It is a fault if nothing accounts for the gap.
    fn cross(&mut self, log: &Log, until: u64) {
        self.chain.reject_pending();
        match absence::explain(&log.ledger, &log.contents, self.position, until) {
            Some(absences) => {
                let mut first = self.chain.size().unwrap_or(0);
                for Absence { until, explanation } in &absences {
                    let is_pruned =
                        !matches!(explanation, Explanation::Expired(_) | Explanation::BeforeBundle);
                    self.pruned.extend(is_pruned.then_some(first..until.tree.size()));
                    first = until.tree.size();
                }
                self.chain.restart(absences.last().map(|absence| &absence.until));
                self.absences.extend(absences);
            }
            None => {
                let from = self
                    .chain
                    .size()
                    .map_or_else(String::new, |size| format!(", from segment {size}"));
                let place = format!("positions {} to {until}{from}", self.position);
                self.chain
                    .fault(Flaw::Missing.at(format!("{place}: no tombstone accounts for them")));
                self.chain.restart(None);
            }
        }
        self.position = until;
    }

    fn end(&mut self, log: &Log) {
        self.ended = true;
        let position = self.position;
        let place = match self.chain.size() {
            Some(size) => format!("the log ends before segment {size}, at position {position}"),
            None => format!("the log ends at position {position}"),
        };
        let live = matches!(log.contents.medium, Medium::Disk { .. } | Medium::Host);
        let epoch =
            log.ledger.epochs.last().filter(|epoch| live && epoch.start.position > position);
        if let Some(remembered) = log.remembered.filter(|remembered| remembered.end() > position) {
            let size = remembered.mark.size;
            self.chain.fault(
                Flaw::RolledBack
                    .at(format!("{place}, but the remembered checkpoint signs {size} segments")),
            );
        } else if let Some(epoch) = epoch {
            let (number, size) = (epoch.number, epoch.start.size);
            self.chain.fault(
                Flaw::CutShort.at(format!("{place}, but epoch {number} starts at segment {size}")),
            );
        } else if log.contents.end > position {
            self.chain.fault(
                Flaw::CutShort
                    .at(format!("{place}, and should reach position {}", log.contents.end)),
            );
        }
        // Only a disk's newest segments may await their checkpoint.
        match live {
            true if self.follow => {}
            true => self.chain.release(|_| false),
            false => self.chain.reject_pending(),
        }
    }
}

impl Log {
    /// Every fault that is known once `walk` has got this far, in order.
    pub(crate) fn faults(&self, walk: &Walk) -> Vec<Fault> {
        let walked = walk.chain.faults.iter().map(|fault| self.source.locate(fault.clone()));
        self.opening_faults().chain(walked).collect()
    }

    /// Fails with the first of [`Self::faults`].
    pub(crate) fn ensure_no_fault(&self, walk: &Walk) -> Result<(), Fault> {
        self.faults(walk).into_iter().next().map_or(Ok(()), Err)
    }

    /// Has the admin folder remember the newest checkpoint of a walk that found no fault.
    pub(crate) fn remember(&self, walk: &Walk) -> Result<()> {
        match (&self.checkpoint_file, &walk.newest) {
            (Some(checkpoint_file), Some(newest)) if self.faults(walk).is_empty() => {
                checkpoint_file.keep(newest, &self.note(newest)?)
            }
            _ => Ok(()),
        }
    }
}

/// Returns what lies at `position`, and the first later entry that is intact and in its place.
fn search(
    log: &mut Log,
    position: u64,
    until: u64,
) -> Result<(Result<Entry, hk_store::Error>, Option<Entry>)> {
    let mut read = |start: u64, len: u64| {
        let mut bytes = Vec::new();
        let range = start..until.min(start + len + MAX_HEAD_BYTES as u64);
        source::append(&mut *log.source, Stream::Entries, range, &mut bytes).map(|()| bytes)
    };
    let found = Entry::parse(&read(position, 0)?);
    for start in (position + 1..until).step_by(SEARCH_BYTES as usize) {
        let bytes = read(start, SEARCH_BYTES)?;
        let next = (0..bytes.len()).find_map(|offset| {
            let entry = Entry::parse(&bytes[offset..]).ok()?;
            (entry.position() == start + offset as u64 && entry.end() <= until).then_some(entry)
        });
        if next.is_some() {
            return Ok((found, next));
        }
    }
    Ok((found, None))
}
