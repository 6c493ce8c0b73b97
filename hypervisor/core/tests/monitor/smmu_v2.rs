//! The driver of the SMMUv1 and v2, on a model of their registers.

use hk_abi::controller::Controller;
use hk_abi::locked::{Locked, flags};
use hk_abi::note::{Note, Value};
use hk_board::{Board, Device, Dma, Iommu, IommuKind, Refusal, Role, Span, Streams};
use hk_loader::BootError;

use crate::board::smmu_v2::{COMPINDEXENABLE, EXSMRGENABLE, REGISTERS, Smmu};
use crate::board::*;

const KINDS: [IommuKind; 3] = [IommuKind::SmmuV1, IommuKind::SmmuV2, IommuKind::Mmu500];
const SATA: Span = Span::new(0x0320_0000, 0x1_0000);
const USB: Span = Span::new(0x0310_0000, 0x1_0000);
const DOORBELL: Span = Span::new(0x0330_0000, 0x1000);
const SATA_STREAM: u64 = 4;
/// The bits that say through which of the SMMU's ports a stream came.
const PORT_BITS: u64 = 0x7c00;

fn streams(ids: Span) -> Streams {
    Streams { iommu: 0, ids }
}

fn design(smmu: Smmu, ignored_bits: u64, complete: impl Fn(&mut Board) + 'static) -> Design {
    let iommu = Iommu { registers: REGISTERS, kind: smmu.kind, ignored_bits, ..Iommu::default() };
    let adjust = move |board: &mut Board| {
        board.iommus = vec![iommu];
        complete(board);
    };
    Design { smmu_v2: Some(smmu), adjust: Box::new(adjust), ..Design::default() }
}

/// A board with no PCI, and with its log on SATA.
fn platform(smmu: Smmu, usb_stream: u64) -> Design {
    design(smmu, PORT_BITS, move |board| {
        let device = |registers, role, dma| Device {
            registers: vec![registers],
            role,
            dma,
            ..Device::default()
        };
        let behind = |id| Dma::Translated(vec![streams(Span::new(id, 1))]);
        board.pci_hosts.clear();
        board.devices = vec![
            device(SATA, Role::Disk, behind(SATA_STREAM)),
            device(USB, Role::Other, behind(usb_stream)),
            device(DOORBELL, Role::Doorbell, Dma::Never),
        ];
    })
}

fn on_sata(locked: &mut Locked) {
    *locked = locked.with_controller(Controller::Platform(SATA.start));
}

/// Whether a stream reaches Linux's memory, and whether it reaches the log controller's buffers.
fn reach(host: &Host, stream: u64) -> [bool; 2] {
    for secret in [host.layout.pool, host.layout.monitor, host.layout.tables, FIRMWARE, REGISTERS] {
        assert_eq!(host.dma_v2(stream, secret.start, false), None, "{stream:#x} at {secret}");
    }
    [KERNEL.start + 8, host.layout.dma.start + 8]
        .map(|address| host.dma_v2(stream, address, true) == Some(address))
}

#[test]
fn each_stream_reaches_only_its_owners_memory() {
    for kind in KINDS {
        let machine = Machine::powered_on(platform(Smmu::new(kind), 1));
        assert_eq!(machine.dma_v2(1, FIRMWARE.start, true), Some(FIRMWARE.start), "as it starts");
        let host = Host::try_boot(machine, on_sata).unwrap();
        let others =
            (0..15).map(|bit| SATA_STREAM ^ 1 << bit).chain([0, 0x21, 0x7fff, SATA_STREAM]);
        for stream in others {
            let is_log = stream & !PORT_BITS == SATA_STREAM;
            assert_eq!(reach(&host, stream), [!is_log, is_log], "{kind:?}, {stream:#x}");
        }
        assert_eq!(host.dma_v2(1, DOORBELL.start + 0x40, true), Some(DOORBELL.start + 0x40));
        assert!(host.is_mapped(USB.start) && !host.is_mapped(SATA.start));
        assert!(!host.is_mapped(REGISTERS.start));
        let prefetches = host.memory.borrow().smmu_v2.as_ref().unwrap().prefetches();
        assert_eq!(prefetches, kind != IommuKind::Mmu500);
    }
}

#[test]
fn no_stream_stays_where_the_firmware_put_it_by_an_extension() {
    for extension in [EXSMRGENABLE, COMPINDEXENABLE] {
        let smmu = Smmu::new(IommuKind::SmmuV2).with_extension(extension);
        assert_eq!(reach(&Host::boot_design(platform(smmu, 1), on_sata), 1), [true, false]);
    }
}

#[test]
fn an_aborted_transfer_is_logged_once_and_stops_no_other() {
    for kind in KINDS {
        let host = Host::boot_design(platform(Smmu::new(kind), 1), on_sata);
        assert_eq!(host.count("dma"), 0, "the firmware's old fault is not Linux's");
        assert_eq!(host.dma_v2(1, host.layout.staging.start, true), None);
        assert_eq!(host.dma_v2(2, KERNEL.start, false), Some(KERNEL.start));
        assert_eq!([host.count("dma"), host.count("dma")], [1, 1]);
        let stored = host.stored();
        let (_, bytes) = stored.iter().find(|seal| event(seal).as_deref() == Some("dma")).unwrap();
        let address = Value::Address(host.layout.staging.start);
        assert_eq!(
            Vec::from_iter(Note::parse(bytes).unwrap()),
            [("access", Value::Text("write")), ("address", address), ("device", Value::Address(1))]
        );
        assert_eq!(host.dma_v2(SATA_STREAM, KERNEL.start, false), None);
        assert_eq!(host.count("dma"), 2);
    }
}

#[test]
fn a_device_is_withheld_if_the_smmu_lacks_the_bit_that_tells_it_from_the_log_controller() {
    for (id_bits, is_kept) in [(8, true), (7, false)] {
        let mut smmu = Smmu::new(IommuKind::Mmu500);
        smmu.id_bits = id_bits;
        let host = Host::boot_design(platform(smmu, SATA_STREAM | 0x80), on_sata);
        assert_eq!(reach(&host, SATA_STREAM | 0x80), [is_kept, !is_kept]);
        assert_eq!(host.is_mapped(USB.start), is_kept);
    }
}

#[test]
fn a_pci_log_controller_takes_its_whole_host_unless_it_has_a_stream_of_its_own() {
    let boot = |requesters: u64, ids: u64| {
        let design = design(Smmu::new(IommuKind::SmmuV1), 0, move |board| {
            board.pci_hosts[0].requesters = Span::new(0, requesters);
            board.pci_hosts[0].streams = Some(streams(Span::new(0, ids)));
        });
        Host::boot_design(design, |_| {})
    };
    let host = boot(1 << 15, 1 << 15);
    assert_eq!(reach(&host, LOG_SLOT << 3), [false, true]);
    assert_eq!(reach(&host, DEVICE_SLOT << 3), [true, false]);
    assert!(host.is_mapped(PCI_WINDOW.start));

    // Bus 0x80 would have the streams of bus 0, and Juno's host has only one.
    for (host, stream) in [(boot(1 << 16, 1 << 16), 0x8000 | LOG_SLOT << 3), (boot(1 << 16, 1), 0)]
    {
        assert_eq!(reach(&host, stream), [false, true]);
        assert!(!host.is_mapped(PCI_WINDOW.start) && !host.setup.controller.is_empty());
        assert!(host.access(configuration(DEVICE_SLOT << 3), 4, None).is_err());
    }
}

#[test]
fn memory_beyond_40_bits_needs_a_v2() {
    let high = Span::new(1 << 43, 2 << 20);
    let boot = |kind| {
        let design = Design { memory: vec![RAM, high], ..platform(Smmu::new(kind), 1) };
        Host::try_boot(Machine::powered_on(design), on_sata)
    };
    assert_eq!(boot(IommuKind::SmmuV2).unwrap().dma_v2(1, high.start, true), Some(high.start));
    assert!(matches!(boot(IommuKind::SmmuV1), Err(BootError::Refused(Refusal::NoSmmu))));
}

#[test]
fn an_smmu_that_cannot_do_the_job_stops_the_boot() {
    let boot = |change: fn(&mut Smmu), flags| {
        let mut smmu = Smmu::new(IommuKind::Mmu500);
        change(&mut smmu);
        Host::try_boot(Machine::powered_on(platform(smmu, 1)), |locked| {
            on_sata(locked);
            locked.flags |= flags;
        })
    };
    let no_stage_2 = |smmu: &mut Smmu| smmu.has_stage_2 = false;
    assert!(matches!(boot(no_stage_2, 0), Err(BootError::Refused(Refusal::NoSmmu))));
    assert!(boot(no_stage_2, flags::ALLOW_NO_SMMU).is_ok());
    assert!(matches!(boot(|smmu| smmu.banks = 1, 0), Err(BootError::SmallSmmu(_))));
    assert!(matches!(boot(|smmu| smmu.groups = 10, 0), Err(BootError::SmallSmmu(_))));
    assert!(boot(|smmu| smmu.groups = 11, 0).is_ok(), "one for each bit that it matches, and one");
}
