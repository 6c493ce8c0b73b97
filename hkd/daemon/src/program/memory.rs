//! A stack for each context, and a heap for each that allocates, so that none waits for another.
//!
//! From the bottom of [`RAM`]: the consumer's stack, the statics, the consumer's heap, the
//! compressors' stacks, the manager's heap and the manager's stack. So a stack that overflows hits no
//! other context. A compressor's depth is fixed.

use core::alloc::{GlobalAlloc, Layout};
use core::ops::Range;
use core::ptr::{self, NonNull};
use core::sync::atomic::{AtomicUsize, Ordering};

use buddy_system_allocator::Heap;
use hk_abi::daemon::{Context, RAM, RAM_BYTES};
use spin::mutex::SpinMutex;

const MIB: usize = 1024 * 1024;
const STACK_BYTES: usize = MIB / 2;

const COMPRESSOR_STACK_BYTES: usize = MIB / 4;
const CONSUMER_END: usize = RAM + 8 * MIB;
const MANAGER_START: usize = CONSUMER_END + Context::COMPRESSORS.len() * COMPRESSOR_STACK_BYTES;

/// Each context's first stack pointer, by [`Context`].
pub static STACK_TOPS: [usize; Context::ALL.len()] = [
    RAM + STACK_BYTES,
    RAM + RAM_BYTES,
    CONSUMER_END + COMPRESSOR_STACK_BYTES,
    CONSUMER_END + 2 * COMPRESSOR_STACK_BYTES,
    MANAGER_START,
];

/// The consumer's heap and the manager's.
const HEAPS: [Range<usize>; 2] =
    [RAM + 2 * MIB..CONSUMER_END, MANAGER_START..RAM + RAM_BYTES - STACK_BYTES];

/// The two heaps. Each has one user, so no lock is ever contended.
struct Heaps([SpinMutex<Heap<24>>; 2]);

#[global_allocator]
static ALLOCATOR: Heaps = Heaps([const { SpinMutex::new(Heap::new()) }; 2]);

/// The bytes in use. They are counted apart, so that the manager needs no lock of the consumer's to
/// read them.
static ALLOCATED: AtomicUsize = AtomicUsize::new(0);

pub fn allocated() -> usize {
    ALLOCATED.load(Ordering::Relaxed)
}

impl Heaps {
    fn owning(&self, address: usize) -> &SpinMutex<Heap<24>> {
        &self.0[usize::from(address >= MANAGER_START)]
    }
}

// SAFETY: each block comes from a heap over memory that nothing else uses, and goes back to it.
unsafe impl GlobalAlloc for Heaps {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATED.fetch_add(layout.size(), Ordering::Relaxed);
        let on_this_stack = ptr::from_ref(&layout).addr();
        self.owning(on_this_stack).lock().alloc(layout).map_or(ptr::null_mut(), NonNull::as_ptr)
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        ALLOCATED.fetch_sub(layout.size(), Ordering::Relaxed);
        // SAFETY: the caller got `block` from `alloc` with this layout, so it is not null.
        unsafe { self.owning(block.addr()).lock().dealloc(NonNull::new_unchecked(block), layout) }
    }
}

/// Gives the statics their first values, and the context its heap.
///
/// # Safety
///
/// It is the first thing that each context does, and the consumer is first.
pub unsafe fn prepare(context: Context) {
    unsafe extern "C" {
        static data_image: u8;
        static mut data_start: u8;
        static mut data_end: u8;
    }
    if context == Context::Consumer {
        let (start, end) = (&raw mut data_start, &raw mut data_end);
        // SAFETY: the linker script lays both ranges out, and no static has been used yet.
        unsafe {
            ptr::copy_nonoverlapping(&raw const data_image, start, end.addr() - start.addr())
        };
    }
    let Some(heap) = HEAPS.get(context as usize) else { return };
    // SAFETY: the range is writable, apart from the stacks and the statics, and given once.
    unsafe { ALLOCATOR.owning(heap.start).lock().add_to_heap(heap.start, heap.end) };
}
