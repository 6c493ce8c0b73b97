//! The monitor's code that touches the CPU: its entry, its vectors, and the switch between Linux
//! and the daemon. `hk_core` makes the decisions.
//!
//! The invariant: no register of the daemon's reaches Linux, and Linux resumes with all of its own.
//!
//! Two programs are built on this library. `main.rs` runs Linux at EL1 under stage 2. `realm/` runs
//! as the realm manager of Arm's CCA, and leaves EL2 to Linux. Each defines `hk_boot(setup)` for
//! the boot CPU, and `hk_run(setup, index)` for the others.

#![no_std]

pub mod cpu;
pub mod el2;
mod guest;
mod interrupts;
mod observers;
mod processor;
pub mod stage_2;
mod tlb;
mod waiting;
pub mod world;

use core::arch::global_asm;
use core::cell::RefCell;
use core::mem::offset_of;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use hk_core::{Dispatcher, Protect};
use hk_platform::bare::{self, console, heap};
use hk_platform::gic::affinity;
use hk_platform::setup::{STACK_BYTES, Setup};
use hk_platform::{Bus, Span};
use spin::Once;

use crate::cpu::Cpu;
use crate::world::SavedLinux;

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

/// Takes the console and the way to stop from `setup`. The boot CPU calls it first.
pub fn attach(setup: &'static Setup) {
    console::attach(setup.console);
    bare::ON_TRIAL.store(setup.on_trial != 0, Relaxed);
    if !setup.releases.0.is_empty() {
        bare::do_without_psci(setup.watchdog);
    }
    SETUP.store(&raw const *setup as u64, Relaxed);
    // A CPU reads it before its caches are on.
    setup.clock.clean_and_invalidate(Span::new(SETUP.as_ptr() as u64, 8));
}

/// Builds the monitor and opens the log. It is never inlined, so that its large frame is off the
/// stack before the run loop starts.
#[inline(never)]
pub fn start<P: Protect>(setup: &'static Setup) {
    let saved_linux = RefCell::new(SavedLinux::new());
    let cpu = Cpu::<P>::new(0, setup.clock, &saved_linux, None);
    // The daemon runs before Linux does.
    el2::configure(setup);
    // SAFETY: the layout has this room for nothing else.
    unsafe { heap::open(setup.layout.heap) };
    DISPATCHER.call_once(|| hk_core::start(&cpu, setup).unwrap_or_else(|error| bare::stop(error)));
    heap::close();
    DISPATCHER.wait().gather_cpus(&cpu).unwrap_or_else(|error| bare::stop(error));
}
