//! The format of a log: segments, epochs, checkpoints and tombstones. It does no I/O.
//!
//! A log is two append-only [`Stream`]s of bytes. The invariant: each signed byte leads, by hashes
//! and signatures, to the host's root key, and checking that needs no secret.
//! `docs/formats/store.md` is the prose.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

pub mod binding;
pub mod checkpoint;
pub mod codec;
pub mod commit;
pub mod compress;
pub mod consistency;
pub mod dump;
pub mod entry;
mod error;
mod genesis;
pub mod keys;
pub mod layout;
pub mod ledger;
pub mod order;
pub mod preface;
pub mod provision;
pub mod roster;
pub mod segment;
mod state;
mod status;
pub mod tree;

pub use codec::Codec;
pub use error::{Denied, Error};
use sha2::{Digest, Sha256};
pub use status::{Status, Synced};

/// The last byte of the tag of each structure that format 2 left as it was.
pub const VERSION: u8 = 1;

pub type Hash = [u8; 32];

hk_abi::coded! {
    pub enum Stream: u8 {
        /// The [`ledger`].
        Ledger = 0 => "ledger",
        /// Segments and checkpoints: see [`entry`].
        Entries = 1 => "entries",
    }
}
codec::codes!(Stream, Denied);

/// The SHA-256 of `parts`, end to end.
pub fn sha256(parts: &[&[u8]]) -> Hash {
    let mut hasher = Sha256::new();
    parts.iter().for_each(|part| hasher.update(part));
    hasher.finalize().into()
}
