//! The client of a host's daemon.

#![forbid(unsafe_code)]

mod address;
mod channel;
mod remote;

pub use address::Address;
pub use remote::{DEFAULT_TIMEOUT, Remote};
