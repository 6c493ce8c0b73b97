//! The settings that code without a TOML parser needs. `hk-settings` derives them from the text.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::coded;

coded! {
    pub enum Policy: u8 {
        Deadline = 0 => "deadline",
        Critical = 1 => "critical",
        Sync = 2 => "sync",
    }
}

coded! {
    pub enum SealMode: u8 {
        Flip = 0 => "flip",
        FlipStrict = 1 => "flip-strict",
        Copy = 2 => "copy",
    }
}

coded! {
    pub enum DeadlineOwner: u8 {
        Kernel = 0 => "kernel",
        /// The module's timer runs at under half the deadline, and the monitor's own takes a
        /// snapshot of whatever that misses.
        Monitor = 1 => "monitor",
        /// The monitor wherever the GIC allows it. Linux and the daemon get the outcome instead.
        Auto = 2 => "auto",
    }
}

coded! {
    pub enum WhenFull: u8 {
        Block = 0 => "block",
        DropNew = 1 => "drop-new",
    }
}

coded! {
    /// What [`Locked::controller`] is.
    pub enum Bus: u8 {
        /// The first function of a PCI path: its segment, and its requester id in the low 16 bits.
        Pci = 0 => "pci",
        /// The physical address of a device's registers.
        Platform = 1 => "platform",
    }
}

pub mod flags {
    /// Boot on a board without an SMMU that has stage 2, where DMA reaches everything.
    pub const ALLOW_NO_SMMU: u16 = 1;
    /// Do not start Linux when the log disk is missing or foreign, or the daemon is refused.
    pub const REQUIRE_LOG: u16 = 2;
    /// Boot on a board with no source of randomness, where a copy of the disk gives later keys.
    pub const ALLOW_NO_ENTROPY: u16 = 4;
    /// Bind the log disk's secrets to the TPM, on a locked server that has one.
    pub const BIND_KEYS: u16 = 8;
}

pub const MIN_DEADLINE_NANOS: u32 = 100_000;
pub const MAX_DEADLINE_NANOS: u32 = 15_000_000;
pub const MIN_LANE_BYTES: u32 = 512 * 1024;
pub const MAX_LANE_BYTES: u32 = 16 * 1024 * 1024;
/// The most bridges between a PCI path's first function and its last.
pub const MAX_HOPS: usize = 8;
pub const MAX_VENDOR_CALLS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Locked {
    /// A [`Policy`].
    pub policy: u8,
    /// A [`SealMode`].
    pub seal: u8,
    /// A [`DeadlineOwner`].
    pub deadline_owner: u8,
    /// A [`WhenFull`].
    pub when_full: u8,
    /// A [`Bus`].
    pub bus: u8,
    /// How many of `hops` there are.
    pub hop_count: u8,
    /// [`flags`].
    pub flags: u16,
    pub deadline_nanos: u32,
    /// The size of a lane, which is a power of two.
    pub lane_bytes: u32,
    /// The longest that a sealed record waits to be durable.
    pub durability_nanos: u64,
    /// The log disk's controller.
    pub controller: u64,
    pub hops: [u8; MAX_HOPS],
    /// How long an epoch lasts at most.
    pub epoch_seconds: u64,
    pub epoch_bytes: u64,
    /// The age that records must reach before they are pruned, unless they are archived.
    pub minimum_age_seconds: u64,
    /// This image's version. Once an administrator confirms an image, the daemon refuses lower
    /// versions.
    pub image_version: u64,
    /// The host whose log disk this image writes to; zeros for any.
    pub host_id: [u8; 32],
    /// SMC function ids beyond the monitor's own list that reach the firmware; zero ends the list.
    pub vendor_calls: [u32; MAX_VENDOR_CALLS],
}

impl Locked {
    pub const DEFAULT: Self = Self {
        policy: Policy::Critical as u8,
        seal: SealMode::Flip as u8,
        deadline_owner: DeadlineOwner::Auto as u8,
        when_full: WhenFull::Block as u8,
        bus: Bus::Pci as u8,
        hop_count: 0,
        flags: flags::REQUIRE_LOG | flags::BIND_KEYS,
        deadline_nanos: 1_000_000,
        lane_bytes: 1024 * 1024,
        durability_nanos: 100_000_000,
        // 00:04.0, where `cargo xtask qemu` puts it.
        controller: 4 << 3,
        hops: [0; MAX_HOPS],
        epoch_seconds: 3600,
        epoch_bytes: 256 * 1024 * 1024,
        minimum_age_seconds: 7 * 24 * 3600,
        image_version: 1,
        host_id: [0; 32],
        vendor_calls: [0; MAX_VENDOR_CALLS],
    };

    pub fn has(&self, flag: u16) -> bool {
        self.flags & flag != 0
    }
}
