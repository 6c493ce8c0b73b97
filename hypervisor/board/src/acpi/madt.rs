//! The MADT: the CPUs and the GIC.

use alloc::vec::Vec;
use core::mem::offset_of;

use hk_platform::gic::{FRAME, affinity};

use super::Error;
use super::iort::Iort;
use super::table::{Entry, Table, layouts, put};
use crate::{Cpu, Gic, GicV3, Its, Span};

layouts! {
    struct Gicc {
        head: [u8; 4],
        cpu_interface_number: u32,
        uid: u32,
        flags: u32,
        parking_version: u32,
        performance_interrupt: u32,
        parked_address: u64,
        base_address: u64,
        gicv_base_address: u64,
        gich_base_address: u64,
        vgic_interrupt: u32,
        gicr_base_address: u64,
        mpidr: u64,
    }

    struct Gicd {
        head: [u8; 4],
        id: u32,
        base_address: u64,
        vector_base: u32,
        version: u8,
    }

    struct Gicr {
        head: [u8; 4],
        base_address: u64,
        length: u32,
    }

    struct GicIts {
        head: [u8; 4],
        id: u32,
        base_address: u64,
    }
}

const FIRST_ENTRY: usize = 44;
const GICC: u8 = 0xb;
const GICD: u8 = 0xc;
const MSI_FRAME: u8 = 0xd;
const GICR: u8 = 0xe;
const GIC_ITS: u8 = 0xf;
/// In a GICC's flags.
const ENABLED: u32 = 1 << 0;
const ONLINE_CAPABLE: u32 = 1 << 3;

fn entries(madt: Table<'_>) -> Result<Vec<Entry<'_>>, Error> {
    madt.entries(FIRST_ENTRY, u32::MAX, |entry| entry.at::<u8>(1).map(usize::from))
}

fn all<T: zerocopy::FromBytes>(entries: &[Entry<'_>], kind: u8) -> Result<Vec<T>, Error> {
    entries.iter().filter(|entry| entry.bytes[0] == kind).map(|entry| entry.at(0)).collect()
}

/// Reads the CPUs and the GIC. `timer` is the interrupt of the EL2 timer.
pub fn read(
    madt: Table<'_>,
    timer: Option<u32>,
    iort: &Iort<'_>,
) -> Result<(Vec<Cpu>, Option<Gic>), Error> {
    let entries = entries(madt)?;
    let mut interfaces: Vec<Gicc> = all(&entries, GICC)?;
    interfaces.retain(|gicc| gicc.flags & ENABLED != 0);
    let cpu = |gicc: &Gicc| Cpu { affinity: affinity(gicc.mpidr), other_start: None };
    let cpus = interfaces.iter().map(cpu).collect();
    let (Some(&gicd), Some(first)) = (all::<Gicd>(&entries, GICD)?.first(), interfaces.first())
    else {
        return Ok((cpus, None));
    };

    let regions: Vec<Gicr> = all(&entries, GICR)?;
    let mut redistributors: Vec<Span> =
        regions.iter().map(|gicr| Span::new(gicr.base_address, gicr.length.into())).collect();
    if redistributors.is_empty() {
        let len = if gicd.version == 4 { 4 * FRAME } else { 2 * FRAME };
        let bases = interfaces.iter().map(|gicc| gicc.gicr_base_address).filter(|&base| base != 0);
        redistributors.extend(bases.map(|base| Span::new(base, len)));
    }
    let its = |its: &GicIts| Its {
        registers: Span::new(its.base_address, 2 * FRAME),
        device_ids: iort.device_ids(its.id),
    };
    // Version zero leaves it to the hardware to say.
    let gic = match (gicd.version, redistributors.is_empty()) {
        (0 | 2, true) => Some(Gic::V2 {
            distributor: Span::new(gicd.base_address, 0x1000),
            cpu_interface: Span::new(first.base_address, 0x2000),
        }),
        (0 | 3 | 4, false) => Some(Gic::V3(GicV3 {
            distributor: Span::new(gicd.base_address, FRAME),
            redistributors,
            stride: None,
            timer,
            maintenance: private_interrupt(first.vgic_interrupt),
            its: all(&entries, GIC_ITS)?.iter().map(its).collect(),
        })),
        _ => None,
    };
    Ok((cpus, gic))
}

pub fn private_interrupt(id: u32) -> Option<u32> {
    (16..32).contains(&id).then_some(id)
}

/// The MADT for Linux, without the MSI frames and the CPUs that could only be added later.
pub fn for_linux(madt: Table<'_>) -> Result<Vec<u8>, Error> {
    let entries = entries(madt)?;
    let mut table = madt.0[..FIRST_ENTRY].to_vec();
    for entry in entries.iter().filter(|entry| entry.bytes[0] != MSI_FRAME) {
        let start = table.len();
        table.extend(entry.bytes);
        if entry.bytes[0] == GICC {
            let flags = entry.at::<Gicc>(0)?.flags & !ONLINE_CAPABLE;
            put(&mut table, start + offset_of!(Gicc, flags), flags);
        }
    }
    Ok(table)
}
