//! The monitor: the only code at EL2. `hk_core` decides, and this crate touches the hardware.

#![no_std]
#![no_main]

mod console;
mod cpu;
mod el2;
mod entry;
mod guest;
mod heap;
mod interrupts;
mod memory;
mod observers;
mod processor;
mod registers;
mod waiting;
mod world;

use core::cell::RefCell;
use core::fmt::Display;
use core::panic::PanicInfo;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use aarch64_cpu::asm::wfi;
use hk_abi::clock::Clock;
use hk_board::{Board, Chosen};
use hk_core::boot::{BootError, Plan};
use hk_core::hardware::Exit;
use hk_core::{Monitor, SYSTEM_OFF, SYSTEM_RESET};
use spin::Once;

use crate::cpu::Cpu;
use crate::interrupts::Relay;
use crate::registers::*;
use crate::world::Parked;

/// What set-up leaves for every CPU.
struct Shared {
    monitor: Monitor<'static>,
    clock: Clock,
    own_interrupts: Option<[u32; 2]>,
}

static SHARED: Once<Shared> = Once::new();
static ON_TRIAL: AtomicBool = AtomicBool::new(false);

/// The one run loop. Linux leaves it only by an exit, and `handle` has every kind.
extern "C" fn cpu_started(index: usize) -> ! {
    let Shared { monitor, clock, own_interrupts } = SHARED.wait();
    let parked = RefCell::new(Parked::new());
    let relay = RefCell::new(Relay::new(own_interrupts.unwrap_or_default()));
    let cpu = Cpu::new(index, *clock, &parked, own_interrupts.and(Some(&relay)));
    el2::configure(monitor.linux_space);
    let Some(mut linux) = monitor.start_cpu(&cpu) else { park() };
    loop {
        let exit = guest::run(&mut linux);
        if matches!(exit, Exit::Trap { syndrome, .. } if observers::is_trace_trap(syndrome)) {
            cpu.allow_trace();
        } else if let Err(fault) = monitor.handle(&cpu, &mut linux, exit) {
            guest::inject(&mut linux, fault);
        }
    }
}

/// The boot CPU's first Rust, with the MMU off.
extern "C" fn boot(tree_address: u64) -> ! {
    // With no device tree there is no console to complain on.
    let Some(tree) = entry::take_tree(tree_address) else { park() };
    ON_TRIAL.store(Chosen::is_trial(&tree), Relaxed);
    let board = Board::discover(&tree);
    board.console.inspect(|&uart| console::attach(uart));
    if let Some(obstacle) = processor::obstacle() {
        console::print(format_args!("{obstacle}"));
        park();
    }
    console::print(format_args!("monitor {} on {}", env!("CARGO_PKG_VERSION"), board.model));
    let shared = set_up(board, tree).unwrap_or_else(|error| stop(error));
    heap::close();
    SHARED.call_once(|| shared);
    cpu_started(0)
}

/// Never inlined, so that its large frame is off the stack before the run loop starts.
#[inline(never)]
fn set_up(board: Board, tree: hk_board::DeviceTree) -> Result<Shared, BootError> {
    let clock = Clock::new(cpu::counter(), CNTFRQ_EL0.get());
    let parked = RefCell::new(Parked::new());
    let cpu = Cpu::new(0, clock, &parked, None);
    let mut plan = Plan::new(&cpu, board, tree, entry::image(), processor::describe())?;
    let own_interrupts = plan.own_interrupts()?;
    entry::enable_mmu(plan.own_space(&cpu)?, plan.layout.tables);
    // The daemon runs before Linux has a stage 2.
    el2::configure(0);
    Ok(Shared { monitor: plan.carry_out(&cpu, clock)?, clock, own_interrupts })
}

/// Linux never runs without the monitor. After a failed trial, the loader has another image.
fn stop(cause: impl Display) -> ! {
    console::print(format_args!("{cause}"));
    console::flush();
    let end = if ON_TRIAL.load(Relaxed) { SYSTEM_RESET } else { SYSTEM_OFF };
    cpu::firmware([end.into(), 0, 0, 0, 0, 0, 0, 0]);
    park()
}

fn park() -> ! {
    loop {
        wfi();
    }
}

#[panic_handler]
fn panic(info: &PanicInfo<'_>) -> ! {
    stop(format_args!("the monitor {info}"))
}
