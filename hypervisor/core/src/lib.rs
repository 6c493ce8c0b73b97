//! The monitor's decisions, apart from the hardware.
//!
//! [`boot::Plan`] sets a [`Monitor`] up once. From then on each CPU runs Linux, and gives every exit
//! to [`Monitor::handle`]. All that touches the machine goes through [`hardware::Hardware`], so the
//! same code runs on a fake board in the tests. Nothing allocates after set-up.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;
#[cfg(test)]
extern crate self as hk_core;
#[cfg(test)]
extern crate std;

pub mod boot;
mod daemon;
mod devices;
mod disk;
mod drain;
mod entropy;
mod exit;
pub mod hardware;
mod hypercall;
#[cfg(test)]
#[path = "../tests/monitor/interleavings.rs"]
mod interleavings;
mod log;
mod psci;
mod sync;
mod tables;
mod watch;

use hk_abi::Status;
use hk_abi::locked::Locked;
use hk_board::Span;

use crate::daemon::{Daemon, Life};
use crate::devices::gic::GicFilter;
use crate::devices::pci::PciFilter;
use crate::devices::smmu::Smmu;
use crate::disk::LogDisk;
use crate::entropy::Entropy;
pub use crate::exit::Fault;
use crate::hardware::Hardware;
use crate::log::{Log, Violation};
use crate::psci::Cpus;
pub use crate::psci::{SYSTEM_OFF, SYSTEM_RESET};
use crate::sync::Lock;
pub use crate::tables::{Access, STAGE_2_SHAPE};
use crate::watch::Watch;

const PAGE: u64 = hk_abi::PAGE_BYTES as u64;

/// Everything that the CPUs share. It borrows the disk's template from the boot image.
pub struct Monitor<'a> {
    locked: Locked,
    lanes: usize,
    /// The root of Linux's stage 2.
    pub linux_space: u64,
    handoff: u64,
    pool: Span,
    log: Lock<Log>,
    daemon: Daemon,
    disk: Option<Lock<LogDisk<'a>>>,
    cpus: Lock<Cpus>,
    /// Held from a power-off's drain until the firmware acts or refuses.
    ending: Lock<()>,
    smmu: Option<Lock<Smmu>>,
    gic: Option<GicFilter>,
    pci: Option<Lock<PciFilter>>,
    entropy: Lock<Entropy>,
    watch: Watch,
    #[cfg(feature = "record")]
    recorder: boot::record::Recorder,
}

impl<'a> Monitor<'a> {
    fn violation(&self, hw: &impl Hardware, violation: Violation) {
        self.log.lock().violation(hw, violation);
    }

    /// Logs what no exit announces: aborted DMA, and the count of a storm.
    fn collect_violations(&self, hw: &impl Hardware) {
        if let Some(smmu) = &self.smmu {
            smmu.lock().take_faults(hw, |violation| self.violation(hw, violation));
        }
        self.log.lock().report_storm(hw);
    }

    fn with_disk<T>(
        &self,
        action: impl FnOnce(&mut LogDisk<'a>) -> Result<T, Status>,
    ) -> Result<T, Status> {
        action(&mut self.disk.as_ref().ok_or(Status::Failed)?.lock())
    }

    fn is_logging(&self) -> bool {
        self.has_log() && self.daemon.life() != Life::Dead
    }
}
