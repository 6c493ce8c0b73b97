//! Signing keys, the random generator, and the keys that encrypt segments.

use alloc::vec::Vec;

use aes_gcm::{AeadInOut, Aes128Gcm, KeyInit};
use hk_abi::dump;
use hkdf::Hkdf;
use p256::ecdsa::signature::{Signer, Verifier};
use p256::ecdsa::{SigningKey, VerifyingKey};
use sha2::Sha256;
use zeroize::Zeroizing;

use crate::{Codec, Error, Hash, sha256, structure};

pub const TAG_BYTES: usize = 16;

/// What precedes an uncompressed P-256 point in a DER `SubjectPublicKeyInfo`.
const SPKI_PREFIX: [u8; 26] = [
    0x30, 0x59, 0x30, 0x13, 0x06, 0x07, 0x2A, 0x86, 0x48, 0xCE, 0x3D, 0x02, 0x01, 0x06, 0x08, 0x2A,
    0x86, 0x48, 0xCE, 0x3D, 0x03, 0x01, 0x07, 0x03, 0x42, 0x00,
];

/// ECDSA over SHA-256: `r` and then `s`, big-endian.
pub type Signature = [u8; 64];

/// 32 bytes that are wiped when dropped.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(Zeroizing<[u8; 32]>);

impl Secret {
    pub fn new(bytes: [u8; 32]) -> Self {
        Self(Zeroizing::new(bytes))
    }

    pub fn expose(&self) -> &[u8; 32] {
        &self.0
    }

    /// HKDF-SHA-256, with this as the input key.
    pub fn derive(&self, salt: &[u8], label: &str) -> Self {
        let mut derived = Self::new([0; 32]);
        Hkdf::<Sha256>::new(Some(salt), self.expose())
            .expand(label.as_bytes(), &mut *derived.0)
            .expect("one block is within HKDF's limit");
        derived
    }

    /// The key of an emergency dump in the epoch whose secret this is. It opens no segment.
    pub fn dump_key(&self, epoch: u64) -> dump::Key {
        dump::Key { epoch, secret: *self.derive(&[], "hitchhiker dump key").expose() }
    }

    pub fn data_key(&self) -> DataKey {
        DataKey(Zeroizing::new(core::array::from_fn(|index| self.0[index])))
    }
}

impl Codec for Secret {
    fn put(&self, out: &mut Vec<u8>) {
        self.expose().put(out);
    }

    fn take(input: &mut &[u8]) -> Result<Self, Error> {
        Codec::take(input).map(Self::new)
    }
}

/// A generator whose state tells nothing of what it gave before.
pub struct Random(Secret);

impl Random {
    pub fn new(seed: &Secret, entropy: &[u8]) -> Self {
        Self(seed.derive(entropy, "hitchhiker random seed"))
    }

    pub fn secret(&mut self) -> Secret {
        let output = self.0.derive(&[], "hitchhiker random output");
        self.0 = self.0.derive(&[], "hitchhiker random state");
        output
    }

    pub fn key(&mut self) -> SecretKey {
        loop {
            // One draw in 2^32 is not below the curve's order.
            if let Ok(key) = SecretKey::from_secret(&self.secret()) {
                return key;
            }
        }
    }
}

structure! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct PublicKey {
        /// A P-256 point in uncompressed SEC1 form.
        pub point: [u8; 65],
    }
}

impl PublicKey {
    pub fn from_p256(key: &VerifyingKey) -> Self {
        let mut point = [0; 65];
        point.copy_from_slice(key.to_sec1_point(false).as_bytes());
        Self { point }
    }

    pub fn to_p256(&self) -> Result<VerifyingKey, Error> {
        VerifyingKey::from_sec1_bytes(&self.point).map_err(|_| Error::Malformed("a public key"))
    }

    /// The DER `SubjectPublicKeyInfo`.
    pub fn spki(&self) -> Vec<u8> {
        [&SPKI_PREFIX[..], &self.point].concat()
    }

    /// The SHA-256 of [`Self::spki`]. That of a host's root key is the host's id.
    pub fn fingerprint(&self) -> Hash {
        sha256(&[&SPKI_PREFIX, &self.point])
    }

    pub fn verify(&self, message: &[u8], signature: &Signature) -> Result<(), Error> {
        let signature =
            p256::ecdsa::Signature::from_slice(signature).map_err(|_| Error::BadSignature)?;
        self.to_p256()?.verify(message, &signature).map_err(|_| Error::BadSignature)
    }
}

#[derive(Clone)]
pub struct SecretKey(pub SigningKey);

impl SecretKey {
    pub fn from_secret(secret: &Secret) -> Result<Self, Error> {
        let key = SigningKey::from_slice(secret.expose());
        key.map(Self).map_err(|_| Error::Malformed("a secret key"))
    }

    pub fn to_secret(&self) -> Secret {
        Secret::new(self.0.to_bytes().into())
    }

    /// The seed of the Ed25519 key with which this member submits a host's checkpoints to witnesses.
    pub fn witness_seed(&self, host: &Hash) -> Secret {
        self.to_secret().derive(host, "hitchhiker witness submission")
    }

    pub fn public(&self) -> PublicKey {
        PublicKey::from_p256(self.0.verifying_key())
    }

    pub fn sign(&self, message: &[u8]) -> Signature {
        let signature: p256::ecdsa::Signature = self.0.sign(message);
        signature.to_bytes().into()
    }

    fn agree(&self, other: &PublicKey) -> Result<Secret, Error> {
        let other = other.to_p256()?;
        let shared = p256::ecdh::diffie_hellman(self.0.as_nonzero_scalar(), other.as_affine());
        Ok(Secret::new((*shared.raw_secret_bytes()).into()))
    }
}

structure! {
    /// An epoch's secret, encrypted to one member.
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub struct Wrap {
        pub epoch: u64,
        /// The start of the member's fingerprint.
        pub member: [u8; 8],
        pub sealed: [u8; 32],
        pub tag: [u8; TAG_BYTES],
    }
}

/// What an ephemeral key and a member share. It wraps each epoch's secret under a key of its own.
pub struct Envelope {
    shared: Secret,
    member: Hash,
}

impl Envelope {
    pub fn to(member: &PublicKey, ephemeral: &SecretKey) -> Result<Self, Error> {
        Ok(Self { shared: ephemeral.agree(member)?, member: member.fingerprint() })
    }

    pub fn from(ephemeral: &PublicKey, member: &SecretKey) -> Result<Self, Error> {
        Ok(Self { shared: member.agree(ephemeral)?, member: member.public().fingerprint() })
    }

    pub fn wrap(&self, epoch: u64, secret: &Secret) -> Wrap {
        let mut sealed = *secret.expose();
        let tag = self.key(epoch).encrypt(&mut sealed);
        Wrap { epoch, member: core::array::from_fn(|index| self.member[index]), sealed, tag }
    }

    pub fn unwrap(&self, wrap: &Wrap) -> Result<Secret, Error> {
        let mut secret = Secret::new(wrap.sealed);
        self.key(wrap.epoch).decrypt(&mut *secret.0, &wrap.tag)?;
        Ok(secret)
    }

    fn key(&self, epoch: u64) -> DataKey {
        let salt = [&self.member[..], &epoch.to_le_bytes()].concat();
        self.shared.derive(&salt, "hitchhiker wrap").data_key()
    }
}

/// Gives the keys of an epoch's segments in turn, and forgets each.
pub struct Ratchet(Secret);

impl Ratchet {
    pub fn new(epoch_secret: Secret) -> Self {
        Self(epoch_secret)
    }

    pub fn next_key(&mut self) -> DataKey {
        let key = self.0.derive(&[], "hitchhiker segment key").data_key();
        self.skip();
        key
    }

    pub fn skip(&mut self) {
        self.0 = self.0.derive(&[], "hitchhiker ratchet");
    }
}

/// An AES-128-GCM key. Each encrypts one message, so the nonce is all zeros.
#[derive(Clone, PartialEq, Eq)]
pub struct DataKey(Zeroizing<[u8; 16]>);

impl DataKey {
    pub fn encrypt(self, data: &mut [u8]) -> [u8; TAG_BYTES] {
        let tag = self.cipher().encrypt_inout_detached(&[0; 12].into(), &[], data.into());
        tag.expect("a segment is far below GCM's limit").into()
    }

    pub fn decrypt(&self, data: &mut [u8], tag: &[u8; TAG_BYTES]) -> Result<(), Error> {
        self.cipher()
            .decrypt_inout_detached(&[0; 12].into(), &[], data.into(), &(*tag).into())
            .map_err(|_| Error::WrongKey)
    }

    fn cipher(&self) -> Aes128Gcm {
        Aes128Gcm::new((&*self.0).into())
    }
}

impl Codec for DataKey {
    fn put(&self, out: &mut Vec<u8>) {
        self.0.put(out);
    }

    fn take(input: &mut &[u8]) -> Result<Self, Error> {
        Codec::take(input).map(|key| Self(Zeroizing::new(key)))
    }
}
