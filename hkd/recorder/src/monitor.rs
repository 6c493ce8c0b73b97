//! Stands in for the monitor: gives the consumer a host's ring, its store and a clock.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use hk_abi::daemon::{Operation, TRANSFER_BYTES};
use hk_abi::linux::{Outcome, Room, Space};
use hk_abi::seal::SealHeader;
use hk_abi::{BLOCK_BYTES, Status, dump};
use hk_store::commit::Progress;
use hk_store::layout::Region;
use hkd::engine::Monitor;

use crate::clock::Clock;
use crate::lock;
use crate::ring::{IDLE_BYTES, Ring};

pub struct SoftwareMonitor {
    ring: Arc<Mutex<Ring>>,
    store: File,
    boot_path: PathBuf,
    clock: Clock,
    /// The boot that goes on from an earlier opening of the store.
    resumed: Option<u64>,
    /// A copy of the ring for the consumer, so that the link never waits for it or for the disk.
    copy: Vec<u8>,
    released: u64,
    pub is_draining: bool,
    transfer: Vec<u8>,
    /// Why the last operation failed, if it did.
    failure: Option<String>,
}

impl SoftwareMonitor {
    pub fn new(ring: Arc<Mutex<Ring>>, store: File, boot_path: PathBuf) -> Self {
        let clock = lock(&ring).clock;
        Self {
            ring,
            store,
            boot_path,
            clock,
            resumed: None,
            copy: Vec::new(),
            released: 0,
            is_draining: false,
            transfer: vec![0; TRANSFER_BYTES],
            failure: None,
        }
    }

    /// How many bytes of the ring the consumer has seen.
    pub fn seen(&self) -> usize {
        self.copy.len()
    }

    fn carry_out(&mut self, operation: Operation, block: u64, blocks: u64) -> Result<()> {
        let (offset, len) = (block * BLOCK_BYTES as u64, blocks as usize * BLOCK_BYTES);
        let done: io::Result<()> = match operation {
            Operation::Read => self.store.read_exact_at(&mut self.transfer[..len], offset),
            Operation::Write => {
                self.save_boot()?;
                self.store.write_all_at(&self.transfer[..len], offset)
            }
            Operation::Flush => self.store.sync_data(),
        };
        Ok(done?)
    }

    fn save_boot(&self) -> Result<()> {
        let mut ring = lock(&self.ring);
        let unsaved = std::mem::take(&mut ring.is_unsaved).then(|| ring.boot.clone());
        drop(ring);
        unsaved
            .map_or(Ok(()), |boot| boot.save(&self.boot_path))
            .inspect_err(|_| lock(&self.ring).is_unsaved = true)
    }
}

impl Monitor for SoftwareMonitor {
    fn now(&self) -> u64 {
        self.clock.now()
    }

    fn pause(&mut self, _: Outcome) {}

    fn ring(&mut self) -> hkd::engine::Ring {
        self.copy.extend_from_slice(&lock(&self.ring).bytes[self.copy.len()..]);
        let staged = self.released + self.copy.len() as u64;
        hkd::engine::Ring { released: self.released, staged, draining: self.is_draining }
    }

    fn staged(&self, positions: Range<u64>) -> &[u8] {
        &self.copy
            [(positions.start - self.released) as usize..(positions.end - self.released) as usize]
    }

    fn staged_at(&self, seal: &SealHeader) -> u64 {
        lock(&self.ring).arrival(seal.sequence)
    }

    fn release(&mut self, position: u64) {
        let len = (position - std::mem::replace(&mut self.released, position)) as usize;
        lock(&self.ring).release(len);
        self.copy.drain(..len);
        if self.copy.is_empty() {
            self.copy.shrink_to(IDLE_BYTES);
        }
    }

    fn note(&mut self, note: &[u8]) -> bool {
        lock(&self.ring).stage_note(note)
    }

    fn transfer(&mut self) -> &mut [u8] {
        &mut self.transfer
    }

    fn submit(&mut self, operation: Operation, block: u64, blocks: u64) -> Status {
        let Err(error) = self.carry_out(operation, block, blocks) else { return Status::Ok };
        let cause = format!("{error:#}");
        if self.failure.replace(cause.clone()).as_ref() != Some(&cause) {
            crate::log(format_args!("{}: the store fails: {cause}", lock(&self.ring).name));
        }
        Status::Failed
    }

    fn poll(&mut self) -> Status {
        Status::Ok
    }

    fn loaded(&mut self, boot: u64, stored: Progress) {
        let mut ring = lock(&self.ring);
        self.resumed = ring.load(boot, stored).then_some(boot);
        self.clock = ring.clock;
    }

    fn restarted_boot(&mut self) -> Option<u64> {
        self.resumed
    }

    // The journal does what the monitor's emergency dump does, so these two have no use.
    fn opened(&mut self, _: Region, _: u64) {}

    fn set_dump_key(&mut self, _: &dump::Key) {}

    fn publish(&mut self, space: Space, room: Room) {
        let mut ring = lock(&self.ring);
        (ring.space, ring.room) = (space, room);
    }

    fn entropy(&mut self) -> [u8; 32] {
        crate::entropy()
    }
}
