//! Runs Linux at EL1, in its stage 2.

use core::cell::RefCell;

use hk_core::Stage2;
use hk_core::hardware::Exit;
use hk_platform::bare;
use hk_platform::setup::Setup;

use crate::cpu::Cpu;
use crate::interrupts::VirtualGic;
use crate::world::SavedLinux;
use crate::{DISPATCHER, el2, guest, observers};
use hk_platform::bare::registers::{CNTPCT_EL0, Readable, VBAR_EL1};

/// Runs Linux on this CPU for ever, and gives each exit to the dispatcher.
pub fn run(setup: &'static Setup, index: usize) -> ! {
    let dispatcher = DISPATCHER.wait();
    let saved_linux = RefCell::new(SavedLinux::new());
    let virtual_gic = RefCell::new(VirtualGic::new(setup.gic.own_interrupts));
    let owns_deadline = setup.gic.own_interrupts != [0; 2];
    let cpu =
        Cpu::<Stage2>::new(index, setup.clock, &saved_linux, owns_deadline.then_some(&virtual_gic));
    el2::configure(setup);
    let Some(mut linux) = dispatcher.start_cpu(&cpu) else { bare::park() };
    loop {
        // Most CPUs cannot trap a write to the vector base, and with KPTI each system call makes two.
        let (vectors, entered) = (VBAR_EL1.get(), CNTPCT_EL0.get());
        let exit = guest::run(&mut linux);
        if VBAR_EL1.get() != vectors {
            let values = [vectors, VBAR_EL1.get()];
            dispatcher.vectors_moved(&cpu, &linux, values, setup.clock.nanos(entered));
        }
        if matches!(exit, Exit::Trap { syndrome, .. } if observers::is_trace_trap(syndrome)) {
            cpu.allow_trace();
        } else if let Err(fault) = dispatcher.handle(&cpu, &mut linux, exit) {
            guest::inject(&mut linux, fault);
        }
    }
}

pub fn boot(setup: &'static Setup) -> ! {
    crate::attach(setup);
    crate::start::<Stage2>(setup);
    run(setup, 0)
}
