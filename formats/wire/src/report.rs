//! How a host is doing. Times are nanoseconds since its boot.

use alloc::string::String;

use hk_abi::daemon::{Brief, Vitals};
use hk_store::{Status, structure};

use crate::Measured;

structure! {
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub struct Report {
        pub store: Status,
        pub machine: Machine,
        /// The boot image's settings, as TOML.
        pub settings: String,
        /// How much of the daemon's heaps is in use.
        pub heap_bytes: u64,
    }
}

structure! {
    /// What the monitor says of this boot: see [`Brief`] and [`Vitals`].
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Machine {
        pub restarts: u32,
        pub weaknesses: u32,
        pub violations: u64,
        pub last_heartbeat: u64,
        pub last_seal: u64,
        pub doubt_since: u64,
        pub wall_offset: i64,
        pub disk_resets: u64,
        pub measured: Measured,
    }
}

impl Machine {
    pub fn new(brief: &Brief, vitals: &Vitals) -> Self {
        Self {
            restarts: brief.restarts,
            weaknesses: brief.weaknesses,
            violations: vitals.violations,
            last_heartbeat: vitals.last_heartbeat,
            last_seal: vitals.last_seal,
            doubt_since: vitals.doubt_since,
            wall_offset: vitals.wall_offset.cast_signed(),
            disk_resets: vitals.disk_resets,
            measured: brief.measured.into(),
        }
    }
}
