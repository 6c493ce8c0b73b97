//! The system table that Linux gets, with all that it points at.

use alloc::vec::Vec;
use core::mem::offset_of;

use hk_board::Plan;
use hk_platform::{Bus, Span};
use uefi_raw::table::Revision;
use uefi_raw::table::boot::{MemoryDescriptor, MemoryType};
use uefi_raw::table::runtime::RuntimeServices;
use uefi_raw::table::system::SystemTable;
use uefi_raw::{Guid, guid};
use zerocopy::IntoBytes;

use super::{RUNTIME_PAGE, Runtime, Uefi, memory_map};
use crate::BootError;
use crate::tables::Arena;

const ACPI_TABLE: Guid = guid!("8868e871-e4f1-11d3-bc22-0080c73c8881");
/// Says which runtime services there are.
const RT_PROPERTIES_TABLE: Guid = guid!("eb66918a-7eef-402a-842e-931d21c38ae9");
/// Where Linux lists the memory that must outlast a kexec. Its GIC driver insists on one.
const LINUX_MEMRESERVE_TABLE: Guid = guid!("888eb0c6-8ede-4ff5-a8f0-9aee5cb977c2");

/// Linux's `efi_secureboot_mode_disabled`. The kernel was measured, and nobody has verified it.
const KERNEL_NOT_VERIFIED: u64 = 2;

/// Writes all of it after the first [`RUNTIME_PAGE`] of the room for Linux's device tree, and
/// returns the properties of `/chosen` that lead there.
pub fn install(
    bus: &dyn Bus,
    uefi: Uefi,
    plan: &Plan,
) -> Result<Vec<(&'static str, u64)>, BootError> {
    let room = plan.layout.linux_tree;
    let [code, data] =
        [1, 2].map(|index| Span::new(room.start + index * RUNTIME_PAGE, RUNTIME_PAGE));
    let tables = Span { start: data.end, ..room };
    let acpi_address = tables.start;
    let own = [
        (MemoryType::RUNTIME_SERVICES_CODE, code),
        (MemoryType::RUNTIME_SERVICES_DATA, data),
        (MemoryType::ACPI_RECLAIM, tables),
        (MemoryType::RESERVED, plan.layout.memory),
    ];
    let (mut data, mut tables) = (Arena::new(data), Arena::new(tables));
    let put = |arena: &mut Arena, bytes: &[u8]| {
        let span = arena.reserve(bytes.len() as u64, 8).map_err(|_| BootError::LargeTree)?;
        bus.write(span.start, bytes);
        Ok::<_, BootError>(span.start)
    };

    bus.write(code.start, uefi.runtime.code);
    put(&mut data, uefi.runtime.epoch.unwrap_or(0).as_bytes())?;
    let services = put(&mut data, services(&uefi.runtime, code.start).as_bytes())?;

    let acpi = uefi.acpi.for_linux(plan, acpi_address)?;
    let mut configuration = uefi.tables;
    configuration.extend([
        (ACPI_TABLE, put(&mut tables, &acpi)?),
        (RT_PROPERTIES_TABLE, put(&mut tables, properties(&uefi.runtime).as_bytes())?),
        (LINUX_MEMRESERVE_TABLE, put(&mut tables, &[0; 16])?),
    ]);
    let entries = configuration
        .iter()
        .flat_map(|(guid, address)| guid.to_bytes().into_iter().chain(address.to_le_bytes()));

    let mut system = table(SystemTable::SIGNATURE, size_of::<SystemTable>(), 0);
    for (offset, value) in [
        (offset_of!(SystemTable, firmware_vendor), put(&mut data, uefi.vendor.as_bytes())?),
        (offset_of!(SystemTable, firmware_revision), uefi.revision.into()),
        (offset_of!(SystemTable, runtime_services), services),
        (offset_of!(SystemTable, configuration_table), put(&mut data, &Vec::from_iter(entries))?),
        (
            offset_of!(SystemTable, number_of_configuration_table_entries),
            configuration.len() as u64,
        ),
    ] {
        system[offset / 8] = value;
    }

    let map = memory_map::for_linux(&uefi.memory_map, &own).into_iter().map(|entry| {
        [entry.ty.0.into(), entry.phys_start, entry.virt_start, entry.page_count, entry.att.bits()]
    });
    let map: Vec<[u64; 5]> = map.collect();
    Ok(alloc::vec![
        ("linux,uefi-system-table", put(&mut data, system.as_bytes())?),
        ("linux,uefi-mmap-start", put(&mut tables, map.as_bytes())?),
        ("linux,uefi-mmap-size", map.as_bytes().len() as u64),
        ("linux,uefi-mmap-desc-size", size_of::<MemoryDescriptor>() as u64),
        ("linux,uefi-mmap-desc-ver", MemoryDescriptor::VERSION.into()),
        ("linux,uefi-secure-boot", KERNEL_NOT_VERIFIED),
    ])
}

/// The words of a table: its header, and then `filling`. Linux checks no header's CRC.
fn table(signature: u64, bytes: usize, filling: u64) -> Vec<u64> {
    let revision_and_size = u64::from(Revision::EFI_2_80.0) | (bytes as u64) << u32::BITS;
    let mut words = alloc::vec![signature, revision_and_size, 0];
    words.resize(bytes / 8, filling);
    words
}

fn services(runtime: &Runtime, code: u64) -> Vec<u64> {
    let signature = u64::from_le_bytes(*b"RUNTSERV");
    let mut services = table(signature, size_of::<RuntimeServices>(), code + runtime.unsupported);
    services[offset_of!(RuntimeServices, get_time) / 8] = code + runtime.get_time;
    services[offset_of!(RuntimeServices, set_time) / 8] = code + runtime.set_time;
    services
}

/// An `EFI_RT_PROPERTIES_TABLE`. Without `ResetSystem`, Linux ends by PSCI, which drains the log.
fn properties(runtime: &Runtime) -> [u16; 4] {
    const VERSION: u16 = 1;
    const GET_AND_SET_TIME: u16 = 0b11;
    [VERSION, 8, runtime.epoch.map_or(0, |_| GET_AND_SET_TIME), 0]
}
