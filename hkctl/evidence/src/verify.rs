//! Checks every byte of a log.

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

/// How far a checkpoint kept elsewhere shows that the log's end was not cut off.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rollback {
    NotChecked,
    /// The log holds the checkpoint of this many segments.
    Checked(u64),
    /// The log goes on past the checkpoint of this many segments, which lies in a deleted part.
    Passed(u64),
}

#[derive(Debug)]
pub struct Report {
    /// Empty if the log verifies.
    pub faults: Vec<Fault>,
    pub absences: Vec<Absence>,
    /// How many segments are intact and signed, and their bytes as stored.
    pub signed: u64,
    pub bytes: u64,
    /// How many are intact, and under no signature.
    pub unsigned: u64,
    /// How many came from an emergency dump.
    pub recovered: u64,
    /// How many a bundle discloses.
    pub disclosed: u64,
    pub summary: Summary,
    /// The boots that ended with no power-off or reset, and that another followed.
    pub unclean_boots: Vec<u64>,
    pub newest: Option<Checkpoint>,
    pub rollback: Rollback,
}

impl Log {
    /// It needs no secret. `progress` gets the position reached.
    pub fn verify(&mut self, mut progress: impl FnMut(u64)) -> Result<Report> {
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
        };
        let (mut walk, mut window) = (Walk::thorough(&Anchor::default()), Window::default());
        while let Some(step) = walk.next(self)? {
            let Step::Segment(judged) = step else { continue };
            let header = &judged.header;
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
        self.remember(&walk)?;
        report.rollback = match self.remembered.map(|checkpoint| checkpoint.mark.size) {
            None => Rollback::NotChecked,
            Some(size) if walk.met_remembered => Rollback::Checked(size),
            Some(size) => Rollback::Passed(size),
        };
        Ok(Report {
            faults: self.faults(&walk),
            newest: walk.newest,
            absences: walk.absences,
            ..report
        })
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
        let pairs = self.ledger.epochs.windows(2);
        pairs.filter(|pair| pair[1].cause == Cause::UncleanBoot).map(|pair| pair[0].boot).collect()
    }
}
