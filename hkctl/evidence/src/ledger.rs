//! A host's ledger, checked from its root key on.

use anyhow::Result;
use hk_abi::locked::WhenFull;
use hk_store::Hash;
use hk_store::checkpoint::Checkpoint;
use hk_store::keys::PublicKey;
use hk_store::ledger::{Body, Epoch, Genesis, Record};
use hk_store::order::{Action, Order, Tombstone};
use hk_store::provision::Inheritance;
use hk_store::roster::{Member, Roster, is_name};
use hk_store::tree::{Anchor, MAX_COUNT};

use crate::fault::{Fault, Flaw};

/// An order that the host carried out.
#[derive(Clone, Debug)]
pub struct Decision {
    pub order: Order,
    /// The name of the key that signed it.
    pub by: String,
    /// The epoch in which it was carried out.
    pub epoch: u64,
}

pub struct Ledger {
    root: PublicKey,
    /// The records that passed.
    bytes: Vec<u8>,
    hash: Hash,
    signer: PublicKey,
    /// The highest so far. A replacement disk can void epochs, but their numbers stay used.
    last_epoch: u64,
    last_boot: u64,
    /// The roster after each record that changed it, by the number of orders up to then.
    rosters: Vec<(u64, Roster)>,
    pub disks: Vec<Genesis>,
    pub epochs: Vec<Epoch>,
    pub decisions: Vec<Decision>,
    /// The first record that failed. Nothing after it is known.
    pub fault: Option<Fault>,
}

impl Ledger {
    pub(crate) fn new(root: PublicKey) -> Self {
        Self {
            root,
            bytes: Vec::new(),
            hash: [0; 32],
            signer: root,
            last_epoch: 0,
            last_boot: 0,
            rosters: vec![(0, Roster::default())],
            disks: Vec::new(),
            epochs: Vec::new(),
            decisions: Vec::new(),
            fault: None,
        }
    }

    /// Checks and adds the records that follow those it has. The signatures of the ledger's first
    /// `vouched` bytes are known to be right.
    pub(crate) fn extend(&mut self, mut input: &[u8], vouched: usize) {
        while !input.is_empty() && self.fault.is_none() {
            let (before, is_vouched) = (input, self.bytes.len() < vouched);
            let outcome = Record::take(&mut input)
                .map_err(|error| match error {
                    hk_store::Error::Unrecognized => (Flaw::Damaged, "no record is there".into()),
                    _ => (Flaw::Damaged, error.to_string()),
                })
                .and_then(|record| self.add(record, is_vouched));
            match outcome {
                Ok(()) => self.bytes.extend_from_slice(&before[..before.len() - input.len()]),
                Err((flaw, cause)) => {
                    let (offset, epoch) = (self.bytes.len(), self.last_epoch);
                    let place =
                        format!("the ledger's record at byte {offset}, after epoch {epoch}");
                    self.fault = Some(flaw.at(format!("{place}: {cause}")));
                }
            }
        }
    }

    fn add(&mut self, record: Record<'_>, is_vouched: bool) -> Result<(), (Flaw, String)> {
        let require =
            |holds: bool, flaw, cause: &str| holds.then_some(()).ok_or((flaw, cause.into()));
        let is_genesis = matches!(record.body, Body::Genesis(_));
        let signer = if is_genesis { &self.root } else { &self.signer };
        let is_signed = is_vouched || record.verify(signer).is_ok();
        require(is_signed, Flaw::Unsigned, "its signature is wrong")?;
        require(record.previous == self.hash, Flaw::Reordered, "it follows another record")?;
        require(is_genesis || !self.disks.is_empty(), Flaw::Missing, "no disk was started")?;
        let hash = record.hash();
        match record.body {
            Body::Genesis(disk) => {
                let mut names = disk.roster.members.iter().map(|member| &member.name);
                let sound = is_name(&disk.name) && names.all(|name| is_name(name));
                require(sound, Flaw::Damaged, "it holds a name that is not allowed")?;
                // What the old disk held past this checkpoint was lost with it.
                self.epochs.retain(|epoch| epoch.start.position <= disk.start.position);
                self.signer = disk.key;
                self.rosters.push((self.serial(), disk.roster.clone()));
                self.disks.push(disk);
            }
            Body::Epoch(epoch) => {
                let earlier = self.epochs.last().map(|last| last.start);
                let forward = earlier.is_none_or(|earlier| {
                    earlier == epoch.start
                        || (earlier.position < epoch.start.position
                            && earlier.size < epoch.start.size)
                });
                let bounded = epoch.start.position.max(epoch.boot) < MAX_COUNT;
                let in_turn = epoch.number == self.last_epoch + 1 && forward && bounded;
                require(in_turn, Flaw::Rewritten, "its epoch does not follow the one before")?;
                (self.last_epoch, self.last_boot) = (epoch.number, epoch.boot);
                self.signer = epoch.key;
                self.epochs.push(epoch);
            }
            Body::Order(order) => {
                let roster = order
                    .admit(&self.host(), self.serial(), self.roster())
                    .map_err(|denied| (Flaw::Unsigned, denied.to_string()))?;
                let signer = self.roster().find(&order.terms.signer);
                let by = signer.map(|member| member.name.clone()).unwrap_or_default();
                self.decisions.push(Decision { order, by, epoch: self.last_epoch });
                if roster != *self.roster() {
                    self.rosters.push((self.serial(), roster));
                }
            }
        }
        self.hash = hash;
        Ok(())
    }

    pub fn host(&self) -> Hash {
        self.root.fingerprint()
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The serial number of the next order.
    pub fn serial(&self) -> u64 {
        self.decisions.len() as u64
    }

    pub fn roster(&self) -> &Roster {
        self.roster_at(u64::MAX)
    }

    fn roster_at(&self, serial: u64) -> &Roster {
        &self.rosters[self.rosters.partition_point(|&(from, _)| from <= serial) - 1].1
    }

    /// Who signed an archive's expiry, if they were an administrator when they say that they did.
    pub(crate) fn authorize(&self, expiry: &Order) -> Option<&Member> {
        expiry.authorize(&self.host(), self.roster_at(expiry.terms.serial)).ok()
    }

    /// The epoch to which segment `index` belongs.
    pub fn epoch_of(&self, index: u64) -> Option<&Epoch> {
        self.epochs[..self.epochs.partition_point(|epoch| epoch.start.size <= index)].last()
    }

    /// The first epoch that starts at `position`.
    pub(crate) fn epoch_starting(&self, position: u64) -> Option<&Epoch> {
        let first = self.epochs.partition_point(|epoch| epoch.start.position < position);
        self.epochs.get(first).filter(|epoch| epoch.start.position == position)
    }

    /// The key that signed `checkpoint`, if it is the right one for its place.
    pub fn signer_of(&self, checkpoint: &Checkpoint) -> Option<&PublicKey> {
        let epoch = self.epoch_of(checkpoint.mark.size.checked_sub(1)?)?;
        let signed =
            epoch.number == checkpoint.epoch && checkpoint.verify(&self.host(), &epoch.key).is_ok();
        signed.then_some(&epoch.key)
    }

    /// The host's own deletions, oldest first.
    pub fn prunes(&self) -> impl DoubleEndedIterator<Item = (&Decision, &Tombstone)> {
        self.decisions.iter().filter_map(|decision| match &decision.order.terms.action {
            Action::Prune(tombstone) => Some((decision, tombstone)),
            _ => None,
        })
    }

    /// What a disk needs to go on from `start`.
    pub(crate) fn bequeath(&self, start: Anchor) -> Inheritance {
        let actions = || self.decisions.iter().map(|decision| &decision.order.terms.action);
        let when_full: Option<WhenFull> = actions().rev().find_map(|action| match action {
            Action::WhenFull(policy) => Some(*policy),
            _ => None,
        });
        let confirmed = actions().filter_map(|action| match action {
            Action::ConfirmImage(version) => Some(*version),
            _ => None,
        });
        Inheritance {
            ledger: self.bytes.clone(),
            ledger_hash: self.hash,
            start,
            boot: self.last_boot,
            epoch: self.last_epoch,
            orders: self.serial(),
            when_full,
            confirmed_image: confirmed.max().unwrap_or(0),
        }
    }
}
