//! An archive's entries, cut into files by position so that old ones can be deleted.

use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::files;

const CHUNK_BYTES: u64 = 16 << 20;

pub struct Chunks {
    folder: PathBuf,
    /// The chunk that was written last, and is not synced yet.
    open: Option<(u64, File)>,
}

impl Chunks {
    pub fn new(host_folder: &Path) -> Self {
        Self { folder: host_folder.join("entries"), open: None }
    }

    fn path(&self, chunk: u64) -> PathBuf {
        self.folder.join(format!("{:016x}", chunk * CHUNK_BYTES))
    }

    /// Up to `len` bytes, and none past the end of a chunk.
    pub fn read(&self, position: u64, len: usize) -> Result<Vec<u8>> {
        let offset = position % CHUNK_BYTES;
        super::read_or_zeros(
            &self.path(position / CHUNK_BYTES),
            offset,
            len.min((CHUNK_BYTES - offset) as usize),
        )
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
        for entry in fs::read_dir(&self.folder)? {
            let entry = entry?;
            let Some(start) =
                entry.file_name().to_str().and_then(|name| u64::from_str_radix(name, 16).ok())
            else {
                continue;
            };
            let inside = start.max(range.start)..start.saturating_add(CHUNK_BYTES).min(range.end);
            match inside.end.saturating_sub(inside.start) {
                CHUNK_BYTES => fs::remove_file(entry.path())?,
                len => self.write(inside.start, &vec![0; len as usize])?,
            }
        }
        self.sync()
    }
}
