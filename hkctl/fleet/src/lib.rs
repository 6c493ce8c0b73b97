//! Watches, archives and forwards the logs of running hosts.
//!
//! [`remote`] is the client of one host's daemon, and [`export`] has the places that events go to.

#![forbid(unsafe_code)]

mod bookmark;
pub mod export;
mod findings;
mod forward;
mod health;
mod list;
mod metrics;
mod noise;
mod outlet;
pub mod remote;
pub mod show;
mod survey;

pub use forward::{Forwarder, Tenancy};
pub use health::Health;
pub use list::read_list;
pub use metrics::Metrics;
pub use outlet::Outlet;
pub use survey::{Survey, sample_noise};
