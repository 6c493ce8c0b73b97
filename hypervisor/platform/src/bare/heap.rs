//! A heap for starting up, which never frees. It is closed before a second CPU runs.

use core::alloc::{GlobalAlloc, Layout};
use core::ptr;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use crate::Span;

/// The bounds of the free memory. They are only loaded and stored, so they work with the MMU off.
static START: AtomicU64 = AtomicU64::new(0);
static END: AtomicU64 = AtomicU64::new(0);

struct Heap;

#[global_allocator]
static HEAP: Heap = Heap;

// SAFETY: only the boot CPU allocates, and it hands each byte out once.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let taken = Span::new(
            START.load(Relaxed).next_multiple_of(layout.align() as u64),
            layout.size() as u64,
        );
        if taken.end > END.load(Relaxed) {
            return ptr::null_mut();
        }
        START.store(taken.end, Relaxed);
        taken.start as *mut u8
    }

    unsafe fn dealloc(&self, _: *mut u8, _: Layout) {}
}

/// Gives the heap its memory.
///
/// # Safety
///
/// Nothing else may use `room`, now or later.
pub unsafe fn open(room: Span) {
    START.store(room.start, Relaxed);
    END.store(room.end, Relaxed);
}

pub fn close() {
    END.store(0, Relaxed);
}
