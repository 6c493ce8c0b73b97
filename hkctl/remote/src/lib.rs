//! The client of a host's daemon.

#![forbid(unsafe_code)]

mod address;
mod channel;
mod remote;

pub use address::Address;
pub use channel::is_outage;
pub use remote::{DEFAULT_TIMEOUT, Remote};
