//! The forwarder's threads.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread::{self, Scope, ScopedJoinHandle};

/// Starts a thread whose panic ends the forwarder, which is safe at any moment. A service that only
/// lost a thread would look healthy.
pub fn spawn<'s, T: Send + 's>(
    scope: &'s Scope<'s, '_>,
    work: impl FnOnce() -> T + Send + 's,
) -> ScopedJoinHandle<'s, T> {
    let work = || catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| std::process::exit(2));
    thread::Builder::new().spawn_scoped(scope, work).unwrap_or_else(|error| {
        eprintln!("hkctl: cannot start a thread, and each host needs one: {error}");
        std::process::exit(2)
    })
}

pub fn in_parallel(workers: usize, work: impl Fn() + Sync) {
    thread::scope(|scope| (0..workers).for_each(|_| drop(spawn(scope, &work))));
}
