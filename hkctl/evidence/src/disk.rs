//! A log disk or its image, read without the daemon. Only [`Disk::unbind`] writes to it.

use std::fs::{File, OpenOptions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use hk_abi::BLOCK_BYTES;
use hk_store::commit::{Commit, SLOT_BYTES};
use hk_store::layout::{BLOCK, SLOTS, Superblock};
use hk_store::{Error, Hash, Stream};

use crate::admin::Admin;
use crate::fault::{Flaw, unreadable};
use crate::keyfile;
use crate::source::{Contents, Medium, Source};

/// Bytes that can be read at any offset.
pub trait Image: Send {
    fn read_at(&self, bytes: &mut [u8], offset: u64) -> io::Result<()>;
}

impl Image for File {
    fn read_at(&self, bytes: &mut [u8], offset: u64) -> io::Result<()> {
        self.read_exact_at(bytes, offset)
    }
}

/// A log disk, as a source.
pub struct Disk<I> {
    image: I,
    layout: Superblock,
    commit: Commit,
}

impl Disk<File> {
    pub fn open(path: &Path) -> Result<Self> {
        let name = path.display();
        let file = File::open(path).with_context(|| format!("cannot open {name}"))?;
        Self::new(file).with_context(|| format!("cannot read {name}"))
    }

    /// Puts secrets that are bound to a TPM back in clear, and returns whether they were bound.
    pub fn unbind(path: &Path, admin: &Admin) -> Result<bool> {
        let Self { image, layout, .. } = Self::open(path)?;
        let (Commit { state, tails, erasure, bound }, slot) = read_commit(&image, &layout)?;
        let Some(bound) = bound else { return Ok(false) };
        let holder = admin.recovery_holder("the disk's keys open only with the recovery key")?;
        let mut state = match bound.open_by_recovery(&state, &keyfile::read_secret(&holder)?) {
            Err(Error::WrongKey) => bail!("{} is not this host's recovery key", holder.display()),
            opened => opened.map_err(|error| unreadable("the commit slot", error))?,
        };
        // It goes to the other slot, so an interrupted write leaves the disk as it was.
        state.count += 1;
        let mut bytes = state.to_slot([&tails[0], &tails[1]], erasure);
        bytes.pad();
        let block = if slot == 0 { layout.far_slot() } else { SLOTS[0] };
        let file = OpenOptions::new().write(true).open(path);
        file.and_then(|file| {
            file.write_all_at(&bytes, block * BLOCK).and_then(|()| file.sync_all())
        })
        .with_context(|| format!("cannot write {}", path.display()))?;
        Ok(true)
    }
}

impl<I: Image> Disk<I> {
    pub fn new(image: I) -> Result<Self> {
        let foreign = || anyhow!("it is not a Hitchhiker log disk: `hkctl provision` makes one");
        let mut block = [0; BLOCK_BYTES];
        let first = match image.read_at(&mut block, 0).map(|()| Superblock::parse(&block)) {
            Ok(Ok(layout)) => Ok(layout),
            Ok(Err(error @ Error::Newer(_))) => return Err(unreadable("the superblock", error)),
            Ok(Err(Error::Unrecognized)) => Err(foreign()),
            Ok(Err(error)) => Err(unreadable("the superblock", error)),
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => Err(foreign()),
            Err(error) => Err(error.into()),
        };
        let read_block = |block| read(&image, block * BLOCK, BLOCK_BYTES).ok();
        let layout = first.or_else(|error| Superblock::find_copy(read_block).ok_or(error))?;
        let (commit, _) = read_commit(&image, &layout)?;
        Ok(Self { image, layout, commit })
    }
}

/// The commit in force, and the index of its slot.
fn read_commit(image: &impl Image, layout: &Superblock) -> Result<(Commit, usize)> {
    const TRIES: usize = 16;
    // A running daemon may write the slots meanwhile, so they are read until two reads agree.
    let mut slots = [const { Vec::new() }; 3];
    for _ in 0..TRIES {
        // A slot that cannot be read counts as a damaged one.
        let again =
            layout.slots().map(|slot| read(image, slot * BLOCK, SLOT_BYTES).unwrap_or_default());
        if std::mem::replace(&mut slots, again) == slots {
            break;
        }
    }
    let newest = Commit::newest(slots.each_ref().map(Vec::as_slice), layout);
    newest.map_err(|error| unreadable("both commit slots", error))
}

fn read(image: &impl Image, offset: u64, len: usize) -> Result<Vec<u8>> {
    let mut bytes = vec![0; len];
    match image.read_at(&mut bytes, offset) {
        Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
            let end = offset + len as u64;
            Err(Flaw::CutShort.at(format!("the disk's image ends before byte {end}")).into())
        }
        read => {
            read.map(|()| bytes).with_context(|| format!("cannot read the disk at byte {offset}"))
        }
    }
}

impl<I: Image> Source for Disk<I> {
    fn host(&self) -> Hash {
        self.layout.host
    }

    fn contents(&mut self) -> Result<Contents> {
        self.commit = read_commit(&self.image, &self.layout)?.0;
        let medium = Medium::Disk { stopped: self.commit.state.stopped };
        let [ledger, entries] = [Stream::Ledger, Stream::Entries].map(|it| self.commit.held(it));
        let contents = Contents::contiguous(medium, ledger.end, entries);
        Ok(Contents { ledger_start: ledger.start, ..contents })
    }

    fn read(&mut self, stream: Stream, offset: u64, len: usize) -> Result<Vec<u8>> {
        let held = self.commit.held(stream);
        ensure!(held.contains(&offset), "the disk no longer holds position {offset}");
        let tail = &self.commit.tails[stream as usize];
        let tail_start = held.end - tail.len() as u64;
        if let Some(within) = offset.checked_sub(tail_start) {
            return Ok(tail[within as usize..].iter().take(len).copied().collect());
        }
        let (block, before_wrap) = self.layout.locate(stream, offset, self.commit.erasure);
        let len = (len as u64).min(tail_start - offset).min(before_wrap * BLOCK - offset % BLOCK);
        read(&self.image, block * BLOCK + offset % BLOCK, len as usize)
    }
}
