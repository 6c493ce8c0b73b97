//! The emergency dump: the staging ring as the monitor writes it when the daemon is dead.
//!
//! The area's first block starts with a [`Header`]. A run of seals follows from the second. The
//! header is written after them, and the first seals may be in the store already.
//!
//! Each seal's bytes are encrypted with ChaCha20 under the [`Key`] and the seal's [`nonce`]. The
//! seals' headers are not, so the next boot can make segments of them without the key.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::seal::SealHeader;

pub const MAGIC: [u8; 8] = *b"HKDUMP\0\x02";
/// The magic of a dump of format 1, which is plain text and whose header has no epoch.
pub const PLAIN_MAGIC: [u8; 8] = *b"HKDUMP\0\x01";

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Header {
    pub magic: [u8; 8],
    pub boot: u64,
    /// The bytes of the run. If the area filled up, its last seal is cut short.
    pub len: u64,
    /// The epoch of the [`Key`].
    pub epoch: u64,
}

/// A key that is derived from an epoch's secret. The members who can read that epoch can derive it
/// again, and it is never on the disk.
#[derive(Clone, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Key {
    pub epoch: u64,
    pub secret: [u8; 32],
}

/// A seal's nonce: its sequence number, which is unique because an epoch lies within one boot.
pub fn nonce(seal: &SealHeader) -> [u8; 12] {
    let mut nonce = [0; 12];
    nonce[..8].copy_from_slice(&seal.sequence.to_le_bytes());
    nonce
}
