//! The firmware's PSCI, or the monitor's own on a board that has only a spin-table.
//!
//! A CPU in a spin-table jumps at EL2 to whatever address is written for it. So the monitor takes
//! every CPU out before Linux starts, and a CPU that is "off" waits in the monitor.

use alloc::vec::Vec;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::SeqCst;

use hk_platform::psci::*;
use hk_platform::setup::Setup;
use hk_platform::{Bus, watchdog};

use crate::hardware::Hardware;

const PSCI_1_0: i64 = 0x1_0000;
const ARRIVAL_SECONDS: u32 = 10;

pub struct Firmware {
    /// The spin-table's release addresses. There are none if the firmware has PSCI.
    releases: Vec<u64>,
    watchdog: u64,
    /// By index: each CPU's affinity, and whether it waits in the monitor.
    cpus: Vec<(u64, AtomicBool)>,
}

#[derive(Debug, thiserror::Error)]
#[error("CPU {0:#x} has not left the firmware's spin-table, so Linux is not started")]
pub struct StrayCpu(u64);

impl Firmware {
    pub fn new(bus: &dyn Bus, setup: &Setup) -> Self {
        let cpus = setup.cpus.read(bus).into_iter().map(|id| (id, AtomicBool::new(false)));
        Self { releases: setup.releases.read(bus), watchdog: setup.watchdog, cpus: cpus.collect() }
    }

    /// Takes the other CPUs out of the spin-table, if there is one.
    pub fn gather_cpus(&self, hw: &impl Hardware) -> Result<(), StrayCpu> {
        let release = |entry| self.releases.iter().for_each(|&word| hw.store(word, 8, entry));
        release(hw.spin_table_entry());
        hw.send_event();
        for (affinity, waits) in self.cpus.iter().skip(1).filter(|_| !self.releases.is_empty()) {
            if !(0..ARRIVAL_SECONDS).any(|_| hw.wait_until(&|| waits.load(SeqCst))) {
                return Err(StrayCpu(*affinity));
            }
        }
        // Memory outlasts a reset, after which the CPUs must not come here at once.
        release(0);
        Ok(())
    }

    /// Waits until Linux turns this CPU on. Returns `None` if the firmware has PSCI, which starts
    /// no CPU unasked.
    pub fn stay_off(&self, hw: &impl Hardware) -> Option<()> {
        let (_, waits) = self.cpus.get(hw.cpu()).filter(|_| !self.releases.is_empty())?;
        waits.store(true, SeqCst);
        while waits.load(SeqCst) {
            hw.wait_for_event();
        }
        Some(())
    }

    /// Makes a call to the firmware, or emulates it. An emulated `CPU_ON` always starts the CPU at
    /// [`Hardware::cpu_entry`].
    pub fn call(&self, hw: &impl Hardware, arguments: [u64; 8]) -> [u64; 4] {
        if self.releases.is_empty() {
            return hw.firmware(arguments);
        }
        let [function, asked] =
            [arguments[0], arguments[1]].map(|id| FUNCTION_ID::SMC64::CLEAR.modify(id as u32));
        let target = self.cpus.iter().find(|(affinity, _)| *affinity == arguments[1]);
        let status = match (function, target) {
            (PSCI_VERSION, _) => PSCI_1_0,
            (PSCI_FEATURES, _) => match asked {
                PSCI_VERSION | PSCI_FEATURES | CPU_SUSPEND | CPU_OFF | CPU_ON | AFFINITY_INFO
                | SYSTEM_OFF | SYSTEM_RESET => SUCCESS,
                _ => NOT_SUPPORTED,
            },
            (CPU_SUSPEND, _) => {
                hw.wait_for_interrupt();
                SUCCESS
            }
            (CPU_OFF, _) => hw.restart_cpu(),
            (CPU_ON, Some((_, waits))) => {
                let was_off = waits.swap(false, SeqCst);
                hw.send_event();
                if was_off { SUCCESS } else { ALREADY_ON }
            }
            // Zero is on, and one is off.
            (AFFINITY_INFO, Some((_, waits))) => waits.load(SeqCst).into(),
            (CPU_ON | AFFINITY_INFO, None) => INVALID_PARAMETERS,
            (SYSTEM_OFF | SYSTEM_RESET, _) => {
                watchdog::end(hw, self.watchdog, function);
                NOT_SUPPORTED
            }
            _ => NOT_SUPPORTED,
        };
        [status as u64, 0, 0, 0]
    }
}
