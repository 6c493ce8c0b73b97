//! The boot image: the monitor's arm64 `Image`, followed by all that it trusts.
//!
//! The monitor's file is a whole number of pages. A [`Table`] follows on the next page, and then
//! each part on a page boundary. The header's `image_size` already covers them, and the monitor's
//! working memory after them.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::locked::Locked;

pub const MAGIC: [u8; 8] = *b"HKIMAGE\x01";

/// The offset of `image_size` in Linux's arm64 `Image` header.
pub const IMAGE_SIZE_OFFSET: usize = 16;

/// The offset of the last PE section's header, since the image is an EFI program too. That section
/// covers all that follows the loader's code.
pub const DATA_SECTION_OFFSET: usize = 288;

/// The most that the monitor and its parts may take together.
pub const MAX_FILE_BYTES: usize = 6 * 1024 * 1024;

/// A property of `/chosen` that the locked U-Boot's boot command sets.
pub const LOCKED_LOADER_PROPERTY: &str = "hitchhiker,locked-loader";
/// A property of `/chosen` that marks a new image which is started just once: a reset brings back
/// the one before.
pub const TRIAL_PROPERTY: &str = "hitchhiker,trial";

#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Part {
    /// Where the part is, from the start of the table.
    pub offset: u32,
    pub len: u32,
    pub sha256: [u8; 32],
}

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Table {
    pub magic: [u8; 8],
    pub locked: Locked,
    /// The daemon for CPUs with the AES, PMULL and SHA-2 instructions.
    pub daemon: Part,
    /// The daemon for CPUs without them. It may be empty.
    pub portable_daemon: Part,
    /// The log disk's driver.
    pub template: Part,
    /// Every setting in force, as TOML.
    pub settings: Part,
    /// A server's [`crate::inventory::Range`]s. It is empty for a board with a device tree.
    pub inventory: Part,
    /// The signature lists that UEFI's `PK`, `KEK` and `db` should hold. It may be empty.
    pub owner_keys: Part,
}
