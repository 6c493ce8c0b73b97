//! An archive's entries, cut into files by position so that old ones can be deleted.

use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use hk_store::checkpoint::{self, Checkpoint};
use hk_store::entry::{Entry, MAX_HEAD_BYTES};
use hk_store::tree::MAX_COUNT;

use crate::fault::Fault;
use crate::files::{self, file_len};

pub const FOLDER: &str = "entries";
const CHUNK_BYTES: u64 = 16 << 20;
/// A fault names no more files than this.
const MAX_NAMED: usize = 8;

/// Entries that follow one another, each in its place.
pub struct Run {
    pub start: u64,
    pub end: u64,
    /// Where its last checkpoint ends.
    pub signed: Option<u64>,
}

/// The files of one host's entries. Each is a *chunk* of 16 MiB of positions.
pub struct Chunks {
    folder: PathBuf,
    /// The chunk that was written last, and is not synced yet.
    open: Option<(u64, File)>,
}

impl Chunks {
    pub fn new(host_folder: &Path) -> Self {
        Self { folder: host_folder.join(FOLDER), open: None }
    }

    fn path(&self, chunk: u64) -> PathBuf {
        self.folder.join(format!("{:016x}", chunk * CHUNK_BYTES))
    }

    /// Reads up to `len` bytes, and none past the end of a chunk.
    pub fn read(&self, position: u64, len: usize) -> Result<Vec<u8>> {
        let offset = position % CHUNK_BYTES;
        files::read_or_zeros(
            &self.path(position / CHUNK_BYTES),
            offset,
            len.min((CHUNK_BYTES - offset) as usize),
        )
    }

    pub fn read_all(&self, range: Range<u64>) -> Result<Vec<u8>> {
        let (mut bytes, len) = (Vec::new(), (range.end - range.start) as usize);
        while bytes.len() < len {
            bytes.extend(self.read(range.start + bytes.len() as u64, len - bytes.len())?);
        }
        Ok(bytes)
    }

    /// The checkpoint that ends at `position`, unchecked.
    pub fn checkpoint_before(&self, position: u64) -> Result<Option<Checkpoint>> {
        let Some(start) = position.checked_sub(checkpoint::BYTES as u64) else { return Ok(None) };
        let found = Checkpoint::parse(&self.read_all(start..position)?).ok();
        Ok(found.filter(|found| found.end() == position))
    }

    /// The files that hold `range`.
    pub fn paths(&self, range: Range<u64>) -> Vec<PathBuf> {
        numbers(&range).take(MAX_NAMED).map(|chunk| self.path(chunk)).collect()
    }

    /// A fault for each file that is missing, or too short to hold its part of `range`.
    pub fn lacking(&self, range: Range<u64>) -> Vec<Fault> {
        let is_short = |&chunk: &u64| {
            file_len(&self.path(chunk)) < CHUNK_BYTES.min(range.end - chunk * CHUNK_BYTES)
        };
        let short = numbers(&range).filter(is_short).take(MAX_NAMED);
        short.map(|chunk| Fault::short(&self.path(chunk))).collect()
    }

    /// Searches the files for the entries that start in `range`. It checks no signature.
    pub fn runs(&self, range: Range<u64>) -> Result<Vec<Run>> {
        let (mut runs, mut position) = (Vec::<Run>::new(), range.start);
        for (start, path) in self.files()? {
            let (first, end) = (position.max(start), range.end.min(start + file_len(&path)));
            if first >= end {
                continue;
            }
            let bytes = self.read_all(first..end + MAX_HEAD_BYTES as u64)?;
            position = first;
            while position < end {
                let rest = &bytes[(position - first) as usize..];
                let Some(entry) = Entry::parse(rest).ok().filter(|it| it.position() == position)
                else {
                    // Every entry's tag starts with this letter.
                    position +=
                        1 + rest[1..].iter().take_while(|&&byte| byte != b'H').count() as u64;
                    continue;
                };
                let run = runs.pop_if(|run| run.end == position);
                let (start, signed) = run.map_or((position, None), |run| (run.start, run.signed));
                position = entry.end();
                let signed = matches!(entry, Entry::Checkpoint(_)).then_some(position).or(signed);
                runs.push(Run { start, end: position, signed });
            }
        }
        Ok(runs)
    }

    /// The files that are there, in order, each with its first position.
    fn files(&self) -> Result<Vec<(u64, PathBuf)>> {
        let mut found = Vec::new();
        if self.folder.exists() {
            let cannot = || format!("cannot read {}", self.folder.display());
            for entry in fs::read_dir(&self.folder).with_context(cannot)? {
                let path = entry?.path();
                let name = path.file_name().and_then(|name| name.to_str());
                let start = name.and_then(|name| u64::from_str_radix(name, 16).ok());
                found.extend(start.filter(|&start| start < MAX_COUNT).map(|start| (start, path)));
            }
        }
        found.sort();
        Ok(found)
    }

    pub fn write(&mut self, mut position: u64, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            let (chunk, offset) = (position / CHUNK_BYTES, position % CHUNK_BYTES);
            let (piece, rest) = bytes.split_at(bytes.len().min((CHUNK_BYTES - offset) as usize));
            let written = self.file(chunk).and_then(|file| Ok(file.write_all_at(piece, offset)?));
            written.with_context(|| format!("cannot write {}", self.path(chunk).display()))?;
            (position, bytes) = (position + piece.len() as u64, rest);
        }
        Ok(())
    }

    fn file(&mut self, chunk: u64) -> Result<&File> {
        let open = match self.open.take_if(|(open, _)| *open == chunk) {
            Some(open) => open,
            None => {
                self.sync()?;
                fs::create_dir_all(&self.folder)?;
                (
                    chunk,
                    File::options()
                        .write(true)
                        .create(true)
                        .truncate(false)
                        .open(self.path(chunk))?,
                )
            }
        };
        Ok(&self.open.insert(open).1)
    }

    pub fn sync(&mut self) -> Result<()> {
        let Some((chunk, file)) = self.open.take() else { return Ok(()) };
        file.sync_all().with_context(|| format!("cannot sync {}", self.path(chunk).display()))?;
        files::sync_folder(&self.folder)
    }

    /// Removes the chunks that lie inside `range`, and overwrites its ends. It can be done again.
    pub fn erase(&mut self, range: Range<u64>) -> Result<()> {
        for (start, path) in self.files()? {
            let inside = start.max(range.start)..(start + CHUNK_BYTES).min(range.end);
            match inside.end.saturating_sub(inside.start) {
                CHUNK_BYTES => fs::remove_file(path)?,
                len => self.write(inside.start, &vec![0; len as usize])?,
            }
        }
        self.sync()
    }
}

/// Where the file that holds `position` starts.
pub fn file_start(position: u64) -> u64 {
    position - position % CHUNK_BYTES
}

fn numbers(positions: &Range<u64>) -> Range<u64> {
    match positions.is_empty() {
        true => 0..0,
        false => positions.start / CHUNK_BYTES..positions.end.div_ceil(CHUNK_BYTES),
    }
}
