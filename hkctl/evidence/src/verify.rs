//! Checks every byte of a log.

use std::ops::RangeInclusive;

use anyhow::Result;
use hk_store::checkpoint::Checkpoint;
use hk_store::ledger::Cause;
use hk_store::segment::{Header, Summary};
use hk_store::tree::Anchor;

use crate::absence::Absence;
use crate::chain::Step;
use crate::fault::Fault;
use crate::log::Log;
use crate::reader::{body_fault, check_body};
use crate::source::{Medium, Window};
use crate::walk::Walk;
use crate::witness::{Reached, Requirement, Witnessed};

const ALL_TIMES: RangeInclusive<i64> = i64::MIN..=i64::MAX;

/// How far a checkpoint kept elsewhere shows that the log's end was not cut off.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rollback {
    /// No checkpoint was remembered or given.
    NotChecked,
    /// The log holds the checkpoint of this many segments.
    Checked(u64),
    /// The log goes on past the checkpoint of this many segments, which lies in a deleted part.
    Passed(u64),
}

/// What is known of a log's end. Signatures cannot show that nothing came after them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    /// The running host has just signed it.
    Live,
    /// It is the checkpoint that the reader gave.
    Given,
    /// The host signed it as it shut down. Later boots may have been cut off.
    Shutdown,
    /// Anything may have been cut off.
    Open,
}

/// What verification found.
#[derive(Debug)]
pub struct Report {
    /// Empty if the log verifies.
    pub faults: Vec<Fault>,
    pub absences: Vec<Absence>,
    /// How many segments are intact and signed, and their bytes as stored.
    pub signed: u64,
    pub bytes: u64,
    /// How many segments are intact, and under no signature.
    pub unsigned: u64,
    /// How many segments came from an emergency dump.
    pub recovered: u64,
    /// How many segments a bundle has the keys of.
    pub disclosed: u64,
    pub summary: Summary,
    /// The boots that ended with no power-off or reset, and that another followed.
    pub unclean_boots: Vec<u64>,
    pub newest: Option<Checkpoint>,
    pub rollback: Rollback,
    /// The times of the first and last signed records after the last absence, by the host's clock.
    pub whole: Option<(i64, i64)>,
    pub end: End,
    /// What witnesses have cosigned, if that was required and the requirement is met.
    pub witnessed: Option<Witnessed>,
}

impl Log {
    /// Checks every entry. It needs no secret key. `progress` gets the position reached.
    pub fn verify(&mut self, progress: impl FnMut(u64)) -> Result<Report> {
        self.verify_with(None, progress)
    }

    /// Like [`Self::verify`], and it is also a fault if the requirement is not met.
    pub fn verify_with(
        &mut self,
        requirement: Option<&Requirement<'_>>,
        progress: impl FnMut(u64),
    ) -> Result<Report> {
        self.check(&ALL_TIMES, requirement, progress)
    }

    /// Verifies the segments of these times. Of the others it checks the headers alone.
    pub fn verify_times(
        &mut self,
        times: &RangeInclusive<i64>,
        progress: impl FnMut(u64),
    ) -> Result<Report> {
        self.check(times, None, progress)
    }

    fn check(
        &mut self,
        times: &RangeInclusive<i64>,
        requirement: Option<&Requirement<'_>>,
        mut progress: impl FnMut(u64),
    ) -> Result<Report> {
        let mut report = Report {
            faults: Vec::new(),
            absences: Vec::new(),
            signed: 0,
            bytes: 0,
            unsigned: 0,
            recovered: 0,
            disclosed: 0,
            summary: Summary::EMPTY,
            unclean_boots: self.unclean_boots(),
            newest: None,
            rollback: Rollback::NotChecked,
            whole: None,
            end: End::Open,
            witnessed: None,
        };
        let mut walk = match *times == ALL_TIMES {
            true => Walk::thorough(&Anchor::default()),
            false => Walk::quick_whole(),
        };
        // The segments since the last gap.
        let (mut run, mut reached, mut window) = (0..0, None, Window::default());
        let required_size = requirement.and_then(Requirement::required_size);
        while let Some(step) = walk.next(self)? {
            let judged = match step {
                Step::Segment(judged) => judged,
                Step::Checkpoint(_, Some(Anchor { tree, .. }))
                    if required_size == Some(tree.size()) && run.end == tree.size() =>
                {
                    let until = report.whole.map(|(_, until)| until);
                    reached = Some(Reached { root: tree.root(), segments: run.clone(), until });
                    continue;
                }
                Step::Checkpoint(..) => continue,
            };
            let header = &judged.header;
            if std::mem::replace(&mut run.end, header.index + 1) != header.index {
                (run.start, report.whole) = (header.index, None);
            }
            if !header.summary.overlaps(*times.start(), *times.end()) {
                continue;
            }
            let Summary { earliest, latest, .. } = header.summary;
            if judged.signed && !header.recovered && earliest <= latest {
                report.whole = Some((report.whole.map_or(earliest, |(from, _)| from), latest));
            }
            let range = header.body_position()..header.end();
            let body = window.get(&mut *self.source, range, || walk.horizon(header.end()))?;
            match check_body(header, body).and_then(|()| self.check_disclosure(header, body)) {
                Ok(disclosed) => {
                    report.signed += u64::from(judged.signed);
                    report.unsigned += u64::from(!judged.signed);
                    report.recovered += u64::from(header.recovered);
                    report.disclosed += u64::from(disclosed);
                    report.bytes += header.end() - header.position;
                    report.summary = report.summary.merge(header.summary);
                }
                Err(fault) => walk.chain.fault(fault),
            }
            progress(header.end());
        }
        let mut faults = [self.faults(&walk), self.source.audit(&walk.pruned)?].concat();
        if let Some(requirement) = requirement.filter(|_| faults.is_empty()) {
            let size = walk.newest.map_or(0, |newest| newest.mark.size);
            match requirement.check(&self.host_id(), size, reached) {
                Ok(witnessed) => report.witnessed = Some(witnessed),
                Err(fault) => faults.push(fault),
            }
        }
        if faults.is_empty() {
            self.remember(&walk)?;
        }
        report.end = self.end(walk.newest.as_ref());
        report.rollback = match self.remembered.map(|checkpoint| checkpoint.mark.size) {
            None => Rollback::NotChecked,
            Some(size) if walk.met_remembered => Rollback::Checked(size),
            Some(size) => Rollback::Passed(size),
        };
        Ok(Report { faults, newest: walk.newest, absences: walk.absences, ..report })
    }

    fn end(&self, newest: Option<&Checkpoint>) -> End {
        let signed = newest.map_or(self.contents.start(), Checkpoint::end);
        let is_stopped = self.ledger.epochs.last().is_some_and(|last| {
            last.cause == Cause::Stop
                && last.start.position == signed
                && signed == self.contents.end
        });
        match self.contents.medium {
            Medium::Host => End::Live,
            _ if self.is_given && self.remembered.is_some_and(|it| it.end() == signed) => {
                End::Given
            }
            _ if is_stopped => End::Shutdown,
            _ => End::Open,
        }
    }

    /// Whether a bundle discloses this segment. A key that it holds must work.
    fn check_disclosure(&self, header: &Header, body: &[u8]) -> Result<bool, Fault> {
        let Some(key) = self.source.segment_key(header.index) else { return Ok(false) };
        header
            .open(&mut body.to_vec(), &key)
            .map(|_| true)
            .map_err(|error| body_fault(header, error))
    }

    fn unclean_boots(&self) -> Vec<u64> {
        if let Medium::Bundle(_) = self.contents.medium {
            return Vec::new();
        }
        let (epochs, prefaces) = (&self.ledger.epochs, &self.ledger.prefaces);
        let unclean = epochs.iter().enumerate().filter(|(_, it)| it.cause == Cause::UncleanBoot);
        unclean
            .filter_map(|(place, epoch)| {
                let past = prefaces.iter().find(|past| past.epoch + 1 == epoch.number);
                past.map(|past| past.boot).or_else(|| Some(epochs[place.checked_sub(1)?].boot))
            })
            .collect()
    }
}
