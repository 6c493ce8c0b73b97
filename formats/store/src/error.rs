//! Why bytes are not what they should be, and why a host turns a request down.

use hk_abi::coded;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("it is cut short")]
    Short,
    #[error("it is not in Hitchhiker's format")]
    Unrecognized,
    #[error("its format is version {0}, which is newer than this build: upgrade")]
    Newer(u8),
    #[error("it does not match its checksum")]
    Damaged,
    #[error("it is malformed: {0}")]
    Malformed(&'static str),
    #[error("its signature is wrong")]
    BadSignature,
    #[error("the key does not decrypt it")]
    WrongKey,
    #[error("it is too small: a log disk needs 8 MiB")]
    DiskTooSmall,
}

coded! {
    /// Why a host turns a request down. Each name is the text that users see.
    pub enum Denied: u8 {
        Malformed = 1 => "the request is malformed or past a size limit",
        DiskFailed = 2 => "the log disk has failed",
        NotHeld = 3 => "the host does not hold that part of the log: it may have been pruned",
        NotAdministrator = 4 => "only an administrator's key may do that",
        BadSignature = 5 => "the order's signature is wrong, or it is for another host",
        Stale = 6 => "another order came first: try again",
        BadName = 7 => "a name has 1 to 64 letters, digits and `._@-`, and starts with one of the first two",
        DuplicateKey = 8 => "the host has that name or that key already",
        TooManyKeys = 9 => "the host has 32 keys, which is the limit",
        NoSuchKey = 10 => "the host has no key of that name",
        LastAdministrator = 11 => "that is the last administrator: add another first",
        LastRecoveryKey = 12 => "that is the last recovery key: add another first",
        BadCut = 13 => "a prune runs from the oldest entry to the start of a signed generation",
        TooYoung = 14 => "records younger than the locked minimum age must be archived first",
        LedgerFull = 15 => "the ledger is full: run `hkctl prune --ledger`",
        NotRunning = 16 => "only the version of the running image can be confirmed",
        BadLedgerCut = 17 => "a ledger is pruned up to an epoch, and keeps those that its entries need",
        NotMigrated = 18 => "the disk is still of format 1: try again when this boot has recorded for ten minutes",
    }
}

impl core::fmt::Display for Denied {
    fn fmt(&self, formatter: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        formatter.write_str(self.name())
    }
}

impl core::error::Error for Denied {}
