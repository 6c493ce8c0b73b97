//! ACPI's tables: what is read from them, what the plan makes of that, and what Linux gets.

mod qemu;
mod server;

use hk_abi::controller::{Controller, PciPath};
use hk_abi::inventory::Range;
use hk_abi::locked::Locked;
use hk_board::acpi::{Acpi, Error, MAX_BYTES};
use hk_board::{Board, Dma, Gic, LogController, Plan, Promise, Reason, Refusal, Span, Streams};
use hk_platform::translation::AddressSize;
use zerocopy::FromBytes;

use self::server::*;

const LINUX_TABLES: u64 = 0x8000_0000;

/// With memory, and with SMMUs that turn out to work.
fn running(acpi: &Acpi, inventory: &[Range]) -> (Board, Plan) {
    let mut board = acpi.board(inventory).unwrap();
    board.memory = vec![Span::new(0x8000_0000, 2 << 30)];
    board.iommus.iter_mut().for_each(|iommu| iommu.address_size = Some(AddressSize::LARGEST));
    let controller = Controller::Pci(PciPath::parse("00:01.0/00.0").unwrap());
    let plan = Plan::new(&board, &Locked::DEFAULT.with_controller(controller));
    (board, plan)
}

fn read(tables: Vec<Vec<u8>>) -> Result<Board, Error> {
    Acpi::new(tables)?.board(&inventory())
}

/// The server's tables with one changed, and its checksum made right again.
fn changed(signature: &[u8; 4], change: impl FnOnce(&mut Vec<u8>)) -> Vec<Vec<u8>> {
    let mut tables = tables();
    let table = tables.iter_mut().find(|table| table.starts_with(signature)).unwrap();
    change(table);
    seal(table);
    tables
}

fn gather(blob: &[u8]) -> Result<Acpi, Error> {
    Acpi::gather(LINUX_TABLES, |address, into| {
        into.copy_from_slice(&blob[(address - LINUX_TABLES) as usize..][..into.len()]);
    })
}

fn field<T: FromBytes>(bytes: &[u8], offset: usize) -> T {
    T::read_from_prefix(&bytes[offset..]).ok().unwrap().0
}

/// Each node's offset, kind and id mappings.
fn iort_nodes(iort: &[u8]) -> Vec<(u32, u8, Vec<[u32; 5]>)> {
    let mut next = field::<u32>(iort, 40);
    let node = |_| {
        let (offset, node) = (next, &iort[next as usize..]);
        next += u32::from(field::<u16>(node, 1));
        let [count, first] = field::<[u32; 2]>(node, 8).map(|number| number as usize);
        (offset, node[0], (0..count).map(|index| field(node, first + 20 * index)).collect())
    };
    (0..field::<u32>(iort, 36)).map(node).collect()
}

fn is_mapped(plan: &Plan, address: u64) -> bool {
    plan.linux_devices.iter().any(|span| span.contains(address))
}

#[test]
fn a_server_with_two_sockets_is_read_whole() {
    let board = read(tables()).unwrap();
    assert_eq!(board.model, "EXAMPL TWO SOCK");
    assert!(board.psci_by_smc);
    assert_eq!(board.console.unwrap().base, UART);
    assert_eq!(board.cpus.len() as u64, CPUS);
    assert_eq!(board.cpus[129].affinity, 0x1_0001_0000);
    let gic = board.gic_v3().unwrap();
    assert_eq!((gic.timer, gic.maintenance, gic.redistributors.len()), (Some(26), Some(25), 2));
    let described = gic.its.iter().map(|its| (its.registers.start, its.device_ids));
    assert_eq!(Vec::from_iter(described), [(its(0), 0x8_0001), (its(1), 0x7_0000)]);
    assert_eq!(board.pci_hosts.len() as u64, SEGMENTS);
    for (segment, host) in (0..).zip(&board.pci_hosts) {
        assert_eq!(host.configuration, Span::new(ecam(segment), 256 << 20));
        let streams = host.streams.unwrap();
        assert_eq!(board.iommus[streams.iommu].registers.start, smmu(segment));
        assert_eq!(streams.ids, Span::new(0, 1 << 16));
        let low = host.windows.iter().find(|window| window.is_low_memory).unwrap();
        assert_eq!((low.span.start, low.bus_address), (low_window(segment), 1 << 30));
    }
    let [rmr] = &board.stream_memory[..] else { panic!() };
    assert_eq!(rmr.streams, [Streams { iommu: 1, ids: Span::new(BMC_STREAM.into(), 1) }]);
    assert_eq!(rmr.memory, [Span::new(BMC_MEMORY, 2 << 20)]);
}

#[test]
fn linux_gets_what_is_listed_unless_its_dma_passes_every_smmu() {
    let (board, plan) = running(&Acpi::new(tables()).unwrap(), &inventory());
    assert_eq!((&plan.refusals[..], plan.promises.dma), (&[][..], Promise::Holds));
    assert!(matches!(plan.log_controller, Some(LogController::Pci { host: 0, .. })));
    for kept in [UART, TIMER_FRAME, DOORBELL, READ_ACK, I2C, USB, low_window(7)] {
        assert!(is_mapped(&plan, kept), "{kept:#x}");
    }
    for lost in [SATA, CRYPTO, WATCHDOG[0], WATCHDOG[1], smmu(3), its(1), ecam(0), I2C - 1] {
        assert!(!is_mapped(&plan, lost), "{lost:#x}");
    }
    let unchecked = plan.withheld.iter().filter(|lost| lost.reason == Reason::UncheckedDma);
    assert!(unchecked.map(|lost| &lost.name).eq(["_SB_.SATA", "_SB_.CRYP"]));
    let usb = board.devices.iter().find(|device| device.name == "_SB_.USB0").unwrap();
    let stream = Streams { iommu: 0, ids: Span::new(USB_STREAM.into(), 1) };
    assert_eq!(usb.dma, Dma::Translated(vec![stream]));
}

#[test]
fn listing_a_watchdog_or_an_smmu_does_not_give_it_to_linux() {
    let listed =
        |base: u64| Range::parse_registers(&format!("{base:x}-{:x}", base + 0xfff)).unwrap();
    let bases = [WATCHDOG[0], smmu(2), its(0), ecam(1), 0x5000];
    let inventory = [inventory(), bases.map(listed).to_vec()].concat();
    let (_, plan) = running(&Acpi::new(tables()).unwrap(), &inventory);
    assert_eq!(bases.map(|base| is_mapped(&plan, base)), [false, false, false, false, true]);
}

#[test]
fn linux_gets_sound_tables_without_what_is_withheld() {
    let acpi = Acpi::new(tables()).unwrap();
    let (board, plan) = running(&acpi, &inventory());
    let linux = gather(&acpi.for_linux(&plan, LINUX_TABLES).unwrap()).unwrap();
    let table = |signature| linux.table(signature).unwrap();
    for signature in [b"APIC", b"DSDT", b"FACP", b"GTDT", b"HIKE", b"IORT"] {
        assert_eq!(table(signature).iter().fold(0u8, |sum, &byte| sum.wrapping_add(byte)), 0);
    }
    for same in [b"DSDT", b"MCFG", b"SLIT"] {
        assert_eq!(linux.table(same), acpi.table(same));
    }
    assert_eq!(linux.table(b"EINJ"), None);
    assert_eq!(field::<u64>(table(b"HIKE"), 40), plan.layout.handoff.start);
    assert_eq!(field::<u32>(table(b"APIC"), 44 + 80 * CPUS as usize + 12), 0);
    assert_eq!(table(b"APIC").len() + 24, acpi.table(b"APIC").unwrap().len());

    let seen = linux.board(&inventory()).unwrap();
    assert!(seen.devices.iter().all(|device| device.hazard.is_none()));
    assert!(seen.devices.iter().any(|device| device.model == "timer"));
    assert_eq!(seen.cpus.len(), board.cpus.len());

    // Two ITS groups, the root complexes and the USB controller.
    let nodes = iort_nodes(table(b"IORT"));
    assert!(nodes.iter().map(|node| node.1).eq([0, 0, 2, 2, 2, 2, 2, 2, 2, 2, 1]));
    let [first, second] = [nodes[0].0, nodes[1].0];
    let (offset, _, mappings) = &nodes[2 + 5];
    assert_eq!(
        mappings,
        &[[0x8000, 0x7fff, 0x2_8000, second, 0], [0, 0x7fff, 0x2_0000, second, 0]]
    );
    assert_eq!(field::<[u32; 2]>(table(b"IORT"), *offset as usize + 24), [0, 5], "ATS, segment");
    assert_eq!(nodes[10].2, [[0, 0, USB_STREAM, first, 1]]);
}

#[test]
fn qemus_own_tables_give_its_board() {
    let acpi = Acpi::new(qemu::tables(
        "-M virt,virtualization=on,gic-version=3,iommu=smmuv3 -smp 3 \
         -device pxb-pcie,bus_nr=128",
    ))
    .unwrap();
    let windows = ["0:00-7f 10000000-3efeffff", "0:80-81"];
    let (board, plan) = running(&acpi, &windows.map(|text| Range::parse_window(text).unwrap()));
    assert_eq!((&plan.refusals[..], plan.promises.dma), (&[][..], Promise::Holds));
    assert_eq!((board.cpus.len(), board.console.unwrap().base), (3, 0x900_0000));
    assert_eq!(plan.own_interrupts, Some([26, 25]));
    assert_eq!(board.its()[0].registers.start, 0x808_0000);
    assert_eq!(board.iommus[0].registers.start, 0x905_0000);
    // Its IORT leads only the buses in use to the SMMU.
    let hosts = board.pci_hosts.iter().map(|host| (host.requesters, host.streams.unwrap().ids));
    assert!(hosts.eq([0, 0x8000].map(|id| (Span::new(id, 256), Span::new(id, 256)))));
    assert_eq!(board.pci_hosts[1].configuration, Span::new(0x40_1800_0000, 1 << 20));

    let linux = gather(&acpi.for_linux(&plan, LINUX_TABLES).unwrap()).unwrap();
    let nodes = iort_nodes(linux.table(b"IORT").unwrap());
    let [(group, 0, _), (_, 2, mappings)] = &nodes[..] else { panic!("{nodes:?}") };
    assert!(mappings.iter().all(|&[input, _, output, to, _]| input == output && to == *group));
    assert_eq!(mappings.iter().map(|mapping| mapping[1] + 1).sum::<u32>(), 1 << 16);
}

#[test]
fn qemu_without_el2_or_an_smmu_is_refused() {
    let acpi = Acpi::new(qemu::tables("-M virt,gic-version=2")).unwrap();
    let (board, plan) = running(&acpi, &[Range::parse_window("0:0-ff").unwrap()]);
    assert!(matches!(board.gic, Some(Gic::V2 { .. })));
    assert_eq!(plan.refusals, [Refusal::NoPsci, Refusal::NoSmmu]);
}

#[test]
fn an_unused_id_mapping_and_room_for_more_are_no_damage() {
    // The first root complex is at 204. Its two mappings follow 36 bytes of its own.
    let mappings = |change: fn(&mut Vec<u8>)| {
        let acpi = Acpi::new(changed(b"IORT", change)).unwrap();
        let (board, plan) = running(&acpi, &inventory());
        let linux = gather(&acpi.for_linux(&plan, LINUX_TABLES).unwrap()).unwrap();
        (board.pci_hosts[0].requesters.len(), iort_nodes(linux.table(b"IORT").unwrap())[2].2.len())
    };
    assert_eq!(mappings(|_| ()), (1 << 16, 2));
    assert_eq!(mappings(|iort| iort[204 + 36 + 12..][..4].fill(0)), (1 << 15, 1));
    assert_eq!(mappings(|iort| iort[204 + 8] = 1), (1 << 16, 1));
}

#[test]
fn each_kind_of_damage_is_named() {
    let without = |name| tables().into_iter().filter(|table| !table.starts_with(name)).collect();
    let with = |table| [tables(), vec![table]].concat();
    let mut unsealed = tables();
    unsealed[2][100] ^= 1;
    for (tables, message) in [
        (without(b"APIC"), "the firmware has no ACPI table APIC"),
        (without(b"DSDT"), "the firmware has no ACPI table DSDT"),
        (unsealed, "APIC is damaged: its checksum is wrong"),
        (with(tables()[3].clone()), "GTDT is damaged: there are two of it"),
        (with(tables()[3][..50].to_vec()), "GTDT is damaged: it is not as long as its header says"),
        (with(table(b"SSDT", 2, &vec![0; MAX_BYTES])), "more than 4 MiB"),
        (changed(b"APIC", |madt| madt[45] = 0), "APIC is damaged: an entry has no length"),
        (changed(b"APIC", |madt| madt.truncate(100)), "an entry runs past its end"),
        (changed(b"FACP", |fadt| fadt.truncate(116)), "FACP is damaged: it is too short"),
        (changed(b"MCFG", |mcfg| mcfg.truncate(50)), "MCFG is damaged: it is too short"),
        (changed(b"IORT", |iort| iort[36] += 1), "it has fewer nodes than it says"),
        (changed(b"IORT", |iort| iort[96 + 68 + 12] += 4), "an id mapping leads to no node"),
    ] {
        let error = read(tables).map(drop).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
    assert!(gather(&[0; 64]).unwrap_err().to_string().contains("RSDP is damaged"));
}

#[test]
fn a_list_that_is_missing_or_names_a_bus_twice_is_refused() {
    let acpi = Acpi::new(tables()).unwrap();
    let refusal = |inventory: &[Range]| acpi.board(inventory).unwrap_err().to_string();
    assert!(refusal(&[]).contains("hkctl doctor"));
    let twice = ["2:00-7f", "2:70-ff"].map(|text| Range::parse_window(text).unwrap());
    assert!(refusal(&twice).contains("pci0002:00 and pci0002:70"));
}

#[test]
fn no_changed_byte_makes_the_reader_panic() {
    // Four CPUs are enough, and make this quick.
    let tables = changed(b"APIC", |madt| drop(madt.drain(44..44 + 80 * (CPUS as usize - 4))));
    let inventory = &inventory()[21..];
    let mut refused = 0;
    for (index, table) in tables.iter().enumerate() {
        for (offset, value) in (36..table.len()).flat_map(|at| [(at, 0), (at, 0xff)]) {
            let mut tables = tables.clone();
            if std::mem::replace(&mut tables[index][offset], value) == value {
                continue;
            }
            seal(&mut tables[index]);
            let acpi = Acpi::new(tables).unwrap();
            let plan = acpi.board(inventory).map(|board| Plan::new(&board, &Locked::DEFAULT));
            refused += usize::from(plan.and_then(|plan| acpi.for_linux(&plan, 0)).is_err());
        }
    }
    assert!(refused > 100, "{refused}");
}

/// A window as a QWord address space descriptor.
fn descriptor(kind: u8, first: u64, translation: u64, len: u64) -> Vec<u8> {
    let numbers = [0, first, first + len - 1, translation, len].map(u64::to_le_bytes);
    [&[0x8a, 43, 0, kind, 0x0c, 1][..], numbers.as_flattened()].concat()
}

#[test]
fn linux_finds_a_window_above_4_gib_without_the_log_controllers_part() {
    let (first, high, len, lost) = (0x4000_0000, 0x3000_0000_0000, 256 << 20, 2 << 20);
    let aml = |own_len| {
        // Other hosts have the same bus addresses, and the last descriptor is cut short.
        let others = [descriptor(0, first, 2 * high, len), descriptor(1, first, high, len)];
        let cut = &descriptor(0, first, high, len)[..40];
        table(b"SSDT", 2, &[&descriptor(0, first, high, own_len), &others.concat(), cut].concat())
    };
    let mut acpi = Acpi::new([tables(), vec![aml(len)]].concat()).unwrap();
    let (_, plan) = running(&acpi, &inventory());
    acpi.shorten_window(Span::default());
    acpi.shorten_window(Span::new(high + first + len - lost, lost));
    let for_linux = acpi.for_linux(&plan, LINUX_TABLES).unwrap();
    let shorter = aml(len - lost);
    assert!(for_linux.windows(shorter.len()).any(|table| table == shorter));
}
