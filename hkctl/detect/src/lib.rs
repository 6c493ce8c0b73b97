//! Finds and explains a break-in.
//!
//! [`sigma`] raises alerts by rules, and [`attest`] by what is normal on a host. [`provenance`]
//! shows what led to an event and what came of it.

#![forbid(unsafe_code)]

pub mod attest;
pub mod habits;
pub mod provenance;
pub mod sigma;
