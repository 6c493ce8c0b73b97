//! The recording build, which makes disk drivers and protects nothing.
//!
//! Linux keeps the log controller, and the monitor traps each access to its registers.

use alloc::vec::Vec;

use hk_abi::controller::Controller;
use hk_abi::locked::{Locked, flags};
use hk_board::{Board, LogController, Plan};
use hk_platform::Platform;
use hk_platform::pci::BAR;
use hk_platform::setup::Tap;

use crate::pci::Survey;

/// A plan that names the log controller and yet leaves it to Linux, which starts with no log.
pub fn plan(hw: &dyn Platform, board: &Board, locked: &mut Locked) -> Plan {
    hw.print(format_args!("this is the recording build: it keeps no log and protects nothing"));
    locked.flags &= !flags::REQUIRE_LOG;
    let without = locked.with_controller(Controller::Platform(u64::MAX));
    Plan { log_controller: Plan::new(board, locked).log_controller, ..Plan::new(board, &without) }
}

pub fn taps(survey: &Survey, board: &Board, plan: &Plan, bar: u8) -> Vec<Tap> {
    match &plan.log_controller {
        Some(LogController::Platform { registers, .. }) => {
            alloc::vec![Tap { span: *registers, bar: 0, bus_address: 0 }]
        }
        Some(LogController::Pci { host, path }) => {
            let Some(found) = survey.find(*host, path) else { return Vec::new() };
            let bar =
                survey.hosts[*host].configuration_of(found.requester) + BAR.nth(bar.into()).offset;
            let windows = board.pci_hosts[*host].windows.iter();
            windows
                .map(|window| Tap { span: window.span, bar, bus_address: window.bus_address })
                .collect()
        }
        None => Vec::new(),
    }
}
