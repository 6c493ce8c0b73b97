//! The daemon's state, which each commit holds.

use alloc::vec::Vec;

use hk_abi::locked::WhenFull;

use crate::keys::Secret;
use crate::roster::Roster;
use crate::tree::Anchor;
use crate::{Codec, Error, Hash, Stream, sha256, structure};

structure! {
    /// The last seal stored.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Progress {
        pub boot: u64,
        pub sequence: u64,
        pub generation: u32,
        pub generation_position: u64,
    }
}

structure! {
    #[derive(Clone)]
    pub struct State {
        /// The generator's seed. The secrets come first, so that every write of a slot covers the
        /// ones before.
        pub seed: Secret,
        pub epoch_key: Secret,
        pub tls_key: Secret,
        /// Counts commits. The valid slot with the higher count is in force.
        pub count: u64,
        pub boot: u64,
        pub epoch: u64,
        /// Nanoseconds in service, over all boots.
        pub runtime: u64,
        /// Whether a drain ended, and nothing was stored since.
        pub stopped: bool,
        /// The position of the oldest entry that is not pruned.
        pub start: u64,
        /// The position just past the last checkpoint.
        pub signed: u64,
        pub end: Anchor,
        pub progress: Progress,
        /// How many blocks of an emergency dump are stored and still to be wiped.
        pub wipe_blocks: u64,
        /// Where the ledger ends.
        pub ledger_len: u64,
        pub ledger_hash: Hash,
        /// How many orders the ledger holds.
        pub orders: u64,
        pub when_full: Option<WhenFull>,
        pub confirmed_image: u64,
        pub roster: Roster,
    }
}

/// How far pruned entries are erased, and how far the ledger is pruned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Erasure {
    /// The disk holds nothing of the entries before this position.
    pub erased: u64,
    /// The entries' block, counted from position 0, that must be read from the journal block.
    pub journaled: Option<u64>,
    /// The position of the ledger's oldest record.
    pub ledger_start: u64,
}

/// A byte after `erased` has a bit for each of the other fields that follows it.
impl Codec for Erasure {
    fn put(&self, out: &mut Vec<u8>) {
        let ledger_start = (self.ledger_start > 0).then_some(self.ledger_start);
        self.erased.put(out);
        (u8::from(self.journaled.is_some()) | u8::from(ledger_start.is_some()) << 1).put(out);
        self.journaled.iter().chain(&ledger_start).for_each(|field| field.put(out));
    }

    fn take(input: &mut &[u8]) -> Result<Self, Error> {
        let (erased, present) = (u64::take(input)?, u8::take(input)?);
        if present > 0b11 {
            return Err(Error::Malformed("a commit's flags"));
        }
        let mut field = |bit: u8| (present & bit != 0).then(|| u64::take(input)).transpose();
        Ok(Self { erased, journaled: field(0b01)?, ledger_start: field(0b10)?.unwrap_or(0) })
    }
}

impl State {
    /// The positions of a stream that the disk holds under a commit with `erasure`.
    pub fn held(&self, stream: Stream, erasure: Option<Erasure>) -> core::ops::Range<u64> {
        match stream {
            Stream::Ledger => erasure.map_or(0, |erasure| erasure.ledger_start)..self.ledger_len,
            Stream::Entries => self.start..self.end.position,
        }
    }

    /// An id of this log's commits, made from the TLS key, which is new at each provisioning.
    /// Provisioning writes only the start of a disk, so the far slot may hold a commit of an
    /// earlier log.
    pub(crate) fn lineage(&self) -> Hash {
        sha256(&[b"hitchhiker lineage", self.tls_key.expose()])
    }
}
