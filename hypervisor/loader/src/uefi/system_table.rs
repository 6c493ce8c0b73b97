//! The system table that Linux gets, with all that it points at.

use alloc::vec::Vec;
use core::mem::offset_of;

use hk_abi::signature_list;
use hk_board::Plan;
use hk_platform::{Bus, Span};
use uefi_raw::table::Revision;
use uefi_raw::table::boot::{MemoryDescriptor, MemoryType};
use uefi_raw::table::runtime::{RuntimeServices, VariableVendor};
use uefi_raw::table::system::SystemTable;
use uefi_raw::{Guid, guid};
use zerocopy::IntoBytes;

use super::{RUNTIME_PAGE, RuntimeData, Uefi, memory_map};
use crate::BootError;
use crate::tables::Arena;

const ACPI_TABLE: Guid = guid!("8868e871-e4f1-11d3-bc22-0080c73c8881");
/// Says which runtime services there are.
const RT_PROPERTIES_TABLE: Guid = guid!("eb66918a-7eef-402a-842e-931d21c38ae9");
/// Where Linux lists the memory that must outlast a kexec. Its GIC driver insists on one.
const LINUX_MEMRESERVE_TABLE: Guid = guid!("888eb0c6-8ede-4ff5-a8f0-9aee5cb977c2");
/// Where shim would leave the machine owner's keys.
const LINUX_MOK_VARIABLE_TABLE: Guid = guid!("c451ed2b-9694-45d3-baba-ed9f8988a389");

/// Of Linux's `enum efi_secureboot_mode`.
const SECURE_BOOT_DISABLED: u64 = 2;
const SECURE_BOOT_ENABLED: u64 = 3;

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
    let runtime_data = RuntimeData {
        epoch: uefi.runtime.epoch.unwrap_or(0),
        vendor: VariableVendor::GLOBAL_VARIABLE.0.to_bytes(),
        name: b"SecureBoot\0\0".map(u16::from),
    };
    put(&mut data, runtime_data.as_bytes())?;
    let services = put(&mut data, services(&uefi, code.start).as_bytes())?;

    let acpi = uefi.acpi.for_linux(plan, acpi_address)?;
    let mut configuration = uefi.tables.clone();
    configuration.extend([
        (ACPI_TABLE, put(&mut tables, &acpi)?),
        (RT_PROPERTIES_TABLE, put(&mut tables, properties(&uefi).as_bytes())?),
        (LINUX_MEMRESERVE_TABLE, put(&mut tables, &[0; 16])?),
    ]);
    let mut secure_boot = SECURE_BOOT_DISABLED;
    if uefi.shows_secure_boot() {
        secure_boot = SECURE_BOOT_ENABLED;
        let keys = put(&mut tables, &owner_keys(&uefi.module_key))?;
        configuration.push((LINUX_MOK_VARIABLE_TABLE, keys));
    }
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
        ("linux,uefi-secure-boot", secure_boot),
    ])
}

/// The words of a table: its header, and then `filling`. Linux checks no header's CRC.
fn table(signature: u64, bytes: usize, filling: u64) -> Vec<u64> {
    let revision_and_size = u64::from(Revision::EFI_2_80.0) | (bytes as u64) << u32::BITS;
    let mut words = alloc::vec![signature, revision_and_size, 0];
    words.resize(bytes / 8, filling);
    words
}

/// The variables that make Linux trust a certificate for modules. Each is a name of 256 bytes, a
/// size and a value, and an empty name ends them.
fn owner_keys(certificate: &[u8]) -> Vec<u8> {
    let (mut list, mut table) = (Vec::new(), Vec::new());
    signature_list::encode(signature_list::X509, &[certificate], &mut list);
    for (name, value) in [("MokListRT", &list[..]), ("MokListTrustedRT", &[1]), ("", &[])] {
        table.extend(name.bytes().chain([0; 256]).take(256));
        table.extend((value.len() as u64).to_le_bytes().iter().chain(value));
    }
    table
}

fn services(uefi: &Uefi, code: u64) -> Vec<u64> {
    let (runtime, signature) = (&uefi.runtime, u64::from_le_bytes(*b"RUNTSERV"));
    let mut services = table(signature, size_of::<RuntimeServices>(), code + runtime.unsupported);
    services[offset_of!(RuntimeServices, get_time) / 8] = code + runtime.get_time;
    services[offset_of!(RuntimeServices, set_time) / 8] = code + runtime.set_time;
    if uefi.shows_secure_boot() {
        services[offset_of!(RuntimeServices, get_variable) / 8] = code + runtime.get_variable;
    }
    services
}

/// An `EFI_RT_PROPERTIES_TABLE`. Without `ResetSystem`, Linux ends by PSCI, which drains the log.
fn properties(uefi: &Uefi) -> [u16; 4] {
    const VERSION: u16 = 1;
    const GET_AND_SET_TIME: u16 = 0b11;
    const GET_VARIABLE: u16 = 0x10;
    let clock = uefi.runtime.epoch.map_or(0, |_| GET_AND_SET_TIME);
    [VERSION, 8, clock | if uefi.shows_secure_boot() { GET_VARIABLE } else { 0 }, 0]
}
