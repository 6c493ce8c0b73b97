//! From the loader to Rust: the entry points, the stacks, the device tree and the MMU.

use core::arch::global_asm;
use core::mem::MaybeUninit;
use core::sync::atomic::{AtomicU64, Ordering};

use hk_abi::MAX_CPUS;
use hk_abi::image::MAX_FILE_BYTES;
use hk_board::{DeviceTree, Span};
use hk_core::Access;
use hk_core::boot::Image;

use crate::memory;
use crate::registers::*;

const STACK_BYTES: usize = 64 * 1024;

const TRANSLATION: u64 = TCR_EL2_RES1
    | bits(&[
        TCR_EL2::T0SZ.val(64 - 39),
        TCR_EL2::PS::Bits_40,
        TCR_EL2::TG0::KiB_4,
        TCR_EL2::SH0::Inner,
        TCR_EL2::ORGN0::WriteBack_ReadAlloc_WriteAlloc_Cacheable,
        TCR_EL2::IRGN0::WriteBack_ReadAlloc_WriteAlloc_Cacheable,
    ]);
/// The MMU, both caches, the stack alignment check, and no execution of what is writable.
const CONTROL: u64 = {
    use SCTLR_EL2::{C, I, M, SA, WXN};
    SCTLR_EL2_RES1 | bits(&[M::SET, C::SET, I::SET, SA::SET, WXN::SET])
};

#[repr(align(16))]
struct Stacks(#[expect(dead_code, reason = "entry.S uses it")] [[u8; STACK_BYTES]; MAX_CPUS]);

#[unsafe(link_section = ".uninitialised")]
static mut STACKS: MaybeUninit<Stacks> = MaybeUninit::uninit();

/// Written with the caches off, so a CPU that has just started reads it right.
static OWN_SPACE: AtomicU64 = AtomicU64::new(0);

global_asm!(
    include_str!("entry.S"),
    stacks = sym STACKS,
    stack_bytes = const STACK_BYTES,
    own_space = sym OWN_SPACE,
    attributes = const Access::OWN_ATTRIBUTES,
    translation = const TRANSLATION,
    reset = const SCTLR_EL2_RES1,
    all_masked = const bits(&[DAIF::D::SET, DAIF::A::SET, DAIF::I::SET, DAIF::F::SET]),
    no_traps = const HCR_EL2::RW::EL1IsAarch64.value,
    at_el2 = const CurrentEL::EL::EL2.value,
    line_shift = const CTR_EL0::DminLine.shift,
    line_bits = const CTR_EL0::DminLine.mask.count_ones(),
    control = const CONTROL,
    boot = sym crate::boot,
    cpu_started = sym crate::cpu_started,
);

unsafe extern "C" {
    safe static __image: [u8; 0];
    safe static __code_end: [u8; 0];
    safe static __parts: [u8; 0];
    safe static __image_end: [u8; 0];
    fn hk_cpu_entry();
    fn hk_enable_mmu();
}

pub fn cpu_entry() -> u64 {
    hk_cpu_entry as *const () as u64
}

pub fn image() -> Image<'static> {
    let [start, code_end, parts, end] =
        [&__image, &__code_end, &__parts, &__image_end].map(|symbol| symbol.as_ptr() as u64);
    let room = MAX_FILE_BYTES - (parts - start) as usize;
    Image {
        span: Span { start, end },
        code: Span { start, end: code_end },
        // SAFETY: monitor.ld leaves this room to the parts, and nothing ever writes to it.
        parts: unsafe { core::slice::from_raw_parts(parts as *const u8, room) },
        parts_address: parts,
    }
}

/// Reads the loader's device tree and wipes it: it lies in Linux's memory, and may hold a seed.
pub fn take_tree(address: u64) -> Option<DeviceTree> {
    /// The most that the arm64 boot protocol allows.
    const MAX_BYTES: u32 = 2 << 20;
    // The protocol lets a loader leave it in the caches.
    memory::synchronise(Span::new(address, 8));
    let len = u32::from_be(memory::load(address + 4, 4) as u32).min(MAX_BYTES);
    memory::synchronise(Span::new(address, len.into()));
    // SAFETY: the loader is trusted to pass a device tree, whose header has its length.
    let blob = unsafe { core::slice::from_raw_parts_mut(address as *mut u8, len as usize) };
    hk_board::parse(blob).inspect(|_| blob.fill(0))
}

/// Turns the boot CPU's MMU on, with the identity map at `root`, whose tables lie in `tables`.
pub fn enable_mmu(root: u64, tables: Span) {
    OWN_SPACE.store(root, Ordering::Relaxed);
    // All was written past the caches, where the loader may have left lines that would hide it.
    let image = image();
    memory::discard(Span { start: image.code.end, end: image.span.end });
    memory::discard(tables);
    // SAFETY: the map has the image at the addresses that it runs at now.
    unsafe { hk_enable_mmu() };
}
