//! The files of an archive's search index. `docs/formats/archive.md` has the layout.
//!
//! Each key has an index of its own, encrypted and authenticated under that key, so nobody else can
//! make an entry that its reader accepts. An entry can only spare the reader a block. A block with
//! no entry that opens is read, so removing or damaging entries hides nothing.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use hk_store::keys::{DataKey, Secret, TAG_BYTES};
use hk_store::{Codec, structure};

use crate::blocks::Block;
use crate::files;
use crate::log::Log;

const FOLDER: &str = "index";
const LOCK: &str = "writer.lock";
/// The label of the keys' derivation. Entries of another version do not open, and are made again.
const LABEL: &str = "hitchhiker index 1";
/// Each file has the entries of the blocks that start within this many bytes of the log.
const FILE_POSITIONS: u64 = 16 << 20;
const FRAME_BYTES: usize = 44;
const MAX_PART_BYTES: u32 = 64 << 20;

structure! {
    /// What precedes an entry's three encrypted parts.
    #[derive(Clone, Copy)]
    struct Frame {
        start: u64,
        end: u64,
        salt: [u8; 16],
        block_len: u32,
        links_len: u32,
        terms_len: u32,
    }
}

/// The parts of an entry. The last two are opaque bytes to this module.
#[derive(Clone, Copy)]
pub enum Part {
    Block,
    Links,
    Terms,
}

impl Frame {
    fn lens(&self) -> [u32; 3] {
        [self.block_len, self.links_len, self.terms_len]
    }

    /// Where the part after the first `parts` starts, from the frame's own start.
    fn offset(&self, parts: usize) -> u64 {
        FRAME_BYTES as u64 + self.lens()[..parts].iter().copied().map(u64::from).sum::<u64>()
    }
}

/// The frames of a file with their offsets, and whether the file ends with the last of them.
fn frames(file: &File) -> (Vec<(u64, Frame)>, bool) {
    let len = file.metadata().map_or(0, |file| file.len());
    let (mut frames, mut offset, mut bytes) = (Vec::new(), 0, [0; FRAME_BYTES]);
    while file.read_exact_at(&mut bytes, offset).is_ok()
        && let Ok(frame) = Frame::decode(&bytes)
        && frame.lens().iter().all(|len| (TAG_BYTES as u32..MAX_PART_BYTES).contains(len))
        && offset + frame.offset(3) <= len
    {
        frames.push((offset, frame));
        offset += frame.offset(3);
    }
    (frames, offset == len)
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    paths.filter(|path| path.extension().is_none()).collect()
}

/// Replaces a file with those of its entries that are `kept`, and with the `added` ones.
fn rewrite(path: &Path, kept: impl Fn(&Frame) -> bool, added: &[u8]) -> Result<()> {
    let mut bytes = Vec::new();
    if let Ok(file) = File::open(path) {
        for (offset, frame) in frames(&file).0.into_iter().filter(|(_, frame)| kept(frame)) {
            let start = bytes.len();
            bytes.resize(start + frame.offset(3) as usize, 0);
            file.read_exact_at(&mut bytes[start..], offset)?;
        }
    }
    bytes.extend(added);
    // Nothing is synced, since a file that a power cut damages is made again.
    let draft = path.with_extension("part");
    let written = match bytes.is_empty() {
        true => fs::remove_file(path),
        false => File::create(&draft)
            .and_then(|mut file| file.write_all(&bytes))
            .and_then(|()| fs::rename(&draft, path)),
    };
    written.with_context(|| format!("cannot write {}", path.display()))
}

/// Deletes what every key's index says of these positions. It needs no key.
pub(crate) fn erase(host_folder: &Path, gaps: &[Range<u64>]) -> Result<()> {
    let is_held = |it: &Frame| gaps.iter().all(|gap| it.end <= gap.start || gap.end <= it.start);
    for folder in files_in(&host_folder.join(FOLDER)) {
        let _lock = files::lock(&folder.join(LOCK))?;
        for path in files_in(&folder) {
            let (frames, is_whole) = frames(&File::open(&path)?);
            if !is_whole || !frames.iter().all(|(_, frame)| is_held(frame)) {
                rewrite(&path, is_held, &[])?;
            }
        }
    }
    Ok(())
}

pub struct Index {
    folder: PathBuf,
    secret: Secret,
    /// The entries that opened, by their blocks' starts, each with its offset in its file.
    entries: BTreeMap<u64, (Block, u64, Frame)>,
    /// The files in which something did not open.
    damaged: Vec<PathBuf>,
    /// The entries that wait to be written, all to one file, and where their blocks start.
    added: (Vec<u8>, Vec<u64>),
    _lock: Option<File>,
}

impl Index {
    /// The index that the reader's key has of `log`, which may be empty. Only an archive has one.
    pub fn open(log: &Log) -> Result<Option<Self>> {
        Self::new(log, false)
    }

    /// Like [`Self::open`], but waits until no other process writes to the index.
    pub fn open_to_write(log: &Log) -> Result<Option<Self>> {
        Self::new(log, true)
    }

    fn new(log: &Log, writes: bool) -> Result<Option<Self>> {
        let Some(archive) = log.source.archive_path() else { return Ok(None) };
        let Some(admin) = &log.admin else { return Ok(None) };
        let key = admin.identity()?;
        let folder = archive.join(FOLDER).join(hex::encode(&key.public().fingerprint()[..8]));
        let secret = key.to_secret().derive(&log.host_id(), LABEL);
        let (entries, damaged, added) = Default::default();
        let lock = writes.then(|| {
            let made = fs::create_dir_all(&folder);
            made.with_context(|| format!("cannot make {}", folder.display()))?;
            files::lock(&folder.join(LOCK))
        });
        let mut index = Self { folder, secret, entries, damaged, added, _lock: lock.transpose()? };
        files_in(&index.folder).iter().for_each(|path| index.load(path));
        Ok(Some(index))
    }

    fn load(&mut self, path: &Path) {
        let file = match File::open(path) {
            Ok(file) => file,
            Err(error) if error.kind() == ErrorKind::NotFound => return,
            Err(_) => return self.damaged.push(path.into()),
        };
        let (frames, mut is_whole) = frames(&file);
        for (offset, frame) in frames {
            let bytes = self.decrypt(&file, offset, &frame, Part::Block);
            match bytes.and_then(|bytes| Block::decode(&bytes).ok()) {
                Some(block) if self.path(block.start) == path => {
                    self.entries.insert(block.start, (block, offset, frame));
                }
                _ => is_whole = false,
            }
        }
        self.damaged.extend((!is_whole).then(|| path.into()));
    }

    fn path(&self, position: u64) -> PathBuf {
        self.folder.join(format!("{:016x}", position - position % FILE_POSITIONS))
    }

    fn key(&self, frame: &Frame, part: Part) -> DataKey {
        self.secret.derive(&[&frame.encode()[..], &[part as u8]].concat(), LABEL).data_key()
    }

    fn decrypt(&self, file: &File, offset: u64, frame: &Frame, part: Part) -> Option<Vec<u8>> {
        let mut bytes = vec![0; frame.lens()[part as usize] as usize];
        file.read_exact_at(&mut bytes, offset + frame.offset(part as usize)).ok()?;
        let (text, tag) = bytes.split_last_chunk_mut()?;
        self.key(frame, part).decrypt(text, tag).ok()?;
        bytes.truncate(bytes.len() - TAG_BYTES);
        Some(bytes)
    }

    /// The blocks that have an entry, in order.
    pub fn blocks(&self) -> Vec<Block> {
        self.entries.values().map(|&(block, ..)| block).collect()
    }

    /// Whether it has an entry for exactly this block.
    pub fn has(&self, block: &Block) -> bool {
        self.entries.get(&block.start).is_some_and(|(known, ..)| known == block)
    }

    /// Reads a part of the block's entry, on any thread. If that fails, [`Self::read`] finds out why.
    pub fn try_read(&self, block: &Block, part: Part) -> Option<Vec<u8>> {
        let (_, offset, frame) = self.entries.get(&block.start).filter(|it| it.0 == *block)?;
        self.decrypt(&File::open(self.path(block.start)).ok()?, *offset, frame, part)
    }

    /// Reads a part of the block's entry. An entry with a part that does not open is dropped.
    pub fn read(&mut self, block: &Block, part: Part) -> Option<Vec<u8>> {
        let (_, offset, frame) = self.entries.get(&block.start).filter(|it| it.0 == *block)?;
        let bytes = self.try_read(block, part);
        if bytes.is_none() {
            let path = self.path(block.start);
            // A writer may have replaced the file meanwhile, which is no damage.
            let is_in_place = |(at, other): &(u64, Frame)| (at, other.salt) == (offset, frame.salt);
            let is_damaged =
                File::open(&path).is_ok_and(|file| frames(&file).0.iter().any(is_in_place));
            self.damaged.extend((is_damaged && !self.damaged.contains(&path)).then_some(path));
            self.entries.remove(&block.start);
        }
        bytes
    }

    pub fn damaged(&self) -> &[PathBuf] {
        &self.damaged
    }

    /// Deletes the entries that are damaged, and those of blocks other than these.
    pub fn retain(&mut self, blocks: &[Block]) -> Result<()> {
        let is_listed = |block: &Block| {
            let found = blocks.binary_search_by_key(&block.start, |block| block.start);
            found.is_ok_and(|number| blocks[number] == *block)
        };
        let stale = self.entries.values().filter(|(block, ..)| !is_listed(block));
        let mut paths = Vec::from_iter(stale.map(|(block, ..)| self.path(block.start)));
        paths.dedup();
        paths.append(&mut self.damaged);
        self.entries.retain(|_, (block, ..)| is_listed(block));
        for path in paths.iter().filter(|path| path.exists()) {
            let is_kept = |it: &Frame| {
                let known = self.entries.get(&it.start).filter(|_| self.path(it.start) == *path);
                known.is_some_and(|(.., known)| known.encode() == it.encode())
            };
            rewrite(path, is_kept, &[])?;
        }
        Ok(())
    }

    /// Adds a block's entry, in the log's order. It is written by [`Self::save`], or when a file is
    /// full.
    pub fn add(&mut self, block: &Block, links: Vec<u8>, terms: Vec<u8>) -> Result<()> {
        if self.added.1.last().is_some_and(|&last| self.path(last) != self.path(block.start)) {
            self.save()?;
        }
        let mut parts = [block.encode(), links, terms];
        let [block_len, links_len, terms_len] =
            parts.each_ref().map(|part| (part.len() + TAG_BYTES) as u32);
        let (start, end, mut salt) = (block.start, block.end, [0; 16]);
        getrandom::fill(&mut salt)?;
        let frame = Frame { start, end, salt, block_len, links_len, terms_len };
        frame.put(&mut self.added.0);
        for (bytes, part) in parts.iter_mut().zip([Part::Block, Part::Links, Part::Terms]) {
            let tag = self.key(&frame, part).encrypt(bytes);
            self.added.0.extend([&bytes[..], &tag].concat());
        }
        self.added.1.push(start);
        Ok(())
    }

    pub fn save(&mut self) -> Result<()> {
        let (bytes, starts) = std::mem::take(&mut self.added);
        let Some(&first) = starts.first() else { return Ok(()) };
        rewrite(&self.path(first), |frame| !starts.contains(&frame.start), &bytes)
    }
}
