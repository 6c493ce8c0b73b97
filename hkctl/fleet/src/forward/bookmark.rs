//! How far one host's records have been sent to one destination.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result};
use hk_event::Cursor;
use hk_evidence::files;
use hk_store::sha256;

use super::{Destination, Transport};

/// The padded width of a cursor and its checksum, so that each line can overwrite the last.
const CURSOR_COLUMNS: usize = 96;
const MAX_UNSETTLED: usize = 64;

/// A file with a cursor, its checksum, and the destination's name for people to read.
pub struct Bookmark {
    path: PathBuf,
    shown: String,
    file_len: usize,
    /// How far the destination has been given the records. The file may be behind.
    pub sent: Option<Cursor>,
    /// Cursors that are saved once the records before them are known to have arrived.
    unsettled: VecDeque<(Instant, Cursor)>,
}

fn digest(text: &str) -> String {
    hex::encode(&sha256(&[text.as_bytes()])[..8])
}

fn read(path: &Path) -> Result<Option<String>> {
    Ok(files::read_optional(path)?.map(|bytes| String::from_utf8_lossy(&bytes).into()))
}

/// Parses a bookmark. A damaged one counts as none, so that no record is skipped.
fn parse(path: &Path, text: &str) -> Option<Cursor> {
    let mut words = text.split_whitespace();
    let cursor = words.next().filter(|cursor| words.next() == Some(&digest(cursor)));
    let cursor = cursor.and_then(|cursor| cursor.parse().ok());
    if cursor.is_none() {
        eprintln!("hkctl: {} is damaged, so records may be sent again", path.display());
    }
    cursor
}

impl Bookmark {
    pub fn open(cursors: &Path, host_id: &str, destination: &Destination) -> Result<Self> {
        let Destination { name, is_named, kind, transport, alerting, .. } = destination;
        let file = |key: &str| cursors.join(format!("{host_id}.{}.{kind}", digest(key)));
        let by_place = file(&transport.identity());
        let (path, shown) = match is_named {
            true => (file(&format!("[{name}]")), name.clone()),
            false => (by_place.clone(), transport.shown()),
        };
        let mut bookmark =
            Self { path, shown, file_len: 0, sent: None, unsettled: VecDeque::new() };
        let sink = if let Transport::Messages(sink) = transport { Some(sink) } else { None };
        // The first release kept one bare cursor for each kind of destination.
        let shared = cursors.join(format!("{host_id}.{kind}"));

        if let Some(text) = read(&bookmark.path)? {
            (bookmark.sent, bookmark.file_len) = (parse(&bookmark.path, &text), text.len());
        } else if let Some(text) = read(&by_place)? {
            // A destination has moved from the flags to the settings.
            bookmark.inherit(&by_place, parse(&by_place, &text))?;
        } else if let Some(text) = read(&shared)?
            && sink.is_some_and(|sink| sink.may_have_been_used())
        {
            bookmark.inherit(&shared, text.trim().parse().ok())?;
        }
        // An output file is ahead of its bookmark if the forwarder was killed between the two
        // writes. That does not hold for alerts, whose repeats are written late.
        if let Some(sink) = sink.filter(|_| alerting.is_none()) {
            bookmark.sent = bookmark.sent.max(sink.last_cursor(host_id)?);
        }
        Ok(bookmark)
    }

    fn inherit(&mut self, from: &Path, cursor: Option<Cursor>) -> Result<()> {
        let Some(cursor) = cursor else { return Ok(()) };
        self.save_durably(cursor)?;
        fs::remove_file(from).with_context(|| format!("cannot remove {}", from.display()))
    }

    fn line(&self, cursor: Cursor) -> String {
        let checked = format!("{cursor} {}", digest(&cursor.to_string()));
        format!("{checked:CURSOR_COLUMNS$} {}\n", self.shown)
    }

    pub fn save_durably(&mut self, cursor: Cursor) -> Result<()> {
        let line = self.line(cursor);
        self.path.parent().map(fs::create_dir_all).transpose()?;
        files::replace(&self.path, line.as_bytes(), files::PUBLIC)?;
        (self.sent, self.file_len) = (self.sent.max(Some(cursor)), line.len());
        Ok(())
    }

    /// Saves the cursor with no sync, since a fleet moves thousands a second. One write in place
    /// survives a kill, and a power cut leaves an earlier cursor, which only repeats records.
    fn save(&mut self, cursor: Cursor) -> Result<()> {
        let line = self.line(cursor);
        let overwrite = || File::options().write(true).open(&self.path)?.write_all(line.as_bytes());
        if line.len() == self.file_len && overwrite().is_ok() {
            return Ok(());
        }
        self.save_durably(cursor)
    }

    pub fn note_sent(&mut self, cursor: Cursor) {
        if Some(cursor) > self.sent {
            self.unsettled.truncate(MAX_UNSETTLED - 1);
            self.unsettled.push_back((Instant::now(), cursor));
            self.sent = Some(cursor);
        }
    }

    /// Saves the cursor of what was sent until this time, which has now arrived.
    pub fn settle(&mut self, until: Instant) -> Result<()> {
        let settled = self.unsettled.partition_point(|(noted, _)| *noted <= until);
        if let Some(last) = settled.checked_sub(1) {
            self.save(self.unsettled[last].1)?;
            self.unsettled.drain(..settled);
        }
        Ok(())
    }
}
