//! The two streams on the disk, and the commit that makes what was appended durable.

use alloc::vec::Vec;
use core::ops::Range;

use hk_abi::BLOCK_BYTES;
use hk_store::commit::{Commit, SLOT_BYTES, State};
use hk_store::layout::{BLOCK, Region, SLOT_BLOCKS, SLOTS, Superblock};
use hk_store::{Denied, Stream};
use zeroize::Zeroizing;

use crate::disk::{self, DiskFailed};
use crate::{Monitor, Refusal};

/// What the last commit holds.
#[derive(Clone)]
pub(crate) struct Durable {
    held: [Range<u64>; 2],
    pub signed: u64,
}

impl Durable {
    fn of(state: &State) -> Self {
        Self {
            held: [state.held(Stream::Ledger), state.held(Stream::Entries)],
            signed: state.signed,
        }
    }

    pub fn held(&self, stream: Stream) -> Range<u64> {
        self.held[stream as usize].clone()
    }

    /// Where a stream's whole blocks end.
    fn base(&self, stream: Stream) -> u64 {
        self.held(stream).end / BLOCK * BLOCK
    }
}

pub(crate) struct Store {
    pub layout: Superblock,
    /// With all that is appended, durable or not.
    pub state: State,
    pub durable: Durable,
    /// Each stream's bytes from its durable base on. They stay until a commit succeeds, so after
    /// a failure the same bytes are written again.
    buffers: [Vec<u8>; 2],
    next_slot: usize,
    /// How many slots must still be written.
    owed: u8,
}

impl Store {
    /// Reads nine blocks, however long the log is.
    pub fn load(monitor: &mut impl Monitor) -> Result<Self, Refusal> {
        let layout = Superblock::parse(&disk::read(monitor, 0, 1)?).map_err(Refusal::Superblock)?;
        // A crashed daemon's last slot may be only in the disk's cache, and the other slot is
        // about to be overwritten. A reset since then fails one flush, and voids that cache.
        disk::flush(monitor).or_else(|_| disk::flush(monitor))?;
        let slots = Zeroizing::new(disk::read(monitor, SLOTS[0], 2 * SLOT_BLOCKS)?);
        monitor.transfer().fill(0);
        let (first, second) = slots.split_at(SLOT_BYTES);
        let (Commit { state, tails }, slot) =
            Commit::newest([first, second], &layout).map_err(Refusal::State)?;
        let durable = Durable::of(&state);
        Ok(Self { layout, state, durable, buffers: tails, next_slot: 1 - slot, owed: 0 })
    }

    /// Where an emergency dump may lie.
    pub fn dump_area(&self) -> Region {
        self.layout.dump
    }

    pub fn append(&mut self, stream: Stream, bytes: &[u8]) {
        self.buffers[stream as usize].extend_from_slice(bytes);
        *match stream {
            Stream::Ledger => &mut self.state.ledger_len,
            Stream::Entries => &mut self.state.end.position,
        } += bytes.len() as u64;
        self.touch();
    }

    /// Notes that the state has changed.
    pub fn touch(&mut self) {
        self.owed = self.owed.max(1);
    }

    /// Notes a change that both slots must get, such as a secret that replaces another.
    pub fn touch_both(&mut self) {
        self.owed = 2;
    }

    pub fn is_dirty(&self) -> bool {
        self.owed > 0
    }

    pub fn buffered(&self) -> usize {
        self.buffers[Stream::Entries as usize].len()
    }

    /// The bytes of its region that a stream takes. A prune frees none until it is durable.
    pub fn used(&self, stream: Stream) -> u64 {
        self.state.held(stream).end - self.durable.held(stream).start / BLOCK * BLOCK
    }

    pub fn room(&self, stream: Stream) -> u64 {
        self.layout.region(stream).bytes().saturating_sub(self.used(stream))
    }

    pub fn commit(&mut self, monitor: &mut impl Monitor) -> Result<(), DiskFailed> {
        while self.is_dirty() {
            let whole =
                self.buffers.each_ref().map(|buffer| buffer.len() / BLOCK_BYTES * BLOCK_BYTES);
            for &stream in Stream::ALL {
                self.write_blocks(monitor, stream, whole[stream as usize])?;
            }
            // The slot must not reach the disk before the blocks that it counts.
            if whole != [0, 0] {
                disk::flush(monitor)?;
            }
            self.state.count += 1;
            let slot =
                self.state.to_slot([0, 1].map(|stream| &self.buffers[stream][whole[stream]..]));
            let written = disk::write(monitor, SLOTS[self.next_slot], &slot);
            monitor.transfer()[..BLOCK_BYTES].fill(0);
            written?;
            disk::flush(monitor)?;

            for (buffer, whole) in self.buffers.iter_mut().zip(whole) {
                buffer.drain(..whole);
            }
            self.durable = Durable::of(&self.state);
            self.next_slot = 1 - self.next_slot;
            self.owed -= 1;
        }
        Ok(())
    }

    fn write_blocks(
        &self,
        monitor: &mut impl Monitor,
        stream: Stream,
        len: usize,
    ) -> Result<(), DiskFailed> {
        let region = self.layout.region(stream);
        let (block, before_wrap) = region.locate(self.durable.base(stream));
        let bytes = &self.buffers[stream as usize][..len];
        let (first, wrapped) = bytes.split_at((len as u64).min(before_wrap * BLOCK) as usize);
        disk::write(monitor, block, first)?;
        disk::write(monitor, region.first, wrapped)
    }

    /// Reads durable bytes: `len` of them, or as many as there are.
    pub fn read(
        &self,
        monitor: &mut impl Monitor,
        stream: Stream,
        offset: u64,
        len: usize,
    ) -> Result<Vec<u8>, Denied> {
        let (held, base) = (self.durable.held(stream), self.durable.base(stream));
        if !held.contains(&offset) {
            return Err(Denied::NotHeld);
        }
        let end = held.end.min(offset + len as u64);
        let mut bytes = Vec::with_capacity((end - offset) as usize);
        let mut position = offset;
        while position < end.min(base) {
            let (block, before_wrap) = self.layout.region(stream).locate(position);
            let skipped = position % BLOCK;
            let taken = (end.min(base) - position).min(before_wrap * BLOCK - skipped);
            let blocks = disk::read(monitor, block, (skipped + taken).div_ceil(BLOCK))?;
            bytes.extend_from_slice(&blocks[skipped as usize..][..taken as usize]);
            position += taken;
        }
        if position < end {
            let tail = (position - base) as usize..(end - base) as usize;
            bytes.extend_from_slice(&self.buffers[stream as usize][tail]);
        }
        Ok(bytes)
    }
}
