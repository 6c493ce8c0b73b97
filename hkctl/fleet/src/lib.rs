//! Watches, archives and forwards the logs of running hosts.
//!
//! [`remote`] is the client of one host's daemon, and [`export`] has the places that events go to.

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

fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}
