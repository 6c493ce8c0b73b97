//! The seals of one boot that are not yet durable at the recorder: the older in files, and the
//! newer in memory.
//!
//! Each boot has a folder in the spool, called `NUMBER-ID`. A file there is a run of seals, and is
//! named after its first. The file `end` says that the boot ended in a shutdown, and at which seal.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use hk_abi::MAX_CPUS;
use hk_abi::seal::{Method, SealHeader, Seals};
use hk_wire::link::{BootId, End, MAX_RUN_BYTES};
use zerocopy::IntoBytes;

use crate::enrolment::make_folder;

/// Seals with consecutive numbers.
struct Piece {
    first: u64,
    last: u64,
    len: usize,
}

pub struct Backlog {
    pub boot: BootId,
    /// The enrolment's folder, and this boot's in the spool there.
    enrolment: PathBuf,
    folder: PathBuf,
    files: VecDeque<Piece>,
    memory: VecDeque<(Piece, Vec<u8>)>,
    pub file_bytes: u64,
    pub memory_bytes: usize,
    pub end: End,
    /// When the last seal in a file was made, if that was before this program started.
    pub last_time: u64,
}

impl Backlog {
    /// Reads a host's spool in the enrolment's folder. Returns the backlogs of past boots, oldest
    /// first, and that of this one.
    pub fn load_all(
        enrolment: &Path,
        spool: &Path,
        boot: BootId,
    ) -> io::Result<(VecDeque<Self>, Self)> {
        make_folder(spool)?;
        let mut folders = Vec::new();
        for entry in fs::read_dir(spool)? {
            let (name, mut id) =
                (entry?.file_name().to_string_lossy().into_owned(), BootId::default());
            if let Some((number, digits)) = name.split_once('-')
                && let (Ok(number), Ok(())) =
                    (number.parse::<u32>(), hex::decode_to_slice(digits, &mut id))
            {
                folders.push((number, id, spool.join(name)));
            }
        }
        folders.sort();
        let next = folders.last().map_or(1, |(number, ..)| u64::from(*number) + 1);
        let mut current =
            Self::new(boot, enrolment, spool.join(format!("{next}-{}", hex::encode(boot))));
        let mut past = VecDeque::new();
        for (_, id, folder) in folders {
            match Self::load(id, enrolment, folder)? {
                // An earlier agent of this boot left it, and the boot did not end after all.
                backlog if id == boot => {
                    _ = fs::remove_file(backlog.folder.join("end"));
                    current = Self { end: End { is_clean: false, ..backlog.end }, ..backlog };
                }
                backlog if backlog.files.is_empty() && !backlog.end.is_clean => backlog.remove()?,
                backlog => past.push_back(backlog),
            }
        }
        Ok((past, current))
    }

    fn new(boot: BootId, enrolment: &Path, folder: PathBuf) -> Self {
        let (files, memory, end) =
            (VecDeque::new(), VecDeque::new(), End { last: 0, is_clean: false });
        Self {
            boot,
            enrolment: enrolment.into(),
            folder,
            files,
            memory,
            file_bytes: 0,
            memory_bytes: 0,
            end,
            last_time: 0,
        }
    }

    fn load(boot: BootId, enrolment: &Path, folder: PathBuf) -> io::Result<Self> {
        let mut this = Self::new(boot, enrolment, folder);
        let mut firsts = Vec::new();
        for entry in fs::read_dir(&this.folder)? {
            firsts.extend(entry?.file_name().to_string_lossy().parse::<u64>());
        }
        firsts.sort_unstable();
        for first in firsts {
            let run = this.read(first, MAX_RUN_BYTES);
            if let Some(newest) = Seals::new(&run).last().map(|seal| seal.header) {
                (this.end.last, this.last_time) = (newest.sequence, newest.sealed);
                this.file_bytes += run.len() as u64;
                this.files.push_back(Piece { first, last: newest.sequence, len: run.len() });
            }
        }
        let end = fs::read_to_string(this.folder.join("end")).ok();
        if let Some(last) = end.and_then(|text| text.trim().parse().ok()) {
            this.end = End { last, is_clean: true };
        }
        Ok(this)
    }

    fn path(&self, first: u64) -> PathBuf {
        self.folder.join(first.to_string())
    }

    /// Reads as much of a file as is whole. The recorder notes whatever is missing as a break.
    fn read(&self, first: u64, most: usize) -> Vec<u8> {
        let mut run = fs::read(self.path(first)).unwrap_or_default();
        let mut seals = Seals::new(&run[..most.min(run.len())]);
        let (whole, mut left, mut expected) = (seals.rest().len(), seals.rest().len(), first);
        while seals.next().is_some_and(|seal| {
            seal.header.sequence == expected && usize::from(seal.header.lane) < MAX_CPUS
        }) {
            (left, expected) = (seals.rest().len(), expected.wrapping_add(1));
        }
        run.truncate(whole - left);
        run
    }

    /// Adds a run that the collector has made.
    pub fn push(&mut self, run: &[u8]) {
        let mut numbers = Seals::new(run).map(|seal| seal.header.sequence);
        let Some(first) = numbers.next() else { return };
        self.end.last = numbers.last().unwrap_or(first);
        self.memory_bytes += run.len();
        self.memory.push_back((Piece { first, last: self.end.last, len: run.len() }, run.into()));
    }

    /// Makes this boot's folder. It fails once the enrolment's folder is deleted, as by a purge:
    /// nobody would send the records, and they would stay there in plain text.
    fn make_folder(&self) -> io::Result<()> {
        fs::metadata(&self.enrolment)?;
        make_folder(&self.folder)
    }

    /// Moves seals from memory to files, until those have `limit` bytes.
    pub fn spill(&mut self, limit: u64) -> io::Result<()> {
        self.make_folder()?;
        while self.file_bytes < limit
            && let Some((piece, run)) = self.memory.front()
        {
            let grows = |file: &&Piece| {
                file.last + 1 == piece.first && file.len + piece.len <= MAX_RUN_BYTES
            };
            let grown = self.files.back().filter(grows);
            let (first, len) = grown.map_or((piece.first, 0), |file| (file.first, file.len));
            let file =
                File::options().write(true).create(true).truncate(false).open(self.path(first))?;
            file.write_all_at(run, len as u64)?;
            if grown.is_some() {
                self.files.pop_back();
            }
            self.files.push_back(Piece { first, last: piece.last, len: len + piece.len });
            self.file_bytes += piece.len as u64;
            self.memory_bytes -= piece.len;
            self.memory.pop_front();
        }
        Ok(())
    }

    /// Puts all on the disk for the next boot to send, past any limit.
    pub fn spill_all(&mut self) -> io::Result<()> {
        // If there is no room for all, the recorder can still be told how much is missing.
        self.make_folder()?;
        fs::write(self.folder.join("end"), format!("{}\n", self.end.last))?;
        let spilled = self.spill(u64::MAX);
        rustix::fs::syncfs(File::open(&self.folder)?)?;
        spilled
    }

    pub fn has_files_after(&self, sent: u64) -> bool {
        self.files.back().is_some_and(|file| file.last > sent)
    }

    /// The next seals after `sent`, and the number at which they end. Those from a file, or up to
    /// `waited`, are marked as spooled.
    pub fn after(&self, sent: u64, waited: u64) -> Option<(Vec<u8>, u64)> {
        let (mut run, last, waited) =
            match self.files.get(self.files.partition_point(|file| file.last <= sent)) {
                Some(file) => (self.read(file.first, file.len), file.last, u64::MAX),
                None => {
                    let (piece, run) = self
                        .memory
                        .get(self.memory.partition_point(|(piece, _)| piece.last <= sent))?;
                    if piece.first > sent.max(waited) {
                        return Some((run.clone(), piece.last));
                    }
                    (run.clone(), piece.last, waited)
                }
            };
        let (mut offset, mut start) = (0, 0);
        while let Some(seal) = Seals::new(&run[offset..]).next() {
            let (header, end) =
                (seal.header, offset + hk_abi::seal::stored_bytes(seal.bytes.len()));
            if header.sequence <= sent {
                start = end;
            } else if header.sequence <= waited {
                let marked = SealHeader { method: Method::Spooled as u8, ..header };
                run[offset..][..size_of::<SealHeader>()].copy_from_slice(marked.as_bytes());
            }
            offset = end;
        }
        Some((run.split_off(start), last))
    }

    /// Lets go of the seals up to `durable`. Returns whether there were any.
    pub fn release(&mut self, durable: u64) -> bool {
        let before = (self.file_bytes, self.memory_bytes);
        while let Some(file) = self.files.pop_front_if(|file| file.last <= durable) {
            // A file that stays is passed over by its numbers.
            _ = fs::remove_file(self.path(file.first));
            self.file_bytes -= file.len as u64;
        }
        while let Some((piece, _)) = self.memory.pop_front_if(|(piece, _)| piece.last <= durable) {
            self.memory_bytes -= piece.len;
        }
        before != (self.file_bytes, self.memory_bytes)
    }

    /// Removes the boot's folder, for good.
    pub fn remove(&self) -> io::Result<()> {
        if self.folder.exists() {
            fs::remove_dir_all(&self.folder)?;
            self.folder.parent().map_or(Ok(()), |spool| File::open(spool)?.sync_all())?;
        }
        Ok(())
    }
}
