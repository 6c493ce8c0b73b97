//! The daemon's side of the monitor: its address space and its calls.
//!
//! The daemon runs at EL1 with its MMU off, and all its memory is normal and cacheable. Each
//! [`Context`] starts at [`IMAGE`] with its number in `x0`, no stack, and SIMD enabled. [`RAM`] is
//! all zeros then, and the others start only once the consumer has made its first
//! [`Call::Yield`]. They can run at once on different CPUs, and any can be left suspended at
//! any instruction for as long as Linux likes. Any exception is a crash.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::clock::Clock;
use crate::coded;
use crate::locked::Locked;

/// The measured image: read-only, and the only memory that executes.
pub const IMAGE: usize = 0x1000_0000;
pub const MAX_IMAGE_BYTES: usize = 2 * 1024 * 1024;
pub const RAM: usize = 0x2000_0000;
pub const RAM_BYTES: usize = 16 * 1024 * 1024;
/// The staging ring, read-only. It is mapped twice in a row, so no seal is split by the wrap.
pub const STAGING: usize = 0x3000_0000;
pub const STAGING_BYTES: usize = 4 * 1024 * 1024;
/// What [`Call::Submit`] writes from and reads into.
pub const TRANSFER: usize = 0x3800_0000;
pub const TRANSFER_BYTES: usize = 64 * 1024;
/// The relay pages, of [`crate::linux::RELAY_BYTES`]. Linux writes them too, at any moment.
pub const RELAY: usize = 0x3900_0000;
/// The pages of [`crate::linux::Handoff`], read-only, for the settings' text.
pub const HANDOFF: usize = 0x3A00_0000;
/// A [`BootInfo`], read-only.
pub const BOOT_INFO: usize = 0x3B00_0000;

coded! {
    pub enum Context: u64 {
        Consumer = 0 => "consumer",
        Manager = 1 => "manager",
        FirstCompressor = 2 => "first_compressor",
        SecondCompressor = 3 => "second_compressor",
        ThirdCompressor = 4 => "third_compressor",
    }
}

impl Context {
    /// The compressors. More would not help, since the consumer's own work would be the limit.
    pub const COMPRESSORS: [Self; 3] =
        [Self::FirstCompressor, Self::SecondCompressor, Self::ThirdCompressor];

    /// The compressors that run on a machine with this many CPUs.
    pub fn compressors(cpus: u32) -> impl Iterator<Item = Self> {
        Self::COMPRESSORS.into_iter().take(cpus as usize / 16)
    }
}

/// What the monitor knows of this boot.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct BootInfo {
    pub version: u32,
    /// How often the daemon has crashed in this boot.
    pub restarts: u32,
    pub lanes: u32,
    /// [`weakness`] bits.
    pub weaknesses: u32,
    /// The size of the log disk; zero if there is none.
    pub disk_blocks: u64,
    pub clock: Clock,
    pub locked: Locked,
    pub measured: Measurements,
    pub tpm: Tpm,
}

/// What the loader took from the TPM. Whatever it did not get is zeros.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Tpm {
    /// A key that is the same in each boot of this TPM under the same Secure Boot keys.
    pub key: [u8; 32],
    /// The TPM's count of boots before this one, and with it. A new counter may start anywhere.
    pub previous: u64,
    pub count: u64,
}

impl Tpm {
    pub fn has_key(&self) -> bool {
        self.key != [0; 32]
    }
}

/// SHA-256 digests, taken before Linux starts.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
#[repr(C)]
pub struct Measurements {
    pub daemon: [u8; 32],
    pub settings: [u8; 32],
    pub kernel: [u8; 32],
    pub initramfs: [u8; 32],
    pub command_line: [u8; 32],
    pub device_tree: [u8; 32],
}

/// The bits of [`BootInfo::weaknesses`]: what this board or this boot lacks.
pub mod weakness {
    pub const NO_SMMU: u32 = 1;
    /// No RNDR, TRNG or `rng-seed`: two copies of one disk would use the same keys.
    pub const NO_ENTROPY: u32 = 2;
    /// The loader did not say that it is the locked one.
    pub const UNLOCKED_LOADER: u32 = 4;
    pub const NO_CRYPTO_INSTRUCTIONS: u32 = 8;
    /// Linux's timer keeps the deadline, by the settings or for want of a GICv3.
    pub const KERNEL_DEADLINE: u32 = 16;
    /// Why a boot by UEFI has an [`UNLOCKED_LOADER`].
    pub const SECURE_BOOT_OFF: u32 = 32;
    pub const OTHER_BOOT_KEYS: u32 = 64;
    /// A locked server has a TPM, which does not guard the disk's secrets or does not count boots.
    pub const TPM_UNUSED: u32 = 1 << 12;
    /// The monitor is in the realm. It filters no device, and sees none of Linux's refused accesses.
    pub const GRANULE_PROTECTION: u32 = 1 << 13;
    /// Linux has no stage 2, so nothing watches its code.
    pub const KERNEL_UNWATCHED: u32 = 1 << 14;
    /// There is no monitor: the host sends its seals to an external recorder.
    pub const EXTERNAL_RECORDER: u32 = 1 << 15;
}

coded! {
    /// `HVC #0` with this in `x0`. It returns a [`crate::Status`] in `x0` and results in `x1` to
    /// `x7`, and keeps every other register. Only the consumer may use the ring and the disk.
    pub enum Call: u32 {
        /// Ends a bounded step, and returns when the context runs next. `x1` and `x2` are what
        /// [`crate::linux::Call::Run`] returns: `Idle`, `More` or `Waiting`, and the nanoseconds.
        Yield = 0xC600_4880 => "yield",
        /// Returns the ring's released and staged positions, and 1 during a drain. The run between
        /// them starts at `STAGING + released % STAGING_BYTES`. A drain wants everything durable
        /// now, and ends at the first `Idle`.
        Ring = 0xC600_4881 => "ring",
        /// Frees the ring up to position `x1`, which is durable.
        Release = 0xC600_4882 => "release",
        /// Stamps and stages the [`crate::note`] of `x2` bytes at `x1`, which is in [`RAM`].
        Note = 0xC600_4883 => "note",
        /// Starts [`Operation`] `x1` on `x3` blocks from block `x2`. One runs at a time.
        Submit = 0xC600_4884 => "submit",
        /// `Ok` when the operation is done, `Busy` until then, or `Failed`. After a failure the
        /// next `Submit` starts by resetting the controller.
        Poll = 0xC600_4885 => "poll",
        /// Says that the disk holds this host's log, and lets Linux start. The `x2` blocks from
        /// block `x1` are for the [`crate::dump`], which will name boot `x3`. Until this call the
        /// monitor writes nothing by itself. Returns the boot that the daemon named before it was
        /// restarted, or zero; with `x3` zero it only asks. With `x2` zero there can be no dump,
        /// because an earlier one is still in the area.
        Opened = 0xC600_4886 => "opened",
        /// Ends the daemon for this boot, for the reason of `x2` bytes at `x1`.
        Refuse = 0xC600_4887 => "refuse",
        /// Prints the `x2` bytes at `x1` on the console, and crashes.
        Panic = 0xC600_4888 => "panic",
        /// Publishes [`crate::linux::Space`] `x1`, and the [`crate::linux::Room`] in `x2` and
        /// `x3`, to Linux.
        Space = 0xC600_4889 => "space",
        /// Returns 32 bytes, never the same twice in a boot, from what entropy the board has.
        Entropy = 0xC600_488A => "entropy",
        /// Returns the words of [`Vitals`].
        Vitals = 0xC600_488B => "vitals",
        /// Like `Refuse`, when a newer image has been confirmed. Linux is then not started,
        /// whatever this image's settings allow.
        Superseded = 0xC600_488C => "superseded",
        /// Hands over the [`crate::dump::Key`] at `x1`, in place of any earlier one. Without a key
        /// the monitor writes no dump.
        DumpKey = 0xC600_488D => "dump_key",
    }
}

coded! {
    pub enum Operation: u64 {
        Read = 0 => "read",
        Write = 1 => "write",
        Flush = 2 => "flush",
    }
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
#[repr(C)]
pub struct Vitals {
    /// Every violation of this boot, stored singly or counted.
    pub violations: u64,
    /// When Linux last made a heartbeat; zero if recording has not started.
    pub last_heartbeat: u64,
    /// When Linux last sealed.
    pub last_seal: u64,
    /// Since when the monitor doubts Linux's records; zero if it does not.
    pub doubt_since: u64,
    /// As in [`crate::seal::SealHeader`], with its sign bit in place.
    pub wall_offset: u64,
    /// How often the log disk's controller was reset after a fault.
    pub disk_resets: u64,
    pub reserved: u64,
}
