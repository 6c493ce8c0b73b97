//! Implements `hk_core`'s `Hardware` for one real CPU.

use core::arch::asm;
use core::cell::RefCell;
use core::marker::PhantomData;
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::compiler_fence;

use aarch64_cpu::asm::barrier::{ISH, ISHST, SY, dsb, isb};
use aarch64_cpu::asm::{sev, wfe, wfi};
use hk_abi::PAGE_BYTES;
use hk_abi::clock::Clock;
use hk_core::Protect;
use hk_core::hardware::{DaemonCpu, Exit, Hardware, Invalidation, Ipa, Registers, Va};
use hk_platform::Span;
use hk_platform::bare::{Bare, counter};

use crate::interrupts::VirtualGic;
use crate::world::SavedLinux;
use crate::{el2, guest, tlbi};
use hk_platform::bare::registers::*;

unsafe extern "C" {
    fn hk_cpu_entry(index: usize) -> !;
    fn hk_spin_table_entry();
}

/// One CPU, as its run loop sees it. The large parts are borrowed, because moving them would leave
/// copies on its small stack.
pub struct Cpu<'a, P> {
    index: usize,
    clock: Clock,
    saved_linux: &'a RefCell<SavedLinux>,
    /// Present only when the monitor owns the deadline.
    virtual_gic: Option<&'a RefCell<VirtualGic>>,
    protect: PhantomData<P>,
}

impl<'a, P> Cpu<'a, P> {
    pub fn new(
        index: usize,
        clock: Clock,
        saved_linux: &'a RefCell<SavedLinux>,
        virtual_gic: Option<&'a RefCell<VirtualGic>>,
    ) -> Self {
        CNTVOFF_EL2.set(0);
        Self { index, clock, saved_linux, virtual_gic, protect: PhantomData }
    }

    pub fn allow_trace(&self) {
        self.saved_linux.borrow_mut().observers.allow_trace();
    }

    fn with_virtual_gic<T>(&self, action: impl FnOnce(&mut VirtualGic) -> T) -> Option<T> {
        self.virtual_gic.map(|virtual_gic| action(&mut virtual_gic.borrow_mut()))
    }
}

impl<P> Bare for Cpu<'_, P> {
    fn clock(&self) -> Clock {
        self.clock
    }
}

impl<P: Protect> Hardware for Cpu<'_, P> {
    type Protect = P;

    fn cpu(&self) -> usize {
        self.index
    }

    fn cpu_entry(&self) -> u64 {
        hk_cpu_entry as *const () as u64
    }

    /// Runs only in an exit of Linux's, and so under Linux's VMID.
    fn invalidate(&self, what: Invalidation<'_>) {
        // The new entries must be visible first, or a table walk could load an old one again.
        dsb(ISHST);
        match what {
            Invalidation::Everything => tlbi!("vmalls12e1is"),
            Invalidation::Pages { pages, pool_start, mapped_at } => {
                let each = || {
                    pages.iter().flat_map(|&Span { start, end }| (start..end).step_by(PAGE_BYTES))
                };
                each().for_each(|page| tlbi!("ipas2e1is", page));
                // Stage 2's entries must go first, or a CPU could rebuild a combined one from them.
                dsb(ISH);
                each().for_each(|page| tlbi!("vaale1is", mapped_at.0 + (page - pool_start)));
            }
        }
        // Until this ends, another CPU may still be writing through the old entry.
        dsb(ISH);
        // On many cores that DSB can end while such a write is still under way (CVE-2025-10263,
        // and errata 1286807, 2441007 and 2441009). Any second broadcast TLBI and DSB waits for it.
        // It is sent on every core, because the list of those affected keeps growing.
        tlbi!("vale2is", 0);
        dsb(ISH);
        // This CPU's later instructions must not use a translation that it made earlier.
        isb(SY);
    }

    fn translate(&self, Va(address): Va) -> Option<Ipa> {
        let linuxs_result = PAR_EL1.get();
        PAR_EL1.write(PAR_EL1::F::SET);
        // SAFETY: it changes only that register. Linux may have put a table where the bus answers
        // with an error, so `x17` marks the instruction as one that `hk_own_exception` skips.
        unsafe {
            asm!("adr x17, 2f", "2: at s1e1r, {}", in(reg) address, out("x16") _, out("x17") _, options(nostack));
        }
        // The result is there only after this.
        isb(SY);
        let result = PAR_EL1.extract();
        PAR_EL1.set(linuxs_result);
        let page = PAGE_BYTES as u64;
        (!result.is_set(PAR_EL1::F)).then(|| Ipa(result.read(PAR_EL1::PA) * page + address % page))
    }

    fn enter_daemon(&self, cpu: &DaemonCpu, space: u64, interruptible: bool) {
        self.saved_linux.borrow_mut().enter_daemon(cpu, space, interruptible);
    }

    fn resume_daemon(&self, registers: &mut Registers) -> Exit {
        guest::run(registers)
    }

    fn leave_daemon(&self, cpu: &mut DaemonCpu) {
        self.saved_linux.borrow().leave_daemon(cpu);
    }

    fn interrupt_pending(&self) -> bool {
        ISR_EL1.any_matching_bits_set(ISR_EL1::I::SET + ISR_EL1::F::SET)
    }

    fn wait_for_interrupt(&self) {
        if !self
            .with_virtual_gic(|virtual_gic| virtual_gic.linux_has_interrupt())
            .unwrap_or_else(el2::gic_is_off)
        {
            // A write that another CPU waits for must leave this one before it sleeps.
            dsb(SY);
            wfi();
            // The compiler must not read memory before the sleep and use the value after it.
            compiler_fence(SeqCst);
        }
    }

    fn spin_table_entry(&self) -> u64 {
        hk_spin_table_entry as *const () as u64
    }

    fn restart_cpu(&self) -> ! {
        // SAFETY: nothing on this CPU's stack is shared, or has anything to release.
        unsafe { hk_cpu_entry(self.index) }
    }

    fn send_event(&self) {
        // What the event announces must be visible first.
        dsb(SY);
        sev();
    }

    fn wait_for_event(&self) {
        wfe();
    }

    fn start_interrupts(&self) {
        self.with_virtual_gic(VirtualGic::start);
    }

    fn forward_interrupt(&self) {
        self.with_virtual_gic(VirtualGic::forward);
    }

    fn holds_interrupts(&self) -> bool {
        self.with_virtual_gic(VirtualGic::holds_interrupts) == Some(true)
    }

    fn set_alarm(&self, nanos: u32) {
        // Rounded up, so that when it rings the clock says that the time has passed.
        CNTHP_CVAL_EL2.set(counter() + self.clock.ticks(nanos) + 2);
        CNTHP_CTL_EL2.write(CNTHP_CTL_EL2::ENABLE::SET);
        // The old alarm's line must fall before its interrupt is ended, or it would ring again.
        isb(SY);
    }

    fn send_sgi(&self, value: u64) {
        // Linux's writes must be visible before the interrupt makes another CPU look for them.
        dsb(ISHST);
        ICC_SGI1R_EL1.set(value);
        // Without this, the CPU could hold the interrupt back until its next synchronisation.
        isb(SY);
    }

    fn stop_interrupts(&self) {
        self.with_virtual_gic(VirtualGic::stop);
    }
}
