//! An order: a change that an administrator signs, and that the ledger keeps.

use alloc::string::String;
use alloc::vec::Vec;

use hk_abi::locked::WhenFull;

use crate::codec::{choice, take_tag};
use crate::keys::{PublicKey, SecretKey, Signature, Wrap};
use crate::preface::Preface;
use crate::roster::{Member, Roster};
use crate::tree::Anchor;
use crate::{Codec, Denied, Error, Hash, VERSION, structure};

const TAG: [u8; 4] = [b'H', b'K', b'O', VERSION];

pub const MAX_BYTES: usize = 24 * 1024;
pub const MAX_REASON_BYTES: usize = 256;
/// The most wraps in one [`Grant`].
pub const MAX_WRAPS: usize = 256;

structure! {
    /// The trace of a deletion.
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub struct Tombstone {
        /// The position of the first entry deleted.
        pub from: u64,
        /// Where the log goes on: at the first segment of a generation.
        pub until: Anchor,
        /// The signer states that an archive holds what is deleted.
        pub archived: bool,
        pub reason: String,
    }
}

structure! {
    /// The secrets of past epochs, wrapped again.
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub struct Grant {
        /// The name of the member who gets them.
        pub member: String,
        pub ephemeral: PublicKey,
        pub wraps: Vec<Wrap>,
    }
}

structure! {
    /// The deletion of a ledger's oldest records, which an archive holds.
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub struct LedgerCut {
        /// The position of the first record that stays, which is an epoch.
        pub until: u64,
        /// Stands for all before that.
        pub preface: Preface,
    }
}

choice! {
    #[derive(Clone, Debug, PartialEq, Eq)]
    #[allow(clippy::large_enum_variant, reason = "orders are few")]
    pub enum Action {
        AddKey(Member) = 1,
        /// Revokes the key of this name.
        RevokeKey(String) = 2,
        Grant(Grant) = 3,
        /// Deletes the host's oldest entries.
        Prune(Tombstone) = 4,
        /// Overrides the boot image's setting.
        WhenFull(WhenFull) = 5,
        /// From now on the daemon refuses boot images of a lower version.
        ConfirmImage(u64) = 6,
        /// Deletes from an archive. No host takes it.
        Expire(Tombstone) = 7,
        /// A directive for the collector: a policy, or a process to trace. The store does not look
        /// inside.
        Direct(Vec<u8>) = 8,
        PruneLedger(LedgerCut) = 9,
    }
}

structure! {
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub struct Terms {
        pub host: Hash,
        /// How many orders the ledger holds before this one, so that none is taken twice.
        pub serial: u64,
        /// The signer's clock, in Unix nanoseconds.
        pub time: i64,
        pub signer: PublicKey,
        pub action: Action,
    }
}

impl Terms {
    fn message(&self) -> Vec<u8> {
        [&TAG[..], &self.encode()].concat()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Order {
    pub terms: Terms,
    signature: Signature,
}

impl Order {
    pub fn sign(host: Hash, serial: u64, time: i64, action: Action, key: &SecretKey) -> Self {
        let terms = Terms { host, serial, time, signer: key.public(), action };
        Self { signature: key.sign(&terms.message()), terms }
    }

    /// Checks that an administrator of `host` signed it, and returns who.
    pub fn authorize<'a>(&self, host: &Hash, roster: &'a Roster) -> Result<&'a Member, Denied> {
        let signer = roster.find(&self.terms.signer).filter(|member| member.role.gives_orders());
        let signer = signer.ok_or(Denied::NotAdministrator)?;
        let signed = signer.key.verify(&self.terms.message(), &self.signature);
        if signed.is_err() || self.terms.host != *host {
            return Err(Denied::BadSignature);
        }
        let within_limits = match &self.terms.action {
            Action::Prune(tombstone) | Action::Expire(tombstone) => {
                tombstone.reason.len() <= MAX_REASON_BYTES
                    && tombstone.from < tombstone.until.position
            }
            Action::Grant(grant) => grant.wraps.len() <= MAX_WRAPS,
            _ => true,
        };
        if within_limits { Ok(signer) } else { Err(Denied::Malformed) }
    }

    /// Checks that it may be a ledger's order number `serial`, and returns the roster after it.
    pub fn admit(&self, host: &Hash, serial: u64, roster: &Roster) -> Result<Roster, Denied> {
        self.authorize(host, roster)?;
        if self.terms.serial != serial {
            return Err(Denied::Stale);
        }
        let mut after = roster.clone();
        match &self.terms.action {
            Action::AddKey(member) => after.add(member)?,
            Action::RevokeKey(name) => after.revoke(name)?,
            Action::Grant(grant) if roster.named(&grant.member).is_none() => {
                return Err(Denied::NoSuchKey);
            }
            Action::PruneLedger(cut) if cut.preface.verify(host).is_err() => {
                return Err(Denied::BadSignature);
            }
            Action::Expire(_) => return Err(Denied::Malformed),
            _ => {}
        }
        Ok(after)
    }
}

impl Codec for Order {
    fn put(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.terms.message());
        self.signature.put(out);
    }

    fn take(input: &mut &[u8]) -> Result<Self, Error> {
        take_tag(input, TAG)?;
        Ok(Self { terms: Codec::take(input)?, signature: Codec::take(input)? })
    }
}
