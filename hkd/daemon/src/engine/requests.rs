//! Answers the manager's requests. An order is checked by its own signature, whoever relayed it.

use alloc::string::String;
use alloc::vec::Vec;

use hk_abi::note::Value::{Bytes, Number, Text};
use hk_store::commit::Erasure;
use hk_store::entry::{self, MAX_HEAD_BYTES};
use hk_store::ledger::{Body, Cause, Record};
use hk_store::order::{self, Action, LedgerCut, Order, Tombstone};
use hk_store::segment::{HEADER_BYTES, Header};
use hk_store::{Codec, Denied, Stream, sha256};

use crate::engine::mailbox::{Identity, MAX_BYTES, Request};
use crate::engine::writer::EPOCH_BYTES;
use crate::engine::{Consumer, Monitor, SECOND};

const SKIM_WINDOW_BYTES: usize = 28 * 1024;
/// Bounds how long a skim keeps the consumer from the ring.
const SKIM_WINDOWS: usize = 32;

impl<M: Monitor> Consumer<M> {
    pub(crate) fn serve(&mut self, request: Request, payload: &[u8]) -> Result<Vec<u8>, Denied> {
        let store = &self.writer.store;
        match request {
            Request::Identity => {
                let (host, tls_key) = (store.layout.host, store.state.tls_key.clone());
                Ok(Identity { host, tls_key, seed: self.writer.random.secret() }.encode())
            }
            Request::Roster => Ok(store.state.roster.encode()),
            Request::Status => Ok(self.status().encode()),
            Request::Sync => {
                self.sync();
                Ok(self.status().encode())
            }
            Request::Read { stream, offset, len } => {
                store.read(&mut self.monitor, stream, offset, MAX_BYTES.min(len as usize))
            }
            Request::Skim { from, until } => self.skim(from, until),
            Request::Order if payload.len() > order::MAX_BYTES => Err(Denied::Malformed),
            Request::Order => self
                .carry_out(Order::decode(payload).map_err(|_| Denied::Malformed)?)
                .map(|()| Vec::new()),
        }
    }

    fn skim(&mut self, mut from: u64, until: u64) -> Result<Vec<u8>, Denied> {
        let store = &self.writer.store;
        let until = until.min(store.durable.held(Stream::Entries).end);
        let mut heads = Vec::new();
        for _ in 0..SKIM_WINDOWS {
            if from >= until || heads.len() + SKIM_WINDOW_BYTES + MAX_HEAD_BYTES > MAX_BYTES {
                break;
            }
            let len = (until - from).min(SKIM_WINDOW_BYTES as u64) as usize;
            match entry::skim(
                &store.read(&mut self.monitor, Stream::Entries, from, len)?,
                from,
                &mut heads,
            ) {
                next if next == from => break,
                next => from = next,
            }
        }
        Ok(heads)
    }

    /// Checks an order, and then carries it out and commits.
    fn carry_out(&mut self, order: Order) -> Result<(), Denied> {
        let store = &self.writer.store;
        let roster = order.admit(&store.layout.host, store.state.orders, &store.state.roster)?;
        let signer = store.state.roster.find(&order.terms.signer);
        let by: String = signer.ok_or(Denied::NotAdministrator)?.name.clone();
        if self.disk_failed() {
            return Err(Denied::DiskFailed);
        }
        let action = order.terms.action.clone();
        // An order leaves room for the epoch that it may begin, and for that of the next boot.
        // The two that together free a full ledger may use that room.
        let reserve = match action {
            Action::PruneLedger(_) => 0,
            Action::Prune(_) => EPOCH_BYTES,
            _ => 2 * EPOCH_BYTES,
        };
        if store.room(Stream::Ledger) < order.encode().len() as u64 + reserve {
            return Err(Denied::LedgerFull);
        }
        let mut age = 0;
        match &action {
            Action::Prune(tombstone) => age = self.check_prune(tombstone)?,
            Action::PruneLedger(cut) => self.check_ledger_prune(cut)?,
            Action::ConfirmImage(version) if *version != self.locked.image_version => {
                return Err(Denied::NotRunning);
            }
            _ => {}
        }

        self.writer.record(&Body::Order(order))?;
        let state = &mut self.writer.store.state;
        state.orders += 1;
        match &action {
            Action::Prune(tombstone) => {
                state.start = tombstone.until.position;
                // Neither slot may count entries that are about to be erased.
                self.writer.store.mark_both_dirty();
            }
            Action::PruneLedger(cut) => {
                let store = &mut self.writer.store;
                store.erasure = store.erasure.map(|old| Erasure { ledger_start: cut.until, ..old });
                // Neither slot may count records that are about to be overwritten.
                store.mark_both_dirty();
            }
            Action::WhenFull(policy) => state.when_full = Some(*policy),
            Action::ConfirmImage(version) => state.confirmed_image = *version,
            Action::AddKey(_) | Action::RevokeKey(_) => {
                state.roster = roster;
                self.writer.store.bind(&mut self.writer.random);
                self.writer.begin_epoch(Cause::Keys, self.monitor.now())?;
            }
            Action::Grant(_) | Action::Direct(_) | Action::Expire(_) => {}
        }
        self.note_order(&action, &by, age);
        self.commit()?;
        self.update_space();
        Ok(())
    }

    /// Checks a prune, and returns the age in seconds that everything pruned has reached.
    fn check_prune(&mut self, tombstone: &Tombstone) -> Result<u64, Denied> {
        let (store, until) = (&self.writer.store, &tombstone.until);
        if tombstone.from != store.state.start || until.position >= store.durable.signed {
            return Err(Denied::BadCut);
        }
        let bytes = store.read(&mut self.monitor, Stream::Entries, until.position, HEADER_BYTES)?;
        let kept = Header::parse(&bytes).map_err(|_| Denied::BadCut)?;
        let place = (until.position, until.tree.size(), until.last);
        if !kept.starts_generation() || (kept.position, kept.index, kept.previous) != place {
            return Err(Denied::BadCut);
        }
        // The age is by the monitor's clock, which neither Linux nor the signer can set. The first
        // segment that stays is younger than all that go.
        let age = self.writer.runtime(self.monitor.now()).saturating_sub(kept.runtime) / SECOND;
        let old_enough = age >= self.locked.minimum_age_seconds;
        if tombstone.archived || old_enough { Ok(age) } else { Err(Denied::TooYoung) }
    }

    /// Checks that a cut of the ledger keeps the keys that the entries need. This guards only
    /// against mistakes: the root key vouches for the preface.
    fn check_ledger_prune(&mut self, cut: &LedgerCut) -> Result<(), Denied> {
        let store = &self.writer.store;
        store.erasure.ok_or(Denied::NotMigrated)?;
        let bytes =
            store.read(&mut self.monitor, Stream::Ledger, cut.until, EPOCH_BYTES as usize)?;
        match Record::take(&mut &bytes[..]) {
            Ok(Record { previous, body: Body::Epoch(epoch), .. })
                if previous == cut.preface.past.hash
                    && epoch.start.position <= store.state.start =>
            {
                Ok(())
            }
            _ => Err(Denied::BadLedgerCut),
        }
    }

    fn note_order(&mut self, action: &Action, by: &str, age: u64) {
        let (notes, key) = (&mut self.notes, ("key", Text(by)));
        match action {
            Action::AddKey(member) => notes.add(
                "key_added",
                &[
                    key,
                    ("name", Text(&member.name)),
                    ("role", Text(member.role.name())),
                    ("fingerprint", Bytes(&member.key.fingerprint())),
                ],
            ),
            Action::RevokeKey(name) => notes.add("key_revoked", &[key, ("name", Text(name))]),
            Action::Grant(grant) => notes.add(
                "history_granted",
                &[key, ("name", Text(&grant.member)), ("epochs", Number(grant.wraps.len() as u64))],
            ),
            Action::Prune(tombstone) | Action::Expire(tombstone) => notes.add(
                "pruned",
                &[
                    key,
                    ("from", Number(tombstone.from)),
                    ("until", Number(tombstone.until.position)),
                    ("archived", Number(tombstone.archived.into())),
                    ("age_seconds", Number(age)),
                    ("reason", Text(&tombstone.reason)),
                ],
            ),
            Action::PruneLedger(cut) => notes.add(
                "ledger_pruned",
                &[key, ("until", Number(cut.until)), ("epochs", Number(cut.preface.past.epoch))],
            ),
            Action::WhenFull(policy) => {
                notes.add("when_full_changed", &[key, ("when_full", Text(policy.name()))]);
            }
            Action::ConfirmImage(version) => {
                notes.add("image_confirmed", &[key, ("image_version", Number(*version))]);
            }
            Action::Direct(directive) => {
                notes.add(
                    "directive_given",
                    &[key, ("directive_sha256", Bytes(&sha256(&[directive])))],
                );
            }
        }
    }
}
