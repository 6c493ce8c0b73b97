//! Sends a host's archived records on, behind a cursor.
//!
//! It reads the archive and never the host, so a destination that is down delays neither fetching
//! nor pruning, and misses nothing.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result};
use hk_decode::Tail;
use hk_event::{Cursor, Event};
use hk_evidence::{Log, files};
use hk_export::{JsonLines, Sink, Syslog};
use hk_search::{Filter, Redactor};

/// How many records are read between two saves of the cursor, and so the most that are sent twice.
const BATCH: usize = 8192;

/// A destination that all hosts share, a batch at a time.
pub enum Outlet {
    File(Mutex<JsonLines>),
    Syslog(Mutex<Syslog>),
}

fn lock<T>(sink: &Mutex<T>) -> MutexGuard<'_, T> {
    sink.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Outlet {
    pub(crate) fn name(&self) -> &'static str {
        match self {
            Self::File(_) => "json",
            Self::Syslog(_) => "syslog",
        }
    }

    fn deliver(&self, events: &[Event]) -> Result<()> {
        let send = |sink: &mut dyn Sink| {
            events.iter().try_for_each(|event| sink.send(event))?;
            sink.flush()
        };
        Ok(match self {
            Self::File(file) => send(&mut *lock(file)),
            Self::Syslog(syslog) => send(&mut *lock(syslog)),
        }?)
    }

    /// A file may be ahead of the saved cursor, if the forwarder was killed between the two writes.
    fn last_cursor(&self, host_id: &str) -> Result<Option<Cursor>> {
        match self {
            Self::File(file) => Ok(lock(file).last_cursor(host_id)?),
            Self::Syslog(_) => Ok(None),
        }
    }
}

/// One host's way to one outlet. After an error it is good only for dropping.
pub(crate) struct Feed<'a> {
    tail: Tail,
    filter: Filter,
    redactor: &'a Redactor,
    batch: Batch<'a>,
    faults_told: usize,
}

struct Batch<'a> {
    outlet: &'a Outlet,
    cursor_path: PathBuf,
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
        let cursor_path = cursors.join(&host_id).with_extension(outlet.name());
        let saved = files::read_optional(&cursor_path)?
            .map(|text| String::from_utf8_lossy(&text).trim().parse::<Cursor>())
            .transpose()
            .with_context(|| format!("cannot read {}", cursor_path.display()))?;
        let after = saved.max(outlet.last_cursor(&host_id)?);
        let cursor = Cursor::default();
        let batch = Batch { outlet, cursor_path, selected: Vec::new(), read: 0, cursor, sent: 0 };
        Ok(Self { tail: Tail::new(archive, after, true), filter, redactor, batch, faults_told: 0 })
    }

    /// Sends what the archive has gained, and returns how many records that was.
    pub fn advance(&mut self) -> Result<u64> {
        self.tail.poll(|mut event| {
            let batch = &mut self.batch;
            (batch.read, batch.cursor) = (batch.read + 1, event.cursor);
            if self.filter.matches(&event) {
                self.redactor.apply(&mut event);
                batch.selected.push(event);
            }
            if batch.read < BATCH { Ok(()) } else { batch.send() }
        })?;
        self.batch.send()?;
        Ok(std::mem::take(&mut self.batch.sent))
    }

    /// The damage in the archive that it has stepped over since the last call.
    pub fn new_faults(&mut self) -> Vec<hk_evidence::Fault> {
        let faults: Vec<_> =
            self.tail.reader().faults().into_iter().skip(self.faults_told).collect();
        self.faults_told += faults.len();
        faults
    }
}

impl Batch<'_> {
    fn send(&mut self) -> Result<()> {
        if !self.selected.is_empty() {
            self.outlet.deliver(&self.selected)?;
            self.sent += std::mem::take(&mut self.selected).len() as u64;
        }
        if std::mem::take(&mut self.read) > 0 {
            files::replace(
                &self.cursor_path,
                format!("{}\n", self.cursor).as_bytes(),
                files::PUBLIC,
            )?;
        }
        Ok(())
    }
}
