//! The daemon's engine on a file, under a monitor that only stages seals.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use hk_abi::daemon::{BootInfo, Operation, TRANSFER_BYTES};
use hk_abi::linux::{Outcome, Room, Space};
use hk_abi::locked::Locked;
use hk_abi::seal::{ALIGN, Kind, Origin, SealHeader};
use hk_abi::{BLOCK_BYTES, Status, dump};
use hk_store::layout::Region;
use hkd::engine::mailbox::Mailbox;
use hkd::engine::{Consumer, Monitor, Ring, StepResult};
use zerocopy::{FromZeros, IntoBytes};

pub struct Daemon {
    consumer: Consumer<Stage>,
    mailbox: Box<Mailbox>,
}

pub struct Stage {
    disk: File,
    transfer: Vec<u8>,
    failure: Option<io::Error>,
    /// What is staged and not released.
    ring: Vec<u8>,
    released: u64,
    is_draining: bool,
    sequence: u64,
    pub now: u64,
    pub generation: u32,
    pub wall_offset: i64,
}

impl Daemon {
    pub fn open(path: &Path) -> Result<Self> {
        let disk = File::options().read(true).write(true).open(path)?;
        let disk_blocks = disk.metadata()?.len() / BLOCK_BYTES as u64;
        let boot_info =
            BootInfo { locked: Locked::DEFAULT, lanes: 1, disk_blocks, ..BootInfo::new_zeroed() };
        let stage = Stage {
            disk,
            transfer: vec![0; TRANSFER_BYTES],
            failure: None,
            ring: Vec::new(),
            released: 0,
            is_draining: false,
            sequence: 0,
            now: 0,
            generation: 0,
            wall_offset: 0,
        };
        let consumer =
            Consumer::open(stage, &boot_info).map_err(|refusal| anyhow!("{refusal:?}"))?;
        Ok(Self { consumer, mailbox: Box::default() })
    }

    pub fn stage(&mut self) -> &mut Stage {
        &mut self.consumer.monitor
    }

    pub fn run(&mut self) {
        while self.consumer.step(&self.mailbox) == StepResult::More {}
    }

    pub fn drain(mut self) -> Result<()> {
        self.stage().is_draining = true;
        self.run();
        self.stage().failure.take().map_or(Ok(()), Err)?;
        ensure!(self.stage().ring.is_empty(), "the log disk is full");
        Ok(())
    }
}

impl Stage {
    pub fn seal(&mut self, header: SealHeader, bytes: &[u8]) {
        self.sequence += 1;
        let Self { sequence, now: sealed, generation, wall_offset, .. } = *self;
        let len = bytes.len() as u32;
        let header = SealHeader { len, sequence, sealed, generation, wall_offset, ..header };
        self.ring.extend_from_slice(header.as_bytes());
        self.ring.extend_from_slice(bytes);
        self.ring.resize(self.ring.len().next_multiple_of(ALIGN), 0);
    }

    pub fn add_note(&mut self, origin: Origin, note: &[u8]) {
        let (origin, opened, kinds) = (origin as u8, self.now, Kind::System.bit());
        self.seal(SealHeader { origin, opened, kinds, ..SealHeader::default() }, note);
    }
}

impl Monitor for Stage {
    fn now(&self) -> u64 {
        self.now
    }

    fn pause(&mut self, _: Outcome) {}

    fn ring(&mut self) -> Ring {
        let staged = self.released + self.ring.len() as u64;
        Ring { released: self.released, staged, draining: self.is_draining }
    }

    fn staged(&self, Range { start, end }: Range<u64>) -> &[u8] {
        &self.ring[(start - self.released) as usize..(end - self.released) as usize]
    }

    fn release(&mut self, position: u64) {
        self.ring.drain(..(position - self.released) as usize);
        self.released = position;
    }

    fn note(&mut self, note: &[u8]) -> bool {
        self.add_note(Origin::Daemon, note);
        true
    }

    fn transfer(&mut self) -> &mut [u8] {
        &mut self.transfer
    }

    fn submit(&mut self, operation: Operation, block: u64, blocks: u64) -> Status {
        let offset = block * BLOCK_BYTES as u64;
        let bytes = &mut self.transfer[..blocks as usize * BLOCK_BYTES];
        let done = match operation {
            Operation::Read => self.disk.read_exact_at(bytes, offset),
            Operation::Write => self.disk.write_all_at(bytes, offset),
            Operation::Flush => Ok(()),
        };
        self.failure = self.failure.take().or(done.err());
        Status::Ok
    }

    fn poll(&mut self) -> Status {
        Status::Ok
    }

    fn restarted_boot(&mut self) -> Option<u64> {
        None
    }

    fn opened(&mut self, _: Region, _: u64) {}

    fn set_dump_key(&mut self, _: &dump::Key) {}

    fn publish(&mut self, _: Space, _: Room) {}

    fn entropy(&mut self) -> [u8; 32] {
        [0; 32]
    }
}
