//! The machine as the loader and the monitor both see it: physical addresses, the registers of the
//! GIC and of PCI under their specifications' names, and the [`setup::Setup`] that the loader
//! leaves for the monitor.
//!
//! The invariant: only `bare` touches real hardware. All else goes through [`Bus`], so that it runs
//! on the tests' fake board too.

#![no_std]
#![deny(unsafe_code)]

extern crate alloc;

#[cfg(target_os = "none")]
#[allow(unsafe_code)]
pub mod bare;
mod bus;
mod entropy;
pub mod gic;
pub mod pci;
pub mod psci;
pub mod register;
pub mod setup;
pub mod smmu;
mod span;
pub mod translation;
mod uart;
pub mod watchdog;

pub use crate::bus::{Bus, Platform};
pub use crate::entropy::Entropy;
pub use crate::span::{Span, subtract};

pub const PAGE: u64 = hk_abi::PAGE_BYTES as u64;
