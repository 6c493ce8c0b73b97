//! The monitor: the only code at EL2 once Linux runs. `hk_core` decides, and this crate touches the
//! CPU.

#![no_std]
#![no_main]

mod cpu;
mod el2;
mod guest;
mod interrupts;
mod observers;
mod processor;
mod waiting;
mod world;

use core::arch::global_asm;
use core::cell::RefCell;
use core::mem::offset_of;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use hk_core::Dispatcher;
use hk_core::hardware::Exit;
use hk_platform::bare::{self, console, heap, registers};
use hk_platform::gic::affinity;
use hk_platform::setup::{STACK_BYTES, Setup};
use hk_platform::{Bus, Span};
use spin::Once;

use crate::cpu::Cpu;
use crate::interrupts::Relay;
use crate::world::Parked;

/// The address of the [`Setup`], for a CPU that the firmware starts or resumes.
static SETUP: AtomicU64 = AtomicU64::new(0);
static DISPATCHER: Once<Dispatcher> = Once::new();

global_asm!(
    include_str!("entry.S"),
    own_space = const offset_of!(Setup, own_space),
    stacks = const offset_of!(Setup, layout.stacks.start),
    cpus = const offset_of!(Setup, cpus),
    affinity = const affinity(u64::MAX),
    stack_bytes = const STACK_BYTES,
    setup = sym SETUP,
    boot = sym boot,
    run_linux = sym run_linux,
);

/// The one run loop. Linux leaves it only by an exit, and `handle` has every kind.
extern "C" fn run_linux(setup: &'static Setup, index: usize) -> ! {
    let dispatcher = DISPATCHER.wait();
    let parked = RefCell::new(Parked::new());
    let relay = RefCell::new(Relay::new(setup.gic.own_interrupts));
    let owns_deadline = setup.gic.own_interrupts != [0; 2];
    let cpu = Cpu::new(index, setup.clock, &parked, owns_deadline.then_some(&relay));
    el2::configure(setup);
    let Some(mut linux) = dispatcher.start_cpu(&cpu) else { bare::park() };
    loop {
        let exit = guest::run(&mut linux);
        if matches!(exit, Exit::Trap { syndrome, .. } if observers::is_trace_trap(syndrome)) {
            cpu.allow_trace();
        } else if let Err(fault) = dispatcher.handle(&cpu, &mut linux, exit) {
            guest::inject(&mut linux, fault);
        }
    }
}

/// The boot CPU's first Rust.
extern "C" fn boot(setup: &'static Setup) -> ! {
    console::attach(setup.console);
    bare::ON_TRIAL.store(setup.on_trial != 0, Relaxed);
    if !setup.releases.0.is_empty() {
        bare::do_without_psci(setup.watchdog);
    }
    SETUP.store(&raw const *setup as u64, Relaxed);
    // A CPU reads it before its caches are on.
    setup.clock.synchronise(Span::new(SETUP.as_ptr() as u64, 8));
    start(setup);
    run_linux(setup, 0)
}

/// Never inlined, so that its large frame is off the stack before the run loop starts.
#[inline(never)]
fn start(setup: &'static Setup) {
    let parked = RefCell::new(Parked::new());
    let cpu = Cpu::new(0, setup.clock, &parked, None);
    // The daemon runs before Linux does.
    el2::configure(setup);
    // SAFETY: the layout has this room for nothing else.
    unsafe { heap::open(setup.layout.heap) };
    DISPATCHER.call_once(|| hk_core::start(&cpu, setup).unwrap_or_else(|error| bare::stop(error)));
    heap::close();
    DISPATCHER.wait().gather_cpus(&cpu).unwrap_or_else(|error| bare::stop(error));
}
