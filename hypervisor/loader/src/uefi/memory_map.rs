//! UEFI's memory map: what it says of the board, and the one that Linux gets.

use alloc::format;
use alloc::vec::Vec;

use hk_board::{Board, Device, Dma, Reason};
use hk_platform::{Bus, PAGE, Span, subtract};
use uefi_raw::table::boot::{MemoryAttribute, MemoryDescriptor, MemoryType};

/// The monitor leaves smaller banks of RAM alone if there is one of this size.
const ROOMY_BANK_BYTES: u64 = 512 << 20;

/// Adds the board's memory, and the devices that the firmware's runtime services drive.
pub fn describe(board: &mut Board, map: &[MemoryDescriptor]) {
    let is_kept = |entry: &MemoryDescriptor| {
        matches!(entry.ty, MemoryType::RUNTIME_SERVICES_CODE | MemoryType::UNUSABLE)
    };
    board.memory = ram(map, |_| true);
    board.firmware_memory = ram(map, is_kept);
    // Such memory holds the ACPI and SMBIOS tables, and buffers that AML shares with the firmware.
    board.driver_memory = ram(map, |entry| !is_kept(entry) && !is_free(entry));
    board.probed.room = Some(room(map));
    board.probed.is_acpi = true;

    // Nothing says which of them is the flash. Some firmware also lists its UART or an ECAM.
    let console = board.console.map(|console| Span::new(console.base, PAGE).pages());
    let known = board.pci_hosts.iter().map(|host| host.configuration).chain(console);
    let driven = map.iter().filter(|entry| {
        entry.ty == MemoryType::MMIO && entry.att.contains(MemoryAttribute::RUNTIME)
    });
    for registers in subtract(driven.map(span), &Vec::from_iter(known)) {
        board.devices.push(Device {
            name: format!("{:#x}", registers.start),
            model: "a device of UEFI's runtime services".into(),
            registers: alloc::vec![registers],
            dma: Dma::Never,
            hazard: Some(Reason::Flash),
            ..Device::default()
        });
    }
}

/// The lower half of a bank of RAM, at whose end the monitor's memory goes.
///
/// The firmware allocates from the ends of a bank, and how much depends on files that root writes.
/// The banks themselves are the same at every boot.
fn room(map: &[MemoryDescriptor]) -> Span {
    let banks = ram(map, |entry| {
        entry.ty != MemoryType::PERSISTENT_MEMORY
            && !entry.att.contains(MemoryAttribute::SPECIAL_PURPOSE)
    });
    let bank = banks.iter().rev().max_by_key(|bank| bank.len().min(ROOMY_BANK_BYTES));
    bank.map_or(Span::default(), |bank| Span::new(bank.start, bank.len() / 2))
}

/// Wipes the memory of the firmware's drivers. Linux gets that, and the boot's seed has passed
/// through it.
pub(crate) fn wipe_boot_services(bus: &dyn Bus, map: &[MemoryDescriptor], own: Span) {
    // The part that is now the monitor's `own` may hold the loader's live translation tables.
    for span in subtract(ram(map, |entry| entry.ty == MemoryType::BOOT_SERVICES_DATA), &[own]) {
        bus.zero(span);
    }
}

/// The firmware's map without its runtime services, and with the loader's `own` entries cut in.
pub(crate) fn for_linux(
    map: &[MemoryDescriptor],
    own: &[(MemoryType, Span)],
) -> Vec<MemoryDescriptor> {
    let entry = |ty, span: Span, att| MemoryDescriptor {
        ty,
        padding: 0,
        phys_start: span.start,
        virt_start: span.start,
        page_count: span.len() / PAGE,
        att,
    };
    let holes = Vec::from_iter(own.iter().map(|&(_, span)| span));
    let mut entries = Vec::new();
    for old in map.iter().filter(|old| old.ty != MemoryType::MMIO) {
        let ty = if is_runtime(old.ty) { MemoryType::RESERVED } else { old.ty };
        let pieces = subtract([span(old)], &holes).into_iter();
        entries.extend(pieces.map(|piece| entry(ty, piece, old.att - MemoryAttribute::RUNTIME)));
    }
    for &(ty, span) in own {
        let mut attributes = MemoryAttribute::WRITE_BACK;
        attributes.set(MemoryAttribute::RUNTIME, is_runtime(ty));
        attributes.set(MemoryAttribute::READ_ONLY, ty == MemoryType::RUNTIME_SERVICES_CODE);
        entries.push(entry(ty, span, attributes));
    }
    entries.sort_unstable_by_key(|entry| entry.phys_start);
    entries
}

fn ram(map: &[MemoryDescriptor], is_wanted: impl Fn(&MemoryDescriptor) -> bool) -> Vec<Span> {
    let is_ram = |entry: &MemoryDescriptor| {
        entry.ty != MemoryType::MMIO && entry.att.contains(MemoryAttribute::WRITE_BACK)
    };
    subtract(map.iter().filter(|entry| is_ram(entry) && is_wanted(entry)).map(span), &[])
}

fn span(entry: &MemoryDescriptor) -> Span {
    Span::new(entry.phys_start, entry.page_count.saturating_mul(PAGE))
}

fn is_runtime(kind: MemoryType) -> bool {
    matches!(kind, MemoryType::RUNTIME_SERVICES_CODE | MemoryType::RUNTIME_SERVICES_DATA)
}

/// Whether it is ordinary RAM once boot services have ended.
fn is_free(entry: &MemoryDescriptor) -> bool {
    matches!(
        entry.ty,
        MemoryType::CONVENTIONAL
            | MemoryType::LOADER_CODE
            | MemoryType::LOADER_DATA
            | MemoryType::BOOT_SERVICES_CODE
            | MemoryType::BOOT_SERVICES_DATA
            | MemoryType::PERSISTENT_MEMORY
    )
}

#[cfg(test)]
mod tests {
    use hk_abi::locked::Locked;
    use hk_board::{Plan, Refusal};

    use super::*;

    const MIB: u64 = 1 << 20;
    const RAM: Span = Span::new(1 << 30, 1 << 30);
    const FLASH: Span = Span::new(64 * MIB, 64 * MIB);

    /// A map in which the firmware keeps a mebibyte at each of these offsets into RAM.
    fn map(kept: impl IntoIterator<Item = u64>) -> Vec<MemoryDescriptor> {
        let kept = kept.into_iter().map(|offset| Span::new(RAM.start + offset * MIB, MIB));
        let kept = Vec::from_iter(kept.map(|span| (MemoryType::RUNTIME_SERVICES_DATA, span)));
        let mut map = for_linux(&for_linux(&[], &[(MemoryType::CONVENTIONAL, RAM)]), &kept);
        let (phys_start, page_count) = (FLASH.start, FLASH.len() / PAGE);
        let att = MemoryAttribute::UNCACHEABLE | MemoryAttribute::RUNTIME;
        map.push(MemoryDescriptor { ty: MemoryType::MMIO, phys_start, page_count, att, ..map[0] });
        map
    }

    fn plan(map: &[MemoryDescriptor]) -> Plan {
        let mut board = Board::default();
        describe(&mut board, map);
        Plan::new(&board, &Locked::DEFAULT)
    }

    #[test]
    fn the_monitor_stays_put_or_refuses_whatever_the_firmware_allocates() {
        let usual = plan(&map([1023]));
        let memory = usual.layout.memory;
        assert_eq!(memory.end, RAM.start + RAM.len() / 2);
        let crowded = plan(&map((600..1024).step_by(8)));
        assert_eq!((crowded.layout.memory, &crowded.refusals), (memory, &usual.refusals));

        let in_the_way = plan(&map([500]));
        assert_eq!(in_the_way.layout.memory, memory);
        assert!(in_the_way.refusals.iter().any(|why| matches!(why, Refusal::PlaceTaken(_))));
    }

    #[test]
    fn linux_gets_neither_the_flash_nor_a_runtime_service() {
        let map = map([1023]);
        assert_eq!(plan(&map).withheld[0].reason, Reason::Flash);
        let monitor = Span::new(RAM.start + 100 * MIB, 30 * MIB);
        let linux = for_linux(&map, &[(MemoryType::RESERVED, monitor)]);
        assert!(linux.iter().all(|entry| !entry.att.contains(MemoryAttribute::RUNTIME)));
        assert_eq!(linux.iter().map(|entry| span(entry).len()).sum::<u64>(), RAM.len());
        assert!(ram(&linux, is_free).iter().all(|free| !free.overlaps(monitor)));
    }
}
