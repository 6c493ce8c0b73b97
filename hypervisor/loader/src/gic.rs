//! Takes a GICv3: finds its redistributors, and gives each ITS tables of the monitor's.

use alloc::vec::Vec;

use hk_board::sizes::{self, GIC_TABLE_BYTES};
use hk_board::{Board, GicV3, Plan};
use hk_platform::gic::*;
use hk_platform::register::{AddressField, Frame, ReadWriteable, Readable, Register, Writeable};
use hk_platform::setup::{Gic, Its, Redistributor};
use hk_platform::{PAGE, Platform, Span};
use zerocopy::FromZeros;

use crate::BootError;
use crate::lists::ListWriter;
use crate::tables::Arena;

/// Sets the GIC up for the monitor. Also returns the frames that Linux may have with no filter.
pub fn take(
    hw: &dyn Platform,
    lists: &mut ListWriter<'_>,
    board: &Board,
    plan: &Plan,
) -> Result<(Gic, Vec<Span>), BootError> {
    let Some(gic) = board.gic_v3() else { return Ok((Gic::new_zeroed(), Vec::new())) };
    let mut tables = Arena::new(plan.layout.gic_tables);
    let mut redistributors = find_redistributors(hw, gic);
    let mut properties = Span::default();
    for redistributor in &mut redistributors {
        disable_lpis(hw, redistributor.frames.start)?;
        if !gic.its.is_empty()
            && board.cpus.iter().any(|cpu| cpu.affinity == redistributor.affinity)
        {
            redistributor.pending = tables.reserve(GIC_TABLE_BYTES, GIC_TABLE_BYTES)?.start;
        }
    }
    if !gic.its.is_empty() {
        properties = tables.reserve(GIC_TABLE_BYTES, GIC_TABLE_BYTES)?;
    }
    let its = gic.its.iter().map(|its| take_its(hw, &mut tables, its, board.cpus.len() as u64));
    let its = its.collect::<Result<Vec<Its>, _>>()?;

    let unfiltered = if plan.own_interrupts.is_some() {
        enable_distributor(hw, gic.distributor.start)?;
        alloc::vec![Span { start: gic.distributor.start + PAGE, ..gic.distributor }]
    } else {
        let private = redistributors.iter().map(|one| Span::new(one.frames.start + FRAME, FRAME));
        private.chain([gic.distributor]).collect()
    };
    let gic = Gic {
        distributor: gic.distributor,
        redistributors: lists.list(&redistributors)?,
        own_interrupts: plan.own_interrupts.unwrap_or_default(),
        properties,
        its: lists.list(&its)?,
    };
    Ok((gic, unfiltered))
}

fn find_redistributors(hw: &dyn Platform, gic: &GicV3) -> Vec<Redistributor> {
    let mut found = Vec::new();
    for region in &gic.redistributors {
        let mut base = region.start;
        while region.covers(Span::new(base, 2 * FRAME)) {
            let typer = Frame { bus: hw, base }.at(GICR_TYPER).extract();
            let frames = Span::new(
                base,
                if typer.is_set(GICR_TYPER::VLPIS) { 4 * FRAME } else { 2 * FRAME },
            );
            let affinity = MPIDR::Aff3.val(typer.read(GICR_TYPER::Aff3))
                + MPIDR::Aff2_to_0.val(typer.read(GICR_TYPER::Aff2_to_0));
            let processor_number = typer.read(GICR_TYPER::Processor_Number);
            found.push(Redistributor {
                frames,
                affinity: affinity.value,
                processor_number,
                pending: 0,
            });
            if typer.is_set(GICR_TYPER::Last) {
                break;
            }
            base += gic.stride.unwrap_or(frames.len());
        }
    }
    found.sort_unstable_by_key(|redistributor| redistributor.frames);
    found
}

/// Turns LPIs off, or a redistributor would go on writing to the firmware's table.
fn disable_lpis(hw: &dyn Platform, base: u64) -> Result<(), BootError> {
    let control = Frame { bus: hw, base }.at(GICR_CTLR);
    if control.is_set(GICR_CTLR::EnableLPIs) {
        control.modify(GICR_CTLR::EnableLPIs::CLEAR);
    }
    let is_off = || control.matches_all(GICR_CTLR::EnableLPIs::CLEAR + GICR_CTLR::RWP::CLEAR);
    hw.wait_until(&is_off).then_some(()).ok_or(BootError::LpisOn(base))
}

fn enable_distributor(hw: &dyn Platform, base: u64) -> Result<(), BootError> {
    let control = Frame { bus: hw, base }.at(GICD_CTLR);
    let kept = GICD_CTLR::DS.val(control.read(GICD_CTLR::DS));
    // Affinity routing may change only while the groups are off.
    for value in [kept, kept + GICD_CTLR::ARE::SET + GICD_CTLR::EnableGrp1::SET] {
        control.write(value);
        if !hw.wait_until(&|| !control.is_set(GICD_CTLR::RWP)) {
            return Err(BootError::Stuck("GIC", base));
        }
    }
    Ok(())
}

/// Gives an ITS its tables, and leaves it off for Linux to turn on. The tables are uncached, which
/// also suits an ITS that is not coherent.
fn take_its(
    hw: &dyn Platform,
    tables: &mut Arena,
    described: &hk_board::Its,
    cpus: u64,
) -> Result<Its, BootError> {
    let its = Frame { bus: hw, base: described.registers.start };
    its.at(GITS_CTLR).write(GITS_CTLR::Enabled::CLEAR);
    if !hw.wait_until(&|| its.at(GITS_CTLR).is_set(GITS_CTLR::Quiescent)) {
        return Err(BootError::Stuck("ITS", its.base));
    }
    let mut take = |len| tables.reserve(len, GIC_TABLE_BYTES);
    let (device_table, collection_table) =
        (take(sizes::device_table_bytes(described))?, take(GIC_TABLE_BYTES)?);
    let (queue, itts) = (Span::new(take(GIC_TABLE_BYTES)?.start, PAGE), take(sizes::ITT_BYTES)?);

    let typer = its.at(GITS_TYPER).extract();
    let mut devices = 2u64.pow(typer.read(GITS_TYPER::Devbits) as u32 + 1);
    let mut collections = typer.read(GITS_TYPER::HCC);
    for baser in (0..GITS_TABLES).map(|index| GITS_BASER.nth(index)) {
        match its.at(baser).read_as_enum(GITS_BASER::Type) {
            Some(GITS_BASER::Type::Value::Devices) => {
                devices = devices.min(install(its, baser, device_table))
            }
            Some(GITS_BASER::Type::Value::Collections) => {
                collections += install(its, baser, collection_table)
            }
            None => its.at(baser).set(0),
        }
    }
    its.at(GITS_CBASER).write(
        GITS_CBASER::Physical_Address.pointing_at(queue.start)
            + GITS_CBASER::Size.val(queue.len() / PAGE - 1)
            + GITS_CBASER::InnerCache::NonCacheable
            + GITS_CBASER::Valid::SET,
    );
    its.at(GITS_CWRITER).set(0);
    Ok(Its { base: its.base, queue, itts, devices, collections: collections.min(cpus) })
}

/// Gives the ITS a flat table, in the largest pages that it takes. Returns how many ids fit.
fn install(its: Frame<'_>, baser: Register<GITS_BASER::Register>, table: Span) -> u64 {
    const MAX_PAGES: u64 = 256;
    let baser = its.at(baser);
    let fixed = GITS_BASER::Type.val(baser.read(GITS_BASER::Type))
        + GITS_BASER::Entry_Size.val(baser.read(GITS_BASER::Entry_Size));
    let takes = |&size: &u64| {
        baser.write(fixed + GITS_BASER::Page_Size.val(size));
        baser.read(GITS_BASER::Page_Size) == size
    };
    // The encodings stand for 4, 16 and 64 KiB.
    let Some(size) = [2, 1, 0].into_iter().find(takes) else { return 0 };
    let page = PAGE * 4u64.pow(size as u32);
    let pages = (table.len() / page).min(MAX_PAGES);
    baser.write(
        fixed
            + GITS_BASER::Physical_Address.pointing_at(table.start)
            + GITS_BASER::Page_Size.val(size)
            + GITS_BASER::Size.val(pages - 1)
            + GITS_BASER::InnerCache::NonCacheable
            + GITS_BASER::Valid::SET,
    );
    pages * page / (baser.read(GITS_BASER::Entry_Size) + 1)
}
