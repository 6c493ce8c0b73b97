//! Linux's side of the monitor: the pool, the shared pages and the hypercalls.
//!
//! Each CPU has a *lane*: a ring of pages that holds a stream of records. A position counts the
//! stream's bytes since boot, and lies at `position % lane_bytes` in the ring. Linux may write
//! from the position that its last seal returned up to the lane's [`Handoff::limits`] entry, and
//! finds zeros there.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::clock::Clock;
use crate::locked::{Locked, WhenFull};
use crate::{MAX_CPUS, coded};

/// The `compatible` of the device tree node whose `reg` is the [`Handoff`]. Without the node there
/// is no monitor, and an `HVC` is undefined.
pub const COMPATIBLE: &str = "hitchhiker,monitor-v1";
/// The signature of the ACPI table that stands for that node. It has the [`Handoff`]'s address at
/// offset 40.
pub const ACPI_SIGNATURE: [u8; 4] = *b"HIKE";

/// A [`Handoff`], and the settings' text at [`SETTINGS_OFFSET`]. Only stage 2 keeps Linux from
/// writing these pages, so the monitor never reads them.
pub const HANDOFF_BYTES: usize = 64 * 1024;
pub const SETTINGS_OFFSET: usize = 8192;
pub const MAX_SETTINGS_BYTES: usize = HANDOFF_BYTES - SETTINGS_OFFSET;

/// The pages that Linux and the daemon both write, for the daemon's network bytes.
pub const RELAY_BYTES: usize = 256 * 1024;

/// An honest stream never has this many zeros in a row before its end, which is how the monitor
/// finds that end without asking Linux.
pub const END_ZEROS: usize = 2048;

/// How often the module makes [`Call::Heartbeat`].
pub const HEARTBEAT_MILLIS: u32 = 1000;

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Handoff {
    /// [`crate::VERSION`].
    pub version: u32,
    pub lanes: u32,
    /// Lane `n` starts at `pool + n * lane_bytes`.
    pub pool: u64,
    /// The size of a lane, which is a power of two.
    pub lane_bytes: u64,
    pub relay: u64,
    pub settings_len: u64,
    pub clock: Clock,
    pub locked: Locked,
    /// The daemon's [`Space`]. It changes while Linux runs, as the next two fields do.
    pub space: u64,
    /// The room that the daemon last published.
    pub room: Room,
    /// The position at which each lane's room ends. It grows during [`Call::Run`], and during a
    /// seal by copy.
    pub limits: [u64; MAX_CPUS],
    /// Zero if a [`Call`] is an `HVC`. Otherwise it is an `SMC` with this in `x0`, which the firmware
    /// forwards to the realm, and with the call in `x7`.
    pub conduit: u64,
}

/// The log disk's room, in bytes. With no capacity it is unknown.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
#[repr(C)]
pub struct Room {
    /// What fits before `when_full` applies, once all that the daemon has seen is stored.
    pub left: u64,
    /// What an empty disk would take. Its lowest bit is the [`WhenFull`] in force, which an
    /// administrator's order can change.
    pub capacity: u64,
}

impl Room {
    pub fn new(left: u64, capacity: u64, when_full: WhenFull) -> Self {
        Self { left, capacity: capacity & !1 | when_full as u64 }
    }

    pub fn drops_when_full(self) -> bool {
        self.capacity & 1 == WhenFull::DropNew as u64
    }

    /// Whether less than a fifth is left.
    pub fn is_short(self) -> bool {
        self.left < self.capacity / 5
    }
}

coded! {
    /// `HVC #0` with this in `x0`. It returns a [`crate::Status`] in `x0` and results from `x1`,
    /// and keeps `x4` and up.
    pub enum Call: u32 {
        /// Returns [`crate::VERSION`].
        Version = 0xC600_4800 => "version",
        /// `x1`: the one address at which the whole pool is mapped. After a second registration,
        /// as by a kernel that kexec started, no seal is a plain flip, and whatever was unsealed
        /// is taken by snapshot.
        Register = 0xC600_4801 => "register",
        /// Returns the calling CPU's lane, and the position at which to write.
        Lane = 0xC600_4802 => "lane",
        /// Seals lane `x1` up to position `x2`, which is the end of a record. `x3`: [`seal_flags`].
        /// `x4`, `x5`, `x6`: the header's `kinds`, `pids` and `wall_offset`. Returns the position
        /// at which to go on: `x2` after a copy, the next page after a flip. An `x2` that is
        /// sealed already does nothing, and returns the same.
        Seal = 0xC600_4803 => "seal",
        /// Starts a generation, and returns its number. The caller has sealed every lane and keeps
        /// every CPU from writing meanwhile. The first generation of a boot is 0.
        Generation = 0xC600_4804 => "generation",
        /// Packs sealed pages and returns them, then runs one step of the daemon's
        /// [`crate::daemon::Context`] `x1` on this CPU. `x2`: [`run_flags`]. Returns an
        /// [`Outcome`], and with [`Outcome::Idle`] the nanoseconds after which to run it again
        /// (zero: only when there is new work).
        Run = 0xC600_4805 => "run",
        /// Takes what is unsealed in every lane, and returns when all is durable or cannot be.
        /// For a panic; a power-off or a reset does the same by itself.
        Drain = 0xC600_4806 => "drain",
        /// Says that the collector is attached and working. Returns 1 if the consumer has work.
        Heartbeat = 0xC600_4807 => "heartbeat",
        /// `x1`: a [`crate::kernel::Map`]. The monitor watches what it names until another kernel
        /// registers. Where Linux has no stage 2, this does nothing.
        Watch = 0xC600_4808 => "watch",
    }
}

/// What Linux claims of a seal's records, for its header.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Summary {
    pub kinds: u16,
    pub pids: u64,
    pub wall_offset: i64,
}

pub mod seal_flags {
    /// Copy, whatever the settings say: for a few bytes it is cheaper than losing a page. When the
    /// staging ring is full the monitor flips all the same, unless the lane is another CPU's.
    /// Another CPU's lane is always copied, or the call is [`crate::Status::Busy`].
    pub const COPY: u64 = 1;
    /// Copy the bytes out of reach now, but let the lane's next bytes join them under one header.
    /// If there is no room for a copy, the call is [`crate::Status::Busy`].
    pub const MORE: u64 = 2;
    /// The monitor's timer ticks now, if it owns the deadline. Linux then has a whole deadline for
    /// this CPU's next seal, and not only half of one.
    pub const TICK: u64 = 4;
}

pub mod run_flags {
    /// Keep interrupts out for the whole of one bounded step, for callers that cannot take any.
    pub const ATOMIC: u64 = 1;
}

coded! {
    /// Why [`Call::Run`] came back.
    pub enum Outcome: u64 {
        Idle = 0 => "idle",
        /// It finished a step, and has more to do at once.
        More = 1 => "more",
        /// It is waiting for the disk, or for the other context: run both again shortly.
        Waiting = 2 => "waiting",
        /// An interrupt is pending for Linux. Any CPU can resume the context.
        Interrupted = 3 => "interrupted",
        /// Another CPU is running this context.
        Busy = 4 => "busy",
        /// The daemon is gone for this boot.
        Dead = 5 => "dead",
    }
}

coded! {
    /// What the store can take, and so what producers must do.
    pub enum Space: u64 {
        Enough = 0 => "enough",
        Low = 1 => "low",
        /// The disk is full or dead, and producers wait. Those that are exempt count gaps.
        Block = 2 => "block",
        /// The disk is full or dead, and producers count gaps.
        DropNew = 3 => "drop-new",
    }
}
