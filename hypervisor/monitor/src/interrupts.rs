//! Interrupts while the monitor owns the deadline: all come to EL2, and Linux's go on to it through
//! the GIC's list registers.

use core::ops::Range;

use crate::el2::hcr;
use crate::sysreg::{barrier, read, set};

const SGIS: u64 = 16;
/// Such an id means that there was nothing to take.
const SPURIOUS: Range<u64> = 1020..1024;

/// Every GIC has at least one list register, and those in use have four or more.
const MAX_LISTS: u64 = 4;
const PENDING: u64 = 1 << 62;
const STATE: u64 = 0b11 << 62;
/// Linux's end of interrupt ends the physical one too.
const HARDWARE: u64 = 1 << 61;
const GROUP_1: u64 = 1 << 60;
/// The one that Linux gives all of its interrupts.
const PRIORITY: u64 = 0xc0 << 48;

const INTERFACE_ON: u64 = 1;
/// Interrupt the monitor when at most one list register is in use.
const WHEN_LOW: u64 = 1 << 1;

pub struct Relay {
    /// The timer's interrupt id and the maintenance interrupt's.
    own: [u32; 2],
    /// A bit for each interrupt that is taken and has no list register yet.
    waiting: [u64; 16],
}

impl Relay {
    pub fn new(own: [u32; 2]) -> Self {
        Self { own, waiting: [0; 16] }
    }

    pub fn start(&mut self) {
        const END_ONLY_DROPS_PRIORITY: u64 = 1 << 1;
        lists().for_each(|index| set_list(index, 0));
        set!("ich_ap0r0_el2", 0);
        set!("ich_ap1r0_el2", 0);
        set!("ich_vmcr_el2", 0);
        set!("ich_hcr_el2", INTERFACE_ON);
        set!("icc_pmr_el1", 0xff);
        set!("icc_ctlr_el1", END_ONLY_DROPS_PRIORITY);
        set!("icc_igrpen1_el1", 1);
        set!("hcr_el2", read!("hcr_el2") | hcr::TAKE_INTERRUPTS | hcr::TRAP_WFI);
    }

    /// Ends what Linux never will, so that another CPU can get those interrupts.
    pub fn stop(&mut self) {
        set!("cnthp_ctl_el2", 0);
        set!("icc_igrpen1_el1", 0);
        set!("ich_hcr_el2", 0);
        let listed = lists().map(list).filter(|entry| entry & STATE != 0).map(id_of);
        let waiting = core::iter::from_fn(|| self.take_waiting());
        listed.chain(waiting).filter(|&id| id >= SGIS).for_each(|id| set!("icc_dir_el1", id));
    }

    pub fn relay(&mut self) {
        let id = read!("icc_iar1_el1");
        // Or the acknowledgement may not have reached the redistributor before the end does.
        barrier!("dsb sy");
        let (is_real, is_own) = (!SPURIOUS.contains(&id), self.own.contains(&(id as u32)));
        // An id of the extended ranges is not handed on. It stays active, and so comes only once.
        if let Some(word) = self.waiting.get_mut(id as usize / 64).filter(|_| is_real && !is_own) {
            *word |= 1 << (id % 64);
        }
        self.fill_lists();
        if is_real {
            // The priority drops at once, so nothing that Linux leaves unfinished masks the timer.
            set!("icc_eoir1_el1", id);
            if is_own || id < SGIS {
                // Or the deactivation could overtake the drop.
                barrier!("isb");
                set!("icc_dir_el1", id);
            }
        }
    }

    fn fill_lists(&mut self) {
        let mut control = INTERFACE_ON;
        while let Some(id) = self.take_waiting() {
            let same = lists().find(|&index| list(index) & STATE != 0 && id_of(list(index)) == id);
            let free = || lists().find(|&index| list(index) & STATE == 0);
            if let Some(index) = same {
                // Only an SGI comes again before Linux has ended it, unless Linux meddles.
                set_list(index, list(index) | if id < SGIS { PENDING } else { 0 });
            } else if let Some(index) = free() {
                let link = if id < SGIS { 0 } else { HARDWARE | id << 32 };
                set_list(index, PENDING | GROUP_1 | PRIORITY | link | id);
            } else {
                self.waiting[id as usize / 64] |= 1 << (id % 64);
                control |= WHEN_LOW;
                break;
            }
        }
        set!("ich_hcr_el2", control);
        // Or the maintenance interrupt could still be up when it is ended, and come again.
        barrier!("isb");
    }

    fn take_waiting(&mut self) -> Option<u64> {
        let (index, word) = self.waiting.iter_mut().enumerate().find(|(_, word)| **word != 0)?;
        let bit = word.trailing_zeros();
        *word &= *word - 1;
        Some(64 * index as u64 + u64::from(bit))
    }

    /// A wait at EL2 does not end for a virtual interrupt.
    pub fn linux_has_interrupt(&self) -> bool {
        lists().any(|index| list(index) & STATE == PENDING)
    }
}

fn id_of(entry: u64) -> u64 {
    entry & 0x3ff
}

fn lists() -> Range<u64> {
    0..((read!("ich_vtr_el2") & 0x1f) + 1).min(MAX_LISTS)
}

fn list(index: u64) -> u64 {
    match index {
        0 => read!("ich_lr0_el2"),
        1 => read!("ich_lr1_el2"),
        2 => read!("ich_lr2_el2"),
        _ => read!("ich_lr3_el2"),
    }
}

fn set_list(index: u64, entry: u64) {
    match index {
        0 => set!("ich_lr0_el2", entry),
        1 => set!("ich_lr1_el2", entry),
        2 => set!("ich_lr2_el2", entry),
        _ => set!("ich_lr3_el2", entry),
    }
}
