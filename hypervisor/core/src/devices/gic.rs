//! The GICv3's filter.
//!
//! A redistributor writes to memory at addresses that its first frame is given, so that frame is
//! always filtered. When the monitor owns the deadline, so is everything that could silence its
//! timer: the distributor's control register, and each CPU's private interrupts.

use alloc::vec::Vec;

use hk_board::Span;

use super::await_register;
use crate::PAGE;
use crate::exit::DeviceAccess;
use crate::hardware::Hardware;
use crate::log::Violation;

const FRAME: u64 = 0x1_0000;

const CONTROL: u64 = 0x0000;
const IMPLEMENTER: u64 = 0x0004;
const TYPE: u64 = 0x0008;
const TYPE_HIGH: u64 = 0x000c;
const WAKER: u64 = 0x0014;
const PROPERTY_TABLE: u64 = 0x0070;
const PENDING_TABLE_END: u64 = 0x0080;
const IDENTIFICATION: u64 = 0xffe8;

const GROUP: u64 = 0x080;
const SET_ENABLE: u64 = 0x100;
/// From `SET_ENABLE` to here, a written one acts and a zero does nothing.
const PRIORITIES: u64 = 0x400;
const PRIORITIES_END: u64 = 0x420;
const SGI_CONFIG: u64 = 0xc00;
const PPI_CONFIG: u64 = 0xc04;

/// LPIs, direct LPIs, and the GICv4.1 registers that Linux would clear in a frame that it lacks.
const HAS_LPIS: u64 = 1 | 1 << 3 | 1 << 7;
const HAS_VIRTUAL_FRAMES: u64 = 1 << 1;
const IS_LAST: u64 = 1 << 4;
const ENABLE_LPIS: u64 = 1;
const SLEEP: u64 = 1 << 1;
const ASLEEP: u64 = 1 << 2;
/// Affinity routing and group 1, in both the one-state and the non-secure view.
const DISTRIBUTOR_ON: u64 = 1 << 4 | 1 << 1;
const SINGLE_SECURITY_STATE: u64 = 1 << 6;
const WRITE_PENDING: u64 = 1 << 31;

pub struct GicFilter {
    distributor: Span,
    /// The first frame of each.
    redistributors: Vec<u64>,
    /// A bit for each private interrupt that is the monitor's; none unless it owns the deadline.
    own: u64,
}

impl GicFilter {
    pub fn new(hw: &impl Hardware, distributor: Span, regions: &[Span], own: &[u32]) -> Self {
        let mut redistributors = Vec::new();
        for region in regions {
            let mut frame = region.start;
            while region.contains(frame) {
                redistributors.push(frame);
                let kind = hw.load(frame + TYPE, 8);
                if kind & IS_LAST != 0 {
                    break;
                }
                frame += if kind & HAS_VIRTUAL_FRAMES != 0 { 4 * FRAME } else { 2 * FRAME };
            }
        }
        let filter = Self { distributor, redistributors, own: own.iter().map(|id| 1 << id).sum() };
        if !own.is_empty() {
            filter.enable_distributor(hw);
        }
        filter
    }

    fn enable_distributor(&self, hw: &impl Hardware) {
        let control = self.distributor.start + CONTROL;
        let kept = hw.load(control, 4) & SINGLE_SECURITY_STATE;
        // Affinity routing may change only while the groups are off.
        for value in [kept, kept | DISTRIBUTOR_ON] {
            hw.store(control, 4, value);
            await_register(hw, control, |control| control & WRITE_PENDING == 0);
        }
    }

    /// Wakes this CPU's redistributor, which Linux may then not put to sleep, and enables the
    /// monitor's interrupts. Firmware disables them each time that it starts a CPU.
    pub fn wake(&self, hw: &impl Hardware, affinity: u64) {
        let packed = (affinity >> 32) << 24 | affinity & 0xff_ffff;
        for frame in
            self.redistributors.iter().filter(|&frame| hw.load(frame + TYPE_HIGH, 4) == packed)
        {
            hw.store(frame + WAKER, 4, hw.load(frame + WAKER, 4) & !SLEEP);
            await_register(hw, frame + WAKER, |waker| waker & ASLEEP == 0);
            let private = frame + FRAME;
            hw.store(private + GROUP, 4, u32::MAX.into());
            for id in (0..32).filter(|id| self.own >> id & 1 != 0) {
                hw.store(private + PRIORITIES + id, 1, 0);
            }
            hw.store(private + SET_ENABLE, 4, self.own);
        }
    }

    /// The parts that Linux may have as they are.
    pub fn unfiltered(&self) -> Vec<Span> {
        if self.own != 0 {
            return alloc::vec![Span { start: self.distributor.start + PAGE, ..self.distributor }];
        }
        let private = self.redistributors.iter().map(|frame| Span::new(frame + FRAME, FRAME));
        private.chain([self.distributor]).collect()
    }

    /// `None` if the address is not the GIC's, or no driver would make the access.
    pub fn access(
        &self,
        hw: &impl Hardware,
        access: DeviceAccess,
    ) -> Option<Result<u64, Violation>> {
        let address = access.address.0;
        if let Some(offset) = Span::new(self.distributor.start, PAGE).offset_of(address) {
            let is_priority_byte = access.width == 1 && (PRIORITIES..0x800).contains(&offset);
            return (access.width == 4 || is_priority_byte).then(|| match access.value {
                // Linux turns the distributor off and on at boot. It stays on.
                Some(_) if offset == CONTROL => Ok(0),
                _ => Ok(pass(hw, access)),
            });
        }
        let offset = self
            .redistributors
            .iter()
            .find_map(|&frame| Span::new(frame, 2 * FRAME).offset_of(address))?;
        match offset.checked_sub(FRAME) {
            None => self.control_frame(hw, access, offset),
            Some(offset) => self.private_frame(hw, access, offset).map(Ok),
        }
    }

    fn control_frame(
        &self,
        hw: &impl Hardware,
        access: DeviceAccess,
        offset: u64,
    ) -> Option<Result<u64, Violation>> {
        let refused = Err(Violation::Gic { address: access.address });
        Some(match (offset, access.width, access.value) {
            (_, ..4, _) => return None,
            (TYPE, _, None) => Ok(pass(hw, access) & !HAS_LPIS),
            (CONTROL | IMPLEMENTER | TYPE_HIGH | WAKER | IDENTIFICATION, 4, None) => {
                Ok(pass(hw, access))
            }
            (_, _, None) => Ok(0),
            (WAKER, 4, Some(_)) if self.own == 0 => Ok(pass(hw, access)),
            (WAKER, 4, Some(value)) if value & SLEEP == 0 => Ok(0),
            (CONTROL, 4, Some(value)) if value & ENABLE_LPIS == 0 => Ok(0),
            (PROPERTY_TABLE..PENDING_TABLE_END, _, Some(0)) => Ok(0),
            _ => refused,
        })
    }

    /// Linux resets all private interrupts at once, so leaving the monitor's out is no violation.
    fn private_frame(&self, hw: &impl Hardware, access: DeviceAccess, offset: u64) -> Option<u64> {
        let is_priority = (PRIORITIES..PRIORITIES_END).contains(&offset);
        if access.width != 4 && !(is_priority && access.width == 1) {
            return None;
        }
        let Some(value) = access.value else {
            return Some(if offset < PAGE { pass(hw, access) } else { 0 });
        };
        // The bits of the register that belong to the monitor's interrupts, at `bits` each.
        let own_fields = |first: u64, bits: u64| -> u64 {
            let own = (0..32 / bits).filter(|index| self.own >> (first + index) & 1 != 0);
            own.map(|index| ((1 << bits) - 1) << (index * bits)).sum()
        };
        let keeping = |mask: u64| value & !mask | hw.load(access.address.0, access.width) & mask;
        let value = match offset {
            SET_ENABLE..PRIORITIES if offset.is_multiple_of(0x80) => value & !self.own,
            PRIORITIES..PRIORITIES_END => keeping(own_fields(offset - PRIORITIES, 8)),
            SGI_CONFIG => value,
            PPI_CONFIG => keeping(own_fields(16, 2)),
            _ => return Some(0),
        };
        Some(pass(hw, DeviceAccess { value: Some(value), ..access }))
    }
}

fn pass(hw: &impl Hardware, access: DeviceAccess) -> u64 {
    match access.value {
        Some(value) => {
            hw.store(access.address.0, access.width, value);
            0
        }
        None => hw.load(access.address.0, access.width),
    }
}
