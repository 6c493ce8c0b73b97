//! A commit: all that the daemon needs to go on, in one of two slots that it writes in turn.
//!
//! Only whole blocks of a stream go to its region, each once. The bytes past the last whole block
//! ride in the commit, so a quiet moment wastes no space and a torn write harms nothing durable.

use alloc::vec::Vec;
use core::ops::Deref;

use hk_abi::BLOCK_BYTES;
use hk_abi::locked::WhenFull;

use crate::codec::{put_bytes, take_bytes};
use crate::keys::Secret;
use crate::layout::{BLOCK, SLOT_BLOCKS, Superblock, frame, unframe};
use crate::roster::Roster;
use crate::tree::{Anchor, MAX_COUNT};
use crate::{Codec, Error, Hash, Stream, VERSION, structure};

const TAG: [u8; 8] = [b'H', b'K', b'S', b'T', b'A', b'T', b'E', VERSION];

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
        pub ledger_len: u64,
        pub ledger_hash: Hash,
        /// How many orders the ledger holds.
        pub orders: u64,
        pub when_full: Option<WhenFull>,
        pub confirmed_image: u64,
        pub roster: Roster,
    }
}

impl State {
    /// The positions of a stream that the disk holds.
    pub fn held(&self, stream: Stream) -> core::ops::Range<u64> {
        match stream {
            Stream::Ledger => 0..self.ledger_len,
            Stream::Entries => self.start..self.end.position,
        }
    }

    /// The blocks of a slot. `tails` are in the order of [`Stream::ALL`].
    pub fn to_slot(&self, tails: [&[u8]; 2]) -> SlotBytes {
        // Sized at once: growing would leave copies of the secrets in freed memory.
        let [mut content, mut slot] = [(); 2].map(|()| SlotBytes(Vec::with_capacity(SLOT_BYTES)));
        self.put(&mut content.0);
        tails.iter().for_each(|tail| put_bytes(tail, &mut content.0));
        frame(TAG, &content, &mut slot.0);
        slot
    }
}

/// Wiped when dropped. `Zeroizing` wipes a byte at a time, which would be a quarter of the daemon's
/// work on a quiet host.
pub struct SlotBytes(Vec<u8>);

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
}

impl Commit {
    pub fn parse(slot: &[u8], layout: &Superblock) -> Result<Self, Error> {
        let mut content = unframe(slot, TAG)?;
        let state = State::take(&mut content)?;
        let tails = [take_bytes(&mut content)?.to_vec(), take_bytes(&mut content)?.to_vec()];
        let fits = |(&stream, tail): (&Stream, &Vec<u8>)| {
            let held = state.held(stream);
            held.start <= held.end
                && held.end - held.start <= layout.region(stream).bytes()
                && held.end % BLOCK == tail.len() as u64
        };
        let counts = [state.count, state.boot, state.epoch, state.runtime, state.end.position];
        let sound = Stream::ALL.iter().zip(&tails).all(fits)
            && counts.iter().all(|&count| count < MAX_COUNT)
            && (layout.origin..=state.end.position).contains(&state.signed)
            && state.wipe_blocks <= layout.dump.blocks;
        if sound { Ok(Self { state, tails }) } else { Err(Error::Malformed("a commit's bounds")) }
    }

    /// The commit in force, and the slot that it is in.
    pub fn newest(slots: [&[u8]; 2], layout: &Superblock) -> Result<(Self, usize), Error> {
        match slots.map(|slot| Self::parse(slot, layout)) {
            [Ok(first), Ok(second)] if second.state.count > first.state.count => Ok((second, 1)),
            [Ok(first), _] => Ok((first, 0)),
            [_, second] => second.map(|second| (second, 1)),
        }
    }
}
