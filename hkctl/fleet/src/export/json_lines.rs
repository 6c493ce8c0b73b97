//! JSON Lines: a file that a forwarder resumes after being killed, and standard output.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::{Context, Result, ensure};
use hk_event::schema::{self, Schema};
use hk_event::{Cursor, Event};

use super::sink::{Message, Sink};
use crate::lock;

const CHUNK_BYTES: u64 = 256 * 1024;

/// The start of a line that has a record's host and cursor, which come before anything long.
const HEAD_BYTES: usize = 640;

/// A file that records are appended to, one a line. It may be rotated while it is open.
pub struct JsonLines {
    path: PathBuf,
    schema: Schema,
    file: Mutex<File>,
    earlier: Mutex<Earlier>,
    is_new: bool,
}

/// What the file held when it was opened. It is read backwards, at most once for all hosts
/// together.
struct Earlier {
    /// The file, and the end of its unread part. It is closed once read, so that rotation frees its
    /// space.
    unread: Option<(File, u64)>,
    last_cursors: BTreeMap<String, Cursor>,
}

/// Makes the file if it is missing, and drops a last record that was cut short.
fn open(path: &Path) -> Result<File> {
    let file = File::options().read(true).append(true).create(true).mode(0o600).open(path)?;
    let (mut end, mut last) = (file.metadata()?.len(), None);
    while end > 0 && last.is_none() {
        end = lines_before(&file, end, |start, head| {
            last.get_or_insert_with(|| (start, head.to_vec()));
        })?;
    }
    if let Some((start, head)) = last.filter(|(_, head)| !head.is_empty()) {
        ensure!(schema::may_open_a_record(&head), "it does not end in JSON records");
        file.set_len(start)?;
    }
    Ok(file)
}

/// Shows `each` the offset and the first bytes of the lines that start in one chunk before `end`,
/// the last first. Returns where that chunk starts.
fn lines_before(file: &File, end: u64, mut each: impl FnMut(u64, &[u8])) -> io::Result<u64> {
    let start = end.saturating_sub(CHUNK_BYTES);
    let len = file.metadata()?.len().min(end + HEAD_BYTES as u64);
    let mut chunk = vec![0; len.saturating_sub(start) as usize];
    file.read_exact_at(&mut chunk, start)?;
    let newlines = memchr::memrchr_iter(b'\n', &chunk[..chunk.len().min((end - start) as usize)]);
    for line in newlines.map(|at| at + 1).chain((start == 0).then_some(0)) {
        each(start + line as u64, &chunk[line..chunk.len().min(line + HEAD_BYTES)]);
    }
    Ok(start)
}

fn joined(messages: &[Message<'_>]) -> Vec<u8> {
    Vec::from_iter(messages.iter().map(|message| message.bytes)).concat()
}

impl JsonLines {
    pub fn open(path: &Path, schema: Schema) -> Result<Self> {
        let cannot = || format!("cannot open {}", path.display());
        let path = std::path::absolute(path).with_context(cannot)?;
        // A file that was rotated away leaves one such as `auth.jsonl.1`.
        let name = path.file_name().unwrap_or_default().as_encoded_bytes();
        let mut siblings = path.parent().into_iter().flat_map(fs::read_dir).flatten().flatten();
        let is_new = !siblings.any(|entry| entry.file_name().as_encoded_bytes().starts_with(name));
        let file = open(&path).with_context(cannot)?;
        let unread = Some((file.try_clone()?, file.metadata()?.len()));
        let earlier = Mutex::new(Earlier { unread, last_cursors: BTreeMap::new() });
        Ok(Self { path, schema, file: Mutex::new(file), earlier, is_new })
    }

    fn was_rotated(&self, file: &File) -> io::Result<bool> {
        let identity = |file: fs::Metadata| (file.dev(), file.ino());
        Ok(fs::metadata(&self.path).map(identity).ok() != Some(identity(file.metadata()?)))
    }
}

impl Sink for JsonLines {
    fn identity(&self) -> String {
        // A pipe has no path of its own.
        self.path.canonicalize().as_ref().unwrap_or(&self.path).display().to_string()
    }

    fn encode(&self, event: &Event, out: &mut Vec<u8>) {
        self.schema.write(event, out);
    }

    fn send(&self, messages: &[Message<'_>]) -> Result<u64> {
        let (lines, file) = (joined(messages), &mut *lock(&self.file));
        if self.was_rotated(file)? {
            *file = open(&self.path)?;
            lock(&self.earlier).unread = None;
        }
        let before = file.metadata()?;
        // A pipe or a terminal has nothing to make durable.
        let sync = |file: &File| if before.is_file() { file.sync_data() } else { Ok(()) };
        let written = file.write_all(&lines).and_then(|()| sync(file));
        // After an error all of them are sent again, so a partial write is undone.
        written.inspect_err(|_| _ = file.set_len(before.len()))?;
        Ok(0)
    }

    fn last_cursor(&self, host_id: &str) -> Result<Option<Cursor>> {
        loop {
            // The lock is taken for each chunk, so that a host whose last record is far back delays
            // no other.
            let Earlier { unread, last_cursors } = &mut *lock(&self.earlier);
            let (None, Some((file, end))) = (last_cursors.get(host_id), &mut *unread) else {
                return Ok(last_cursors.get(host_id).copied());
            };
            *end = lines_before(file, *end, |_, head| {
                if let Some((host, cursor)) = schema::place_of(head)
                    && !last_cursors.contains_key(host)
                {
                    last_cursors.insert(host.into(), cursor);
                }
            })?;
            unread.take_if(|(_, end)| *end == 0);
        }
    }

    fn may_have_been_used(&self) -> bool {
        !self.is_new
    }
}

/// Standard output, as a sink.
pub struct Output {
    pub schema: Schema,
    pub write: fn(&[u8]) -> Result<()>,
}

impl Sink for Output {
    fn identity(&self) -> String {
        "standard output".into()
    }

    fn encode(&self, event: &Event, out: &mut Vec<u8>) {
        self.schema.write(event, out);
    }

    fn send(&self, messages: &[Message<'_>]) -> Result<u64> {
        (self.write)(&joined(messages)).map(|()| 0)
    }
}
