//! The CPU at EL2, for the stage-2 monitor and the realm's alike: the entry, the vectors and the
//! switch to the daemon. `hk_core` decides, and this crate touches the CPU.
//!
//! Each program defines `hk_boot(setup)` for the boot CPU, and `hk_run(setup, index)` for the others.

#![no_std]

pub mod cpu;
pub mod el2;
mod guest;
mod interrupts;
mod observers;
mod processor;
pub mod stage_2;
mod waiting;
pub mod world;

use core::arch::global_asm;
use core::cell::RefCell;
use core::mem::offset_of;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use hk_core::{Dispatcher, Protect};
use hk_platform::bare::{self, console, heap, registers};
use hk_platform::gic::affinity;
use hk_platform::setup::{STACK_BYTES, Setup};
use hk_platform::{Bus, Span};
use spin::Once;

use crate::cpu::Cpu;
use crate::world::Parked;

/// The address of the [`Setup`], for a CPU that the firmware starts or resumes.
static SETUP: AtomicU64 = AtomicU64::new(0);
pub static DISPATCHER: Once<Dispatcher> = Once::new();

global_asm!(
    include_str!("entry.S"),
    own_space = const offset_of!(Setup, own_space),
    stacks = const offset_of!(Setup, layout.stacks.start),
    cpus = const offset_of!(Setup, cpus),
    affinity = const affinity(u64::MAX),
    stack_bytes = const STACK_BYTES,
    setup = sym SETUP,
);

/// The boot CPU's first steps, after which it can print and stop.
pub fn attach(setup: &'static Setup) {
    console::attach(setup.console);
    bare::ON_TRIAL.store(setup.on_trial != 0, Relaxed);
    if !setup.releases.0.is_empty() {
        bare::do_without_psci(setup.watchdog);
    }
    SETUP.store(&raw const *setup as u64, Relaxed);
    // A CPU reads it before its caches are on.
    setup.clock.synchronise(Span::new(SETUP.as_ptr() as u64, 8));
}

/// Opens the log. Never inlined, so that its large frame is off the stack before the run loop starts.
#[inline(never)]
pub fn start<P: Protect>(setup: &'static Setup) {
    let parked = RefCell::new(Parked::new());
    let cpu = Cpu::<P>::new(0, setup.clock, &parked, None);
    // The daemon runs before Linux does.
    el2::configure(setup);
    // SAFETY: the layout has this room for nothing else.
    unsafe { heap::open(setup.layout.heap) };
    DISPATCHER.call_once(|| hk_core::start(&cpu, setup).unwrap_or_else(|error| bare::stop(error)));
    heap::close();
    DISPATCHER.wait().gather_cpus(&cpu).unwrap_or_else(|error| bare::stop(error));
}
