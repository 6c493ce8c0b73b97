//! The reasons for which the daemon does not open a log.

use hk_store::Error;

use crate::engine::disk::DiskFailed;

/// Why the daemon will not run in this boot. It has written nothing to a disk that is not its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("there is no log disk")]
    NoDisk,
    #[error("the log disk fails")]
    DiskFailed,
    #[error("the log disk is unformatted or foreign (`hkctl provision` formats one): {0}")]
    Superblock(Error),
    #[error("the log disk's state cannot be read: {0}")]
    State(Error),
    #[error("the log disk is foreign: it holds the log of another host than this image's")]
    OtherHost,
    #[error(
        "the log disk's keys are bound to another TPM or to other Secure Boot settings: put those \
         back, or run `hkctl unbind` on the disk"
    )]
    OtherTpm,
    #[error("the log disk is smaller than when it was formatted")]
    Shrunk,
    #[error("this boot image is version {running}, and version {confirmed} is confirmed")]
    OldImage { running: u64, confirmed: u64 },
    #[error(
        "the log disk's ledger is full: fetch the disk, and format it with `hkctl provision --continue`"
    )]
    LedgerFull,
}

impl From<DiskFailed> for Refusal {
    fn from(_: DiskFailed) -> Self {
        Self::DiskFailed
    }
}
