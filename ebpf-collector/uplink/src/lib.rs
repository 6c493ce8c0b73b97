//! A host's network: its end of the link to an external recorder, and the [`listener`] that carries
//! administrators' connections to a daemon under the monitor.
//!
//! ```text
//! collector ──→ backlog ──→ connection ──→ recorder
//!               (memory, then the spool)
//! ```
//!
//! The invariant: a seal stays in the backlog until the recorder says that it is durable. This crate
//! reaches the kernel module only through [`Collector`], so its tests run on the build machine.

#![forbid(unsafe_code)]

mod backlog;
mod connection;
mod enrolment;
pub mod listener;
mod pump;
mod session;

use std::io::{self, Write};
use std::os::fd::AsFd;

pub use connection::Connection;
pub use enrolment::{Enrolment, enrol};
use hk_record::collector::link::{FromModule, ToModule};
pub use pump::Uplink;

/// The kernel module, as the uplink sees it. Its descriptor is readable when an exchange may bring
/// something.
pub trait Collector: AsFd {
    /// Passes on the recorder's progress, and puts the oldest seals that fit into `buffer`.
    fn exchange(&mut self, to_module: ToModule, buffer: &mut [u8]) -> io::Result<FromModule>;

    /// Carries out an administrator's attestation order.
    fn direct(&mut self, directive: &[u8]);

    /// Returns true once when the host is about to take its network down for a shutdown.
    fn is_leaving(&mut self) -> bool;
}

/// Prints a line. The console may be gone, and that is no reason to stop.
fn log(line: impl std::fmt::Display) {
    _ = io::stderr().write_all(format!("hk-agent: {line}\n").as_bytes());
}
