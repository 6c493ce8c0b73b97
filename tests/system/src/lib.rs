//! The harness of the whole-system tests. Each file in `tests/` is a suite.
//!
//! A test makes a [`Host`], boots it, runs scripts in the [`Live`] guest, and reads [`Record`]s
//! back through `hkctl`. Whatever goes wrong panics with the cause and the end of the console.
//! To share one boot among several tests, put it in a `static` [`std::sync::LazyLock`].
//!
//! Nothing here waits for a time to pass. Each wait is for an event, and fails when QEMU ends or
//! reaches its time limit.

#![forbid(unsafe_code)]

mod boot_chain;
mod hkctl;
mod host;
pub mod kexec;
mod live;
pub mod manual;
pub mod programs;
pub mod servers;
pub mod system_disk;
pub mod u_boot;

use std::thread;
use std::time::{Duration, Instant};

pub use xtask::{self as machine, Loader, LogDevice, Machine, Mode, Output, Part};

pub use crate::boot_chain::BootChain;
pub use crate::hkctl::{Hkctl, Ran, Record};
pub use crate::host::{Host, scratch};
pub use crate::live::Live;

/// Polls until a condition holds. The time limit only ends a test that hangs.
#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(15 * 60), "gave up waiting until {what}");
        // A short wait ends promptly, and a long one leaves the CPU to what it waits for.
        let pauses = [10, 250].map(Duration::from_millis);
        thread::sleep(start.elapsed().clamp(pauses[0], pauses[1]));
    }
}

/// `unwrap`, with an error's whole chain of causes and no more.
#[track_caller]
pub fn must<T>(result: Result<T, impl Into<anyhow::Error>>) -> T {
    match result {
        Ok(value) => value,
        Err(error) => panic!("{:#}", error.into()),
    }
}
