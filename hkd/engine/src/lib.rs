//! The daemon's consumer: from the staging ring to the log disk.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

pub mod mailbox;
