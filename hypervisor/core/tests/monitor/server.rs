//! A machine that QEMU cannot build: 512 CPUs, a GICv4, eight PCI hosts with an SMMU each, and
//! memory at the top of 48 bits.

use hk_abi::controller::{Controller, PciPath};
use hk_abi::linux::Call;
use hk_abi::locked::{DeadlineOwner, Locked};
use hk_abi::note::{Note, Value};
use hk_board::{Plan, Reason, Refusal, Span, StreamMemory, Streams};
use hk_platform::translation::AddressSize;

use crate::board::pci::Function;
use crate::board::*;
use crate::spaces::reachable;

const HIGH_RAM: Span = Span::new((1 << 48) - (64 << 30), 64 << 30);
const LOG_HOST: usize = 5;

fn design() -> Design {
    let root_bus = vec![Function::port(1, vec![Function::endpoint(0)])];
    Design {
        cpus: 512,
        memory: vec![RAM, HIGH_RAM],
        hosts: vec![root_bus; 8],
        virtual_lpis: true,
        ..Design::default()
    }
}

fn settings(locked: &mut Locked) {
    *locked = locked.with_controller(Controller::Pci(PciPath::parse("5:00:01.0/00.0").unwrap()));
    locked.deadline_owner = DeadlineOwner::Auto as u8;
}

#[test]
fn every_cpu_records_and_every_smmu_guards() {
    let host = Host::boot_design(design(), settings);
    assert!(HIGH_RAM.covers(host.layout.memory), "the low memory is too small for it");
    assert_eq!(host.setup.controller.end, window(LOG_HOST).end);
    assert!(host.setup.log_buffers < 1 << 32 && !PCI_WINDOW.contains(host.setup.log_buffers));
    for address in [HIGH_RAM.start, window(7).start] {
        assert_eq!(host.for_linux(address).unwrap().address, address);
    }

    let near_the_monitor = Span { start: host.layout.dma.start - (1 << 20), ..host.layout.memory };
    for iommu in 0..8 {
        let space = host.dma_space(iommu, 0x100);
        let reaches_linux = host.translate(space.0, space.1, HIGH_RAM.start).is_some();
        let low = Span::new(host.setup.log_buffers, 1 << 20);
        let of_the_monitors =
            [near_the_monitor, low].map(|inputs| reachable(&host, space, inputs)).concat();
        let expected =
            if iommu == LOG_HOST { (false, vec![host.layout.dma]) } else { (true, Vec::new()) };
        assert_eq!((reaches_linux, of_the_monitors), expected, "SMMU {iommu}");
    }

    for cpu in 0..512 {
        let timer_enable = host.design.redistributor(cpu) + 0x1_0100;
        assert_ne!(host.load(timer_enable, 4) & 1 << TIMER_INTERRUPT, 0, "CPU {cpu}");
        host.record(cpu, &(cpu as u16 | 0x8000).to_le_bytes()).unwrap();
    }
    host.smc(511, &[SYSTEM_OFF]);
    let lanes = host.stored().into_iter().filter(|(header, _)| is_requested(header));
    assert!(
        lanes
            .map(|(header, bytes)| (header.lane | 0x8000, bytes))
            .eq((0x8000..0x8200u16).map(|lane| (lane, lane.to_le_bytes().into())))
    );
}

#[test]
fn memory_that_is_reserved_for_a_stream_is_open_to_that_stream_alone() {
    let boot = |regions: Vec<(usize, Span, Span)>| {
        let adjust = move |board: &mut hk_board::Board| {
            board.stream_memory = Vec::from_iter(regions.iter().map(|&(iommu, ids, memory)| {
                StreamMemory { streams: vec![Streams { iommu, ids }], memory: vec![memory] }
            }));
        };
        Host::boot_design(Design { cpus: 1, adjust: Box::new(adjust), ..design() }, settings)
    };
    let reaches = |host: &Host, iommu, stream| {
        let space = host.dma_space(iommu, stream);
        [FIRMWARE.start, FRAMEBUFFER.start, HIGH_RAM.start, host.layout.daemon_ram.start, smmu(0)]
            .map(|address| u8::from(host.translate(space.0, space.1, address).is_some()))
    };
    let plain = boot(Vec::new());
    assert_eq!(reaches(&plain, 0, 0x200), [0, 1, 1, 0, 0]);

    let host = boot(vec![
        (0, Span::new(0x200, 2), FIRMWARE),
        (0, Span::new(0x201, 0x200), FRAMEBUFFER),
        (1, Span::new(0xffff, 1), FIRMWARE),
        (2, Span::new(0x200, 1), plain.layout.memory),
        (2, Span::new(0x200, 1), Span::new(smmu(0), 0x1000)),
        (LOG_HOST, Span::new(0x100, 1), FIRMWARE),
    ]);
    assert!(plain.layout.memory.contains(host.layout.daemon_ram.start));
    for (iommu, stream, expected) in [
        (0, 0x1ff, [0, 0, 1, 0, 0]),
        (0, 0x200, [1, 0, 1, 0, 0]),
        (0, 0x201, [1, 1, 1, 0, 0]),
        (0, 0x400, [0, 1, 1, 0, 0]),
        (0, 0x401, [0, 0, 1, 0, 0]),
        (1, 0x200, [0, 0, 1, 0, 0]),
        (1, 0xffff, [1, 0, 1, 0, 0]),
        (2, 0x200, [0, 0, 1, 0, 0]),
    ] {
        assert_eq!(reaches(&host, iommu, stream), expected, "{iommu} {stream:#x}");
    }
    assert_eq!(reaches(&host, LOG_HOST, 0x100)[..3], [0, 0, 0]);
}

#[test]
fn each_smmus_aborts_are_logged() {
    let host = Host::boot_design(Design { cpus: 1, ..design() }, settings);
    for (iommu, stream) in [(0, 0x100), (7, 0x107)] {
        let memory = &mut *host.memory.borrow_mut();
        let queue = memory.load(smmu(iommu) + 0xa0, 8) & !0x1f;
        memory.store(queue, 8, stream << 32 | 0x10);
        memory.store(smmu(iommu) + 0x1_00a8, 4, 1);
    }
    host.call(0, Call::Heartbeat, &[]).unwrap();
    host.events();
    let stored = host.stored();
    let notes =
        stored.iter().filter_map(|seal| Note::parse(&seal.1)).filter(|note| note.event == "dma");
    let devices = notes.flatten().filter(|(name, _)| *name == "device").map(|(_, value)| value);
    assert!(devices.eq([Value::Address(0x100), Value::Address(0x107)]));
}

#[test]
fn the_plan_grows_with_the_cpus_and_refuses_what_cannot_be_mapped() {
    let set_aside = |cpus| {
        Plan::new(&Design { cpus, ..design() }.board(), &Locked::DEFAULT).layout.memory.len()
    };
    assert!((1 << 20..2 << 20).contains(&((set_aside(512) - set_aside(256)) / 256)));

    let mut board = Design { cpus: 513, ..design() }.board();
    board.probed.address_size = Some(AddressSize { bits: 44 });
    assert_eq!(
        Plan::new(&board, &Locked::DEFAULT).refusals,
        [Refusal::CpuCount(513), Refusal::HighMemory(44)]
    );
}

#[test]
fn a_host_whose_smmu_cannot_guard_it_is_withheld() {
    let mut board = design().board();
    board.iommus[2].address_size = Some(AddressSize { bits: 44 });
    board.pci_hosts[3].streams = None;
    board.pci_hosts[4].streams = board.pci_hosts[LOG_HOST].streams;
    let mut locked = Locked::DEFAULT;
    settings(&mut locked);
    let plan = Plan::new(&board, &locked);
    let withheld = Vec::from_iter(plan.withheld.iter().map(|host| (&host.name[..], host.reason)));
    assert_eq!(
        withheld,
        [
            ("/pcie2", Reason::UncheckedDma),
            ("/pcie3", Reason::UncheckedDma),
            ("/pcie4", Reason::SharedStream)
        ]
    );
    assert!(!plan.linux_devices.iter().any(|span| span.overlaps(window(2))));
    assert!(plan.linux_devices.contains(&window(1)));
}
