//! The filter of a GICv3's distributor and redistributors.
//!
//! A redistributor reads and writes tables at addresses that it is given, past the SMMU. So Linux's
//! addresses stay here, and the real registers point at tables of the monitor's. When the monitor
//! owns the deadline, Linux also cannot reach anything that would silence its timer.

use alloc::sync::Arc;
use alloc::vec::Vec;

use hk_platform::gic::*;
use hk_platform::register::{AddressField, Frame, ReadWriteable, Readable, Writeable};
use hk_platform::setup::{self, Redistributor};
use hk_platform::{Bus, PAGE, Platform, Span};
use tock_registers::fields::Field;

use super::{Access, Filter, LinuxRam, Report};
use crate::sync::Lock;
use crate::violation::Violation;

/// How many interrupts a CPU has to itself, with the extended range.
const PRIVATE_INTERRUPTS: u64 = 96;
/// The registers with one bit for each interrupt come in banks of this size.
const BANK_BYTES: u64 = 0x80;

pub struct Gic {
    distributor: Span,
    /// Sorted by address.
    redistributors: Vec<(Redistributor, Lock<Shadow>)>,
    /// The ids of the PPIs that the monitor uses. There are none unless it owns the deadline.
    own: Vec<u64>,
    /// The real LPI configuration table; empty if Linux gets no LPIs.
    properties: Span,
    lpis: Lock<Lpis>,
    pub(super) linux_ram: Arc<LinuxRam>,
}

/// What Linux believes one redistributor's registers to hold.
#[derive(Default)]
struct Shadow {
    pendbaser: u64,
    is_asleep: bool,
}

#[derive(Default)]
struct Lpis {
    /// Linux's `GICR_PROPBASER`, which all redistributors share.
    propbaser: u64,
    /// How much of its table describes LPIs that have been mapped.
    bytes_in_use: u64,
}

impl Gic {
    pub fn new(bus: &dyn Bus, gic: &setup::Gic, linux_ram: Arc<LinuxRam>) -> Self {
        let redistributors = gic.redistributors.read(bus).into_iter();
        Self {
            distributor: gic.distributor,
            redistributors: redistributors.map(|one| (one, Lock::new(Shadow::default()))).collect(),
            own: gic.own_interrupts.into_iter().map(u64::from).filter(|&id| id != 0).collect(),
            properties: gic.properties,
            lpis: Lock::new(Lpis::default()),
            linux_ram,
        }
    }

    pub(super) fn redistributors(&self) -> impl Iterator<Item = &Redistributor> {
        self.redistributors.iter().map(|(redistributor, _)| redistributor)
    }

    /// Wakes this CPU's redistributor and enables the monitor's interrupts, which firmware disables
    /// each time that it starts a CPU.
    pub fn wake(&self, hw: &dyn Platform, affinity: u64) {
        for redistributor in self.redistributors().filter(|one| one.affinity == affinity) {
            let frames = Frame { bus: hw, base: redistributor.frames.start };
            frames.at(GICR_WAKER).modify(GICR_WAKER::ProcessorSleep::CLEAR);
            hw.wait_until(&|| !frames.at(GICR_WAKER).is_set(GICR_WAKER::ChildrenAsleep));
            frames.at(GICR_IGROUPR0).set(u32::MAX.into());
            self.own.iter().for_each(|&id| frames.at(GICR_IPRIORITYR.nth(id)).set(0));
            frames.at(GICR_ISENABLER0).set(self.own_bits(0, 1));
        }
    }

    /// Copies Linux's enable bits and priorities into the real table, up to `lpi` at least.
    pub(super) fn refresh_properties(&self, bus: &dyn Bus, lpi: u64) {
        let lpis = &mut *self.lpis.lock();
        lpis.bytes_in_use = lpis.bytes_in_use.max((lpi + 1).saturating_sub(FIRST_LPI));
        let table = property_table(lpis.propbaser);
        let from = Span::new(table.start, table.len().min(lpis.bytes_in_use));
        // Linux may have written it uncached, and the GIC reads past the caches.
        bus.clean_and_invalidate(from);
        bus.copy(from, self.properties.start);
        bus.clean_and_invalidate(Span::new(self.properties.start, from.len()));
    }

    /// Filters the distributor's first page, which traps only when the monitor owns the deadline.
    fn distributor(&self, distributor: Frame<'_>, access: Access) -> Option<u64> {
        let is_priority = Span::new(GICD_IPRIORITYR.offset, 1024).covers(access.bytes);
        // Linux turns the distributor off and on at boot. It stays on.
        let is_dropped = access.value.is_some() && access.is_to(GICD_CTLR);
        (access.bytes.len() == 4 || access.bytes.len() == 1 && is_priority)
            .then(|| if is_dropped { 0 } else { access.pass(distributor) })
    }

    fn read_control(&self, frames: Frame<'_>, shadow: &Shadow, access: Access) -> u64 {
        let has_lpis = !self.properties.is_empty();
        if access.is_to(GICR_TYPER) {
            // Linux would use the last three through registers that are not emulated. It needs
            // `VLPIS` to find the next redistributor.
            let shown = GICR_TYPER::PLPIS.val(has_lpis.into())
                + GICR_TYPER::Dirty::CLEAR
                + GICR_TYPER::DirectLPI::CLEAR
                + GICR_TYPER::RVPEID::CLEAR;
            access.showing(0, GICR_TYPER, shown.modify(frames.at(GICR_TYPER).get()))
        } else if access.is_to(GICR_CTLR) {
            // A kernel started by kexec that found LPIs on would take over the last kernel's tables,
            // though without UEFI nothing has kept their memory free.
            (GICR_CTLR::EnableLPIs::CLEAR + GICR_CTLR::IR::CLEAR).modify(access.pass(frames))
        } else if access.is_to(GICR_WAKER) && !self.own.is_empty() {
            let asleep = GICR_WAKER::ProcessorSleep::SET + GICR_WAKER::ChildrenAsleep::SET;
            if shadow.is_asleep { asleep.value } else { 0 }
        } else if access.is_to(GICR_WAKER) || access.is_to(GICR_IIDR) || access.is_to(GICR_PIDR2) {
            access.pass(frames)
        } else {
            let word = access.showing(0, GICR_PROPBASER, self.lpis.lock().propbaser);
            access.showing(word, GICR_PENDBASER, shadow.pendbaser)
        }
    }

    /// Emulates a store to a redistributor's first frame. Returns false if it is a violation.
    fn write_control(
        &self,
        frames: Frame<'_>,
        pending: u64,
        shadow: &mut Shadow,
        access: Access,
    ) -> bool {
        if access.is_to(GICR_WAKER) {
            shadow.is_asleep = GICR_WAKER::ProcessorSleep.is_set(access.stored(GICR_WAKER, 0));
            if self.own.is_empty() {
                access.pass(frames);
            }
        } else if access.is_to(GICR_CTLR) {
            let enables = GICR_CTLR::EnableLPIs.is_set(access.stored(GICR_CTLR, 0));
            if enables && pending == 0 {
                return false;
            }
            if enables {
                self.enable_lpis(frames, pending);
            }
        } else if access.is_to(GICR_PROPBASER) {
            let lpis = &mut *self.lpis.lock();
            let value = access.stored(GICR_PROPBASER, lpis.propbaser);
            let table = property_table(value);
            if value != 0 && !self.linux_ram.holds(table.start, table.len()) {
                return false;
            }
            lpis.propbaser = value;
        } else if access.is_to(GICR_PENDBASER) {
            let value = access.stored(GICR_PENDBASER, shadow.pendbaser);
            if value != 0
                && !self.linux_ram.holds(GICR_PENDBASER::Physical_Address.address(value), 1)
            {
                return false;
            }
            shadow.pendbaser = value;
        } else {
            // Linux clears a GICv4's tables for virtual LPIs even though it has no use for them.
            let unused = GICR_VPROPBASER::Physical_Address::CLEAR + GICR_VPROPBASER::Valid::CLEAR;
            let clears =
                |register| access.is_to(register) && unused.matches_all(access.stored(register, 0));
            return clears(GICR_VPROPBASER) || clears(GICR_VPENDBASER);
        }
        true
    }

    /// Turns LPIs on, with the monitor's tables. They then stay on, since some GICs cannot turn
    /// them off.
    fn enable_lpis(&self, frames: Frame<'_>, pending: u64) {
        if !frames.at(GICR_CTLR).is_set(GICR_CTLR::EnableLPIs) {
            frames.at(GICR_PROPBASER).write(
                GICR_PROPBASER::Physical_Address.pointing_at(self.properties.start)
                    + GICR_PROPBASER::IDbits.val(LPI_BITS - 1)
                    + GICR_PROPBASER::InnerCache::NonCacheable,
            );
            frames.at(GICR_PENDBASER).write(
                GICR_PENDBASER::Physical_Address.pointing_at(pending)
                    + GICR_PENDBASER::InnerCache::NonCacheable,
            );
            frames.at(GICR_CTLR).modify(GICR_CTLR::EnableLPIs::SET);
        }
    }

    /// The mask of the monitor's interrupts, in a register that has `bits` bits for each interrupt
    /// from `first` on.
    fn own_bits(&self, first: u64, bits: u64) -> u64 {
        let places =
            self.own.iter().filter_map(|id| id.checked_sub(first)).map(|index| index * bits);
        let fields = places
            .filter(|&place| place < 32)
            .map(|place| Field::<u64, ()>::new(2u64.pow(bits as u32) - 1, place as usize));
        fields.map(|field| field.val(u64::MAX).value).sum()
    }

    /// Filters a redistributor's SGI and PPI frame. Linux resets all of these interrupts at once,
    /// so a write to the monitor's is dropped and is no violation.
    fn private(&self, frames: Frame<'_>, access: Access) -> Option<u64> {
        // Which interrupt the access starts with, in an array with so many bits for each.
        let first = |start: u64, bits: u64| {
            Span::new(start, PRIVATE_INTERRUPTS * bits / 8)
                .offset_of(access.bytes.start)
                .map(|bytes| 8 * bytes / bits)
        };
        let priorities = first(GICR_IPRIORITYR.offset, 8).map(|first| self.own_bits(first, 8));
        if access.bytes.len() != 4 && !(access.bytes.len() == 1 && priorities.is_some()) {
            return None;
        }
        let old = || Access { value: None, ..access }.pass(frames);
        let Some(value) = access.value else {
            return Some(if access.bytes.start < FRAME + PAGE { old() } else { 0 });
        };
        let mut banks = (0..6).map(|bank| GICR_ISENABLER0.offset + bank * BANK_BYTES);
        let triggers = first(GICR_ICFGR.offset, 2).map(|first| self.own_bits(first, 2));
        let groups = first(GICR_IGROUPR0.offset, 1).map(|first| self.own_bits(first, 1));
        let value = if let Some(first) = banks.find_map(|bank| first(bank, 1)) {
            value & !self.own_bits(first, 1)
        } else if let Some(own) = priorities.or(triggers).or(groups) {
            value & !own | old() & own
        } else {
            return Some(0);
        };
        Some(Access { value: Some(value), ..access }.pass(frames))
    }
}

impl Filter for Gic {
    fn access(&self, hw: &dyn Platform, access: Access, report: Report<'_>) -> Option<u64> {
        let address = access.bytes.start;
        if let Some(access) = access.within(self.distributor) {
            return self.distributor(Frame { bus: hw, base: self.distributor.start }, access);
        }
        let index = self.redistributors.partition_point(|(one, _)| one.frames.end <= address);
        let (redistributor, shadow) = self.redistributors.get(index)?;
        let access = access.within(redistributor.frames)?;
        let (frames, shadow) =
            (Frame { bus: hw, base: redistributor.frames.start }, &mut *shadow.lock());
        if Span::new(FRAME, FRAME).covers(access.bytes) {
            return self.private(frames, access);
        }
        match access.value {
            _ if access.bytes.len() < 4 => None,
            None => Some(self.read_control(frames, shadow, access)),
            Some(_) => {
                if !self.write_control(frames, redistributor.pending, shadow, access) {
                    report(Violation::Gic { address });
                }
                Some(0)
            }
        }
    }
}

/// The LPI configuration table that a value of `GICR_PROPBASER` names: a byte for each LPI.
fn property_table(propbaser: u64) -> Span {
    let ids = 2u64.pow((GICR_PROPBASER::IDbits.read(propbaser) + 1).min(LPI_BITS) as u32);
    Span::new(GICR_PROPBASER::Physical_Address.address(propbaser), ids.saturating_sub(FIRST_LPI))
}
