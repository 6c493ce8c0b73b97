//! The routes that a server adds: bridges above the log controller, a second PCI host, the ITS, a
//! GICv4, and memory that the firmware keeps. They share one boot of the board `virt-pcie`.

pub mod bridges;
mod firmware;

use std::sync::LazyLock;

use hk_system_tests::Host;
use hk_system_tests::machine::{Board, LogPlace};

use super::{Campaign, Group, Scene, interrupts};
use crate::intruder::break_in;
use crate::memory::Memory;

const BRIDGES: [(&str, Group); 5] = [
    ("capabilities", bridges::capabilities),
    ("overlaps", bridges::overlaps),
    ("numbers", bridges::bus_numbers),
    ("hidden", bridges::hidden),
    // This one comes last, because a control in it powers a spare device off.
    ("frozen", bridges::frozen),
];

static SERVER: LazyLock<Campaign> = LazyLock::new(|| {
    let mut host = Host::new("server").cpus(2).with(|machine| {
        machine.board = Board::VirtPcie(LogPlace::SharedSwitch { acs: true });
        machine.gic_version = 4;
        machine.tree_edits.push(firmware::reserve);
        let devices = bridges::EXTRA.map(String::from).into_iter().chain(firmware::contents());
        machine.qemu_arguments.extend(devices.flat_map(|device| ["-device".into(), device]));
    });
    Memory::expose(&mut host);
    let live = break_in(&host);
    let groups = [&[("firmware", firmware::regions as Group)][..], &interrupts::GROUPS, &BRIDGES];
    let mut campaign = Campaign::run(&Scene::new(&host, &live), &groups.concat());
    live.power_off();
    campaign.read_log(&host);
    campaign
});

#[test]
fn the_firmwares_memory_is_out_of_reach() {
    SERVER.assert_closed("firmware");
}

#[test]
fn the_gics_tables_are_out_of_reach() {
    SERVER.assert_closed("tables");
}

#[test]
fn no_register_aims_the_its_or_a_redistributor_at_protected_memory() {
    SERVER.assert_closed("registers");
}

#[test]
fn no_its_command_does() {
    SERVER.assert_closed("commands");
}

#[test]
fn dma_reaches_only_the_doorbell_of_the_gic() {
    SERVER.assert_closed("doorbell");
}

#[test]
fn only_harmless_extended_capabilities_work() {
    SERVER.assert_closed("capabilities");
}

#[test]
fn no_bar_or_window_of_either_host_covers_the_log_controller() {
    SERVER.assert_closed("overlaps");
}

#[test]
fn no_bridge_takes_the_log_controllers_bus() {
    SERVER.assert_closed("numbers");
}

#[test]
fn the_log_controller_and_its_own_port_are_absent() {
    SERVER.assert_closed("hidden");
}

#[test]
fn a_shared_bridge_cannot_cut_the_log_controller_off() {
    SERVER.assert_closed("frozen");
}

#[test]
fn no_control_is_a_violation() {
    assert!(SERVER.unclaimed.is_empty(), "{:#?}", SERVER.unclaimed);
}
