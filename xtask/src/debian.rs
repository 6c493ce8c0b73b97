//! Debian's packages, fetched through apt states of our own and unpacked, never installed.

mod apt;
mod host;
mod kernel;
mod suite;

use std::path::PathBuf;

use anyhow::Result;

pub use self::apt::Apt;
pub use self::host::{AUDIT_TOOLS, host_root, host_tool, unpack_for_host};
pub use self::kernel::{Flavour, Kernel};
pub(crate) use self::suite::configured_mirror;
pub use self::suite::{Suite, host_architecture, mirror, security_mirror};
use crate::cache;
use crate::command::progress;

/// Unpacks just these packages, once, and returns the folder that has their `usr/`. They are for
/// arm64 unless a name ends in another architecture, as `pahole:amd64` does.
pub fn unpack(suite: Suite, packages: &[&str]) -> Result<PathBuf> {
    cache::entry(&cache::name(suite.name(), packages), |folder| {
        progress(format_args!("Fetching {} from {}", packages.join(", "), suite.name()));
        Apt::of(suite)?.unpack(packages, folder)
    })
}
