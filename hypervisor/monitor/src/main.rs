//! The stage-2 monitor: the only code at EL2 once Linux runs.

#![no_std]
#![no_main]

use hk_monitor::stage_2;
use hk_platform::setup::Setup;

#[unsafe(no_mangle)]
extern "C" fn hk_boot(setup: &'static Setup) -> ! {
    stage_2::boot(setup)
}

#[unsafe(no_mangle)]
extern "C" fn hk_run(setup: &'static Setup, index: usize) -> ! {
    stage_2::run(setup, index)
}
