//! A Parquet table, partitioned as Hive does: `host=NAME/day=2026-03-01/`.

mod column;
mod encoder;
mod encoding;
mod rows;
mod spool;

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub(crate) use encoder::day;
use encoder::{Batch, Encoded, Encoder};
use hk_event::{Event, Host, ThreadPool, parallel, rfc3339};
use parquet::errors::ParquetError;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::file::writer::SerializedFileWriter;
use rows::RowGroup;
use spool::Spool;

/// The most row groups in one file, whose footer is held in memory until it ends.
const MAX_ROW_GROUPS: usize = 64;

#[derive(Debug, thiserror::Error)]
pub enum TableError {
    #[error(
        "{} holds {old} records of this host, and this export would replace them with {new}; \
         export whole days, or add --force", folder.display()
    )]
    WouldShrink { folder: PathBuf, old: u64, new: u64 },
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Parquet(#[from] ParquetError),
}

/// One host's day. Two hosts of one name share a folder, so the files' names start with its id.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Partition {
    folder: PathBuf,
    prefix: String,
}

/// Where in the spool a day's files lie.
#[derive(Default)]
struct Written {
    files: Vec<Range<u64>>,
    rows: u64,
}

/// One file of a table, for events of one host and day.
pub struct ParquetFile<W: Write + Send> {
    writer: SerializedFileWriter<W>,
    group: RowGroup,
}

impl<W: Write + Send> ParquetFile<W> {
    pub fn new(out: W) -> Result<Self, TableError> {
        let writer = rows::start_file(out)?;
        Ok(Self { writer, group: RowGroup::new() })
    }

    pub fn push(&mut self, event: &Event) -> Result<(), TableError> {
        self.group.push(event);
        if self.group.is_full() {
            rows::append(self.group.finish()?, &mut self.writer)?;
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<W, TableError> {
        if self.group.rows > 0 {
            rows::append(self.group.finish()?, &mut self.writer)?;
        }
        Ok(self.writer.into_inner()?)
    }
}

/// The folder of a host's day in a table, and how the names of that host's files start there.
pub fn partition(host: &Host, time: i64) -> (String, String) {
    let folder = format!("host={}/day={}", percent_encoded(&host.name), &rfc3339(time)[..10]);
    (folder, format!("{:.16}-", percent_encoded(&host.id)))
}

struct OpenFile {
    partition: Partition,
    writer: SerializedFileWriter<File>,
    start: u64,
    rows: u64,
}

/// An export, encoded on all cores. It replaces each day that it has records of, and changes no
/// record until it is finished.
pub struct Table {
    root: PathBuf,
    /// The host and the latest day of the rows that the workers hold.
    latest: Option<(Arc<Host>, i64)>,
    workers: ThreadPool<Batch>,
    /// The spool, which is made with the first row group.
    spool: Option<Spool>,
    open: Option<OpenFile>,
    written: BTreeMap<Partition, Written>,
}

impl Table {
    pub fn new(root: &Path) -> Self {
        // With one core there are no threads, and the caller does the encoding.
        let threads = Some(parallel::cores()).filter(|&cores| cores > 1).unwrap_or(0);
        let workers = ThreadPool::new(threads, || {
            let mut encoder = Encoder::default();
            move |batch: &mut Batch| encoder.take(batch)
        });
        let (latest, spool, open, written) = Default::default();
        Self { root: root.into(), latest, workers, spool, open, written }
    }

    /// Takes some events of one host.
    pub fn push(&mut self, events: Vec<Event>) -> Result<(), TableError> {
        let Some(last) = events.last() else { return Ok(()) };
        let is_over =
            |(host, latest): &mut (Arc<Host>, i64)| *host != last.host || *latest < day(last);
        if self.latest.take_if(is_over).is_some() {
            self.flush()?;
        }
        self.latest.get_or_insert_with(|| (last.host.clone(), day(last)));
        self.give(Batch { events, ..Batch::default() })
    }

    fn give(&mut self, batch: Batch) -> Result<(), TableError> {
        let done = self.workers.give(batch).unwrap_or_default();
        done.groups.into_iter().try_for_each(|group| self.write(group))
    }

    /// Has each worker end its row groups.
    fn flush(&mut self) -> Result<(), TableError> {
        (0..self.workers.workers()).try_for_each(|_| self.give(Batch::default()))
    }

    fn write(&mut self, Encoded { host, time, chunks }: Encoded) -> Result<(), TableError> {
        let (chunks, (folder, prefix)) = (chunks?, partition(&host, time));
        let partition = Partition { folder: self.root.join(folder), prefix };
        let is_done = |open: &OpenFile| {
            open.partition != partition || open.writer.flushed_row_groups().len() >= MAX_ROW_GROUPS
        };
        if self.open.as_ref().is_some_and(is_done) {
            self.close()?;
        }
        let open = self.open.take().map_or_else(|| self.create(partition), Ok)?;
        let open = self.open.insert(open);
        open.rows += chunks.first().map_or(0, |(_, closed)| closed.rows_written);
        Ok(rows::append(chunks, &mut open.writer)?)
    }

    /// Publishes the files, and returns the counts of records and days. Only `force` lets a day
    /// lose records.
    pub fn finish(mut self, force: bool) -> Result<(u64, usize), TableError> {
        self.flush()?;
        while let Some(batch) = self.workers.take() {
            batch.groups.into_iter().try_for_each(|group| self.write(group))?;
        }
        self.close()?;
        for (partition, written) in self.written.iter().filter(|_| !force) {
            let (old, new) = (partition.rows()?, written.rows);
            if old > new {
                return Err(TableError::WouldShrink { folder: partition.folder.clone(), old, new });
            }
        }
        let totals = (self.written.values().map(|written| written.rows).sum(), self.written.len());
        let Some(spool) = &self.spool else { return Ok(totals) };
        for (partition, written) in self.written {
            let mut stale = partition.files()?;
            for (index, file) in written.files.into_iter().enumerate() {
                let path = partition.folder.join(format!("{}{index}.parquet", partition.prefix));
                let copy = spool.publish(file, &partition.folder, &partition.prefix)?;
                copy.persist(&path).map_err(|failure| failure.error)?;
                stale.retain(|old| *old != path);
            }
            stale.iter().try_for_each(fs::remove_file)?;
        }
        Ok(totals)
    }

    fn create(&mut self, partition: Partition) -> Result<OpenFile, TableError> {
        DirBuilder::new().recursive(true).mode(0o700).create(&partition.folder)?;
        let spool = self.spool.take().map_or_else(|| Spool::new(&partition.folder), Ok)?;
        let (file, start) = self.spool.insert(spool).append()?;
        Ok(OpenFile { partition, writer: rows::start_file(file)?, start, rows: 0 })
    }

    fn close(&mut self) -> Result<(), TableError> {
        let Some(open) = self.open.take() else { return Ok(()) };
        let end = open.writer.into_inner()?.metadata()?.len();
        let written = self.written.entry(open.partition).or_default();
        written.files.push(open.start..end);
        written.rows += open.rows;
        Ok(())
    }
}

impl Partition {
    /// The files that an earlier export left.
    fn files(&self) -> io::Result<Vec<PathBuf>> {
        let mut files = Vec::new();
        for entry in fs::read_dir(&self.folder)? {
            let name = entry?.file_name();
            let text = name.to_string_lossy();
            if text.starts_with(&self.prefix) && text.ends_with(".parquet") {
                files.push(self.folder.join(name));
            }
        }
        Ok(files)
    }

    fn rows(&self) -> Result<u64, TableError> {
        let rows = |path: &PathBuf| {
            let reader = SerializedFileReader::new(File::open(path)?)?;
            Ok(reader.metadata().file_metadata().num_rows().unsigned_abs())
        };
        self.files()?.iter().map(rows).sum()
    }
}

fn percent_encoded(name: &str) -> String {
    let encode = |byte: u8| match byte {
        b'-' | b'.' | b'_' | b'0'..=b'9' | b'A'..=b'Z' | b'a'..=b'z' => char::from(byte).into(),
        _ => format!("%{byte:02X}"),
    };
    name.bytes().map(encode).collect()
}
