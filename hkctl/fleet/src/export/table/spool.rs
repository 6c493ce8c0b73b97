//! Holds an export's files until it is finished.
//!
//! They lie one after another in a file with no name, so an export that is killed leaves no plain
//! records where nobody would look for them.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::path::Path;

use rustix::fs::{AtFlags, CWD, Mode, OFlags};
use tempfile::{Builder, NamedTempFile, TempPath};

pub struct Spool(File);

impl Spool {
    pub fn new(folder: &Path) -> io::Result<Self> {
        tempfile::tempfile_in(folder).map(Self)
    }

    /// A handle for writing the next file, and where that starts.
    pub fn append(&self) -> io::Result<(File, u64)> {
        let mut file = self.0.try_clone()?;
        let start = file.seek(SeekFrom::End(0))?;
        Ok((file, start))
    }

    /// Copies one file out as `PREFIX*.parquet`. It gets that name only once it is whole.
    pub fn publish(&self, part: Range<u64>, folder: &Path, prefix: &str) -> io::Result<TempPath> {
        let mut names = Builder::new();
        names.prefix(prefix).suffix(".parquet");
        let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
        let Ok(unnamed) = rustix::fs::open(folder, flags, Mode::RUSR | Mode::WUSR) else {
            // NFS and some others lack `O_TMPFILE`, so there the copy has a temporary name.
            let named = names.suffix(".partial").tempfile_in(folder)?;
            self.copy(part, named.as_file())?;
            return Ok(named.into_temp_path());
        };
        let unnamed = File::from(unnamed);
        self.copy(part, &unnamed)?;
        let source = format!("/proc/self/fd/{}", unnamed.as_raw_fd());
        let link = |path: &Path| {
            Ok(rustix::fs::linkat(CWD, source.as_str(), CWD, path, AtFlags::SYMLINK_FOLLOW)?)
        };
        names.make_in(folder, link).map(NamedTempFile::into_temp_path)
    }

    fn copy(&self, part: Range<u64>, mut to: &File) -> io::Result<()> {
        (&self.0).seek(SeekFrom::Start(part.start))?;
        io::copy(&mut (&self.0).take(part.end - part.start), &mut to)?;
        to.sync_data()
    }
}
