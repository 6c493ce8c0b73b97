//! A real log for seeds: the one that the suite `store` keeps of the released formats.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use hk_evidence::{Bundle, Log, Segment, Selection, Trust, keyfile};
use tempfile::TempDir;

const TARBALL: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/../system/tests/store/released/format-1.tar.gz");

pub fn unpack() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    let tar = Command::new("tar").args(["-xf", TARBALL]).current_dir(&folder).status();
    assert!(tar.unwrap().success());
    folder
}

pub fn trust(folder: &Path) -> Trust {
    let public_key = keyfile::read_public(&folder.join("host.pub")).unwrap();
    Trust { public_key: Some(public_key), ..Trust::default() }
}

pub fn open(bundle: &Path, trust: Trust) -> anyhow::Result<Log> {
    Log::open(Box::new(Bundle::open(bundle)?), trust)
}

/// What the log truly holds.
pub struct Original {
    pub trust: Trust,
    /// Each segment's seals, by its index.
    runs: HashMap<u64, Vec<u8>>,
}

impl Original {
    pub fn of(folder: &Path) -> Self {
        let trust = trust(folder);
        let segments = read(open(&folder.join("bundle"), trust.clone()).unwrap()).unwrap();
        let runs = segments.into_iter().map(|segment| (segment.header.index, segment.run));
        Self { trust, runs: runs.collect() }
    }

    /// Panics if a changed copy of the log has a false segment that passes as verified.
    pub fn check(&self, copy: anyhow::Result<Log>) {
        for segment in copy.and_then(read).unwrap_or_default() {
            assert!(!segment.verified || self.runs[&segment.header.index] == segment.run);
        }
    }
}

fn read(mut log: Log) -> anyhow::Result<Vec<Segment>> {
    log.verify(|_| ())?;
    let mut reader = log.read(Selection::default());
    std::iter::from_fn(|| reader.next_segment().transpose()).collect()
}

/// The files below a folder that are not empty, with their first contents.
pub struct Files(Vec<(PathBuf, Vec<u8>)>);

impl Files {
    pub fn below(folder: &Path) -> Self {
        let mut files = Vec::new();
        for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
            match fs::read(entry.path()) {
                Ok(bytes) => files.extend((!bytes.is_empty()).then(|| (entry.path(), bytes))),
                Err(_) => files.extend(Self::below(&entry.path()).0),
            }
        }
        files.sort();
        Self(files)
    }

    /// Writes the files again with these edits. Each has a byte that chooses the file, two that
    /// choose the place, and one to add there. Adding zero cuts the file off.
    pub fn damage(&self, edits: &[u8]) {
        let mut files = self.0.clone();
        for &[file, low, high, added] in edits.as_chunks().0 {
            let (_, bytes) = &mut files[usize::from(file) % self.0.len()];
            let place = usize::from(u16::from_le_bytes([low, high])) % (bytes.len() + 1);
            match bytes.get_mut(place) {
                _ if added == 0 => bytes.truncate(place),
                Some(byte) => *byte = byte.wrapping_add(added),
                None => bytes.push(added),
            }
        }
        files.iter().for_each(|(path, bytes)| fs::write(path, bytes).unwrap());
    }
}
