//! The protected daemon, which signs and stores the records and serves administrators.
//!
//! This library has every decision, and the external recorder uses it too. It frees no record
//! before that is durable. `program/` runs it in the monitor's domain.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

pub mod engine;
pub mod manager;
