//! How a host is doing. Times are nanoseconds since its boot.

use alloc::string::String;

use hk_abi::daemon::{BootInfo, Measurements, Vitals};
use hk_store::{Hash, Status, structure};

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
    /// What the monitor says of this boot: see [`BootInfo`] and [`Vitals`].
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
    pub fn new(boot_info: &BootInfo, vitals: &Vitals) -> Self {
        Self {
            restarts: boot_info.restarts,
            weaknesses: boot_info.weaknesses,
            violations: vitals.violations,
            last_heartbeat: vitals.last_heartbeat,
            last_seal: vitals.last_seal,
            doubt_since: vitals.doubt_since,
            wall_offset: vitals.wall_offset.cast_signed(),
            disk_resets: vitals.disk_resets,
            measured: boot_info.measured.into(),
        }
    }
}

structure! {
    /// The digests of [`Measurements`], in the wire's encoding.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Measured {
        pub daemon: Hash,
        pub settings: Hash,
        pub kernel: Hash,
        pub initramfs: Hash,
        pub command_line: Hash,
        pub device_tree: Hash,
    }
}

impl From<Measurements> for Measured {
    fn from(measurements: Measurements) -> Self {
        let Measurements { daemon, settings, kernel, initramfs, command_line, device_tree } =
            measurements;
        Self { daemon, settings, kernel, initramfs, command_line, device_tree }
    }
}

impl Measured {
    pub fn named(&self) -> [(&'static str, &Hash); 6] {
        [
            ("daemon", &self.daemon),
            ("settings", &self.settings),
            ("kernel", &self.kernel),
            ("initramfs", &self.initramfs),
            ("command_line", &self.command_line),
            ("device_tree", &self.device_tree),
        ]
    }
}
