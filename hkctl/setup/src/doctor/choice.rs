//! Which log controller a report assumes, when no settings name one.

use hk_abi::controller::{Controller, PciPath};
use hk_abi::locked::Locked;
use hk_board::{Board, Device, Plan, Promise, Supply};
use hk_platform::pci::RID;

use crate::doctor::LogController;

/// The plan that keeps the most promises without taking a disk that is in use, and its controller.
/// That is `None` for a PCI disk that has yet to be added, or if there is nowhere for the log.
pub fn best<'a>(board: &Board, found: &'a [LogController]) -> (Plan, Option<&'a LogController>) {
    // A host with only one bus has no slots.
    let with_slots = board.pci_hosts.iter().filter(|host| host.requesters.len() > 256);
    let slots = with_slots.map(|host| {
        let bus = RID::BUS.read(host.requesters.start) as u8;
        (Controller::Pci(PciPath { segment: host.segment, bus, ..PciPath::default() }), None)
    });
    let places = found.iter().map(|found| (found.place, Some(found))).chain(slots);
    let plan = |place| Plan::new(board, &Locked::DEFAULT.with_controller(place));
    let flaws = |(plan, found): &(Plan, Option<&LogController>)| {
        let in_use = found.is_some_and(|found| found.in_use);
        (
            in_use,
            plan.promises.dma == Promise::Fails,
            !leaves_a_disk(board, plan),
            exposes_pins(plan),
        )
    };
    let plans = places.map(|(place, found)| (plan(place), found));
    plans.min_by_key(flaws).unwrap_or_else(|| (plan(Controller::Platform(u64::MAX)), None))
}

/// Whether Linux keeps a disk controller, or a bus that can have one.
pub fn leaves_a_disk(board: &Board, plan: &Plan) -> bool {
    let mut kept = plan.devices.iter().map(|&index| &board.devices[index]);
    !plan.pci_hosts.is_empty() || kept.any(|device| device.role.can_boot())
}

/// Whether Linux keeps control of the log controller's pins.
pub fn exposes_pins(plan: &Plan) -> bool {
    plan.log_suppliers.iter().any(|supplier| supplier.supply == Supply::Pins)
}

/// Whether Linux keeps a device that gives another its clock, reset, power or pins.
pub fn keeps_system_controllers(board: &Board, plan: &Plan) -> bool {
    let is_supplied = |device: &Device| {
        let mut suppliers = device.suppliers.iter().filter_map(|supplier| supplier.device);
        suppliers.any(|index| plan.devices.contains(&index))
    };
    board.devices.iter().any(is_supplied)
}

/// The promise that Linux can neither reach the log disk nor stop it.
pub fn log_disk(board: &Board, plan: &Plan) -> Promise {
    match plan.promises.dma {
        _ if plan.log_controller.is_none() || !plan.log_suppliers.is_empty() => Promise::Fails,
        // A tree lists only the supplies that a driver has to switch, so there may be others.
        Promise::Holds if keeps_system_controllers(board, plan) => Promise::Unknown,
        dma => dma,
    }
}
