//! Moves the old part of a host's ledger into its archive.

use anyhow::{Context, Result, ensure};
use hk_store::Codec;
use hk_store::order::{self, Action, LedgerCut};
use hk_store::preface::{Past, Preface};

use super::Custody;
use crate::chain::Step;
use crate::log::Log;
use crate::walk::Walk;

/// The oldest records of a host's ledger, which none of its entries needs.
pub struct OldLedger {
    pub bytes: u64,
    /// The position of the first record that stays.
    until: u64,
    past: Past,
}

impl OldLedger {
    /// The number of the last epoch in it.
    pub fn last_epoch(&self) -> u64 {
        self.past.epoch
    }
}

impl Log {
    /// The most that can be pruned from the host's ledger, if anything.
    pub fn plan_ledger_prune(&mut self) -> Result<Option<OldLedger>> {
        let (mut walk, mut needed) = (Walk::quick_whole(), u64::MAX);
        while let Some(step) = walk.next(self)? {
            let Step::Segment(judged) = step else { continue };
            let header = judged.header;
            // An emergency dump is under the key of an epoch of the boot that wrote it.
            let dumped = || self.ledger.epochs.iter().find(|epoch| epoch.boot >= header.boot);
            let dumped = header.recovered.then(dumped).flatten();
            needed = needed.min(dumped.map_or(header.epoch, |epoch| epoch.number));
        }
        self.ensure_no_fault(&walk)?;
        let has_older = self.ledger.epochs.first().is_some_and(|first| first.number < needed);
        let Some((past, kept)) = self.ledger.before_epoch(needed).filter(|_| has_older) else {
            return Ok(None);
        };
        let until = self.contents.ledger_len.saturating_sub(kept);
        let bytes = until.saturating_sub(self.contents.ledger_start);
        Ok((bytes > 0).then_some(OldLedger { bytes, until, past }))
    }
}

impl Custody {
    /// Fetches, checks that the archive has all of the host's ledger, and has the host drop the
    /// `old` part. That needs the host's root key.
    pub fn prune_ledger(&self, log: &mut Log, old: OldLedger) -> Result<()> {
        let root = self.admin.root_key(&log.host_id()).context("that needs the host's root key")?;
        log.refresh()?;
        self.fetch(log, |_, _| {})?;
        let archive = self.read()?;
        archive
            .ensure_opened_cleanly()
            .context("the ledger is not pruned until `hkctl fetch` has mended the archive")?;
        let (ours, theirs) = (archive.ledger.bytes(), log.ledger.bytes());
        let newer = archive.ledger.after(theirs).map_or(0, <[u8]>::len);
        ensure!(
            ours[..ours.len() - newer].ends_with(theirs),
            "{} does not hold the host's ledger",
            self.folder.display()
        );
        // The preface and the order come from one look at the ledger. If a newer policy has been
        // installed since, the host refuses the order as stale and keeps that policy.
        let preface = Preface::sign(old.past, log.ledger.policy().to_vec(), &root);
        let order = log.sign(Action::PruneLedger(LedgerCut { until: old.until, preface }))?;
        ensure!(
            order.encode().len() <= order::MAX_BYTES,
            "the host's keys, disks and attestation policy are past the limit of {} bytes for an \
             order: install a smaller policy for a while",
            order::MAX_BYTES
        );
        log.source.order(&order)?;
        log.refresh()
    }
}
