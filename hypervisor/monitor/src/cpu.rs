//! The real machine behind `hk_core`'s seam: one CPU, as its own run loop sees it.

use core::arch::asm;
use core::cell::RefCell;
use core::fmt;

use hk_abi::PAGE_BYTES;
use hk_abi::clock::Clock;
use hk_board::Span;
use hk_core::hardware::{DaemonCpu, Exit, Hardware, Invalidation, Registers};

use crate::interrupts::Relay;
use crate::sysreg::{barrier, read, set};
use crate::world::Parked;
use crate::{console, entry, guest};

pub struct Cpu {
    index: usize,
    clock: Clock,
    parked: RefCell<Parked>,
    /// Only when the monitor owns the deadline.
    relay: Option<RefCell<Relay>>,
}

impl Cpu {
    pub fn new(index: usize, clock: Clock, own_interrupts: Option<[u32; 2]>) -> Self {
        set!("cntvoff_el2", 0);
        let relay = own_interrupts.map(Relay::new).map(RefCell::new);
        Self { index, clock, parked: RefCell::new(Parked::new()), relay }
    }

    fn with_relay<T>(&self, action: impl FnOnce(&mut Relay) -> T) -> Option<T> {
        self.relay.as_ref().map(|relay| action(&mut relay.borrow_mut()))
    }
}

pub fn counter() -> u64 {
    // Or the reading could be taken before the flip that it is meant to time.
    barrier!("isb");
    read!("cntpct_el0")
}

pub fn firmware(mut x: [u64; 8]) -> [u64; 4] {
    // SAFETY: the SMCCC lets the firmware change only the registers that a C call may.
    unsafe {
        asm!(
            ".inst 0xd4000003", // smc #0, which the assembler takes only with EL3 enabled
            inout("x0") x[0], inout("x1") x[1], inout("x2") x[2], inout("x3") x[3],
            in("x4") x[4], in("x5") x[5], in("x6") x[6], in("x7") x[7],
            clobber_abi("C"),
        );
    }
    [x[0], x[1], x[2], x[3]]
}

impl Hardware for Cpu {
    fn cpu(&self) -> usize {
        self.index
    }

    fn now(&self) -> u64 {
        self.clock.nanos(counter())
    }

    fn print(&self, line: fmt::Arguments<'_>) {
        console::print(line);
    }

    fn firmware(&self, arguments: [u64; 8]) -> [u64; 4] {
        firmware(arguments)
    }

    fn cpu_entry(&self) -> u64 {
        entry::cpu_entry()
    }

    /// Runs only in a seal, and so under Linux's VMID.
    fn invalidate(&self, what: Invalidation<'_>) {
        // Or a table walk could load the old entry again after its invalidation.
        barrier!("dsb ishst");
        match what {
            Invalidation::Everything => barrier!("tlbi vmalls12e1is"),
            Invalidation::Pages { pages, pool_start, mapped_at } => {
                let each = || {
                    pages.iter().flat_map(|&Span { start, end }| (start..end).step_by(PAGE_BYTES))
                };
                each().for_each(|page| barrier!("tlbi ipas2e1is", page >> 12));
                // Or a combined entry could be rebuilt from a stage-2 entry that is still there.
                barrier!("dsb ish");
                let page_number =
                    |page: u64| ((mapped_at.0 + (page - pool_start)) >> 12) & ((1 << 44) - 1);
                each().for_each(|page| barrier!("tlbi vaale1is", page_number(page)));
            }
        }
        // Until this ends, another CPU may still be writing through the old entry.
        barrier!("dsb ish");
        // Or this CPU could go on with a translation that it had made already.
        barrier!("isb");
    }

    fn enter_daemon(&self, cpu: &DaemonCpu, space: u64, interruptible: bool) {
        self.parked.borrow_mut().enter_daemon(cpu, space, interruptible);
    }

    fn resume_daemon(&self, registers: &mut Registers) -> Exit {
        guest::run(registers)
    }

    fn leave_daemon(&self, cpu: &mut DaemonCpu) {
        self.parked.borrow().leave_daemon(cpu);
    }

    fn interrupt_pending(&self) -> bool {
        const IRQ_OR_FIQ: u64 = 0b11 << 6;
        read!("isr_el1") & IRQ_OR_FIQ != 0
    }

    fn wait_for_interrupt(&self) {
        if self.with_relay(|relay| relay.linux_has_interrupt()) != Some(true) {
            // Or a write that another CPU waits for could stay in this one while it sleeps.
            barrier!("dsb sy");
            barrier!("wfi");
        }
    }

    fn start_interrupts(&self) {
        self.with_relay(Relay::start);
    }

    fn relay_interrupt(&self) {
        self.with_relay(Relay::relay);
    }

    fn set_alarm(&self, nanos: u32) {
        // Rounded up, so that when it rings the clock says that the time has passed.
        set!("cnthp_cval_el2", counter() + self.clock.ticks(nanos) + 2);
        set!("cnthp_ctl_el2", 1);
        // Or the old alarm's line could still be up when its interrupt is ended, and ring again.
        barrier!("isb");
    }

    fn send_sgi(&self, value: u64) {
        // Or the other CPU could look for what Linux wrote before it is there.
        barrier!("dsb ishst");
        set!("icc_sgi1r_el1", value);
        // Or the write could wait in this CPU until something else synchronises it.
        barrier!("isb");
    }

    fn stop_interrupts(&self) {
        self.with_relay(Relay::stop);
    }
}
