//! The client of a host's daemon.

mod address;
mod channel;
mod remote;
mod resident;

pub use address::Address;
pub use channel::is_outage;
pub use remote::{DEFAULT_TIMEOUT, Remote};
