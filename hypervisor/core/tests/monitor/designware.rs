//! A DesignWare PCI host with an unrolled iATU, which QEMU's lacks. Its registers are plain memory.

use hk_board::{Board, DesignWare, Device, Dma, Span, Streams};

use crate::board::*;

const DBI: Span = Span::new(0x0c00_0000, 0x40_0000);
const CONFIGURATION: Span = Span::new(0x0d00_0000, 0x10_0000);
const WINDOW: Span = Span::new(0x0d20_0000, 0xe0_0000);
const REQUESTERS: Span = Span::new(0x4000, 0x1000);

const MEMORY: u64 = 0;
const CFG0: u64 = 4;
const MESSAGE: u64 = 0x10;
const ENABLE: u64 = 1 << 31;
const INBOUND: u64 = 0x100;

fn describe(board: &mut Board) {
    board.pci_hosts.pop();
    board.designware.push(DesignWare {
        name: "/pcie".into(),
        segment: 4,
        dbi: DBI,
        configuration: CONFIGURATION,
        requesters: REQUESTERS,
        windows: vec![WINDOW],
        stream_table_is_fixed: false,
    });
    board.devices.push(Device {
        name: "/pcie".into(),
        registers: vec![DBI, CONFIGURATION, WINDOW],
        dma: Dma::Translated(vec![Streams { iommu: 1, ids: REQUESTERS }]),
        ..Device::default()
    });
}

fn boot(edit: fn(&mut Board)) -> Host {
    let mut design = Design { adjust: Box::new(edit), ..Design::default() };
    design.hosts.push(Vec::new());
    let host = Host::boot_design(design, |_| {});
    host.memory.borrow_mut().store(DBI.start + 0x900, 4, u32::MAX.into());
    host
}

/// Programs a region as Linux does, and says whether it is on afterwards.
fn program(host: &Host, region: u64, kind: u64, span: Span, target: u64, control: u64) -> bool {
    let base = DBI.start + 0x30_0000 + region;
    let writes = [(8, span.start), (0x10, span.end - 1), (0x14, target), (0, kind), (4, control)];
    for (offset, value) in writes {
        host.access(base + offset, 4, Some(value)).unwrap();
    }
    host.load(base + 4, 4) & ENABLE != 0
}

#[test]
fn the_core_and_the_configuration_window_leave_stage_2() {
    let mapped = |host: Host| [DBI, CONFIGURATION, WINDOW].map(|span| host.is_mapped(span.start));
    assert_eq!(mapped(boot(describe)), [false, false, true]);
    let unknown_host = boot(|board| {
        describe(board);
        board.designware.clear();
    });
    assert_eq!(mapped(unknown_host), [true; 3]);
}

#[test]
fn a_region_is_turned_on_only_within_the_hosts_own_addresses_and_buses() {
    let host = boot(describe);
    let low = Span::new(RAM.start, 1 << 20);
    assert!(program(&host, 0, CFG0, CONFIGURATION, 0x4100 << 16, ENABLE));
    assert!(program(&host, 0x200, MEMORY, WINDOW, WINDOW.start, ENABLE | 1 << 27));
    assert!(program(&host, INBOUND, MEMORY, low, low.start, ENABLE));
    assert_eq!(host.count("pci_config"), 0);
    for (region, kind, span, target, control) in [
        (0, CFG0, CONFIGURATION, 0x0100 << 16, ENABLE),
        (0, CFG0, CONFIGURATION, 0x4100 << 16, ENABLE | 1 << 28),
        (0, CFG0, WINDOW, 0x4100 << 16, ENABLE),
        (0x200, CFG0, CONFIGURATION, 0x4100 << 16, ENABLE),
        (0x200, MEMORY, CONFIGURATION, 0, ENABLE),
        (0x200, MEMORY, Span { end: WINDOW.end + PAGE, ..WINDOW }, 0, ENABLE),
        (0x200, MEMORY | 1 << 13, WINDOW, 0, ENABLE),
        (0x200, MESSAGE, WINDOW, 0, ENABLE),
        (INBOUND, MEMORY, low, host.layout.pool.start, ENABLE),
        (INBOUND, MEMORY, low, low.start, ENABLE | 1 << 30),
    ] {
        let is_on = program(&host, region, kind, span, target, control);
        assert!(!is_on, "{region:#x} {kind:#x} {span} {target:#x} {control:#x}");
    }
    assert_ne!(host.count("pci_config"), 0);
}

#[test]
fn a_region_that_changes_is_off_until_it_is_checked_again() {
    let host = boot(describe);
    assert!(host.access(CONFIGURATION.start, 2, None).is_err());
    assert!(program(&host, 0, CFG0, CONFIGURATION, 0x4100 << 16, ENABLE));
    host.memory.borrow_mut().store(CONFIGURATION.start, 2, 0x144d);
    assert_eq!(host.access(CONFIGURATION.start, 2, None), Ok(0x144d));
    host.access(DBI.start + 0x30_0014, 4, Some(0x0100 << 16)).unwrap();
    assert_eq!(host.load(DBI.start + 0x30_0004, 4), 0);
    assert!(host.access(CONFIGURATION.start, 2, None).is_err());
}

#[test]
fn a_bridge_below_it_gets_only_its_bus_numbers() {
    let host = boot(describe);
    assert!(program(&host, 0, CFG0, CONFIGURATION, 0x4100 << 16, ENABLE));
    host.memory.borrow_mut().store(CONFIGURATION.start + 0x0e, 1, 1);
    for numbers in [0x4f_4241, 0xff_8041] {
        host.access(CONFIGURATION.start + 0x18, 4, Some(numbers)).unwrap();
        assert_eq!(host.load(CONFIGURATION.start + 0x18, 4), 0x4f_4241);
    }
    assert_eq!(host.count("pci_config"), 1);
}

#[test]
fn the_dma_engine_and_the_stream_table_are_not_there() {
    let host = boot(describe);
    // The link's control; then an old core's engine, a new core's, and Layerscape's table.
    for (offset, is_linuxs) in
        [(0x710, true), (0x978, false), (0x38_0008, false), (0x8_0800, false)]
    {
        let address = DBI.start + offset;
        host.memory.borrow_mut().store(address, 4, 1);
        assert_eq!(host.access(address, 4, None), Ok(is_linuxs.into()));
        host.access(address, 4, Some(2)).unwrap();
        assert_eq!(host.load(address, 4), if is_linuxs { 2 } else { 1 });
    }
    assert_eq!(host.count("pci_config"), 3);
}
