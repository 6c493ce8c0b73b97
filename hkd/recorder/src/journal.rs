//! A copy of a host's ring that outlasts the recorder's process.
//!
//! The monitor restarts a crashed daemon on the same ring, and this does the same for the recorder.
//! The file holds plain records, so it belongs on a file system in memory. It starts with the boot's
//! number, and the ring's bytes follow.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

pub struct Journal {
    path: PathBuf,
    /// `None` while there is nothing to keep, or after a failed write.
    file: Option<File>,
    /// How many of the file's seals' bytes the ring has released, and how many it still holds.
    released: usize,
    held: usize,
}

impl Journal {
    pub fn new(path: PathBuf) -> Self {
        Self { path, file: None, released: 0, held: 0 }
    }

    /// Starts over with an empty ring. The file stays until another takes its place.
    pub fn forget(&mut self) {
        (self.file, self.released, self.held) = (None, 0, 0);
    }

    /// Reads what the recorder's previous run kept of this boot. Its end may be torn.
    pub fn read(&self, boot: u64) -> Vec<u8> {
        let bytes = fs::read(&self.path).unwrap_or_default();
        bytes.strip_prefix(&boot.to_le_bytes()).unwrap_or_default().to_vec()
    }

    /// Makes the file hold all of the ring.
    pub fn keep(&mut self, boot: u64, ring: &[u8]) -> io::Result<()> {
        if self.held == ring.len() {
            return Ok(());
        }
        // The file is rewritten only once it has more released bytes than held ones.
        let file = match self.file.take().filter(|_| self.released <= self.held) {
            Some(mut file) => file.write_all(&ring[self.held..]).map(|()| file)?,
            None => self.start(boot, ring)?,
        };
        (self.file, self.held) = (Some(file), ring.len());
        Ok(())
    }

    fn start(&mut self, boot: u64, ring: &[u8]) -> io::Result<File> {
        let draft = self.path.with_extension("part");
        let mut options = File::options();
        let mut file = options.write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
        file.write_all(&boot.to_le_bytes())?;
        file.write_all(ring)?;
        fs::rename(draft, &self.path)?;
        self.released = 0;
        Ok(file)
    }

    /// Notes that the ring's first `len` bytes are durable, and that it has `left` more.
    pub fn release(&mut self, len: usize, left: usize) {
        let had_file = self.file.is_some();
        (self.released, self.held) = (self.released + len, self.held.saturating_sub(len));
        // If this run has no file yet, the previous run's may hold what is left.
        if self.held == 0 && (had_file || left == 0) {
            self.file = None;
            _ = fs::remove_file(&self.path);
        }
    }
}
