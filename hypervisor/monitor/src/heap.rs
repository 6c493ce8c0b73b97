//! A heap for set-up, which never frees. It is closed before a second CPU runs.

use core::alloc::{GlobalAlloc, Layout};
use core::mem::MaybeUninit;
use core::ptr;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

const HEAP_BYTES: usize = 5 * 1024 * 1024;

#[unsafe(link_section = ".uninitialised")]
static mut BYTES: MaybeUninit<[u8; HEAP_BYTES]> = MaybeUninit::uninit();

/// Only loaded and stored: exclusive accesses do not work while the MMU is off.
static USED: AtomicUsize = AtomicUsize::new(0);

struct Heap;

#[global_allocator]
static HEAP: Heap = Heap;

// SAFETY: only the boot CPU allocates, and it hands each byte out once.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let base = (&raw mut BYTES).cast::<u8>();
        let start =
            (base.addr() + USED.load(Relaxed)).next_multiple_of(layout.align()) - base.addr();
        if start + layout.size() > HEAP_BYTES {
            return ptr::null_mut();
        }
        USED.store(start + layout.size(), Relaxed);
        base.wrapping_add(start)
    }

    unsafe fn dealloc(&self, _: *mut u8, _: Layout) {}
}

pub fn close() {
    USED.store(HEAP_BYTES, Relaxed);
}
