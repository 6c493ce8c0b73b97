//! Interrupts while the monitor owns the deadline: all come to EL2, and Linux's go on to it through
//! the GIC's list registers.
//!
//! A PPI or SPI stays active in the GIC until Linux ends it through its list register's `HW` link,
//! so it cannot come again meanwhile. An SGI or LPI has no such link and can come again at any time.

use core::ops::Range;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use aarch64_cpu::asm::barrier::{SY, dsb, isb};
use hk_platform::gic::FIRST_LPI;
use spin::mutex::SpinMutex;

use crate::el2::TAKE_INTERRUPTS;
use crate::waiting::{IDS, Waiting};
use hk_platform::bare::registers::ICH_LR0_EL2::{Group, HW, Priority, State, pINTID, vINTID};
use hk_platform::bare::registers::*;

const SGIS: Range<u64> = 0..16;
const PPIS: Range<u64> = 16..32;
/// The special ids, which mean that no interrupt was pending.
const SPURIOUS: Range<u64> = 1020..1024;
const EXTENDED_PPIS: Range<u64> = 1056..1120;

/// The monitor uses no more list registers than every known GIC has.
const MAX_LISTS: u64 = 4;

/// The SPIs and LPIs that a CPU took, and went off without handling. The GIC will not raise them
/// again, so the next CPU to take any interrupt adopts them.
static ORPHANS: SpinMutex<Waiting> = SpinMutex::new(Waiting::new());
static HAS_ORPHANS: AtomicBool = AtomicBool::new(false);

/// One CPU's virtual GIC interface, and the interrupts that wait for a list register.
pub struct VirtualGic {
    /// The timer's interrupt id and the maintenance interrupt's.
    own: [u32; 2],
    /// How many list registers are used.
    lists: u64,
    /// Whether firmware keeps the more urgent half of all priorities. This CPU then reads the
    /// others shifted left by one bit, whereas Linux's virtual interface shows them as they are.
    priorities_are_shifted: bool,
    waiting: Waiting,
}

impl VirtualGic {
    pub fn new(own: [u32; 2]) -> Self {
        Self { own, lists: 0, priorities_are_shifted: false, waiting: Waiting::new() }
    }

    pub fn start(&mut self) {
        self.lists = (ICH_VTR_EL2.read(ICH_VTR_EL2::ListRegs) + 1).min(MAX_LISTS);
        (0..self.lists).for_each(|index| set_list(index, 0));
        ICH_AP0R0_EL2.set(0);
        ICH_AP1R0_EL2.set(0);
        ICH_VMCR_EL2.set(0);
        ICH_HCR_EL2.write(ICH_HCR_EL2::En::SET);
        // The lowest implemented bit of a priority is lost if the GIC shifts what is written.
        ICC_PMR_EL1.set(0x80 >> ICC_CTLR_EL1.read(ICC_CTLR_EL1::PRIbits));
        self.priorities_are_shifted = !ICC_PMR_EL1.is_set(ICC_PMR_EL1::Priority);
        ICC_PMR_EL1.write(ICC_PMR_EL1::Priority::SET);
        // An end of interrupt only drops the running priority, which has all the bits it can have.
        ICC_CTLR_EL1.write(ICC_CTLR_EL1::EOImode::SET);
        ICC_BPR1_EL1.set(0);
        ICC_IGRPEN1_EL1.write(ICC_IGRPEN1_EL1::Enable::SET);
        HCR_EL2.set(HCR_EL2::TWI::SET.modify(HCR_EL2.get() | TAKE_INTERRUPTS));
    }

    /// Stops forwarding, before the CPU goes off. Ends the interrupts that only this CPU could
    /// handle, and leaves the rest to the others.
    pub fn stop(&mut self) {
        CNTHP_CTL_EL2.set(0);
        ICC_IGRPEN1_EL1.set(0);
        ICH_HCR_EL2.set(0);
        for index in 0..self.lists {
            let entry = list(index);
            set_list(index, 0);
            if State::Pending.matches_all(entry) || State::PendingAndActive.matches_all(entry) {
                self.waiting.insert(vINTID.read(entry), Priority.read(entry));
            } else if (State::Active + HW::SET).matches_all(entry) {
                ICC_DIR_EL1.set(vINTID.read(entry));
            }
        }
        for id in SGIS.chain(PPIS).chain(EXTENDED_PPIS) {
            if self.waiting.remove(id) && is_linked(id) {
                ICC_DIR_EL1.set(id);
            }
        }
        if self.waiting.peek().is_some() {
            let mut orphans = ORPHANS.lock();
            orphans.take_all(&mut self.waiting);
            HAS_ORPHANS.store(true, Relaxed);
        }
    }

    /// Acknowledges one interrupt, and forwards it unless it is the monitor's. The work is bounded,
    /// so the caller looks at its timer often enough.
    pub fn forward(&mut self) {
        let id = ICC_IAR1_EL1.read(ICC_IAR1_EL1::INTID);
        // The acknowledgement must reach the redistributor before the end of the interrupt does.
        dsb(SY);
        if HAS_ORPHANS.load(Relaxed) {
            let mut orphans = ORPHANS.lock();
            self.waiting.take_all(&mut orphans);
            HAS_ORPHANS.store(false, Relaxed);
        }
        // Those that have waited go first, so that a storm of new ones cannot starve them.
        let mut is_full = self.refill();
        let (is_real, is_own) = (!SPURIOUS.contains(&id), self.own.contains(&(id as u32)));
        if is_real && !is_own && id < IDS {
            let priority = self.running_priority();
            if !self.offer(id, priority) {
                self.displace_or_wait(id, priority);
                is_full = true;
            }
        }
        // The maintenance interrupt comes when at most one list register is in use. With only one
        // it would never stop, so there the timer's ticks do the refilling.
        let underflow = ICH_HCR_EL2::UIE.val((is_full && self.lists > 1).into());
        ICH_HCR_EL2.write(ICH_HCR_EL2::En::SET + underflow);
        // The maintenance interrupt's line must fall before it is ended, or it would come again.
        isb(SY);
        if is_real {
            // The priority drops at once, so nothing that Linux leaves unfinished masks the timer.
            ICC_EOIR1_EL1.set(id);
            if is_own || SGIS.contains(&id) {
                // The priority must have dropped before the interrupt is deactivated.
                isb(SY);
                ICC_DIR_EL1.set(id);
            }
        }
    }

    /// The priority that Linux gave the interrupt just taken, by which it tells a pseudo-NMI.
    fn running_priority(&self) -> u64 {
        let priority = ICC_RPR_EL1.read(ICC_RPR_EL1::Priority);
        if self.priorities_are_shifted { 0x80 + priority / 2 } else { priority }
    }

    /// Moves waiting interrupts into free list registers, and returns whether any are left.
    fn refill(&mut self) -> bool {
        while let Some(id) = self.waiting.peek() {
            if !self.offer(id, self.waiting.priority) {
                return true;
            }
            self.waiting.remove(id);
        }
        false
    }

    /// Makes `id` pending for Linux, unless that needs a list register and none is free.
    fn offer(&self, id: u64, priority: u64) -> bool {
        let mut free = None;
        for index in 0..self.lists {
            let entry = list(index);
            if State::Invalid.matches_all(entry) {
                free = free.or(Some(index));
            } else if vINTID.read(entry) == id {
                // No id may be listed twice, and a linked one may not be both pending and active.
                // It comes again only if Linux has cleared its active state in the distributor.
                if !is_linked(id) && State::Active.matches_all(entry) {
                    set_list(index, State::PendingAndActive.modify(entry));
                }
                return true;
            }
        }
        free.map(|index| set_list(index, pending(id, priority))).is_some()
    }

    /// Puts `id` in place of a less urgent interrupt, which then waits; or else makes `id` wait. A
    /// pseudo-NMI must reach a Linux that has masked every listed interrupt.
    fn displace_or_wait(&mut self, id: u64, priority: u64) {
        for index in 0..self.lists {
            let entry = list(index);
            if State::Pending.matches_all(entry) && Priority.read(entry) > priority {
                set_list(index, pending(id, priority));
                return self.waiting.insert(vINTID.read(entry), Priority.read(entry));
            }
        }
        self.waiting.insert(id, priority);
    }

    pub fn holds_interrupts(&mut self) -> bool {
        self.waiting.peek().is_some()
            || (0..self.lists).any(|index| !State::Invalid.matches_all(list(index)))
    }

    /// Whether a virtual interrupt is pending. A WFI at EL2 would not wake for one.
    pub fn linux_has_interrupt(&self) -> bool {
        (0..self.lists).any(|index| State::Pending.matches_all(list(index)))
    }
}

/// Whether Linux's end of this interrupt must deactivate the physical one.
fn is_linked(id: u64) -> bool {
    (SGIS.end..FIRST_LPI).contains(&id)
}

fn pending(id: u64, priority: u64) -> u64 {
    let entry = State::Pending + Group::SET + Priority.val(priority) + vINTID.val(id);
    if is_linked(id) { entry + HW::SET + pINTID.val(id) } else { entry }.value
}

fn list(index: u64) -> u64 {
    match index {
        0 => ICH_LR0_EL2.get(),
        1 => ICH_LR1_EL2.get(),
        2 => ICH_LR2_EL2.get(),
        _ => ICH_LR3_EL2.get(),
    }
}

fn set_list(index: u64, entry: u64) {
    match index {
        0 => ICH_LR0_EL2.set(entry),
        1 => ICH_LR1_EL2.set(entry),
        2 => ICH_LR2_EL2.set(entry),
        _ => ICH_LR3_EL2.set(entry),
    }
}
