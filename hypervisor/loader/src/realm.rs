//! A boot whose monitor runs in the realm world, and leaves EL2 to Linux.
//!
//! The loader runs in the normal world as ever. It ends with a call to the firmware's first realm
//! manager, `boot/tf-a/manager.S`, which takes [`private`] memory into the realm and starts the
//! monitor there. When that call returns, the log is open and the loader enters Linux.

use hk_abi::locked::{DeadlineOwner, Locked, SealMode};
use hk_board::{Board, LogController, Plan, Reason, Withheld};
use hk_platform::psci::REALM_CONDUIT;
use hk_platform::setup::{Console, Layout};
use hk_platform::{Bus, Platform, Span, subtract};

use crate::BootError;
use crate::devices::Devices;
use crate::tables::{Access, Arena, Builder, Stage};

/// The first manager's calls, in `x7`.
pub const PROBE: u64 = 1;
pub const START: u64 = 2;

/// The plan for a monitor in the realm. Nothing that Linux does traps, so the monitor filters no
/// device and has no timer.
pub(crate) fn plan(board: &mut Board, locked: &mut Locked) -> Result<Plan, BootError> {
    if board.probed.is_acpi || !board.psci_by_smc {
        return Err(BootError::Realm("needs a device tree, and PSCI by SMC"));
    }
    if locked.deadline_owner == DeadlineOwner::Monitor as u8 {
        return Err(BootError::Realm("has no timer, so deadline_owner cannot be \"monitor\""));
    }
    locked.deadline_owner = DeadlineOwner::Kernel as u8;
    if locked.seal == SealMode::Flip as u8 {
        locked.seal = SealMode::FlipStrict as u8;
    }
    board.iommus.iter_mut().for_each(|iommu| iommu.is_exposed = true);
    let mut plan = Plan::new(board, locked);
    // The GIC is Linux's, and the loader leaves it alone.
    board.gic = None;
    // A function cannot read as absent: Linux's scan of its bus would fault.
    if let Some(LogController::Pci { host, .. }) = plan.log_controller {
        plan.pci_hosts.retain(|&index| index != host);
        let (name, model) = (board.pci_hosts[host].name.clone(), "PCI host".into());
        plan.withheld.push(Withheld { name, model, reason: Reason::LogController });
    }
    Ok(plan)
}

/// Has the manager take a page and say what it finds there. Memory that is encrypted for each world
/// would lose every seal's bytes, and the monitor's own code.
pub(crate) fn probe(hw: &dyn Platform, page: u64) -> Result<(), BootError> {
    const WORD: u64 = u64::from_le_bytes(*b"granule?");
    hw.store(page, 8, WORD);
    hw.clean_and_invalidate(Span::new(page, 8));
    match hw.firmware([REALM_CONDUIT.into(), page, 0, 0, 0, 0, 0, PROBE]) {
        [0, WORD, ..] => Ok(()),
        [0, ..] => Err(BootError::Realm("needs a granule to keep its bytes when it changes world")),
        _ => Err(BootError::Realm("needs firmware with Hitchhiker's realm manager")),
    }
}

/// What the first manager takes before the monitor runs.
pub fn private(layout: &Layout) -> Span {
    Span { start: layout.pool.end, end: layout.handoff.start }
}

/// What the monitor then takes itself: the boot info, and every way to the log controller's
/// registers.
pub(crate) fn granules(board: &Board, plan: &Plan, devices: &Devices) -> [Span; 3] {
    let [registers, configuration] = match plan.log_controller {
        Some(LogController::Pci { host, .. }) => {
            [devices.lost_window, board.pci_hosts[host].configuration]
        }
        _ => [devices.controller.pages(), Span::default()],
    };
    [plan.layout.boot_info, registers, configuration]
}

/// The monitor's stage 1, and where the pool's descriptors are in it. It has none of Linux's RAM.
pub(crate) fn monitor_space(
    bus: &dyn Bus,
    arena: &mut Arena,
    board: &Board,
    plan: &Plan,
    code: Span,
    devices: &Devices,
) -> Result<(u64, u64), BootError> {
    let layout = &plan.layout;
    let mut space = Builder::new(bus, arena, Stage::One)?;
    let pool_descriptors = space.map_pool(layout.pool, Access::Shared)?;
    space.identity([code], Access::ReadExecute)?;
    space.identity(subtract([private(layout), layout.boot_info], &[code]), Access::ReadWrite)?;
    space.identity([layout.handoff], Access::Shared)?;
    space.identity([devices.controller], Access::Device)?;
    space.identity(
        board.console.map(Console::registers).into_iter().chain(plan.card_clock.registers()),
        Access::SharedDevice,
    )?;
    Ok((space.root, pool_descriptors))
}
