//! A spin lock that never sleeps, even on a real-time kernel.

use core::hint::spin_loop;
use core::marker::PhantomData;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::Kernel;

/// A spin lock. Take it only with interrupts masked.
#[derive(Default)]
pub struct RawLock(AtomicBool);

impl RawLock {
    pub const fn new() -> Self {
        Self(AtomicBool::new(false))
    }

    #[inline(always)]
    pub fn try_lock(&self) -> bool {
        !self.0.swap(true, Acquire)
    }

    #[inline(always)]
    pub fn lock(&self) {
        while !self.try_lock() {
            core::hint::cold_path();
            while self.is_locked() {
                spin_loop();
            }
        }
    }

    /// # Safety
    /// The caller holds the lock, and is done with what it protects.
    #[inline(always)]
    pub unsafe fn unlock(&self) {
        self.0.store(false, Release);
    }

    pub fn is_locked(&self) -> bool {
        self.0.load(Relaxed)
    }
}

/// Interrupts are masked while this lives. Linux counts that as an RCU read section.
pub struct Masked<K: Kernel>(u64, PhantomData<*const K>);

impl<K: Kernel> Masked<K> {
    #[inline(always)]
    pub fn begin() -> Self {
        Self(K::mask_interrupts(), PhantomData)
    }
}

impl<K: Kernel> Drop for Masked<K> {
    #[inline(always)]
    fn drop(&mut self) {
        K::restore_interrupts(self.0);
    }
}
