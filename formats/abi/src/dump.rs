//! The emergency dump: the staging ring in plain text, written when the daemon is dead.
//!
//! The area's first block starts with a [`Header`]. A run of seals follows from the second. The
//! header is written after them, and the first seals may be in the store already.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

pub const MAGIC: [u8; 8] = *b"HKDUMP\0\x01";

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Header {
    pub magic: [u8; 8],
    pub boot: u64,
    /// The bytes of the run. If the area filled up, its last seal is cut short.
    pub len: u64,
}
