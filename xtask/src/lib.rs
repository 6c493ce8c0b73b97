//! Builds the product and runs it under QEMU, for `cargo xtask` and for the system tests.
//!
//! A [`Part`] is one thing that is built, a [`Machine`] describes an emulated host, and a [`Guest`]
//! is one that is running. The invariant: a guest reaches nothing but the loopback ports that its
//! machine names, and no QEMU outlives the process that started it.

#![forbid(unsafe_code)]

pub mod board;
pub mod build;
pub mod cache;
pub mod command;
pub mod contents;
pub mod cpio;
pub mod debian;
pub mod demo;
pub mod dist;
pub mod files;
mod guest;
mod image;
mod invitation;
mod launch;
mod machine;
pub mod qemu;
pub mod recorder;
pub mod simulated;
pub mod tools;
pub mod tpm;
pub mod u_boot;
pub mod uefi;

use std::path::{Path, PathBuf};

pub use crate::board::{Board, LogPlace};
pub use crate::build::Part;
pub use crate::guest::{End, Guest, Job, Output};
pub use crate::machine::{HIGH_MEMORY, Loader, LogDevice, Machine, Mode, hkctl};

/// The root of the checkout.
pub fn root() -> &'static Path {
    let manifest = Path::new(env!("CARGO_MANIFEST_DIR"));
    manifest.parent().unwrap_or(manifest)
}

/// Cargo's target folder.
pub fn target() -> PathBuf {
    root().join(std::env::var_os("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into()))
}
