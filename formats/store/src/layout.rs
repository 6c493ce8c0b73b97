//! Where things are on a log disk: the superblock, two commit slots, the ledger, the emergency
//! dump's area, and the ring of entries.
//!
//! The end of the dump's region holds a copy of the superblock, the far commit slot and the journal
//! block. One bad flash block cannot reach both those and the start of the disk.

use alloc::vec::Vec;

use hk_abi::BLOCK_BYTES;

use crate::codec::{put_bytes, take_bytes, take_tag};
use crate::state::Erasure;
use crate::tree::MAX_COUNT;
use crate::{Codec, Error, Hash, Stream, VERSION, sha256, structure};

const TAG: [u8; 8] = [b'H', b'K', b'S', b'T', b'O', b'R', b'E', VERSION];

pub const BLOCK: u64 = BLOCK_BYTES as u64;
const MIB: u64 = 1024 * 1024 / BLOCK;

pub const MIN_DISK_BLOCKS: u64 = 8 * MIB;
pub const SLOT_BLOCKS: u64 = 4;
/// The first block of each slot that follows the superblock. In format 2 the far slot takes the
/// place of the second.
pub const SLOTS: [u64; 2] = [1, 1 + SLOT_BLOCKS];
pub const LEDGER_BLOCK: u64 = 1 + 2 * SLOT_BLOCKS;
pub const MAX_LEDGER_BYTES: u64 = 256 * MIB * BLOCK;
const MAX_DUMP_BLOCKS: u64 = 128 * MIB;
/// The copy of the superblock, the far slot and the journal block.
const FAR_BLOCKS: u64 = 1 + SLOT_BLOCKS + 1;

structure! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Region {
        pub first: u64,
        pub blocks: u64,
    }
}

impl Region {
    pub fn bytes(self) -> u64 {
        self.blocks * BLOCK
    }

    /// The block that holds a stream's `position`, and how many blocks there are from it to the
    /// region's end, where the stream wraps.
    pub fn locate(self, position: u64) -> (u64, u64) {
        let offset = position / BLOCK % self.blocks;
        (self.first + offset, self.blocks - offset)
    }

    pub fn end(self) -> u64 {
        self.first.saturating_add(self.blocks)
    }
}

structure! {
    /// Block 0. It never changes.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Superblock {
        pub host: Hash,
        /// The position of the first entry that this disk ever held.
        pub origin: u64,
        pub ledger: Region,
        pub dump: Region,
        pub entries: Region,
    }
}

impl Superblock {
    /// Divides a disk of `blocks` that starts with `ledger_bytes` of ledger.
    pub fn plan(host: Hash, origin: u64, blocks: u64, ledger_bytes: u64) -> Result<Self, Error> {
        let inherited = ledger_bytes.div_ceil(BLOCK);
        if blocks < MIN_DISK_BLOCKS || inherited > blocks / 4 {
            return Err(Error::DiskTooSmall);
        }
        let ledger_blocks = (inherited + blocks / 32).min(MAX_LEDGER_BYTES / BLOCK);
        let ledger = Region { first: LEDGER_BLOCK, blocks: ledger_blocks };
        let dump_blocks = (blocks / 64).clamp(8 * MIB, MAX_DUMP_BLOCKS).min(blocks / 4);
        let dump = Region { first: ledger.end(), blocks: dump_blocks };
        let entries = Region { first: dump.end(), blocks: blocks - dump.end() };
        Ok(Self { host, origin, ledger, dump, entries })
    }

    pub fn parse(block: &[u8]) -> Result<Self, Error> {
        let this = Self::decode(unframe(block, TAG)?)?;
        let Self { ledger, dump, entries, .. } = this;
        let sound = [ledger.first, dump.first, entries.first]
            == [LEDGER_BLOCK, ledger.end(), dump.end()]
            && [ledger, dump, entries].iter().all(|region| region.blocks > 1)
            && (MIN_DISK_BLOCKS / 4..=MAX_DUMP_BLOCKS).contains(&dump.blocks)
            && ledger.blocks <= MAX_LEDGER_BYTES / BLOCK
            && entries.end() < MAX_COUNT / BLOCK;
        if sound { Ok(this) } else { Err(Error::Malformed("a disk's regions")) }
    }

    pub fn to_block(&self) -> Vec<u8> {
        let mut block = Vec::new();
        frame(TAG, &self.encode(), &mut block);
        block
    }

    /// Where the copy of the superblock is: at a whole mebibyte, so that it can be searched for.
    pub fn copy_block(&self) -> u64 {
        (self.dump.end() - FAR_BLOCKS) / MIB * MIB
    }

    /// Each block at which some disk has its copy of the superblock, in rising order.
    pub fn copy_candidates() -> impl Iterator<Item = u64> {
        (MIB..LEDGER_BLOCK + MAX_LEDGER_BYTES / BLOCK + MAX_DUMP_BLOCKS).step_by(MIB as usize)
    }

    /// Searches a disk whose block 0 is lost. `read` gives a block, unless it cannot be read.
    pub fn find_copy(mut read: impl FnMut(u64) -> Option<Vec<u8>>) -> Option<Self> {
        /// More than a bad flash block explains. The disk has ended, or is dead.
        const MAX_FAILURES: u32 = 16;
        let mut failures = 0;
        for block in Self::copy_candidates() {
            match read(block).map(|bytes| Self::parse(&bytes)) {
                Some(Ok(copy)) if copy.copy_block() == block => return Some(copy),
                Some(_) => {}
                None if failures == MAX_FAILURES => break,
                None => failures += 1,
            }
        }
        None
    }

    pub fn far_slot(&self) -> u64 {
        self.copy_block() + 1
    }

    /// Every place where a commit may be, in the order that `Commit::newest` takes.
    pub fn slots(&self) -> [u64; 3] {
        [SLOTS[0], SLOTS[1], self.far_slot()]
    }

    /// The block that stands in for a block of entries while that is written again.
    pub fn journal_block(&self) -> u64 {
        self.far_slot() + SLOT_BLOCKS
    }

    /// The part of the dump's region that a new dump may fill.
    pub fn dump_area(&self) -> Region {
        Region { first: self.dump.first, blocks: self.copy_block() - self.dump.first }
    }

    /// Like [`Region::locate`], for a position that the disk holds under a commit with `erasure`.
    pub fn locate(&self, stream: Stream, position: u64, erasure: Option<Erasure>) -> (u64, u64) {
        let journaled = erasure.and_then(|erasure| erasure.journaled);
        if stream == Stream::Entries && journaled == Some(position / BLOCK) {
            return (self.journal_block(), 1);
        }
        self.region(stream).locate(position)
    }

    pub fn region(&self, stream: Stream) -> Region {
        match stream {
            Stream::Ledger => self.ledger,
            Stream::Entries => self.entries,
        }
    }
}

/// Writes a tag, `content` behind its length, a SHA-256 of both, and zeros to the end of a block.
pub(crate) fn frame(tag: [u8; 8], content: &[u8], out: &mut Vec<u8>) {
    tag.put(out);
    put_bytes(content, out);
    sha256(&[out]).put(out);
    out.resize(out.len().next_multiple_of(BLOCK_BYTES), 0);
}

pub(crate) fn unframe(blocks: &[u8], tag: [u8; 8]) -> Result<&[u8], Error> {
    let mut input = blocks;
    take_tag(&mut input, tag)?;
    let content = take_bytes(&mut input)?;
    let covered = &blocks[..blocks.len() - input.len()];
    if Hash::take(&mut input)? == sha256(&[covered]) { Ok(content) } else { Err(Error::Damaged) }
}
