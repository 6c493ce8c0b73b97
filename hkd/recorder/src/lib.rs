//! The external recorder: the daemon's consumer and manager as an ordinary program, for many hosts.
//!
//! ```text
//! host ── link ──→ ring ──→ consumer ──→ store
//!                              ↑
//! hkctl ── admin ──→ manager ──┘
//! ```
//!
//! The invariant: all that a host can do is append to its own log. Each host has its own threads,
//! ring and store, and shares no lock with another while it records. So a host that floods, or
//! whose disk is slow, holds up only itself.

mod admin;
mod boot;
mod clock;
pub mod folder;
mod host;
mod journal;
mod link;
mod monitor;
mod rate_limits;
mod registry;
mod ring;
mod server;

use std::io::{self, Write};
use std::sync::{Mutex, MutexGuard};

pub use boot::Boot;
pub use journal::Journal;
pub use ring::Ring;
pub use server::Recorder;

/// Takes a lock. A panic ends the whole program, so no lock is ever found poisoned.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("another thread panicked")
}

fn entropy() -> [u8; 32] {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).expect("the system gives random numbers");
    bytes
}

/// Writes a line to the system's log. Recording goes on if that is gone.
fn log(line: impl std::fmt::Display) {
    _ = io::stderr().write_all(format!("{line}\n").as_bytes());
}
