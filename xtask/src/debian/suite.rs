//! Debian's suites, and where the build machine gets them.

use anyhow::Result;

use crate::command::{Run, tool};

/// A release of Debian.
#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq)]
pub enum Suite {
    /// Debian 12, which the build machine and the guest run.
    Bookworm,
    /// Debian 13.
    Trixie,
    /// Debian 13, with each package from its backports if they have it.
    TrixieBackports,
}

impl Suite {
    pub fn name(self) -> &'static str {
        match self {
            Self::Bookworm => "bookworm",
            Self::Trixie => "trixie",
            Self::TrixieBackports => "trixie-backports",
        }
    }

    /// The release that the suite adds to, or else the suite itself.
    pub(super) fn base(self) -> Self {
        if self == Self::TrixieBackports { Self::Trixie } else { self }
    }
}

/// Where this machine's own apt gets the suite, if it does.
pub(crate) fn configured_mirror(suite: &str) -> Option<String> {
    let mut query = tool("apt-get");
    query.args(["indextargets", "--no-release-info", "--format", "$(REPO_URI)"]);
    query.args([&format!("Release: {suite}"), "Component: main"]);
    let mirrors = query.read().ok()?;
    // Third parties name their suites after Debian's too.
    let mut mirrors = mirrors.lines().filter(|mirror| mirror.contains("debian"));
    let first = mirrors.next()?;
    let is_whole = |mirror: &&str| mirror.trim_end_matches('/').ends_with("/debian");
    Some(std::iter::once(first).chain(mirrors).find(is_whole).unwrap_or(first).to_owned())
}

pub fn mirror() -> String {
    configured_mirror("bookworm").unwrap_or_else(|| "http://deb.debian.org/debian/".into())
}

pub fn security_mirror() -> String {
    let beside_main = || format!("{}-security/", mirror().trim_end_matches('/'));
    configured_mirror("bookworm-security").unwrap_or_else(beside_main)
}

/// Debian's name for the build machine's architecture.
pub fn host_architecture() -> Result<String> {
    Ok(tool("dpkg").arg("--print-architecture").read()?.trim().to_owned())
}
