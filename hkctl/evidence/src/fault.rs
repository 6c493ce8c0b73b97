//! How evidence fails verification.

use std::fmt;

hk_abi::coded! {
    pub enum Flaw: u8 {
        /// The log is not that of the host whose key was given.
        WrongKey = 1 => "wrong key",
        /// Bytes do not match their hash, or do not parse.
        Damaged = 2 => "damaged",
        /// An intact entry is in another's place.
        Reordered = 3 => "reordered",
        /// Entries are gone, and no tombstone accounts for them.
        Missing = 4 => "missing",
        Unsigned = 5 => "unsigned",
        /// Intact entries are not the ones that were signed.
        Rewritten = 6 => "rewritten",
        CutShort = 7 => "cut short",
        RolledBack = 8 => "rolled back",
    }
}

/// A flaw and its place. As an error, it makes `hkctl` exit with 1.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    pub flaw: Flaw,
    pub detail: String,
}

impl Flaw {
    pub(crate) fn at(self, detail: impl Into<String>) -> Fault {
        Fault { flaw: self, detail: detail.into() }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}: {}", self.flaw.name(), self.detail)
    }
}

impl std::error::Error for Fault {}

/// Names the segments from `first` up to, and without, `end`.
pub(crate) fn segments(first: u64, end: u64) -> String {
    match end.saturating_sub(first) {
        0 | 1 => format!("segment {first}"),
        _ => format!("segments {first} to {}", end - 1),
    }
}

/// A fault, unless `what` is only of a newer format, which is no sign of tampering.
pub(crate) fn unreadable(what: &str, error: hk_store::Error) -> anyhow::Error {
    match error {
        hk_store::Error::Newer(_) => anyhow::anyhow!("cannot read {what}: {error}"),
        _ => Flaw::Damaged.at(format!("{what}: {error}")).into(),
    }
}
