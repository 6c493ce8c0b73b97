//! Plans, signs and sends an administrator's orders.

use anyhow::{Context, Result, ensure};
use hk_store::Denied;
use hk_store::keys::{Envelope, PublicKey};
use hk_store::order::{Action, Grant, MAX_REASON_BYTES, MAX_WRAPS, Order, Tombstone};
use hk_store::segment::Summary;
use hk_store::tree::Anchor;

use crate::chain::Step;
use crate::ledger::Ledger;
use crate::log::Log;
use crate::walk::Walk;
use crate::{keyfile, keyring, time};

/// Entries to be deleted: those from a position up to the start of a generation.
#[derive(Clone, Debug)]
pub struct Cut {
    pub from: u64,
    pub until: Anchor,
    pub segments: u64,
    pub summary: Summary,
}

impl Cut {
    pub fn bytes(&self) -> u64 {
        self.until.position - self.from
    }

    pub(crate) fn tombstone(&self, archived: bool, reason: &str) -> Result<Tombstone> {
        ensure!(
            reason.len() <= MAX_REASON_BYTES,
            "the reason is past the limit of {MAX_REASON_BYTES} bytes"
        );
        Ok(Tombstone {
            from: self.from,
            until: self.until.clone(),
            archived,
            reason: reason.into(),
        })
    }
}

impl Log {
    /// Signs an order with the folder's key, and has the host carry it out.
    pub fn give(&mut self, action: Action) -> Result<()> {
        self.refresh()?;
        let order = self.sign(action)?;
        self.source.order(&order)?;
        self.refresh()
    }

    pub(crate) fn sign(&self, action: Action) -> Result<Order> {
        if let Some(fault) = &self.ledger.fault {
            return Err(fault.clone().into());
        }
        Ok(Order::sign(self.host_id(), self.ledger.serial(), time::now(), action, self.identity()?))
    }

    /// The most that can be pruned from the host without passing position `limit`, or a record
    /// from `before` on (Unix nanoseconds). The newest generation always stays.
    pub fn plan_prune(&mut self, limit: u64, before: i64) -> Result<Option<Cut>> {
        let Some(from) = self.contents.extents.first().map(|held| held.start) else {
            return Ok(None);
        };
        let mut walk = Walk::quick_whole();
        let (mut best, mut segments, mut summary) = (None, 0, Summary::EMPTY);
        while let Some(step) = walk.next(self)? {
            let Step::Segment(judged) = step else { continue };
            if !judged.signed || judged.header.position > limit || summary.latest >= before {
                break;
            }
            if let Some(until) = judged.cut.filter(|_| segments > 0) {
                best = Some(Cut { from, until, segments, summary });
            }
            segments += 1;
            summary = summary.merge(judged.header.summary);
        }
        self.ensure_no_fault(&walk)?;
        Ok(best)
    }

    /// Has the host delete the entries of `cut`. With `archived`, the tombstone states that an
    /// archive holds all of them.
    pub fn prune(&mut self, cut: &Cut, archived: bool, reason: &str) -> Result<()> {
        self.give(Action::Prune(cut.tombstone(archived, reason)?))
    }

    /// Lets the member `name` read each past epoch that the folder's key can read. Returns how many
    /// epochs that opened, and how many stay closed because neither key can read them.
    ///
    /// `history` is an archive's ledger, which may have epochs that the host's has lost by pruning.
    pub fn grant_history(
        &mut self,
        name: &str,
        history: Option<&Ledger>,
    ) -> Result<(usize, usize)> {
        self.refresh()?;
        let member = self.ledger.roster().named(name).context(Denied::NoSuchKey)?.key;
        let (identity, ledger) = (self.identity()?, history.unwrap_or(&self.ledger));
        let ephemeral = keyfile::random()?.key();
        let envelope = Envelope::to(&member, &ephemeral)?;
        let lacking: Vec<_> = ledger
            .epochs
            .iter()
            .filter(|epoch| keyring::wraps(ledger, epoch, &member).next().is_none())
            .collect();
        let wraps: Vec<_> = lacking
            .iter()
            .filter_map(|epoch| {
                Some(envelope.wrap(epoch.number, &keyring::epoch_secret(ledger, epoch, identity)?))
            })
            .collect();
        let beyond_reach = lacking.len() - wraps.len();
        for batch in wraps.chunks(MAX_WRAPS) {
            let grant =
                Grant { member: name.into(), ephemeral: ephemeral.public(), wraps: batch.to_vec() };
            self.give(Action::Grant(grant))?;
        }
        Ok((wraps.len(), beyond_reach))
    }

    /// The numbers of the epochs whose secrets are wrapped for `key`, revoked or not.
    pub fn epochs_readable_by(&self, key: &PublicKey) -> Vec<u64> {
        let readable = |epoch: &&_| keyring::wraps(&self.ledger, epoch, key).next().is_some();
        self.ledger.epochs.iter().filter(readable).map(|epoch| epoch.number).collect()
    }
}
