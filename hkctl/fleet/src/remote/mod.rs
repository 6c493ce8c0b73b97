//! The client of a host's daemon.

mod address;
mod channel;
mod client;
mod resident;
mod switchboard;

pub use address::Address;
pub use channel::is_outage;
pub use client::{DEFAULT_TIMEOUT, Remote};
pub(crate) use resident::Resident;
pub use switchboard::Switchboard;
