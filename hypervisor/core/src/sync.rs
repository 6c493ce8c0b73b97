//! The monitor's one kind of lock, which the library's own tests swap for loom's model of it.
//!
//! Locks are taken in this order: the power-off, the consumer, the manager, the disk, any one other,
//! the staging ring, one lane.

#[cfg(test)]
pub use model::{Guard, Lock};
#[cfg(not(test))]
pub use spin::mutex::{SpinMutex as Lock, SpinMutexGuard as Guard};

/// One CPU's state, on cache lines that no other CPU's state shares.
#[repr(align(128))]
pub struct PerCpu<T>(pub T);

#[cfg(test)]
mod model {
    pub use loom::sync::MutexGuard as Guard;

    pub struct Lock<T>(loom::sync::Mutex<T>);

    impl<T> Lock<T> {
        pub fn new(value: T) -> Self {
            Self(loom::sync::Mutex::new(value))
        }

        pub fn lock(&self) -> Guard<'_, T> {
            self.0.lock().expect("no holder panics")
        }

        pub fn try_lock(&self) -> Option<Guard<'_, T>> {
            self.0.try_lock().ok()
        }
    }
}
