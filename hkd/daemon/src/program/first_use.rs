//! The critical section in which `p256` fills its table at first use. That is when the consumer
//! makes its first key, before the manager starts, so nobody ever waits here.

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Acquire, Release};

static HELD: AtomicBool = AtomicBool::new(false);

struct FirstUse;

critical_section::set_impl!(FirstUse);

// SAFETY: a second holder panics and never enters, and the orderings are a lock's.
unsafe impl critical_section::Impl for FirstUse {
    unsafe fn acquire() {
        assert!(!HELD.swap(true, Acquire));
    }

    unsafe fn release((): ()) {
        HELD.store(false, Release);
    }
}
