//! A preface: the root key's statement of what a ledger's first records add up to.
//!
//! A ledger that has lost those records to an archive still leads from the root key to every epoch
//! that it has. No other key could sign this without gaining the power to sign a false log.

use alloc::vec::Vec;

use hk_abi::locked::WhenFull;

use crate::genesis::Genesis;
use crate::keys::{PublicKey, SecretKey, Signature};
use crate::roster::Roster;
use crate::tree::Anchor;
use crate::{Codec, Error, Hash, VERSION, structure};

const TAG: [u8; 4] = [b'H', b'K', b'P', VERSION];

structure! {
    /// All that a reader needs of a ledger's first records to check the next one.
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub struct Past {
        /// The hash of the last of them.
        pub hash: Hash,
        /// The key that signs the next record.
        pub signer: PublicKey,
        pub epoch: u64,
        pub boot: u64,
        pub orders: u64,
        pub roster: Roster,
        /// Each genesis so far, with an empty roster.
        pub disks: Vec<Genesis>,
        /// Where the host's entries then started, after the last prune or change of disk.
        pub start: Anchor,
        pub when_full: Option<WhenFull>,
        pub confirmed_image: u64,
    }
}

structure! {
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub struct Preface {
        pub past: Past,
        /// The attestation policy that is in force where the preface itself is recorded, if any.
        pub policy: Vec<u8>,
        signature: Signature,
    }
}

impl Preface {
    pub fn sign(past: Past, policy: Vec<u8>, root: &SecretKey) -> Self {
        let unsigned = Self { past, policy, signature: [0; 64] };
        Self { signature: root.sign(&unsigned.message()), ..unsigned }
    }

    /// Checks that the root key of `host` signed it.
    pub fn verify(&self, host: &Hash) -> Result<(), Error> {
        let root = self.root().filter(|root| root.fingerprint() == *host);
        root.ok_or(Error::BadSignature)?.verify(&self.message(), &self.signature)
    }

    /// The root key that it names.
    pub fn root(&self) -> Option<PublicKey> {
        self.past.disks.first().map(|disk| disk.root)
    }

    fn message(&self) -> Vec<u8> {
        [&TAG[..], &self.past.encode(), &self.policy.encode()].concat()
    }
}
