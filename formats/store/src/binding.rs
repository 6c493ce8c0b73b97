//! Binds the secrets in a commit to a TPM, so that a copy of the disk cannot pose as the host.
//!
//! The secrets are encrypted under a key that follows from the TPM's. That key is also encrypted to
//! the recovery keys, which is the way back when the TPM is gone. No record depends on any of this.

use alloc::vec::Vec;

use zeroize::Zeroizing;

use crate::keys::{DataKey, Envelope, PublicKey, Random, Secret, SecretKey, TAG_BYTES, Wrap};
use crate::roster::{Role, Roster};
use crate::state::State;
use crate::{Codec, Error, Hash, sha256, structure};

/// The size of the three secrets with which a [`State`] starts.
const SECRET_BYTES: usize = 3 * 32;
/// The most recovery keys. With more, the longest commit would not fit in its slot.
const MAX_RECOVERY_KEYS: usize = 8;

structure! {
    /// A binding's key, encrypted to each recovery key.
    #[derive(Clone)]
    struct Escrow {
        ephemeral: PublicKey,
        wraps: Vec<Wrap>,
    }
}

structure! {
    /// How a commit ends if its secrets are encrypted.
    pub struct Bound {
        /// The TPM's count in the boot that wrote the commit.
        pub tpm_count: u64,
        /// Stands for the TLS key in [`State::lineage`].
        pub lineage: Hash,
        /// A keyed digest of the state and the count. It authenticates them, and salts the key.
        digest: Hash,
        tag: [u8; TAG_BYTES],
        escrow: Escrow,
    }
}

pub struct Binding {
    key: Secret,
    escrow: Escrow,
    tpm_count: u64,
}

impl Binding {
    pub fn new(tpm_key: &Secret, tpm_count: u64, roster: &Roster, random: &mut Random) -> Self {
        let ephemeral = random.key();
        let key = from_tpm(tpm_key, &ephemeral.public());
        let recovery = roster.members.iter().filter(|member| member.role == Role::Recovery);
        let envelopes = recovery.flat_map(|member| Envelope::to(&member.key, &ephemeral));
        let wraps = envelopes.take(MAX_RECOVERY_KEYS).map(|it| it.wrap(0, &key)).collect();
        Self { key, escrow: Escrow { ephemeral: ephemeral.public(), wraps }, tpm_count }
    }

    /// Encrypts the secrets in `encoded`, which is `state`.
    pub(crate) fn encrypt(&self, state: &State, encoded: &mut [u8]) -> Bound {
        let (tpm_count, escrow) = (self.tpm_count, self.escrow.clone());
        let digest = digest(&self.key, encoded, tpm_count);
        let tag = commit_key(&self.key, &digest).encrypt(&mut encoded[..SECRET_BYTES]);
        Bound { tpm_count, lineage: state.lineage(), digest, tag, escrow }
    }
}

impl Bound {
    /// Returns `state` with its secrets decrypted, if this is the TPM that it is bound to.
    pub fn open_by_tpm(&self, state: &State, tpm_key: &Secret) -> Result<State, Error> {
        self.open(state, &from_tpm(tpm_key, &self.escrow.ephemeral))
    }

    /// Returns `state` with its secrets decrypted, if this is one of the host's recovery keys.
    pub fn open_by_recovery(&self, state: &State, recovery: &SecretKey) -> Result<State, Error> {
        let envelope = Envelope::from(&self.escrow.ephemeral, recovery)?;
        let key = self.escrow.wraps.iter().find_map(|wrap| envelope.unwrap(wrap).ok());
        self.open(state, &key.ok_or(Error::WrongKey)?)
    }

    fn open(&self, state: &State, key: &Secret) -> Result<State, Error> {
        let mut encoded = Zeroizing::new(state.encode());
        commit_key(key, &self.digest).decrypt(&mut encoded[..SECRET_BYTES], &self.tag)?;
        if digest(key, &encoded, self.tpm_count) != self.digest {
            return Err(Error::Malformed("a commit that someone else has changed"));
        }
        State::decode(&encoded)
    }
}

fn from_tpm(tpm_key: &Secret, ephemeral: &PublicKey) -> Secret {
    tpm_key.derive(&ephemeral.point, "hitchhiker binding")
}

fn digest(key: &Secret, state: &[u8], tpm_count: u64) -> Hash {
    *key.derive(&sha256(&[state, &tpm_count.to_le_bytes()]), "hitchhiker commit digest").expose()
}

/// The key of one commit. Each state has its own, so no key encrypts two different messages.
fn commit_key(key: &Secret, digest: &Hash) -> DataKey {
    key.derive(digest, "hitchhiker commit key").data_key()
}
