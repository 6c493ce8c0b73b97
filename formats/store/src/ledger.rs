//! The ledger: the chain of keys and orders.
//!
//! Each record names the hash of the one before. The host's root key signs a [`Genesis`] and a
//! [`Preface`]. Every other record is signed by the key of the latest genesis or [`Epoch`] before it.

use alloc::vec::Vec;

use hk_abi::coded;

use crate::codec::{choice, codes, put_bytes, take_bytes, take_tag};
pub use crate::genesis::Genesis;
use crate::keys::{PublicKey, SecretKey, Signature, Wrap};
use crate::order::{Action, Order};
use crate::preface::Preface;
use crate::tree::Mark;
use crate::{Codec, Error, Hash, VERSION, sha256, structure};

const TAG: [u8; 4] = [b'H', b'K', b'L', VERSION];

/// The most segments in an epoch.
pub const MAX_EPOCH_SEGMENTS: u64 = 1 << 24;

/// Whether a ledger has reached the last eighth of its region, which is kept for boots and orders.
pub fn is_low(len: u64, capacity: u64) -> bool {
    capacity.saturating_sub(len) < capacity / 8
}

coded! {
    /// Why an epoch began.
    pub enum Cause: u8 {
        Boot = 1 => "boot",
        /// A boot after a power cut, a hang or a change of disk.
        UncleanBoot = 2 => "boot after an unclean stop",
        Restart = 3 => "daemon restart",
        /// The epoch before reached its age or its size.
        Limit = 4 => "limit",
        Keys = 5 => "change of keys",
        /// Linux is powering off, resetting or panicking.
        Stop = 6 => "stop",
    }
}
codes!(Cause);

structure! {
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub struct Epoch {
        /// Epochs are numbered from 1, with no holes.
        pub number: u64,
        pub boot: u64,
        pub cause: Cause,
        /// Fixes all earlier segments under a key that is then erased.
        pub start: Mark,
        /// Signs its checkpoints, and the ledger up to the next epoch.
        pub key: PublicKey,
        pub ephemeral: PublicKey,
        /// Its secret, for each member.
        pub wraps: Vec<Wrap>,
    }
}

choice! {
    #[derive(Clone, Debug, PartialEq, Eq)]
    #[allow(clippy::large_enum_variant, reason = "records are handled one at a time")]
    pub enum Body {
        Genesis(Genesis) = 1,
        Epoch(Epoch) = 2,
        Order(Order) = 3,
        /// Starts a replacement disk that has no copy of the old ledger.
        Preface(Preface) = 4,
    }
}

impl Body {
    /// The preface that it is or carries.
    pub fn preface(&self) -> Option<&Preface> {
        match self {
            Self::Preface(preface) => Some(preface),
            Self::Order(order) => match &order.terms.action {
                Action::PruneLedger(cut) => Some(&cut.preface),
                _ => None,
            },
            Self::Genesis(_) | Self::Epoch(_) => None,
        }
    }
}

/// The records of `bytes`, up to the first that does not parse.
pub fn records(mut bytes: &[u8]) -> impl Iterator<Item = Record<'_>> {
    core::iter::from_fn(move || Record::take(&mut bytes).ok())
}

/// A record that is parsed, and not yet checked.
pub struct Record<'a> {
    /// The [`Self::hash`] of the record before; zeros for the first.
    pub previous: Hash,
    pub body: Body,
    signed: &'a [u8],
    signature: Signature,
}

impl<'a> Record<'a> {
    /// Returns the bytes of a new record. Their SHA-256 is its hash.
    pub fn write(previous: &Hash, body: &Body, key: &SecretKey) -> Vec<u8> {
        let mut bytes = [&TAG[..], previous].concat();
        put_bytes(&body.encode(), &mut bytes);
        key.sign(&bytes).put(&mut bytes);
        bytes
    }

    /// Reads a record off the front of `input`.
    pub fn take(input: &mut &'a [u8]) -> Result<Self, Error> {
        let whole = *input;
        take_tag(input, TAG)?;
        let previous = Hash::take(input)?;
        let body = Body::decode(take_bytes(input)?)?;
        let signed = &whole[..whole.len() - input.len()];
        Ok(Self { previous, body, signed, signature: Codec::take(input)? })
    }

    pub fn verify(&self, key: &PublicKey) -> Result<(), Error> {
        key.verify(self.signed, &self.signature)
    }

    pub fn hash(&self) -> Hash {
        sha256(&[self.signed, &self.signature])
    }
}
