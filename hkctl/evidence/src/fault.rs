//! How evidence fails verification.

use std::fmt;
use std::ops::Range;
use std::path::Path;

hk_abi::coded! {
    /// The kinds of [`Fault`].
    pub enum Flaw: u8 {
        /// The log is not that of the host whose key was given.
        WrongKey = 1 => "wrong key",
        /// Bytes do not match their hash, or do not parse.
        Damaged = 2 => "damaged",
        /// An intact entry is in another's place.
        Reordered = 3 => "reordered",
        /// Entries are gone, and no tombstone accounts for them.
        Missing = 4 => "missing",
        /// No valid signature covers entries that should have one.
        Unsigned = 5 => "unsigned",
        /// Intact entries are not the ones that were signed.
        Rewritten = 6 => "rewritten",
        /// The source ends before its own contents say that it does.
        CutShort = 7 => "cut short",
        /// The source lacks a checkpoint that was seen earlier.
        RolledBack = 8 => "rolled back",
        /// The reader requires cosignatures that the log does not have.
        Unwitnessed = 9 => "unwitnessed",
    }
}

/// One way in which a log fails verification. As an error, it makes `hkctl` exit with 1.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    pub flaw: Flaw,
    /// Where it is and what was found, for people.
    pub detail: String,
    pub(crate) place: Place,
}

/// Which bytes a fault is in, so that a source can name their file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    Unknown,
    Ledger,
    Entries(Range<u64>),
}

impl Fault {
    pub(crate) fn within(self, positions: Range<u64>) -> Self {
        Self { place: Place::Entries(positions), ..self }
    }

    pub(crate) fn missing(file: &Path) -> Self {
        Flaw::Missing.at(format!("{} is missing", file.display()))
    }

    /// The fault of a file that has lost its end, or is missing.
    pub(crate) fn short(file: &Path) -> Self {
        match file.exists() {
            true => Flaw::CutShort.at(format!("{} has lost its end", file.display())),
            false => Self::missing(file),
        }
    }

    pub(crate) fn damaged(file: &Path, how: &str) -> Self {
        Flaw::Damaged.at(format!("{} {how}", file.display()))
    }

    /// Adds the advice for damage that an archive's other files can repair.
    pub(crate) fn mendable(self) -> Self {
        self.flaw.at(format!("{}; `hkctl fetch` mends it", self.detail))
    }

    /// Separates a fault of the evidence, which a caller may work around, from any other error.
    pub(crate) fn separate<T>(result: anyhow::Result<T>) -> anyhow::Result<Result<T, Self>> {
        result.map(Ok).or_else(|error| error.downcast().map(Err))
    }
}

impl Flaw {
    /// A fault of this kind.
    pub fn at(self, detail: impl Into<String>) -> Fault {
        Fault { flaw: self, detail: detail.into(), place: Place::Unknown }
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

/// The error for a structure that does not parse. It is a fault unless the structure is of a newer
/// format, which is no sign of tampering.
pub(crate) fn unreadable(what: &str, error: hk_store::Error) -> anyhow::Error {
    match error {
        hk_store::Error::Newer(_) => anyhow::anyhow!("cannot read {what}: {error}"),
        _ => Flaw::Damaged.at(format!("{what}: {error}")).into(),
    }
}
