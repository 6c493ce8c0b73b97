//! The two streams on the disk, and the commit that makes what was appended durable.

use alloc::vec::Vec;
use core::ops::Range;

use hk_abi::BLOCK_BYTES;
use hk_abi::daemon::{BootInfo, Tpm};
use hk_store::binding::Binding;
use hk_store::commit::{Commit, Erasure, State};
use hk_store::keys::Secret;
use hk_store::layout::{BLOCK, Region, SLOT_BLOCKS, SLOTS, Superblock};
use hk_store::{Denied, Error, Stream};
use zeroize::Zeroizing;

use crate::engine::disk::{self, DiskFailed};
use crate::engine::{Monitor, Refusal, superblock};

/// What the last commit holds.
#[derive(Clone)]
pub(crate) struct Durable {
    held: [Range<u64>; 2],
    pub signed: u64,
}

impl Durable {
    fn of(state: &State, erasure: Option<Erasure>) -> Self {
        let held = [Stream::Ledger, Stream::Entries].map(|stream| state.held(stream, erasure));
        Self { held, signed: state.signed }
    }

    pub fn held(&self, stream: Stream) -> Range<u64> {
        self.held[stream as usize].clone()
    }

    /// Where a stream's whole blocks end.
    pub fn base(&self, stream: Stream) -> u64 {
        self.held(stream).end / BLOCK * BLOCK
    }
}

pub(crate) struct Store {
    pub layout: Superblock,
    /// The state with all that is appended, durable or not.
    pub state: State,
    pub durable: Durable,
    /// How far pruned entries are erased, or `None` while the disk is of format 1.
    pub erasure: Option<Erasure>,
    /// What the secrets are bound to in this boot, if to anything.
    pub tpm: Option<Tpm>,
    pub binding: Option<Binding>,
    /// Each stream's bytes from its durable base on. They stay until a commit succeeds, so after
    /// a failure the same bytes are written again.
    buffers: [Vec<u8>; 2],
    next_slot: usize,
    /// How many slots must still be written.
    dirty_slots: u8,
    /// Whether those slots are padded, to overwrite all that earlier commits left in them.
    pad_slots: bool,
    /// Whether the superblocks are still to be checked, once the slots are written.
    needs_repair: bool,
}

impl Store {
    /// Loads the newest commit, which takes the same few blocks however long the log is. Also
    /// returns the TPM's count in the last boot, if that bound the secrets.
    pub fn load(
        monitor: &mut impl Monitor,
        boot_info: &BootInfo,
    ) -> Result<(Self, Option<u64>), Refusal> {
        let layout = superblock::find(monitor, &boot_info.locked.host_id)?;
        // A crashed daemon's last slot may be only in the disk's cache, and the other slot is
        // about to be overwritten.
        disk::flush_after_reset(monitor)?;
        // A slot that cannot be read is as good as a damaged one.
        let slots =
            layout.slots().map(|slot| disk::read(monitor, slot, SLOT_BLOCKS).unwrap_or_default());
        let slots = slots.map(Zeroizing::new);
        monitor.transfer().fill(0);
        if slots.iter().any(|slot| slot.is_empty()) {
            disk::flush_after_reset(monitor)?;
        }
        let (Commit { mut state, tails, erasure, bound }, slot) =
            Commit::newest(slots.each_ref().map(|slot| &slot[..]), &layout)
                .map_err(Refusal::State)?;
        if let Some(bound) = &bound {
            state =
                bound.open_by_tpm(&state, &Secret::new(boot_info.tpm.key)).map_err(|error| {
                    if error == Error::WrongKey { Refusal::OtherTpm } else { Refusal::State(error) }
                })?;
        }
        monitor.loaded(state.boot, state.progress);
        let store = Self {
            layout,
            durable: Durable::of(&state, erasure),
            state,
            erasure,
            tpm: None,
            binding: None,
            buffers: tails,
            next_slot: usize::from(slot == 0),
            dirty_slots: 0,
            pad_slots: false,
            needs_repair: erasure.is_some(),
        };
        Ok((store, bound.map(|bound| bound.tpm_count)))
    }

    /// Takes a disk of format 1 to format 2 with the next commit. The dump's region must be wiped.
    /// The far slot is written first, so a power cut leaves the newest commit of one format whole.
    pub fn migrate(&mut self) {
        if self.erasure.is_none() {
            let erased = self.layout.origin.min(self.state.start);
            self.erasure = Some(Erasure { erased, journaled: None, ledger_start: 0 });
            (self.next_slot, self.needs_repair) = (1, true);
            self.mark_both_dirty();
        }
    }

    /// Whether the disk has never held an entry.
    pub fn is_new(&self) -> bool {
        self.state.end.position == self.layout.origin
    }

    /// Where an earlier boot's emergency dump may lie.
    pub fn dump_area(&self) -> Region {
        if self.erasure.is_some() { self.layout.dump_area() } else { self.layout.dump }
    }

    /// Zeroes the first `len` bytes of the entries' tail.
    pub fn erase_in_tail(&mut self, len: usize) {
        self.buffers[Stream::Entries as usize][..len].fill(0);
    }

    pub fn append(&mut self, stream: Stream, bytes: &[u8]) {
        self.buffers[stream as usize].extend_from_slice(bytes);
        *match stream {
            Stream::Ledger => &mut self.state.ledger_len,
            Stream::Entries => &mut self.state.end.position,
        } += bytes.len() as u64;
        self.mark_dirty();
    }

    /// Has the next commit write the state.
    pub fn mark_dirty(&mut self) {
        self.dirty_slots = self.dirty_slots.max(1);
    }

    /// Has the next commit write both slots in full, as it must when a secret replaces another.
    /// Nothing of earlier commits stays in them.
    pub fn mark_both_dirty(&mut self) {
        (self.dirty_slots, self.pad_slots) = (2, true);
    }

    pub fn is_dirty(&self) -> bool {
        self.dirty_slots > 0
    }

    pub fn buffered(&self) -> usize {
        self.buffers[Stream::Entries as usize].len()
    }

    /// The bytes of its region that a stream takes. A prune frees none until it is durable.
    pub fn used(&self, stream: Stream) -> u64 {
        self.state.held(stream, self.erasure).end - self.durable.held(stream).start / BLOCK * BLOCK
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
            let tails = [0, 1].map(|stream| &self.buffers[stream][whole[stream]..]);
            let mut slot = self.state.to_bound_slot(tails, self.erasure, self.binding.as_ref());
            if self.pad_slots {
                slot.pad();
            }
            let second = if self.erasure.is_some() { self.layout.far_slot() } else { SLOTS[1] };
            let written = disk::write(monitor, [SLOTS[0], second][self.next_slot], &slot);
            monitor.transfer()[..BLOCK_BYTES].fill(0);
            written?;
            disk::flush(monitor)?;

            for (buffer, whole) in self.buffers.iter_mut().zip(whole) {
                buffer.drain(..whole);
            }
            self.durable = Durable::of(&self.state, self.erasure);
            self.next_slot = 1 - self.next_slot;
            self.dirty_slots -= 1;
        }
        self.pad_slots = false;
        // Recording goes on without a block that cannot be repaired. The next boot tries again.
        if core::mem::take(&mut self.needs_repair)
            && superblock::repair(monitor, &self.layout, self.state.ledger_len).is_err()
        {
            disk::flush_after_reset(monitor)?;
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
            let (block, before_wrap) = self.layout.locate(stream, position, self.erasure);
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
