//! Talks to running hosts: checks their health, archives their logs and forwards their events.
//!
//! [`remote`] is the client of one host's daemon, [`forward`] is the service that follows many, and
//! [`export`] has the places that events go to. The invariant: a host's Linux, and the network, may
//! be hostile. Only a daemon that proves its pinned key is believed, and its log is verified all
//! the same.

#![forbid(unsafe_code)]

pub mod export;
mod findings;
pub mod forward;
mod health;
mod list;
pub mod net;
mod noise;
pub mod remote;
pub mod show;
mod survey;
mod witnesses;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use health::Health;
pub use list::read_list;
pub use survey::{Survey, sample_noise};
pub use witnesses::{Round, Witnesses};

/// Locks a mutex even if a thread panicked while it held it, so that one host's panic stops no
/// other.
fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}
