//! The monitor as the realm manager. It runs at the realm world's EL2, and the daemon at its EL1.
//!
//! Linux has the normal world's EL2, so nothing that it does traps here. The monitor runs only when
//! the firmware forwards a call: one of the module's, or one that turns a CPU or the machine on or off.

#![no_std]
#![no_main]

mod firmware;
mod granules;

use core::cell::RefCell;

use hk_core::hardware::Registers;
use hk_monitor::cpu::Cpu;
use hk_monitor::world::SavedLinux;
use hk_monitor::{DISPATCHER, el2};
use hk_platform::psci::{FUNCTION_ID, NOT_SUPPORTED, REALM_CONDUIT};
use hk_platform::setup::Setup;
use hk_platform::{PAGE, bare};

use crate::firmware::{RMI_VERSION, RMM_BOOT_COMPLETE, RMM_GTSI_DELEGATE, RMM_RMI_REQ_COMPLETE};
use crate::granules::Granules;

/// The loader's call that started the monitor is still open, and its answer lets Linux start.
#[unsafe(no_mangle)]
extern "C" fn hk_boot(setup: &'static Setup) -> ! {
    hk_monitor::attach(setup);
    for span in setup.granules {
        for page in (span.start..span.end).step_by(PAGE as usize) {
            granules::transition(&setup.clock, RMM_GTSI_DELEGATE, page);
        }
    }
    hk_monitor::start::<Granules>(setup);
    serve(setup, 0, RMM_RMI_REQ_COMPLETE)
}

/// The firmware brings each CPU here as it turns on, before Linux gets it.
#[unsafe(no_mangle)]
extern "C" fn hk_run(setup: &'static Setup, index: usize) -> ! {
    serve(setup, index, RMM_BOOT_COMPLETE)
}

/// Serves this CPU's calls for ever. `ready` is the call that tells the firmware that it takes
/// them.
fn serve(setup: &'static Setup, index: usize, ready: u32) -> ! {
    let dispatcher = DISPATCHER.wait();
    let saved_linux = RefCell::new(SavedLinux::new());
    let cpu = Cpu::<Granules>::new(index, setup.clock, &saved_linux, None);
    el2::configure(setup);
    // This only counts the CPU as awake. It is the firmware that enters Linux.
    let Some(_) = dispatcher.start_cpu(&cpu) else { bare::park() };
    let (mut answer, mut linux) = (ready, Registers::default());
    loop {
        firmware::next_call(answer, &mut linux);
        match FUNCTION_ID::SVE_HINT::CLEAR.modify(linux.x[0] as u32) {
            REALM_CONDUIT => {
                linux.x[0] = linux.x[7];
                dispatcher.hypercalls.serve(&cpu, &mut linux);
            }
            // An honest KVM asks whether it can make realms, and takes no for an answer.
            RMI_VERSION => linux.x[0] = NOT_SUPPORTED as u64,
            _ => dispatcher.power.serve(&cpu, &mut linux),
        }
        answer = RMM_RMI_REQ_COMPLETE;
    }
}
