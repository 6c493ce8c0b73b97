//! A Parquet table, partitioned as Hive does: `host=NAME/day=2026-03-01/`.

mod columns;
mod spool;

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File};
use std::io;
use std::ops::Range;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use hk_event::{Event, Host, rfc3339};
use parquet::basic::Compression;
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::file::writer::SerializedFileWriter;

use columns::RowGroup;
use spool::Spool;

const ROW_GROUP_BYTES: usize = 16 * 1024 * 1024;
const DAY_NANOS: i64 = 86_400 * 1_000_000_000;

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

/// Where in the spool a day's files lie. A clock that steps over midnight makes several.
#[derive(Default)]
struct Written {
    files: Vec<Range<u64>>,
    rows: u64,
}

struct OpenFile {
    host: Arc<Host>,
    day: i64,
    writer: SerializedFileWriter<File>,
    start: u64,
    group: RowGroup,
    rows: u64,
}

/// An export. It replaces each day that it has records of, and changes no record until it is
/// finished.
pub struct Table {
    root: PathBuf,
    /// Made with the first record.
    spool: Option<Spool>,
    open: Option<OpenFile>,
    written: BTreeMap<Partition, Written>,
}

impl Table {
    pub fn new(root: &Path) -> Self {
        Self { root: root.into(), spool: None, open: None, written: BTreeMap::new() }
    }

    pub fn push(&mut self, event: &Event) -> Result<(), TableError> {
        let day = event.time.div_euclid(DAY_NANOS);
        if self.open.as_ref().is_some_and(|open| open.day != day || open.host != event.host) {
            self.close()?;
        }
        let open = match self.open.take() {
            Some(open) => open,
            None => self.create(&event.host, day)?,
        };
        let open = self.open.insert(open);
        if open.group.bytes >= ROW_GROUP_BYTES {
            std::mem::replace(&mut open.group, RowGroup::new()).write(&mut open.writer)?;
        }
        open.rows += 1;
        open.group.push(event);
        Ok(())
    }

    /// Returns how many records and days it wrote. Only `force` lets a day lose records.
    pub fn finish(mut self, force: bool) -> Result<(u64, usize), TableError> {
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

    fn partition(&self, host: &Host, day: i64) -> Partition {
        let (folder, prefix) = partition(host, day.saturating_mul(DAY_NANOS));
        Partition { folder: self.root.join(folder), prefix }
    }

    fn create(&mut self, host: &Arc<Host>, day: i64) -> Result<OpenFile, TableError> {
        let folder = self.partition(host, day).folder;
        DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
        let spool = self.spool.take().map_or_else(|| Spool::new(&folder), Ok)?;
        let (file, start) = self.spool.insert(spool).append()?;
        let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
        let writer = SerializedFileWriter::new(file, columns::schema()?, properties.into())?;
        Ok(OpenFile { host: host.clone(), day, writer, start, group: RowGroup::new(), rows: 0 })
    }

    fn close(&mut self) -> Result<(), TableError> {
        let Some(mut open) = self.open.take() else { return Ok(()) };
        open.group.write(&mut open.writer)?;
        let end = open.writer.into_inner()?.metadata()?.len();
        let written = self.written.entry(self.partition(&open.host, open.day)).or_default();
        written.files.push(open.start..end);
        written.rows += open.rows;
        Ok(())
    }
}

impl Partition {
    /// What an earlier export left.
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

/// One file of the table.
pub struct ParquetFile<W: io::Write + Send>(SerializedFileWriter<W>, RowGroup);

impl<W: io::Write + Send> ParquetFile<W> {
    pub fn new(out: W) -> Result<Self, TableError> {
        let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
        Ok(Self(
            SerializedFileWriter::new(out, columns::schema()?, properties.into())?,
            RowGroup::new(),
        ))
    }

    pub fn push(&mut self, event: &Event) -> Result<(), TableError> {
        if self.1.bytes >= ROW_GROUP_BYTES {
            std::mem::replace(&mut self.1, RowGroup::new()).write(&mut self.0)?;
        }
        self.1.push(event);
        Ok(())
    }

    pub fn finish(mut self) -> Result<W, TableError> {
        self.1.write(&mut self.0)?;
        Ok(self.0.into_inner()?)
    }
}

/// The folder of a host's records of that time, and how the names of its files start.
pub fn partition(host: &Host, time: i64) -> (String, String) {
    let folder = format!("host={}/day={}", percent_encoded(&host.name), &rfc3339(time)[..10]);
    (folder, format!("{:.16}-", percent_encoded(&host.id)))
}
