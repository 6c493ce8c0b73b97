//! State that CPUs share.

use core::cell::UnsafeCell;
use core::mem::MaybeUninit;

use hk_lane::sync::RawLock;
use zerocopy::FromZeros;

use crate::Masked;

/// A value behind a spin lock. It can be used in any context, and never sleeps.
pub struct Shared<T> {
    lock: RawLock,
    value: UnsafeCell<T>,
}

// SAFETY: the lock gives the value to one CPU at a time, and nothing in the module is tied to one.
unsafe impl<T> Sync for Shared<T> {}

impl<T> Shared<T> {
    pub const fn new(value: T) -> Self {
        Self { lock: RawLock::new(), value: UnsafeCell::new(value) }
    }

    /// Gives `act` the value. It runs with interrupts masked, so it must not sleep, allocate or
    /// free.
    pub fn with<R>(&self, act: impl FnOnce(&mut T) -> R) -> R {
        let _masked = Masked::begin();
        self.lock.lock();
        // SAFETY: the lock is held until the borrow has ended.
        unsafe {
            let result = act(&mut *self.value.get());
            self.lock.unlock();
            result
        }
    }
}

/// A value that starts as zeros, and is filled in before anyone reads it.
pub struct Late<T>(UnsafeCell<MaybeUninit<T>>);

// SAFETY: writing takes `unsafe`, whose user keeps readers away.
unsafe impl<T: Sync> Sync for Late<T> {}

impl<T: FromZeros> Late<T> {
    pub const fn zeroed() -> Self {
        Self(UnsafeCell::new(MaybeUninit::zeroed()))
    }

    #[inline(always)]
    pub fn get(&self) -> &T {
        // SAFETY: zeros are valid, and a writer has no readers.
        unsafe { &*self.as_ptr() }
    }

    #[inline(always)]
    pub fn as_ptr(&self) -> *mut T {
        self.0.get().cast()
    }
}
