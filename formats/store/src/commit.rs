//! A commit: all that the daemon needs to go on, in one of two slots that it writes in turn.
//!
//! Only whole blocks of a stream go to its region, each once. The bytes past the last whole block
//! ride in the commit, so a quiet moment wastes no space and a torn write harms nothing durable.

use alloc::vec::Vec;
use core::ops::Deref;

use hk_abi::BLOCK_BYTES;

use crate::binding::{Binding, Bound};
use crate::codec::{put_bytes, take_bytes};
use crate::layout::{BLOCK, SLOT_BLOCKS, Superblock, frame, unframe};
pub use crate::state::{Erasure, Progress, State};
use crate::tree::MAX_COUNT;
use crate::{Codec, Error, Hash, Stream};

/// A commit of format 1 has no [`Erasure`], and lies in one of the two slots after the superblock.
const FORMAT_1_TAG: [u8; 8] = *b"HKSTATE\x01";
pub const TAG: [u8; 8] = *b"HKSTATE\x02";

pub const SLOT_BYTES: usize = SLOT_BLOCKS as usize * BLOCK_BYTES;

impl State {
    /// The blocks of a slot. `tails` are in the order of [`Stream::ALL`]. Without `erasure`, the
    /// commit is of format 1.
    pub fn to_slot(&self, tails: [&[u8]; 2], erasure: Option<Erasure>) -> SlotBytes {
        self.to_bound_slot(tails, erasure, None)
    }

    /// Like [`Self::to_slot`], with the secrets encrypted if there is a binding and the commit is
    /// of format 2.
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

/// A slot's bytes, which are wiped when dropped. `Zeroizing` wipes a byte at a time, which would be
/// a quarter of the daemon's work on a quiet host.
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
    /// If this is present, the state's secrets are encrypted.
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
