//! A monitor for the real consumer: a disk that is a file, and a clock that only the test moves.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use hk_abi::daemon::{Operation, TRANSFER_BYTES};
use hk_abi::linux::{Outcome, Room, Space};
use hk_abi::note::Note;
use hk_abi::seal::{ALIGN, Kind, Method, Origin, SealHeader};
use hk_abi::{BLOCK_BYTES, Status};
use hk_store::layout::Region;
use hk_wire::Machine;
use hkd::engine::{Monitor, Ring};
use zerocopy::IntoBytes;

pub struct Board {
    disk: File,
    pub disk_fails: bool,
    transfer: Vec<u8>,
    /// All that was staged in this boot.
    ring: Vec<u8>,
    released: u64,
    pub draining: bool,
    pub now: u64,
    pub space: Space,
    pub machine: Machine,
    /// The next seal's header, as far as it is known.
    pub next: SealHeader,
}

impl Board {
    pub fn new(disk: &Path) -> Self {
        let wall_offset = hk_evidence::time::now();
        Self {
            disk: File::options().read(true).write(true).open(disk).unwrap(),
            disk_fails: false,
            transfer: vec![0; TRANSFER_BYTES],
            ring: Vec::new(),
            released: 0,
            draining: false,
            now: 1,
            space: Space::Enough,
            machine: Machine { last_heartbeat: 1, wall_offset, ..Machine::default() },
            next: SealHeader {
                sequence: 1,
                method: Method::Copy as u8,
                wall_offset,
                ..SealHeader::default()
            },
        }
    }

    pub fn disk_blocks(&self) -> u64 {
        self.disk.metadata().unwrap().len() / BLOCK_BYTES as u64
    }

    pub fn seal(&mut self, origin: Origin, kind: Kind, bytes: &[u8]) {
        let (len, opened) = (bytes.len() as u32, self.now);
        self.now += 1000;
        let (sealed, kinds) = (self.now, kind.bit());
        let header = SealHeader { len, origin: origin as u8, opened, sealed, kinds, ..self.next };
        self.ring.extend([header.as_bytes(), bytes].concat());
        self.ring.resize(self.ring.len().next_multiple_of(ALIGN), 0);
        self.next.sequence += 1;
        if origin == Origin::Linux {
            self.next.position += u64::from(len);
        }
    }
}

impl Monitor for Board {
    fn now(&self) -> u64 {
        self.now
    }

    fn pause(&mut self, _: Outcome) {}

    fn ring(&mut self) -> Ring {
        Ring { released: self.released, staged: self.ring.len() as u64, draining: self.draining }
    }

    fn staged(&self, positions: Range<u64>) -> &[u8] {
        &self.ring[positions.start as usize..positions.end as usize]
    }

    fn release(&mut self, position: u64) {
        self.released = position;
    }

    fn note(&mut self, note: &[u8]) -> bool {
        self.seal(Origin::Daemon, Note::parse(note).unwrap().kind, note);
        true
    }

    fn transfer(&mut self) -> &mut [u8] {
        &mut self.transfer
    }

    fn submit(&mut self, operation: Operation, block: u64, blocks: u64) -> Status {
        let bytes = &mut self.transfer[..blocks as usize * BLOCK_BYTES];
        let offset = block * BLOCK_BYTES as u64;
        match operation {
            _ if self.disk_fails => {}
            Operation::Read => self.disk.read_exact_at(bytes, offset).unwrap(),
            Operation::Write => self.disk.write_all_at(bytes, offset).unwrap(),
            Operation::Flush => {}
        }
        Status::Ok
    }

    fn poll(&mut self) -> Status {
        if self.disk_fails { Status::Failed } else { Status::Ok }
    }

    fn restarted_boot(&mut self) -> Option<u64> {
        None
    }

    fn opened(&mut self, _: Region, _: u64) {}

    fn set_dump_key(&mut self, _: &hk_abi::dump::Key) {}

    fn publish(&mut self, space: Space, _: Room) {
        self.space = space;
    }

    fn entropy(&mut self) -> [u8; 32] {
        [0; 32]
    }
}
