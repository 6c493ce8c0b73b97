//! Takes the PCI hosts: stops whatever the firmware left running, and numbers every bus.
//!
//! The numbers are given depth first, as Linux gives them, so devices keep their usual names.
//! Under ACPI the firmware's numbers stay, because its tables go by them.

pub mod designware;
mod route;

use alloc::vec::Vec;

use hk_abi::controller::PciPath;
use hk_board::{Board, Plan};
use hk_platform::Bus;
use hk_platform::pci::*;
use hk_platform::register::{ReadWriteable, Readable, Writeable};
use hk_platform::setup::PciHost;
use zerocopy::FromZeros;

pub use self::route::Route;

#[derive(Clone, Copy, Debug)]
pub struct Found {
    pub requester: u64,
    /// Of a bridge that has a bus: that bus, and the last one below it.
    buses: Option<(u64, u64)>,
}

/// Every function of every host.
pub struct Survey {
    /// The hosts, with nothing hidden or reserved yet.
    pub hosts: Vec<PciHost>,
    /// For each host, bridges before what is below them.
    found: Vec<Vec<Found>>,
}

impl Survey {
    pub fn new(bus: &dyn Bus, board: &Board, plan: &Plan) -> Self {
        let describe = |host: &hk_board::PciHost| PciHost {
            configuration: host.configuration,
            segment: host.segment.into(),
            requesters: host.requesters,
            is_translated: host
                .streams
                .is_some_and(|streams| plan.iommus.contains(&streams.iommu))
                .into(),
            ..PciHost::new_zeroed()
        };
        let hosts: Vec<PciHost> = board.pci_hosts.iter().map(describe).collect();
        if board.probed.is_acpi {
            let adopt_host = |host| {
                let mut found = Vec::new();
                adopt(bus, host, root_bus(host), false, &mut found);
                found
            };
            return Self { found: hosts.iter().map(adopt_host).collect(), hosts };
        }
        // Hosts may share bus numbers, so the firmware's go on all of them before any are given.
        let roots: Vec<_> =
            hosts.iter().map(|host| clear_bus(bus, host, root_bus(host), false)).collect();
        let number_host = |(host, root): (&PciHost, Vec<u64>)| {
            let mut found = Vec::new();
            number(bus, host, &root, root_bus(host), &mut found);
            found
        };
        Self { found: hosts.iter().zip(roots).map(number_host).collect(), hosts }
    }

    pub fn find(&self, host: usize, path: &PciPath) -> Option<Found> {
        let on_bus = |bus: u64, devfn: u8| {
            let requester = RID::BUS.val(bus).modify(devfn.into());
            self.found[host].iter().copied().find(|found| found.requester == requester)
        };
        path.hops().try_fold(on_bus(path.bus.into(), path.devfn)?, |bridge, hop| {
            on_bus(bridge.buses?.0, hop)
        })
    }
}

fn root_bus(host: &PciHost) -> u64 {
    RID::BUS.read(host.requesters.start)
}

/// Turns off every function on one bus, and returns their requester ids. A link has one device,
/// which may answer to every number.
fn stop_bus(bus: &dyn Bus, host: &PciHost, number: u64, is_link: bool) -> Vec<u64> {
    let mut present = Vec::new();
    for device in 0..if is_link { 1 } else { 32 } {
        let first = (RID::BUS.val(number) + RID::DEVICE.val(device)).value;
        let function = host.function(bus, first);
        if function.exists() {
            let count =
                if function.at(HEADER_TYPE).is_set(HEADER_TYPE::MULTI_FUNCTION) { 8 } else { 1 };
            present.extend((first..first + count).filter(|&id| host.function(bus, id).exists()));
        }
    }
    for function in present.iter().map(|&requester| host.function(bus, requester)) {
        if function.is_bridge() || !function.is_host_bridge() {
            function.at(COMMAND).set(0);
        }
    }
    present
}

/// Like [`stop_bus`], and takes the firmware's numbers from the bridges.
fn clear_bus(bus: &dyn Bus, host: &PciHost, number: u64, is_link: bool) -> Vec<u64> {
    let present = stop_bus(bus, host, number, is_link);
    let functions = present.iter().map(|&requester| host.function(bus, requester));
    for bridge in functions.filter(|function| function.is_bridge()) {
        bridge.at(BUS_NUMBERS).modify(numbers(0, 0, 0));
    }
    present
}

/// Stops one bus and all that is below it, and leaves their numbers as they are.
fn adopt(bus: &dyn Bus, host: &PciHost, number: u64, is_link: bool, found: &mut Vec<Found>) {
    for requester in stop_bus(bus, host, number, is_link) {
        let function = host.function(bus, requester);
        let read = |field| function.at(BUS_NUMBERS).read(field);
        let buses = (function.is_bridge())
            .then(|| {
                (read(BUS_NUMBERS::SECONDARY), read(BUS_NUMBERS::SUBORDINATE).min(host.last_bus()))
            })
            .filter(|&(first, last)| number < first && first <= last);
        found.push(Found { requester, buses });
        if let Some((first, _)) = buses {
            adopt(bus, host, first, function.is_port(), found);
        }
    }
}

/// Numbers what is below `functions`, from the bus after `last` on. Returns the last number given.
fn number(
    bus: &dyn Bus,
    host: &PciHost,
    functions: &[u64],
    mut last: u64,
    found: &mut Vec<Found>,
) -> u64 {
    for &requester in functions {
        let (function, index) = (host.function(bus, requester), found.len());
        found.push(Found { requester, buses: None });
        if function.is_bridge() && last < host.last_bus() {
            let (primary, secondary) = (RID::BUS.read(requester), last + 1);
            function.at(BUS_NUMBERS).modify(numbers(primary, secondary, host.last_bus()));
            last = number(
                bus,
                host,
                &clear_bus(bus, host, secondary, function.is_port()),
                secondary,
                found,
            );
            function.at(BUS_NUMBERS).modify(numbers(primary, secondary, last));
            found[index].buses = Some((secondary, last));
        }
    }
    last
}

fn numbers(
    primary: u64,
    secondary: u64,
    subordinate: u64,
) -> tock_registers::fields::FieldValue<u64, BUS_NUMBERS::Register> {
    BUS_NUMBERS::PRIMARY.val(primary)
        + BUS_NUMBERS::SECONDARY.val(secondary)
        + BUS_NUMBERS::SUBORDINATE.val(subordinate)
}
