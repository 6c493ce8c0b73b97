//! A monitor for the real consumer, whose disk records every write and flush.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use hk_abi::daemon::{Operation, TRANSFER_BYTES};
use hk_abi::linux::{Outcome, Room, Space};
use hk_abi::seal::{ALIGN, Kind, Method, Origin, SealHeader};
use hk_abi::{BLOCK_BYTES, Status, dump};
use hk_store::layout::{BLOCK, Region};
use hkd::engine::{CompressionQueue, Monitor, Ring};
use zerocopy::IntoBytes;

/// A disk's contents: the blocks that are not zeros. A copy is cheap.
#[derive(Clone, Default)]
pub struct Platter(pub BTreeMap<u64, Arc<[u8; BLOCK_BYTES]>>);

impl Platter {
    pub fn read(&self, offset: u64, len: usize) -> Vec<u8> {
        let mut bytes = Vec::new();
        for block in offset / BLOCK..(offset + len as u64).div_ceil(BLOCK) {
            bytes.extend_from_slice(
                self.0.get(&block).map_or(&[0; BLOCK_BYTES][..], |block| &block[..]),
            );
        }
        bytes[(offset % BLOCK) as usize..][..len].to_vec()
    }

    pub fn write(&mut self, mut offset: u64, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let start = (offset % BLOCK) as usize;
            let piece = bytes.split_off(..bytes.len().min(BLOCK_BYTES - start)).unwrap();
            let block = self.0.entry(offset / BLOCK).or_insert_with(|| Arc::new([0; BLOCK_BYTES]));
            Arc::make_mut(block)[start..][..piece.len()].copy_from_slice(piece);
            offset += piece.len() as u64;
        }
    }

    pub fn holds(&self, needle: &[u8]) -> bool {
        self.0.values().any(|block| block.windows(needle.len()).any(|window| window == needle))
    }
}

impl hk_evidence::Image for Platter {
    fn read_at(&self, bytes: &mut [u8], offset: u64) -> io::Result<()> {
        bytes.copy_from_slice(&self.read(offset, bytes.len()));
        Ok(())
    }
}

pub enum Event {
    Write(u64, Vec<u8>),
    Flush,
    /// The consumer has said that so many of Linux's seals are durable.
    Durable(u64),
}

#[derive(Default)]
pub struct Board {
    /// The disk's contents, with the writes that are only in its cache.
    pub platter: Platter,
    pub flushed: Platter,
    pub journal: Vec<Event>,
    pub reads: u64,
    /// So many operations succeed, and then so many fail and lose the disk's cache.
    pub failures: (u32, u32),
    failed: bool,
    transfer: Vec<u8>,
    /// All that was staged in this boot.
    pub ring: Vec<u8>,
    pub released: u64,
    /// The ring's position after each of Linux's seals in this boot.
    ends: Vec<u64>,
    /// How many seals Linux has made, over all boots.
    pub sealed: u64,
    sequence: u64,
    pub generation: u32,
    pub draining: bool,
    pub now: u64,
    pub boot: Option<u64>,
    pub space: Option<Space>,
    pub dump_area: Option<Region>,
    pub dump_key: Option<dump::Key>,
    pub compression_queue: Option<&'static CompressionQueue>,
    /// How many segments a compressor gets through in each pause, and has got through in all.
    pub compressing: usize,
    pub compressed: usize,
}

impl Board {
    pub fn new(platter: Platter) -> Self {
        Self { flushed: platter.clone(), platter, ..Self::default() }
    }

    /// Loses all but the disk.
    pub fn reset(&mut self) {
        let Self { platter, journal, sealed, .. } = std::mem::take(self);
        *self = Self { journal, sealed, ..Self::new(platter) };
    }

    /// Stages a seal of Linux's that starts with its number.
    pub fn seal(&mut self, content: &[u8]) {
        self.stage(Origin::Linux, Kind::Syscall, &[&self.sealed.to_le_bytes(), content].concat());
        self.sealed += 1;
        self.ends.push(self.ring.len() as u64);
    }

    /// The disk after the monitor has dumped the whole ring, with any seals that are stored already.
    pub fn dumped(&self) -> Platter {
        let (key, mut run) = (self.dump_key.as_ref().unwrap(), self.ring.clone());
        hk_store::dump::apply_key(key, &mut run);
        self.dumped_as(dump::MAGIC, key.epoch, &run)
    }

    /// The same, by a monitor of format 1.
    pub fn dumped_in_plain_text(&self) -> Platter {
        self.dumped_as(dump::PLAIN_MAGIC, 0, &self.ring)
    }

    fn dumped_as(&self, magic: [u8; 8], epoch: u64, run: &[u8]) -> Platter {
        let (mut platter, area) = (self.flushed.clone(), self.dump_area.unwrap());
        assert!((run.len() as u64 + BLOCK) < area.bytes());
        let header = dump::Header { magic, boot: self.boot.unwrap(), len: run.len() as u64, epoch };
        platter.write((area.first + 1) * BLOCK, run);
        platter.write(area.first * BLOCK, header.as_bytes());
        platter
    }

    fn stage(&mut self, origin: Origin, kind: Kind, bytes: &[u8]) {
        self.sequence += 1;
        let header = SealHeader {
            len: bytes.len() as u32,
            origin: origin as u8,
            method: Method::Copy as u8,
            sequence: self.sequence,
            opened: self.now,
            sealed: self.now,
            generation: self.generation,
            kinds: kind.bit(),
            wall_offset: 1_800_000_000_000_000_000,
            ..SealHeader::default()
        };
        self.ring.extend_from_slice(&[header.as_bytes(), bytes].concat());
        self.ring.resize(self.ring.len().next_multiple_of(ALIGN), 0);
    }
}

impl Monitor for Board {
    fn now(&self) -> u64 {
        self.now
    }

    fn pause(&mut self, _: Outcome) {
        let step = |_: &usize| self.compression_queue.is_some_and(CompressionQueue::compress_one);
        self.compressed += (0..self.compressing).take_while(step).count();
    }

    fn compression_queue(&self) -> Option<&'static CompressionQueue> {
        self.compression_queue
    }

    fn ring(&mut self) -> Ring {
        Ring { released: self.released, staged: self.ring.len() as u64, draining: self.draining }
    }

    fn staged(&self, positions: Range<u64>) -> &[u8] {
        assert!(positions.start >= self.released);
        &self.ring[positions.start as usize..positions.end as usize]
    }

    fn release(&mut self, position: u64) {
        self.released = position;
        let waiting = self.ends.len() - self.ends.partition_point(|&end| end <= position);
        self.journal.push(Event::Durable(self.sealed - waiting as u64));
    }

    fn note(&mut self, note: &[u8]) -> bool {
        self.stage(Origin::Daemon, Kind::System, note);
        true
    }

    fn transfer(&mut self) -> &mut [u8] {
        self.transfer.resize(TRANSFER_BYTES, 0);
        &mut self.transfer
    }

    fn submit(&mut self, operation: Operation, block: u64, blocks: u64) -> Status {
        (self.failed, self.failures) = match self.failures {
            (0, bad @ 1..) => (true, (0, bad - 1)),
            (good, bad) => (false, (good.saturating_sub(1), bad)),
        };
        let (offset, len) = (block * BLOCK, (blocks * BLOCK) as usize);
        match operation {
            _ if self.failed => self.platter = self.flushed.clone(),
            Operation::Read => {
                let bytes = self.platter.read(offset, len);
                self.transfer()[..len].copy_from_slice(&bytes);
                self.reads += blocks;
            }
            Operation::Write => {
                self.platter.write(offset, &self.transfer[..len]);
                self.journal.push(Event::Write(offset, self.transfer[..len].to_vec()));
            }
            Operation::Flush => {
                self.flushed = self.platter.clone();
                self.journal.push(Event::Flush);
            }
        }
        Status::Ok
    }

    fn poll(&mut self) -> Status {
        if self.failed { Status::Failed } else { Status::Ok }
    }

    fn restarted_boot(&mut self) -> Option<u64> {
        self.boot
    }

    fn opened(&mut self, dump: Region, boot: u64) {
        (self.dump_area, self.boot) = (Some(dump), Some(boot));
    }

    fn set_dump_key(&mut self, key: &dump::Key) {
        self.dump_key = Some(key.clone());
    }

    fn publish(&mut self, space: Space, _: Room) {
        self.space = Some(space);
    }

    /// No entropy at all, which is the hardest case for never using a key twice.
    fn entropy(&mut self) -> [u8; 32] {
        [0; 32]
    }
}
