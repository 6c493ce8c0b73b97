//! A host made of the real consumer on a [`Board`], and its administrator.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use hk_abi::daemon::BootInfo;
use hk_abi::locked::Locked;
use hk_abi::note::Note;
use hk_abi::seal::Origin;
use hk_evidence::provision::{Target, provision};
use hk_evidence::{Admin, Disk, Fault, Log, Report, Selection, Source, Trust};
use hk_store::commit::{Commit, SLOT_BYTES};
use hk_store::entry::Entry;
use hk_store::keys::PublicKey;
use hk_store::layout::{BLOCK, Superblock};
use hk_store::order::{Action, Order};
use hk_store::{Codec, Denied, Stream, sha256};
use hk_system_tests::scratch;
use hkd::engine::mailbox::{Mailbox, Request};
use hkd::engine::{Consumer, Refusal, StepResult};
use zerocopy::FromZeros;

use crate::board::{Board, Platter};

pub const SECOND: u64 = 1_000_000_000;
pub const DISK_BYTES: u64 = 8 * 1024 * 1024;

/// Bytes that do not compress.
pub fn noise(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    while bytes.len() < len {
        bytes.extend_from_slice(&sha256(&[&seed.to_le_bytes(), &bytes.len().to_le_bytes()]));
    }
    bytes.truncate(len);
    bytes
}

/// A host's folder and keys.
#[derive(Clone)]
pub struct Office {
    pub folder: PathBuf,
    pub admin: Admin,
    pub root: PublicKey,
}

/// What a log holds.
#[derive(Default)]
pub struct Reading {
    /// The numbers of Linux's seals, and of those of them that are not verified.
    pub seals: Vec<u64>,
    pub unverified: Vec<u64>,
    pub notes: Vec<String>,
    pub faults: Vec<Fault>,
    pub pruned: bool,
    /// How many segments the key could not open.
    pub locked: u64,
}

impl Office {
    /// Provisions a disk, whose ring is then cut to `ring_blocks` so that it fills and wraps soon.
    pub fn new(name: &str, ring_blocks: u64) -> (Self, Platter) {
        let folder = scratch(name);
        let path = folder.join("stub");
        let target = Target { path: &path, size: Some(DISK_BYTES), stub: true, force: false };
        let host = provision(&target, &folder.join("admin"), name, "admin", None).unwrap();
        let mut platter = Platter::default();
        platter.write(0, &fs::read(path).unwrap());
        let mut layout = layout(&platter);
        layout.entries.blocks = ring_blocks;
        platter.write(0, &layout.to_block());
        (
            Self { admin: Admin::open(&folder.join("admin")).unwrap(), folder, root: host.root },
            platter,
        )
    }

    /// Opens the log with the administrator's key, and with no remembered checkpoint.
    pub fn open(&self, platter: &Platter) -> Log {
        let forgetful =
            Admin::open(&self.folder).unwrap().with_key(&self.admin.path().join("identity.key"));
        let trust = Trust { admin: Some(forgetful), public_key: Some(self.root), checkpoint: None };
        Log::open(Box::new(Disk::new(platter.clone()).unwrap()), trust).unwrap()
    }

    /// Verifies the log with the host's public key alone.
    pub fn verify(&self, platter: &Platter) -> anyhow::Result<Report> {
        let trust = Trust { public_key: Some(self.root), ..Trust::default() };
        Log::open(Box::new(Disk::new(platter.clone())?), trust)?.verify(|_| {})
    }

    pub fn read(&self, platter: &Platter) -> Reading {
        read(self.open(platter))
    }

    /// Writes an image file for `hkctl`.
    pub fn save(&self, platter: &Platter, name: &str) -> PathBuf {
        let path = self.folder.join(name);
        let file = File::create(&path).unwrap();
        file.set_len(DISK_BYTES).unwrap();
        platter
            .0
            .iter()
            .for_each(|(block, bytes)| file.write_all_at(&bytes[..], block * BLOCK).unwrap());
        path
    }
}

pub fn load(path: &Path) -> Platter {
    let mut platter = Platter::default();
    platter.write(0, &fs::read(path).unwrap());
    platter
}

pub fn read(log: Log) -> Reading {
    let (mut reader, mut reading) = (log.read(Selection::default()), Reading::default());
    while let Some(segment) = reader.next_segment().unwrap() {
        for seal in segment.seals() {
            if seal.header.origin == Origin::Linux as u8 {
                let number = u64::from_le_bytes(*seal.bytes.first_chunk().unwrap());
                reading.seals.push(number);
                reading.unverified.extend((!segment.verified).then_some(number));
            } else {
                reading.notes.push(Note::parse(seal.bytes).unwrap().event.into());
            }
        }
    }
    let (faults, locked) = (reader.faults(), reader.locked());
    Reading { faults, locked, pruned: !reader.absences().is_empty(), ..reading }
}

pub fn layout(platter: &Platter) -> Superblock {
    Superblock::parse(&platter.read(0, BLOCK as usize)).unwrap()
}

pub fn commit(platter: &Platter) -> Commit {
    let slots = layout(platter).slots().map(|slot| platter.read(slot * BLOCK, SLOT_BYTES));
    Commit::newest(slots.each_ref().map(Vec::as_slice), &layout(platter)).unwrap().0
}

/// All that the disk holds of a stream.
pub fn stream(platter: &Platter, stream: Stream) -> Vec<u8> {
    let (held, mut disk) = (commit(platter).held(stream), Disk::new(platter.clone()).unwrap());
    let mut bytes = Vec::new();
    while held.start + (bytes.len() as u64) < held.end {
        bytes.extend(disk.read(stream, held.start + bytes.len() as u64, 1 << 20).unwrap());
    }
    bytes
}

pub fn entries(mut bytes: &[u8]) -> Vec<Entry> {
    std::iter::from_fn(|| {
        let entry = Entry::parse(bytes).ok()?;
        bytes = &bytes[(entry.end() - entry.position()) as usize..];
        Some(entry)
    })
    .collect()
}

pub struct Rig {
    pub office: Office,
    pub consumer: Consumer<Board>,
    boot_info: BootInfo,
    mailbox: Box<Mailbox>,
}

impl Rig {
    pub fn new(name: &str, ring_blocks: u64) -> Self {
        let (office, platter) = Office::new(name, ring_blocks);
        Self::start(&office, Board::new(platter), Locked::DEFAULT).unwrap()
    }

    pub fn start(office: &Office, board: Board, locked: Locked) -> Result<Self, Refusal> {
        Self::start_with(office, board, BootInfo { locked, ..BootInfo::new_zeroed() })
    }

    pub fn start_with(office: &Office, board: Board, boot_info: BootInfo) -> Result<Self, Refusal> {
        let boot_info = BootInfo { lanes: 1, disk_blocks: DISK_BYTES / BLOCK, ..boot_info };
        let consumer = Consumer::open(board, &boot_info)?;
        Ok(Self { office: office.clone(), consumer, boot_info, mailbox: Box::default() })
    }

    /// Boots the same host on `platter`.
    pub fn boot(&self, platter: &Platter) -> Self {
        Self::start_with(&self.office, Board::new(platter.clone()), self.boot_info).unwrap()
    }

    pub fn board(&mut self) -> &mut Board {
        &mut self.consumer.monitor
    }

    pub fn platter(&self) -> Platter {
        self.consumer.monitor.flushed.clone()
    }

    pub fn read(&self) -> Reading {
        self.office.read(&self.platter())
    }

    pub fn step(&mut self) -> StepResult {
        self.consumer.step(&self.mailbox)
    }

    /// Lets time pass, runs the consumer, and returns when it wants to run again.
    pub fn wait(&mut self, nanos: u64) -> Option<u64> {
        self.board().now += nanos;
        loop {
            if let StepResult::Idle(nanos) = self.step() {
                return nanos;
            }
        }
    }

    /// Stores a generation of one seal.
    pub fn store(&mut self, len: usize) {
        let board = self.board();
        board.generation += 1;
        board.seal(&noise(board.sealed, len));
        self.wait(SECOND / 10);
    }

    pub fn ask(&mut self, request: Request, payload: &[u8]) -> Result<Vec<u8>, Denied> {
        self.mailbox.call(request, payload, || _ = self.consumer.step(&self.mailbox))
    }

    pub fn order(&mut self, action: Action) -> Result<(), Denied> {
        let serial = commit(&self.platter()).state.orders;
        let key = self.office.admin.identity().unwrap();
        let order = Order::sign(self.office.root.fingerprint(), serial, 0, action, key);
        self.ask(Request::Order, &order.encode()).map(drop)
    }

    /// Prunes all that can be.
    pub fn prune(&mut self, archived: bool) -> Result<(), Denied> {
        self.ask(Request::Sync, &[])?;
        let cut =
            self.office.open(&self.platter()).plan_prune(u64::MAX, i64::MAX).unwrap().unwrap();
        let (from, until, reason) = (cut.from, cut.until, "test".into());
        self.order(Action::Prune(hk_store::order::Tombstone { from, until, archived, reason }))
    }

    pub fn drain(&mut self) {
        self.board().draining = true;
        self.wait(0);
    }

    /// Starts the daemon again on the same ring.
    pub fn crash(self) -> Self {
        Self::start_with(&self.office, self.consumer.monitor, self.boot_info).unwrap()
    }

    pub fn reboot(mut self) -> Self {
        self.drain();
        self.board().reset();
        self.crash()
    }
}
