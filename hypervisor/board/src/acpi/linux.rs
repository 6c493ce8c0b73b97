//! The tables that Linux gets. They only keep an honest kernel from trying what stage 2 would
//! refuse.

use alloc::vec::Vec;

use hk_abi::linux::ACPI_SIGNATURE;
use zerocopy::IntoBytes;

use super::iort::Iort;
use super::table::{FADT_DSDT, FADT_X_DSDT, Header, Rsdp, Table, finish, put};
use super::{Acpi, Error, Signature, fixed, madt};
use crate::Plan;

/// The tables that would send Linux to registers, memory or firmware calls that it does not get,
/// and what each is for.
pub const WITHHELD_TABLES: &[(Signature, &str)] = &[
    (Signature(*b"AEST"), "reading the hardware's error records directly"),
    (Signature(*b"AGDI"), "the diagnostic dump interrupt"),
    (Signature(*b"APMT"), "the performance counters outside the CPUs"),
    (Signature(*b"BGRT"), "the firmware's logo"),
    (Signature(*b"EINJ"), "injecting hardware errors"),
    (Signature(*b"ERST"), "keeping crash records in the firmware's flash"),
    (Signature(*b"FPDT"), "the firmware's boot times"),
    (Signature(*b"MPAM"), "partitioning caches and memory bandwidth"),
    (Signature(*b"SDEI"), "events that the firmware delivers directly"),
    (Signature(*b"VIOT"), "a virtio IOMMU"),
    (Signature(*b"WDAT"), "a watchdog"),
];

impl Acpi {
    /// The firmware's tables less what the plan withholds, laid out for `address`, which is a
    /// multiple of eight. The RSDP comes first.
    pub fn for_linux(&self, plan: &Plan, address: u64) -> Result<Vec<u8>, Error> {
        // The loader's heap never frees, so the blob should not have to grow.
        let mut blob = Vec::with_capacity(self.tables.iter().map(Vec::len).sum::<usize>() + 8192);
        blob.resize(size_of::<Rsdp>(), 0);
        let mut append = |table: &[u8]| {
            let start = blob.len().next_multiple_of(8);
            blob.resize(start, 0);
            blob.extend_from_slice(table);
            finish(&mut blob[start..]);
            address + start as u64
        };
        let dsdt = append(self.require(b"DSDT")?.0);
        let mut xsdt = Header::new(b"XSDT", 1).as_bytes().to_vec();
        for table in self.tables.iter().map(|bytes| Table(bytes)) {
            let is_kept = |path: &str| plan.withheld.iter().all(|lost| lost.name != path);
            let pointer = match &table.signature().0 {
                b"DSDT" | &ACPI_SIGNATURE => continue,
                name if WITHHELD_TABLES.iter().any(|(lost, _)| lost.0 == *name) => continue,
                b"APIC" => append(&madt::for_linux(table)?),
                b"FACP" => append(&fadt(table, dsdt)?),
                b"GTDT" => append(&fixed::gtdt_for_linux(table)?),
                b"IORT" => append(&Iort::parse(Some(table))?.for_linux(table, is_kept)?),
                _ => append(table.0),
            };
            xsdt.extend(pointer.to_le_bytes());
        }
        let (header, handoff) = (Header::new(&ACPI_SIGNATURE, 1), plan.layout.handoff.start);
        let announcement = [header.as_bytes(), &[0; 4], &handoff.to_le_bytes()].concat();
        xsdt.extend(append(&announcement).to_le_bytes());
        let rsdp = Rsdp::new(append(&xsdt));
        put(&mut blob, 0, rsdp);
        Ok(blob)
    }
}

fn fadt(original: Table<'_>, dsdt: u64) -> Result<Vec<u8>, Error> {
    original.at::<u64>(FADT_X_DSDT)?;
    let mut table = original.0.to_vec();
    put(&mut table, FADT_DSDT, 0u32);
    put(&mut table, FADT_X_DSDT, dsdt);
    Ok(table)
}
