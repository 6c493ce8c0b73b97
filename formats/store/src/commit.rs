//! A commit: all that the daemon needs to go on, in one of two slots that it writes in turn.
//!
//! Only whole blocks of a stream go to its region, each once. The bytes past the last whole block
//! ride in the commit, so a quiet moment wastes no space and a torn write harms nothing durable.

use alloc::vec::Vec;
use core::ops::Deref;

use hk_abi::BLOCK_BYTES;
use hk_abi::locked::WhenFull;

use crate::binding::{Binding, Bound};
use crate::codec::{put_bytes, take_bytes};
use crate::keys::Secret;
use crate::layout::{BLOCK, SLOT_BLOCKS, Superblock, frame, unframe};
use crate::roster::Roster;
use crate::tree::{Anchor, MAX_COUNT};
use crate::{Codec, Error, Hash, Stream, sha256, structure};

/// A commit of format 1 has no [`Erasure`], and lies in one of the two slots after the superblock.
const FORMAT_1_TAG: [u8; 8] = *b"HKSTATE\x01";
pub const TAG: [u8; 8] = *b"HKSTATE\x02";

pub const SLOT_BYTES: usize = SLOT_BLOCKS as usize * BLOCK_BYTES;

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
        /// The secrets come first, so that every write of a slot covers the ones before.
        pub seed: Secret,
        pub epoch_key: Secret,
        pub tls_key: Secret,
        /// Counts commits. The valid slot with the higher count is in force.
        pub count: u64,
        pub boot: u64,
        pub epoch: u64,
        /// Nanoseconds in service, over all boots.
        pub runtime: u64,
        /// A drain ended, and nothing was stored since.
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

    /// Provisioning writes only the start of a disk, so the far slot may hold a commit of an earlier
    /// log. The TLS key, which is new at each provisioning, tells the two apart.
    pub(crate) fn lineage(&self) -> Hash {
        sha256(&[b"hitchhiker lineage", self.tls_key.expose()])
    }

    /// The blocks of a slot. `tails` are in the order of [`Stream::ALL`]. Without `erasure`, the
    /// commit is of format 1.
    pub fn to_slot(&self, tails: [&[u8]; 2], erasure: Option<Erasure>) -> SlotBytes {
        self.to_bound_slot(tails, erasure, None)
    }

    /// The same, with the secrets encrypted if there is a binding and the commit is of format 2.
    pub fn to_bound_slot(
        &self,
        tails: [&[u8]; 2],
        erasure: Option<Erasure>,
        binding: Option<&Binding>,
    ) -> SlotBytes {
        // Sized at once: growing would leave copies of the secrets in freed memory.
        let [mut content, mut slot] = [(); 2].map(|()| SlotBytes(Vec::with_capacity(SLOT_BYTES)));
        self.put(&mut content.0);
        let bound = erasure.and(binding).map(|binding| binding.encrypt(self, &mut content.0));
        tails.iter().for_each(|tail| put_bytes(tail, &mut content.0));
        erasure.inspect(|erasure| erasure.put(&mut content.0));
        bound.inspect(|bound| bound.put(&mut content.0));
        frame(if erasure.is_some() { TAG } else { FORMAT_1_TAG }, &content, &mut slot.0);
        slot
    }
}

/// Wiped when dropped. `Zeroizing` wipes a byte at a time, which would be a quarter of the daemon's
/// work on a quiet host.
pub struct SlotBytes(Vec<u8>);

impl SlotBytes {
    /// Adds zeros to the end of the slot, to cover whatever a longer commit left there.
    pub fn pad(&mut self) {
        self.0.resize(SLOT_BYTES, 0);
    }
}

impl Deref for SlotBytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for SlotBytes {
    fn drop(&mut self) {
        self.0.fill(0);
        zeroize::optimization_barrier(self.0.as_slice());
    }
}

pub struct Commit {
    pub state: State,
    /// Each stream's bytes past its last whole block, in the order of [`Stream::ALL`].
    pub tails: [Vec<u8>; 2],
    /// `None` in format 1.
    pub erasure: Option<Erasure>,
    /// With this, the state's secrets are encrypted.
    pub bound: Option<Bound>,
}

impl Commit {
    pub fn parse(slot: &[u8], layout: &Superblock) -> Result<Self, Error> {
        let tag = if slot.starts_with(&FORMAT_1_TAG) { FORMAT_1_TAG } else { TAG };
        let mut content = unframe(slot, tag)?;
        let state = State::take(&mut content)?;
        let tails = [take_bytes(&mut content)?.to_vec(), take_bytes(&mut content)?.to_vec()];
        let erasure = (tag == TAG).then(|| Erasure::take(&mut content)).transpose()?;
        let bound = (!content.is_empty()).then(|| Bound::take(&mut content)).transpose()?;
        let fits = |(&stream, tail): (&Stream, &Vec<u8>)| {
            let held = state.held(stream, erasure);
            held.start <= held.end
                && held.end - held.start <= layout.region(stream).bytes()
                && held.end % BLOCK == tail.len() as u64
        };
        let State { count, boot, epoch, runtime, ledger_len, .. } = state;
        let counts = [count, boot, epoch, runtime, ledger_len, state.end.position];
        let sound = Stream::ALL.iter().zip(&tails).all(fits)
            && counts.iter().all(|&count| count < MAX_COUNT)
            && (layout.origin..=state.end.position).contains(&state.signed)
            && erasure.is_none_or(|erasure| erasure.erased <= state.start)
            && state.wipe_blocks <= layout.dump.blocks;
        if sound {
            Ok(Self { state, tails, erasure, bound })
        } else {
            Err(Error::Malformed("a commit's bounds"))
        }
    }

    pub fn held(&self, stream: Stream) -> core::ops::Range<u64> {
        self.state.held(stream, self.erasure)
    }

    /// The commit in force, and its index in `slots`, which are those of [`Superblock::slots`].
    pub fn newest<const N: usize>(
        slots: [&[u8]; N],
        layout: &Superblock,
    ) -> Result<(Self, usize), Error> {
        let mut newest = Err(Error::Damaged);
        for (index, slot) in slots.into_iter().enumerate() {
            match (Self::parse(slot, layout), &newest) {
                (Ok(commit), Ok((rival, _))) if !commit.follows(rival) => {}
                (Ok(commit), _) => newest = Ok((commit, index)),
                (Err(error @ Error::Newer(_)), Err(_)) => newest = Err(error),
                (Err(_), _) => {}
            }
        }
        newest
    }

    fn follows(&self, earlier: &Self) -> bool {
        self.lineage() == earlier.lineage() && self.state.count > earlier.state.count
    }

    fn lineage(&self) -> Hash {
        self.bound.as_ref().map_or_else(|| self.state.lineage(), |bound| bound.lineage)
    }
}
