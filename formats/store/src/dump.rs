//! Seals from an encrypted emergency dump, inside a segment.
//!
//! The daemon cannot read such seals. It stores them as they are, behind a label that names the
//! epoch whose dump key opens them.

use alloc::vec::Vec;

use chacha20::ChaCha20;
use chacha20::cipher::{KeyIvInit, StreamCipher};
use hk_abi::dump::{Key, MAGIC, nonce};
use hk_abi::seal::{HEADER_BYTES, Seals, stored_bytes};

pub const LABEL_BYTES: usize = MAGIC.len() + size_of::<u64>();

/// The plain text of a segment that holds `run`, whose seals are under the dump key of `epoch`.
pub fn labelled(epoch: u64, run: &[u8]) -> Vec<u8> {
    [&MAGIC, &epoch.to_le_bytes(), run].concat()
}

/// Takes the label off a segment's plain text, if it has one, and returns the epoch. No run of
/// seals starts like a label, which would be a length past the limit.
pub(crate) fn take_label(plain: &mut Vec<u8>) -> Option<u64> {
    let epoch = u64::from_le_bytes(*plain.strip_prefix(&MAGIC)?.first_chunk()?);
    plain.drain(..LABEL_BYTES);
    Some(epoch)
}

/// Decrypts the bytes of each seal of `run` in place. On plain text, it encrypts them.
pub fn apply_key(key: &Key, mut run: &mut [u8]) {
    while let Some(header) = Seals::new(run).next().map(|seal| seal.header) {
        let len = header.len as usize;
        let (seal, rest) = run.split_at_mut(stored_bytes(len));
        ChaCha20::new(&key.secret.into(), &nonce(&header).into())
            .apply_keystream(&mut seal[HEADER_BYTES..][..len]);
        run = rest;
    }
}
