//! The loader as a program: an arm64 `Image` that a boot loader enters at EL2, with the device
//! tree's address in `x0` and the MMU off. The same file is also an [`efi`] program.

#![no_std]
#![no_main]

extern crate alloc;

mod efi;
mod processor;

use core::arch::global_asm;
use core::sync::atomic::Ordering::Relaxed;

use hk_abi::clock::Clock;
use hk_abi::image::{DATA_SECTION_OFFSET, MAX_FILE_BYTES};
use hk_board::tree::{self, Chosen, DeviceTree};
use hk_loader::{BootError, Description, Firmware, Image, Loader, realm};
use hk_platform::bare::registers::*;
use hk_platform::bare::{self, console, heap, memory};
use hk_platform::setup::Setup;
use hk_platform::{Bus, Span, psci};

/// The stack is at the end of the loader's memory, and the heap below it.
const STACK_BYTES: u64 = 256 * 1024;

global_asm!(
    include_str!("header.S"),
    include_str!("entry.S"),
    data_section = const DATA_SECTION_OFFSET,
    at_el2 = const CurrentEL::EL::EL2.value,
    line_shift = const CTR_EL0::DminLine.shift,
    line_bits = const CTR_EL0::DminLine.mask.count_ones(),
    main = sym main,
    conduit = const psci::REALM_CONDUIT,
    start = const realm::START,
    system_off = const psci::SYSTEM_OFF,
    efi_main = sym efi::main,
);

unsafe extern "C" {
    safe static __image: [u8; 0];
    safe static __code_end: [u8; 0];
    safe static __file_end: [u8; 0];
    safe static __free: [u8; 0];
    safe static __image_end: [u8; 0];
    fn hk_enable_mmu(root: u64);
    fn hk_leave(setup: u64, monitor: u64, realm: Span, kernel: u64, tree: u64) -> !;
}

extern "C" fn main(tree_address: u64) -> ! {
    let (clock, image) = begin();
    // With no device tree there is no console to complain on.
    let Some(mut tree) = take_tree(&clock, tree_address) else { bare::park() };
    let (board, chosen) = (tree::read(&tree), Chosen::take(&mut tree));
    start(clock, Firmware { board, description: Description::Tree(tree), chosen }, image)
}

/// Opens the heap, starts the clock, and finds the loader's own file.
fn begin() -> (Clock, Image<'static>) {
    let [start, code_end, file_end, free, end] =
        [&__image, &__code_end, &__file_end, &__free, &__image_end]
            .map(|symbol| symbol.as_ptr() as u64);
    // SAFETY: el2.ld leaves this room unused.
    unsafe { heap::open(Span { start: free, end: end - STACK_BYTES }) };
    // SAFETY: el2.ld leaves this room to the rest of the file, and nothing writes to it.
    let rest = unsafe {
        core::slice::from_raw_parts(
            file_end as *const u8,
            MAX_FILE_BYTES - (file_end - start) as usize,
        )
    };
    let image = Image { span: Span { start, end }, code: Span { start, end: code_end }, rest };
    (Clock::new(bare::counter(), CNTFRQ_EL0.get()), image)
}

/// Sets the monitor up and jumps to it. The MMU is off, and no boot loader is left to return to.
fn start(clock: Clock, firmware: Firmware, image: Image<'_>) -> ! {
    let Firmware { board, chosen, .. } = &firmware;
    bare::ON_TRIAL.store(chosen.on_trial, Relaxed);
    if !board.psci_by_smc {
        bare::do_without_psci(board.watchdog());
    }
    board.console.inspect(|&uart| console::attach(uart));
    if let Some(obstacle) = processor::obstacle() {
        console::print(format_args!("{obstacle}"));
        bare::park();
    }
    console::print(format_args!("monitor {} on {}", env!("CARGO_PKG_VERSION"), board.model));
    let Setup { layout, linux_space, kernel, .. } =
        load(clock, firmware, image).unwrap_or_else(|error| bare::stop(error));
    let realm = if linux_space == 0 { realm::private(&layout) } else { Span::default() };
    // SAFETY: the monitor and its set-up are in place, and nothing of the loader's is used again.
    unsafe {
        hk_leave(layout.setup.start, layout.monitor.start, realm, kernel, layout.linux_tree.start)
    }
}

fn load(clock: Clock, firmware: Firmware, image: Image<'_>) -> Result<Setup, BootError> {
    let mut loader = Loader::new(&clock, firmware, image, processor::describe())?;
    let root = loader.own_space(&clock)?;
    // All was written past the caches, where the boot loader may have left lines that would hide it.
    memory::discard(Span { start: image.code.end, ..image.span });
    memory::discard(loader.layout().tables);
    // SAFETY: the map has the image at the addresses that it runs at now.
    unsafe { hk_enable_mmu(root) };
    loader.carry_out(&clock, clock)
}

/// Reads the boot loader's device tree and wipes it: it lies in Linux's memory, and may hold a seed.
fn take_tree(bus: &impl Bus, address: u64) -> Option<DeviceTree> {
    /// The most that the arm64 boot protocol allows.
    const MAX_BYTES: u32 = 2 << 20;
    // The protocol lets a boot loader leave it in the caches.
    bus.clean_and_invalidate(Span::new(address, 8));
    let len = u32::from_be(bus.load(address + 4, 4) as u32).min(MAX_BYTES);
    bus.clean_and_invalidate(Span::new(address, len.into()));
    // SAFETY: the boot loader is trusted to pass a device tree, whose header has its length.
    let blob = unsafe { core::slice::from_raw_parts_mut(address as *mut u8, len as usize) };
    tree::parse(blob).inspect(|_| blob.fill(0))
}
