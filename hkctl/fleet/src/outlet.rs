//! Sends a host's archived records on, behind a cursor.
//!
//! It reads the archive and never the host, so a destination that is down delays neither fetching
//! nor pruning, and misses nothing.

use std::fs;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result};
use hk_event::decode::Tail;
use hk_event::search::{Filter, Redactor};
use hk_event::{Alarm, Cursor, Event, json};
use hk_evidence::{Fault, Log};

use crate::bookmark::Bookmark;
use crate::export::syslog::Destination;
use crate::export::{JsonLines, Sink, Syslog};

/// How many records are read between two saves of the cursor, and so the most that are sent twice.
const BATCH: usize = 8192;

/// A destination that all hosts share, a batch at a time.
pub struct Outlet {
    /// The same however the destination was spelled.
    destination: String,
    way: Way,
}

enum Way {
    File { lines: Mutex<JsonLines>, is_new: bool },
    Output(fn(&[u8]) -> Result<()>),
    Syslog(Mutex<Syslog>),
}

fn lock<T>(sink: &Mutex<T>) -> MutexGuard<'_, T> {
    sink.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Outlet {
    pub fn file(path: &Path) -> Result<Self> {
        let cannot = || format!("cannot open {}", path.display());
        let path = &std::path::absolute(path).with_context(cannot)?;
        // A file that was rotated away leaves one such as `auth.jsonl.1`.
        let name = path.file_name().unwrap_or_default().as_encoded_bytes();
        let mut siblings = path.parent().into_iter().flat_map(fs::read_dir).flatten().flatten();
        let is_new = !siblings.any(|entry| entry.file_name().as_encoded_bytes().starts_with(name));
        let lines = Mutex::new(JsonLines::open(path).with_context(cannot)?);
        // A pipe has no path of its own.
        let destination = path.canonicalize().unwrap_or_else(|_| path.clone());
        Ok(Self {
            destination: destination.display().to_string(),
            way: Way::File { lines, is_new },
        })
    }

    /// Standard output, to which `write` writes.
    pub fn output(write: fn(&[u8]) -> Result<()>) -> Self {
        Self { destination: "standard output".into(), way: Way::Output(write) }
    }

    pub fn syslog(server: Destination, max_bytes: usize) -> Self {
        let destination = server.canonical();
        Self { destination, way: Way::Syslog(Mutex::new(Syslog::new(server, max_bytes))) }
    }

    pub(crate) fn destination(&self) -> &str {
        &self.destination
    }

    pub(crate) fn kind(&self) -> &'static str {
        match self.way {
            Way::File { .. } | Way::Output(_) => "json",
            Way::Syslog(_) => "syslog",
        }
    }

    /// Whether a cursor that names no destination can be this one's.
    pub(crate) fn may_have_been_used(&self) -> bool {
        matches!(self.way, Way::File { is_new: false, .. } | Way::Syslog(_))
    }

    fn deliver(&self, events: &[Event]) -> Result<()> {
        let send = |sink: &mut dyn Sink| {
            events.iter().try_for_each(|event| sink.send(event))?;
            Ok(sink.flush()?)
        };
        match &self.way {
            Way::File { lines, .. } => send(&mut *lock(lines)),
            Way::Syslog(syslog) => send(&mut *lock(syslog)),
            Way::Output(write) => {
                let mut lines = Vec::new();
                events.iter().for_each(|event| json::write(event, &mut lines));
                write(&lines)
            }
        }
    }

    /// A file may be ahead of the saved cursor, if the forwarder was killed between the two writes.
    fn last_cursor(&self, host_id: &str) -> Result<Option<Cursor>> {
        match &self.way {
            Way::File { lines, .. } => Ok(lock(lines).last_cursor(host_id)?),
            Way::Output(_) | Way::Syslog(_) => Ok(None),
        }
    }
}

/// One host's way to one outlet. After an error it is good only for dropping.
pub(crate) struct Feed<'a> {
    tail: Tail,
    filter: Filter,
    redactor: &'a Redactor,
    batch: Batch<'a>,
}

struct Batch<'a> {
    outlet: &'a Outlet,
    bookmark: Bookmark,
    selected: Vec<Event>,
    /// How many records were read for it, and the last one's cursor.
    read: usize,
    cursor: Cursor,
    sent: u64,
}

impl<'a> Feed<'a> {
    pub fn open(
        archive: Log,
        outlet: &'a Outlet,
        cursors: &Path,
        filter: Filter,
        redactor: &'a Redactor,
    ) -> Result<Self> {
        let host_id = hex::encode(archive.host_id());
        let (bookmark, saved) = Bookmark::open(cursors, &host_id, outlet)?;
        let after = saved.max(outlet.last_cursor(&host_id)?);
        let cursor = Cursor::default();
        let batch = Batch { outlet, bookmark, selected: Vec::new(), read: 0, cursor, sent: 0 };
        Ok(Self { tail: Tail::new(archive, after, true), filter, redactor, batch })
    }

    /// Reads what the archive has gained. The last batch of it waits for [`Self::flush`].
    pub fn advance(&mut self) -> Result<()> {
        self.tail.poll(|mut event| {
            let batch = &mut self.batch;
            (batch.read, batch.cursor) = (batch.read + 1, event.cursor);
            // The filter comes first, since it must see every event to follow a subtree.
            if self.filter.matches(&event) || Alarm::of(&event).is_some() {
                self.redactor.apply(&mut event);
                batch.selected.push(event);
            }
            if batch.read < BATCH { Ok(()) } else { batch.send() }
        })
    }

    /// Sends the rest, and returns how many records were sent since the last call.
    pub fn flush(&mut self) -> Result<u64> {
        self.batch.send()?;
        Ok(std::mem::take(&mut self.batch.sent))
    }

    /// The damage in the archive that it has stepped over.
    pub fn faults(&self) -> Vec<Fault> {
        self.tail.reader().faults()
    }
}

impl Batch<'_> {
    fn send(&mut self) -> Result<()> {
        if !self.selected.is_empty() {
            self.outlet.deliver(&self.selected)?;
            self.sent += std::mem::take(&mut self.selected).len() as u64;
        }
        if std::mem::take(&mut self.read) > 0 {
            self.bookmark.save(self.cursor)?;
        }
        Ok(())
    }
}
