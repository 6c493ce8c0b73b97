//! Finds and explains a break-in.
//!
//! [`sigma`] raises alerts by rules, [`attest`] by a host's policy, and [`habits`] by what a host
//! never did before. [`provenance`] shows what led to an event and what came of it. The invariant:
//! events come from a host that may be hostile, so their text stays text in every output, and what
//! is kept of them has a limit.

#![forbid(unsafe_code)]

pub mod attest;
pub mod habits;
pub mod provenance;
pub mod sigma;
