//! A host's ledger, checked from its root key on.

use anyhow::{Result, ensure};
use hk_abi::directive::{self, Purpose};
use hk_abi::locked::WhenFull;
use hk_store::checkpoint::Checkpoint;
use hk_store::keys::{PublicKey, SecretKey};
use hk_store::ledger::{Body, Epoch, Genesis, Record, records};
use hk_store::order::{Action, Order, Tombstone};
use hk_store::preface::{Past, Preface};
use hk_store::provision::Inheritance;
use hk_store::roster::{Member, Roster, is_name};
use hk_store::tree::{Anchor, MAX_COUNT};
use hk_store::{Codec, Hash, sha256};

use crate::fault::{Fault, Flaw};

/// The most that one source holds of a ledger. A disk holds far less.
pub(crate) const MAX_BYTES: u64 = 4 << 30;
/// The length of a record's signature. The records are chained, so the last signature identifies a
/// whole ledger.
pub(crate) const TAIL_BYTES: usize = 64;

/// An order that the host carried out.
#[derive(Clone, Debug)]
pub struct Decision {
    pub order: Order,
    /// The name of the key that signed it.
    pub by: String,
    /// The epoch in which it was carried out.
    pub epoch: u64,
}

/// A host's ledger, and the state that its records add up to. It holds only records that passed
/// their checks.
pub struct Ledger {
    root: PublicKey,
    /// The records that passed.
    bytes: Vec<u8>,
    /// Where each of them ends in `bytes`.
    ends: Vec<usize>,
    /// The hash of the last record.
    hash: Hash,
    /// The key that must sign the next record, unless the root key does.
    signer: PublicKey,
    /// The highest epoch so far. A replacement disk can void epochs, but their numbers stay used.
    last_epoch: u64,
    last_boot: u64,
    orders: u64,
    /// Where the host's entries start.
    start: Anchor,
    when_full: Option<WhenFull>,
    confirmed_image: u64,
    /// The attestation policy in force, or nothing.
    policy: Vec<u8>,
    /// The roster after each record that changed it, by the number of orders up to then.
    rosters: Vec<(u64, Roster)>,
    /// The first record of each disk that the host has had, oldest first.
    pub disks: Vec<Genesis>,
    pub epochs: Vec<Epoch>,
    pub decisions: Vec<Decision>,
    /// For each run of records that is absent, the state after it, as the root key signed it.
    pub prefaces: Vec<Past>,
    /// The first record that failed. Nothing after it is known.
    pub fault: Option<Fault>,
}

impl Ledger {
    pub(crate) fn new(root: PublicKey) -> Self {
        Self {
            root,
            bytes: Vec::new(),
            ends: Vec::new(),
            hash: [0; 32],
            signer: root,
            last_epoch: 0,
            last_boot: 0,
            orders: 0,
            start: Anchor::default(),
            when_full: None,
            confirmed_image: 0,
            policy: Vec::new(),
            rosters: vec![(0, Roster::default())],
            disks: Vec::new(),
            epochs: Vec::new(),
            decisions: Vec::new(),
            prefaces: Vec::new(),
            fault: None,
        }
    }

    /// Checks and adds the records that follow those it has. The signatures of the ledger's first
    /// `vouched` bytes are known to be right.
    pub(crate) fn extend(&mut self, input: &[u8], vouched: usize) {
        self.extend_until(input, vouched, usize::MAX);
    }

    /// Like [`Self::extend`], but it stops once the ledger has `len` bytes.
    fn extend_until(&mut self, mut input: &[u8], vouched: usize, len: usize) {
        while !input.is_empty() && self.fault.is_none() && self.bytes.len() < len {
            let (before, is_vouched) = (input, self.bytes.len() < vouched);
            let outcome = Record::take(&mut input)
                .map_err(|error| match error {
                    hk_store::Error::Unrecognized => (Flaw::Damaged, "no record is there".into()),
                    _ => (Flaw::Damaged, error.to_string()),
                })
                .and_then(|record| {
                    if record.previous != self.hash {
                        self.skip_to(&record.previous, before);
                    }
                    self.add(record, is_vouched)
                });
            match outcome {
                Ok(()) => {
                    self.bytes.extend_from_slice(&before[..before.len() - input.len()]);
                    self.ends.push(self.bytes.len());
                }
                Err((flaw, cause)) => {
                    let (offset, epoch) = (self.bytes.len(), self.last_epoch);
                    let place =
                        format!("the ledger's record at byte {offset}, after epoch {epoch}");
                    self.fault = Some(flaw.at(format!("{place}: {cause}")));
                }
            }
        }
    }

    /// Skips absent records up to the one with this hash, if a preface in `rest` gives the state
    /// after that one.
    fn skip_to(&mut self, hash: &Hash, rest: &[u8]) {
        let ours = [self.last_epoch, self.orders, self.disks.len() as u64];
        let fits = |preface: &&Preface| {
            let past = &preface.past;
            let theirs = [past.epoch, past.orders, past.disks.len() as u64];
            let is_later = theirs != ours
                && theirs
                    .iter()
                    .zip(&ours)
                    .all(|(theirs, ours)| (*ours..MAX_COUNT).contains(theirs));
            let members = past.roster.members.iter().map(|member| &member.name);
            let mut names = past.disks.iter().map(|disk| &disk.name).chain(members);
            let sound = past.boot < MAX_COUNT && names.all(|name| is_name(name));
            past.hash == *hash && is_later && sound && preface.verify(&self.host()).is_ok()
        };
        let found = records(rest).find_map(|it| Some(it.body.preface().filter(fits)?.past.clone()));
        let Some(past) = found else { return };
        for disk in &past.disks[self.disks.len()..] {
            self.add_disk(disk.clone());
        }
        (self.hash, self.signer, self.start) = (past.hash, past.signer, past.start.clone());
        (self.last_epoch, self.last_boot, self.orders) = (past.epoch, past.boot, past.orders);
        (self.when_full, self.confirmed_image) = (past.when_full, past.confirmed_image);
        self.rosters.push((past.orders, past.roster.clone()));
        self.prefaces.push(past);
    }

    fn add_disk(&mut self, disk: Genesis) {
        // What the old disk held past this checkpoint was lost with it.
        self.epochs.retain(|epoch| epoch.start.position <= disk.start.position);
        (self.signer, self.start) = (disk.key, disk.start.clone());
        self.disks.push(disk);
    }

    fn add(&mut self, record: Record<'_>, is_vouched: bool) -> Result<(), (Flaw, String)> {
        let require =
            |holds: bool, flaw, cause: &str| holds.then_some(()).ok_or((flaw, cause.into()));
        let is_genesis = matches!(record.body, Body::Genesis(_));
        let is_first = self.disks.is_empty();
        require(is_genesis || !is_first, Flaw::Missing, "no genesis or preface leads to it")?;
        let by_root = is_genesis || matches!(record.body, Body::Preface(_));
        let signer = if by_root { &self.root } else { &self.signer };
        let is_signed = is_vouched || record.verify(signer).is_ok();
        require(is_signed, Flaw::Unsigned, "its signature is wrong")?;
        require(record.previous == self.hash, Flaw::Reordered, "it follows another record")?;
        let hash = record.hash();
        match record.body {
            Body::Genesis(disk) => {
                let mut names = disk.roster.members.iter().map(|member| &member.name);
                let sound = is_name(&disk.name) && names.all(|name| is_name(name));
                require(sound, Flaw::Damaged, "it holds a name that is not allowed")?;
                self.rosters.push((self.serial(), disk.roster.clone()));
                self.add_disk(disk);
            }
            Body::Preface(preface) => self.policy = preface.policy,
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
                self.carry_out(&order.terms.action);
                self.decisions.push(Decision { order, by, epoch: self.last_epoch });
                if roster != *self.roster() {
                    self.rosters.push((self.serial(), roster));
                }
            }
        }
        self.hash = hash;
        Ok(())
    }

    fn carry_out(&mut self, action: &Action) {
        self.orders += 1;
        match action {
            Action::Prune(tombstone) => self.start = tombstone.until.clone(),
            Action::WhenFull(policy) => self.when_full = Some(*policy),
            Action::ConfirmImage(version) => {
                self.confirmed_image = self.confirmed_image.max(*version);
            }
            Action::Direct(bytes) if directive::purpose(bytes) == Some(Purpose::Watch) => {
                self.policy.clone_from(bytes);
            }
            Action::PruneLedger(cut) => self.policy.clone_from(&cut.preface.policy),
            _ => {}
        }
    }

    /// The host's id.
    pub fn host(&self) -> Hash {
        self.root.fingerprint()
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The records that follow the last one of `earlier`, or `None` if this ledger lacks that one.
    pub(crate) fn after(&self, earlier: &[u8]) -> Option<&[u8]> {
        let tail = earlier.last_chunk::<TAIL_BYTES>()?;
        let end = self.ends.iter().rfind(|&&end| self.bytes[..end].ends_with(tail))?;
        Some(&self.bytes[*end..])
    }

    pub(crate) fn policy(&self) -> &[u8] {
        &self.policy
    }

    /// The serial number of the next order.
    pub fn serial(&self) -> u64 {
        self.orders
    }

    /// The keys that may read and manage the host now.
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

    /// The places at which the host's log has begun: on each disk, and after each prune.
    pub(crate) fn anchors(&self) -> impl Iterator<Item = &Anchor> {
        let pruned = self.prunes().map(|(_, tombstone)| &tombstone.until);
        let resumed = self.prefaces.iter().map(|past| &past.start);
        self.disks.iter().map(|disk| &disk.start).chain(pruned).chain(resumed)
    }

    /// The state that the records add up to.
    fn past(&self) -> Past {
        let bare = |disk: &Genesis| Genesis { roster: Roster::default(), ..disk.clone() };
        Past {
            hash: self.hash,
            signer: self.signer,
            epoch: self.last_epoch,
            boot: self.last_boot,
            orders: self.orders,
            roster: self.roster().clone(),
            disks: self.disks.iter().map(bare).collect(),
            start: self.start.clone(),
            when_full: self.when_full,
            confirmed_image: self.confirmed_image,
        }
    }

    /// The state before the record of epoch `number`, and the number of bytes from that record on.
    pub(crate) fn before_epoch(&self, number: u64) -> Option<(Past, u64)> {
        let is_it =
            |it: Record<'_>| matches!(it.body, Body::Epoch(epoch) if epoch.number == number);
        let len = self.ends[records(&self.bytes).position(is_it)?.checked_sub(1)?];
        let mut earlier = Self::new(self.root);
        earlier.extend_until(&self.bytes, usize::MAX, len);
        Some((earlier.past(), (self.bytes.len() - len) as u64))
    }

    /// What a replacement disk needs to go on from `start`. If the ledger has more than `room`
    /// bytes, the disk gets a preface in its place.
    pub(crate) fn inheritance(
        &self,
        start: Anchor,
        room: u64,
        root: &SecretKey,
    ) -> Result<Inheritance> {
        let (ledger, ledger_hash) = if self.bytes.len() as u64 <= room {
            (self.bytes.clone(), self.hash)
        } else {
            let preface = Body::Preface(Preface::sign(self.past(), self.policy.clone(), root));
            ensure!(preface.encode().len() <= u16::MAX.into(), "the host has had too many disks");
            let record = Record::write(&self.hash, &preface, root);
            let hash = sha256(&[&record]);
            (record, hash)
        };
        Ok(Inheritance {
            ledger,
            ledger_hash,
            start,
            boot: self.last_boot,
            epoch: self.last_epoch,
            orders: self.orders,
            when_full: self.when_full,
            confirmed_image: self.confirmed_image,
        })
    }
}
