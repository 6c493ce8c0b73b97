//! The filter of PCI configuration space.

use hk_abi::controller::{Controller, PciPath};
use hk_board::Span;
use proptest::prelude::*;
use proptest::sample::select;

use crate::board::pci::*;
use crate::board::{
    BRIDGE_SLOT, DEVICE_SLOT, Design, Host, LOG_SLOT, PAGE, PCI_WINDOW, configuration,
};

const LOG_BAR: Span = Span::new(PCI_WINDOW.end - BAR_BYTES, BAR_BYTES);
const ABSENT: Result<u64, hk_core::Fault> = Ok(0xffff);

/// A root bus, and the path to the log controller.
type Topology = (Bus, &'static str);

fn on_the_root_bus() -> Topology {
    (Design::default().hosts.remove(0), "00:04.0")
}

/// Linux has 00:05.0, and 00:06.0 with a device below it.
fn beside_linux(root_port: Function) -> Bus {
    vec![
        root_port,
        Function::endpoint(DEVICE_SLOT),
        Function::port(BRIDGE_SLOT, vec![Function::endpoint(0)]),
    ]
}

fn behind_a_root_port() -> Topology {
    (beside_linux(Function::port(1, vec![Function::endpoint(0)])), "00:01.0/00.0")
}

/// The switch is 01:00.0. Its ports are 02:00.0 for the log, and 02:01.0 with 04:00.0 below it.
fn in_a_switch(change_port: fn(u64, Function) -> Function) -> Topology {
    let ports =
        [0, 1].map(|slot| change_port(slot, Function::port(slot, vec![Function::endpoint(0)])));
    (
        beside_linux(Function::port(1, vec![Function::switch(ports.into())])),
        "00:01.0/00.0/00.0/00.0",
    )
}

fn in_a_shared_switch() -> Topology {
    in_a_switch(|_, port| port)
}

fn boot((root_bus, path): Topology) -> Host {
    let controller = Controller::Pci(PciPath::parse(path).unwrap());
    Host::boot_design(Design { hosts: vec![root_bus], ..Design::default() }, |locked| {
        *locked = locked.with_controller(controller)
    })
}

fn functions(host: &Host) -> Vec<(u64, Function)> {
    all(&host.memory.borrow().hosts[0], 0)
}

fn real(host: &Host, requester: u64, offset: u64, width: u8) -> u64 {
    host.load(configuration(requester) + offset, width)
}

fn read(host: &Host, requester: u64, offset: u64, width: u8) -> Result<u64, hk_core::Fault> {
    host.access(configuration(requester) + offset, width, None)
}

fn write(host: &Host, requester: u64, offset: u64, width: u8, value: u64) {
    host.access(configuration(requester) + offset, width, Some(value)).unwrap();
}

/// All that keeps the log controller working, of it or of a bridge above it.
fn lifeline(function: &Function) -> impl PartialEq + std::fmt::Debug + use<> {
    let forwards = function.decoded().iter().any(|span| span.covers(LOG_BAR));
    let registers = [
        BAR,
        BUS_NUMBERS,
        0x3c,
        POWER_MANAGEMENT + 4,
        EXPRESS + 8,
        EXPRESS + 0x10,
        EXPRESS + 0x18,
        ACS_OR_SRIOV + 4,
    ];
    (
        forwards,
        function.get(COMMAND, 2) & BUS_MASTER,
        registers.map(|offset| function.get(offset, 4)),
    )
}

/// A function by its place in the hierarchy, and a write to it.
fn any_write() -> impl Strategy<Value = (usize, u64, u8, u64)> {
    let offset = prop_oneof![
        Just(COMMAND),
        Just(BAR),
        Just(BUS_NUMBERS),
        BAR..0x30,
        0x30..0x70u64,
        0x100..0x190u64
    ];
    let near_log = (0..3u64).prop_map(|below| LOG_BAR.start - (below << 20));
    let numbers =
        (0..8u64, 0..8u64).prop_map(|(secondary, subordinate)| subordinate << 16 | secondary << 8);
    let value = prop_oneof![
        0..8u64,
        numbers,
        near_log.clone(),
        near_log.prop_map(|at| at | at >> 16),
        any::<u64>()
    ];
    (0..16usize, offset, select(&[1u8, 2, 4, 4][..]), value).prop_map(
        |(which, offset, width, value)| (which, offset - offset % u64::from(width), width, value),
    )
}

proptest! {
    #![proptest_config(crate::seeded(24))]

    #[test]
    fn no_writes_cut_the_log_controller_off_or_take_its_addresses_or_stream(
        topology in select(&[on_the_root_bus as fn() -> _, behind_a_root_port, in_a_shared_switch][..]),
        writes in prop::collection::vec(any_write(), 300),
    ) {
        let host = boot(topology());
        let is_on_the_way = |function: &Function| function.decoded().iter().any(|span| span.overlaps(LOG_BAR));
        let the_way = |all: &[(u64, Function)]| {
            let way = all.iter().enumerate().filter(|(_, (_, function))| is_on_the_way(function));
            Vec::from_iter(way.map(|(index, (requester, function))| (index, *requester, lifeline(function))))
        };
        let before = the_way(&functions(&host));
        let &(log_index, log, _) = before.last().unwrap();
        prop_assert_eq!(before.len(), topology().1.split('/').count());
        let log_space = host.dma_space(0, log);
        for (which, offset, width, value) in writes {
            let all = functions(&host);
            write(&host, all[which % all.len()].0, offset, width, value);
            let all = functions(&host);
            prop_assert_eq!(&the_way(&all), &before);
            for (index, (requester, function)) in all.iter().enumerate().filter(|(index, _)| *index != log_index) {
                let is_above = before.iter().any(|(above, ..)| *above == index);
                prop_assert!(is_above || host.dma_space(0, *requester) != log_space, "{:#x} has the log's stream", requester);
                prop_assert!(is_above || !function.buses().contains(log >> 8), "{:#x} has the log's bus", requester);
            }
        }
    }
}

#[test]
fn linux_can_place_and_enable_its_own_device() {
    let (host, device) = (Host::boot(|_| {}), DEVICE_SLOT << 3);
    write(&host, device, BAR, 4, u32::MAX.into());
    assert_eq!(read(&host, device, BAR, 4), Ok((1 << 32) - BAR_BYTES));
    write(&host, device, BAR, 4, PCI_WINDOW.start);
    write(&host, device, COMMAND, 2, DECODE_MEMORY);
    assert_eq!(functions(&host)[1].1.decoded(), [Span::new(PCI_WINDOW.start, BAR_BYTES)]);
    assert_eq!(host.count("pci_config"), 0);
}

#[test]
fn the_log_controller_and_its_sibling_functions_read_as_absent() {
    let log = [0, 1].map(|function| Function::endpoint(LOG_SLOT).numbered(function));
    let host = boot(([&log[..], &[Function::endpoint(DEVICE_SLOT)]].concat(), "00:04.0"));
    assert_eq!(functions(&host)[0].1.decoded(), [LOG_BAR]);
    assert_eq!(read(&host, DEVICE_SLOT << 3, 0, 2), Ok(0x1234));
    for function in 0..2 {
        assert_eq!(read(&host, LOG_SLOT << 3 | function, 0, 2), ABSENT);
    }
    assert!(host.console.borrow().iter().any(|line| line.contains("0000:00:04.1 is withheld")));
}

#[test]
fn a_root_port_with_only_the_log_below_is_hidden_and_every_write_is_a_violation() {
    let (root_bus, path) = behind_a_root_port();
    for path in [path, "01:00.0"] {
        let host = boot((root_bus.clone(), path));
        assert_eq!(
            [0x08, 0x100, 0x200].map(|id| read(&host, id, 0, 2)),
            [ABSENT, ABSENT, Ok(0x1234)]
        );
        for (offset, value) in
            [(COMMAND, 0), (BUS_NUMBERS, 0), (MEMORY_WINDOW, 0), (BRIDGE_CONTROL, 0x40)]
        {
            write(&host, 0x08, offset, 2, value);
        }
        assert_eq!(host.count("pci_config"), 4);
    }
}

/// The same write works on a port of Linux's own.
#[test]
fn each_way_to_disturb_a_shared_bridge_is_a_violation() {
    let host = boot(in_a_shared_switch());
    let ways = [
        ("a reset", BRIDGE_CONTROL, 2, 0x40),
        ("other bus numbers", BUS_NUMBERS, 4, 0x09_09_00),
        ("D3", POWER_MANAGEMENT + 4, 2, 3),
        ("a disabled link", EXPRESS + 0x10, 2, 0x10),
        ("a slot without power", EXPRESS + 0x18, 2, 0x400),
        ("another prefetchable window", PREFETCHABLE_WINDOW, 4, 0x1000_1000),
        ("a prefetchable window above 4 GiB", 0x28, 4, 1),
    ];
    for (count, (what, offset, width, value)) in (1..).zip(ways) {
        for (bridge, works) in [(0x08, false), (BRIDGE_SLOT << 3, true)] {
            write(&host, bridge, offset, width, value);
            assert_eq!(real(&host, bridge, offset, width) == value, works, "{what}");
        }
        assert_eq!(host.count("pci_config"), count, "{what}");
    }
}

#[test]
fn linux_sets_a_shared_bridge_up_as_it_does_any_other() {
    let host = boot(in_a_shared_switch());
    for bridge in [0x08, 0x100] {
        write(&host, bridge, COMMAND, 2, 0);
        write(&host, bridge, BAR, 4, u32::MAX.into());
        write(&host, bridge, PREFETCHABLE_WINDOW, 4, 0xffe0_fff0);
        write(&host, bridge, MEMORY_WINDOW, 4, 0x1000_1000);
        write(&host, bridge, BRIDGE_CONTROL, 2, 2);
        assert_eq!(
            [BAR, PREFETCHABLE_WINDOW, POWER_MANAGEMENT, AER]
                .map(|offset| read(&host, bridge, offset, 4)),
            [Ok(0); 4]
        );
        let [base, limit] = [0, 2].map(|half| read(&host, bridge, PREFETCHABLE_WINDOW + half, 2));
        assert!(base.unwrap() > limit.unwrap(), "Linux would put BARs in the window");
        assert_eq!(read(&host, bridge, 0x34, 1), Ok(EXPRESS));
        assert_eq!(real(&host, bridge, MEMORY_WINDOW, 4), 0x1000_1000);
    }
    assert_eq!(
        [0x200, 0x300, 0x208, 0x400].map(|id| read(&host, id, 0, 2)),
        [ABSENT, ABSENT, Ok(0x1234), Ok(0x1234)]
    );
    assert_eq!(host.count("pci_config"), 0);
}

#[test]
fn a_neighbour_in_the_switch_always_has_acs_on() {
    const NEIGHBOUR: u64 = 0x208;
    let host = boot(in_a_shared_switch());
    assert_eq!(real(&host, 0x200, ACS_OR_SRIOV + 6, 2), 0x1f, "the log's own port");
    for _ in 0..2 {
        write(&host, NEIGHBOUR, COMMAND, 2, BUS_MASTER);
        write(&host, NEIGHBOUR, ACS_OR_SRIOV + 6, 2, 0);
        assert_eq!(real(&host, NEIGHBOUR, ACS_OR_SRIOV + 6, 2), 0x1f);
        // A trip through D3 resets it.
        let memory = &mut *host.memory.borrow_mut();
        let port = memory.function(configuration(NEIGHBOUR)).unwrap();
        [COMMAND, ACS_OR_SRIOV + 6].into_iter().for_each(|offset| port.set(offset, 2, 0));
    }
}

#[test]
fn a_switch_that_cannot_keep_its_ports_apart_is_withheld() {
    let without_on_the_logs =
        |slot, port: Function| if slot == 0 { port.without_acs() } else { port };
    let without_on_the_other =
        |slot, port: Function| if slot == 1 { port.without_acs() } else { port };
    let mut without_on_the_root_port = in_a_shared_switch();
    without_on_the_root_port.0[0] = without_on_the_root_port.0[0].clone().without_acs();
    for topology in [
        in_a_switch(without_on_the_logs),
        in_a_switch(without_on_the_other),
        without_on_the_root_port,
    ] {
        let host = boot(topology);
        assert_eq!([0x08, 0x100, 0x208, 0x400].map(|id| read(&host, id, 0, 2)), [ABSENT; 4]);
        assert!(host.console.borrow().iter().any(|line| line.contains("0000:04:00.0 is withheld")));
    }
}

#[test]
fn a_root_port_stays_in_sight_if_its_sibling_functions_need_it() {
    let ports =
        [0, 1].map(|function| Function::port(1, vec![Function::endpoint(0)]).numbered(function));
    let host = boot((ports.into(), "00:01.0/00.0"));
    assert_eq!(
        [0x08, 0x100, 0x09, 0x200].map(|id| read(&host, id, 0, 2)),
        [Ok(0x1234), ABSENT, Ok(0x1234), Ok(0x1234)]
    );
}

#[test]
fn linux_gets_only_the_harmless_extended_capabilities() {
    let (host, device) = (Host::boot(|_| {}), DEVICE_SLOT << 3);
    let headers =
        [AER, ACS_OR_SRIOV, SERIAL_NUMBER].map(|offset| read(&host, device, offset, 4).unwrap());
    assert_eq!(headers, [real(&host, device, AER, 4), SERIAL_NUMBER << 20, 1 << 16 | 3]);
    for (offset, works) in [(AER + 8, true), (ACS_OR_SRIOV + 8, false), (PAGE - 4, false)] {
        write(&host, device, offset, 4, 1);
        assert_eq!(real(&host, device, offset, 4) == 1, works, "{offset:#x}");
    }
    assert_eq!(host.count("pci_config"), 1, "a write past the last one may be an honest driver's");
}

#[test]
fn a_scan_does_not_disturb_the_devices_below_a_bridge() {
    const SECONDARY_STATUS: u64 = 0x1e;
    let (host, bridge) = (Host::boot(|_| {}), BRIDGE_SLOT << 3);
    write(&host, bridge, COMMAND, 2, DECODE_MEMORY);
    let stops_decoding = |offset, width, value| {
        host.changed.take();
        write(&host, bridge, offset, width, value);
        host.changed.take().contains(&Span::new(configuration(bridge) + COMMAND, 2))
    };
    assert!(stops_decoding(MEMORY_WINDOW, 4, 0x1000_1000));
    assert!(
        !stops_decoding(MEMORY_WINDOW, 4, 0x1000_1000)
            && !stops_decoding(SECONDARY_STATUS, 2, 0xffff)
    );
}

#[test]
fn a_log_controller_that_cannot_be_connected_stays_hidden() {
    let with_only_io = |slot, port: Function| {
        if slot == 0 {
            Function::port(0, vec![Function::endpoint(0).with(BAR, 1, 1)])
        } else {
            port
        }
    };
    let (root_bus, path) = in_a_switch(with_only_io);
    let controller = Controller::Pci(PciPath::parse(path).unwrap());
    let host = Host::boot_design(Design { hosts: vec![root_bus], ..Design::default() }, |locked| {
        *locked = hk_abi::locked::Locked { flags: 0, ..locked.with_controller(controller) };
    });
    assert!(host.setup.controller.is_empty());
    assert_eq!([0x08, 0x100, 0x200, 0x300].map(|id| read(&host, id, 0, 2)), [ABSENT; 4]);
}
