//! A file of JSON records that a forwarder appends to, and resumes after being killed.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use hk_event::{Cursor, Event, json};

use crate::export::Sink;

const CHUNK_BYTES: usize = 64 * 1024;

/// How every record starts.
const OPENING: &[u8] = b"{\"time\":\"";

/// Covers a record's host and cursor, which come before anything long.
const HEAD_BYTES: usize = 4096;

pub struct JsonLines {
    path: PathBuf,
    file: File,
    unwritten: Vec<u8>,
}

impl JsonLines {
    /// Makes the file if it is missing, and drops a last record that was cut short.
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = File::options().read(true).append(true).create(true).mode(0o600).open(path)?;
        let sink = Self { path: path.into(), file, unwritten: Vec::new() };
        let torn = sink.find_last_line(|start, head| Some((start, head.to_vec())))?;
        if let Some((start, head)) = torn.filter(|(_, head)| !head.is_empty()) {
            if !head.iter().zip(OPENING).all(|(found, expected)| found == expected) {
                let cause = format!("{} does not end in JSON records", path.display());
                return Err(io::Error::new(io::ErrorKind::InvalidData, cause));
            }
            sink.file.set_len(start)?;
        }
        Ok(sink)
    }

    /// The cursor of the host's last record in the file.
    pub fn last_cursor(&self, host_id: &str) -> io::Result<Option<Cursor>> {
        // A quote inside a string is escaped, so no string of a host's can pose as these members.
        let host = format!(",\"host_id\":\"{host_id}\"");
        self.find_last_line(|_, head| {
            let head = String::from_utf8_lossy(head);
            let (_, after_host) = head.lines().next()?.split_once(&host)?;
            after_host.split_once(",\"cursor\":\"")?.1.split_once('"')?.0.parse().ok()
        })
    }

    /// Shows `pick` the offset and the first bytes of each line, from the file's end backwards.
    fn find_last_line<T>(
        &self,
        mut pick: impl FnMut(u64, &[u8]) -> Option<T>,
    ) -> io::Result<Option<T>> {
        let len = self.file.metadata()?.len();
        let mut end = len;
        while end > 0 {
            let start = end.saturating_sub(CHUNK_BYTES as u64);
            let mut chunk = vec![0; (len.min(end + HEAD_BYTES as u64) - start) as usize];
            self.file.read_exact_at(&mut chunk, start)?;
            let newlines = memchr::memrchr_iter(b'\n', &chunk[..(end - start) as usize]);
            for line in newlines.map(|at| at + 1).chain((start == 0).then_some(0)) {
                let head = &chunk[line..chunk.len().min(line + HEAD_BYTES)];
                if let Some(found) = pick(start + line as u64, head) {
                    return Ok(Some(found));
                }
            }
            end = start;
        }
        Ok(None)
    }

    /// Leaves whole lines in the file, even when the disk fills half-way.
    fn write_out(&mut self) -> io::Result<()> {
        let len = self.file.metadata()?.len();
        let written = self.file.write_all(&self.unwritten);
        self.unwritten.clear();
        written.inspect_err(|_| _ = self.file.set_len(len))
    }

    fn was_rotated(&self) -> io::Result<bool> {
        let identity = |file: fs::Metadata| (file.dev(), file.ino());
        Ok(fs::metadata(&self.path).map(identity).ok() != Some(identity(self.file.metadata()?)))
    }
}

impl Sink for JsonLines {
    fn send(&mut self, event: &Event) -> io::Result<()> {
        json::write(event, &mut self.unwritten);
        if self.unwritten.len() >= CHUNK_BYTES { self.write_out() } else { Ok(()) }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.write_out()?;
        // A pipe or a terminal has nothing to make durable.
        if self.file.metadata()?.is_file() {
            self.file.sync_data()?;
        }
        if self.was_rotated()? {
            *self = Self::open(&self.path)?;
        }
        Ok(())
    }
}
