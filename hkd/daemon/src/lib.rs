//! The protected daemon, which encrypts, signs and stores the records, and serves administrators.
//!
//! The invariant: no seal leaves the staging ring before it is durable on the log disk.
//!
//! [`engine`] is the consumer, which alone touches the disk. [`manager`] answers administrators,
//! and asks the consumer for what it needs. Neither does any I/O itself: `program/` runs them under
//! the monitor, and the external recorder runs them as an ordinary process.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

pub mod engine;
pub mod manager;
