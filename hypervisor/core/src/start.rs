//! Builds the monitor from the loader's [`Setup`], and opens the log.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;

use hk_abi::locked::flags;
use hk_abi::seal::Origin;
use hk_platform::setup::Setup;

use crate::daemon::Daemon;
use crate::deadline::Deadline;
use crate::exit::Dispatcher;
use crate::filter::{DesignWare, Filter, Gic, Guards, Its, LinuxRam, Pci, Unlisted};
use crate::firmware::Firmware;
use crate::hardware::Hardware;
use crate::hypercall::Hypercalls;
use crate::integrity::Integrity;
use crate::iommu::{DmaFaults, Iommu};
use crate::power::{Cpus, Power};
use crate::sealer::Sealer;
use crate::sync::Lock;

#[derive(Debug, thiserror::Error)]
#[error("there is no log to write to, so Linux is not started")]
pub struct NoLog;

/// Builds every part of the monitor, and runs the daemon until the boot's record is stored.
pub fn start(hw: &impl Hardware, setup: &Setup) -> Result<Dispatcher, NoLog> {
    let affinities = setup.cpus.read(hw);
    let cpus = affinities.len();
    let linux_ram = Arc::new(LinuxRam(setup.linux_ram.read(hw)));
    let sealer = Arc::new(Sealer::new(hw, setup, cpus));
    sealer.encoded_note(hw, Origin::Monitor, setup.boot_note).map_err(|_| NoLog)?;

    let gic = Arc::new(Gic::new(hw, &setup.gic, linux_ram.clone()));
    let mut filters: Vec<Arc<dyn Filter>> = alloc::vec![gic.clone()];
    for its in setup.gic.its.read(hw) {
        filters.push(Arc::new(Its::new(hw, its, gic.clone())));
    }
    filters.push(Arc::new(Pci::new(hw, setup.pci_hosts.read(hw))));
    filters.push(Arc::new(Guards(setup.guards.read(hw))));
    for host in setup.designware.read(hw) {
        filters.push(Arc::new(DesignWare::new(hw, host)));
    }
    #[cfg(feature = "record")]
    filters.push(Arc::new(crate::filter::Taps::new(hw, setup, linux_ram.clone())));
    filters.push(Arc::new(Unlisted::new(setup.unlisted.read(hw))));
    let v2 = setup.smmus_v2.read(hw).into_iter().map(|smmu| Box::new(smmu) as Box<dyn Iommu>);
    let v3 = setup.smmus_v3.read(hw).into_iter().map(|smmu| Box::new(smmu) as Box<dyn Iommu>);
    let dma_faults = Arc::new(DmaFaults(Lock::new(v2.chain(v3).collect())));

    let deadline = Arc::new(Deadline::new(sealer.clone(), &setup.locked, cpus));
    let daemon =
        Arc::new(Daemon::new(hw, setup, sealer.clone(), dma_faults.clone(), deadline.clone()));
    if !daemon.open_log(hw) {
        let has_better_image = setup.on_trial != 0 || daemon.is_superseded();
        if setup.locked.has(flags::REQUIRE_LOG) || has_better_image {
            return Err(NoLog);
        }
        hw.print(format_args!("starting Linux with no log, as the settings allow"));
        daemon.give_up(hw);
    }

    let integrity =
        Arc::new(Integrity::new(setup, sealer.clone(), deadline.clone(), linux_ram.clone()));
    let power = Power {
        sealer: sealer.clone(),
        gic,
        deadline: deadline.clone(),
        daemon: daemon.clone(),
        linux_ram,
        firmware: Firmware::new(hw, setup),
        vendor_calls: setup.locked.vendor_calls,
        affinities,
        cpus: Lock::new(Cpus::new(cpus, (setup.kernel, setup.layout.linux_tree.start))),
        power_off: Lock::new(()),
    };
    let hypercalls = Hypercalls {
        sealer: sealer.clone(),
        dma_faults,
        deadline: deadline.clone(),
        integrity: integrity.clone(),
        daemon: daemon.clone(),
    };
    Ok(Dispatcher {
        sealer,
        filters,
        deadline,
        integrity,
        daemon,
        hypercalls,
        power,
        handoff: setup.layout.handoff.start,
    })
}
