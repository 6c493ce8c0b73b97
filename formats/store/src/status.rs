//! What a running daemon says of its store. Times are nanoseconds since the boot.

use alloc::vec::Vec;

use hk_abi::linux::Space;
use hk_abi::locked::WhenFull;

use crate::{Codec, Error, Hash, structure};

structure! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Status {
        pub host: Hash,
        pub boot: u64,
        pub epoch: u64,
        pub now: u64,
        /// The bytes of the ledger that the disk holds.
        pub ledger_len: u64,
        pub ledger_capacity: u64,
        /// The entries from `start` to `end` are durable, and those before `signed` are signed.
        pub start: u64,
        pub signed: u64,
        pub end: u64,
        /// How many bytes of entries fit before `when_full` applies.
        pub capacity: u64,
        /// The bytes of entries that this disk has taken, in `runtime` nanoseconds of service.
        pub written: u64,
        pub runtime: u64,
        pub space: Space,
        /// The policy for a full disk that is in force now.
        pub when_full: WhenFull,
        pub disk_failed: bool,
        /// The bytes that are sealed and not yet durable, and the age of the oldest.
        pub pending: u64,
        pub lag: u64,
        /// How many seals of this boot hold a gap record, and when the last was sealed.
        pub gaps: u64,
        pub last_gap: u64,
        pub image_version: u64,
        pub confirmed_image: u64,
    }
}

/// A [`Status`], and where the ledger starts. That is left out until the ledger has been pruned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Synced {
    pub status: Status,
    pub ledger_start: u64,
}

impl Codec for Synced {
    fn put(&self, out: &mut Vec<u8>) {
        self.status.put(out);
        if self.ledger_start > 0 {
            self.ledger_start.put(out);
        }
    }

    fn take(input: &mut &[u8]) -> Result<Self, Error> {
        let status = Status::take(input)?;
        Ok(Self { status, ledger_start: if input.is_empty() { 0 } else { u64::take(input)? } })
    }
}
