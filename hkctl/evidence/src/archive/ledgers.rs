//! An archive's ledger. It holds the keys of every entry, so it is kept twice.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use hk_store::ledger::{Body, Record, records};

use crate::fault::Fault;
use crate::files::{self, file_len, read_or_zeros};
use crate::ledger::{Ledger, MAX_BYTES};

pub const FILE: &str = "ledger";
/// The second file. It is no damage if this is shorter or absent.
const COPY: &str = "ledger.copy";

/// The more intact of the ledger's two files.
pub struct LedgerFile {
    pub path: PathBuf,
    pub bytes: Vec<u8>,
    /// What is wrong with the other.
    pub damage: Option<Fault>,
}

impl LedgerFile {
    /// Reads up to `len` bytes, if the head says how many count.
    pub fn read(folder: &Path, len: Option<u64>) -> Result<Self> {
        let (first, second) = (folder.join(FILE), folder.join(COPY));
        let len = len.unwrap_or(MAX_BYTES);
        let (main, copy) = (read(&first, len)?, read(&second, len)?);
        if main.starts_with(&copy) {
            return Ok(Self { path: first, bytes: main, damage: None });
        }
        let intact = |bytes| check(bytes).map_or(0, |ledger| ledger.bytes().len());
        Ok(match intact(&copy) > intact(&main) {
            true => {
                Self { damage: Some(difference(&first, &main, &copy)), path: second, bytes: copy }
            }
            false => {
                Self { damage: Some(difference(&second, &copy, &main)), path: first, bytes: main }
            }
        })
    }
}

/// Checks a ledger against the root key that it names itself, which finds damage and not forgery.
pub fn check(bytes: &[u8]) -> Option<Ledger> {
    let root = records(bytes).find_map(|record| match &record.body {
        Body::Genesis(first) => Some(first.root),
        other => other.preface()?.root(),
    });
    let mut ledger = Ledger::new(root?);
    ledger.extend(bytes, 0);
    Some(ledger).filter(|ledger| !ledger.disks.is_empty())
}

/// Whether `bytes` are whole records, each with the hash of the one before. Then they are all
/// genuine if the last one is, and no signature needs a check.
pub fn is_chained(mut bytes: &[u8]) -> bool {
    let mut last = None;
    while !bytes.is_empty() {
        match Record::take(&mut bytes) {
            Ok(record) if last.is_none_or(|last| last == record.previous) => {
                last = Some(record.hash());
            }
            _ => return false,
        }
    }
    true
}

/// Writes `new` after the first `known` bytes of both files.
pub fn append(folder: &Path, new: &[u8], known: u64) -> Result<()> {
    let [main, copy] = [FILE, COPY].map(|name| folder.join(name));
    write_at(&main, new, known)?;
    let from = known.min(file_len(&copy));
    let behind = read_or_zeros(&main, from, (known - from) as usize)?;
    write_at(&copy, &[&behind, new].concat(), from)
}

fn write_at(path: &Path, bytes: &[u8], offset: u64) -> Result<()> {
    let file = File::options().write(true).create(true).truncate(false).open(path);
    file.and_then(|file| file.write_all_at(bytes, offset).and_then(|()| file.sync_all()))
        .with_context(|| format!("cannot write {}", path.display()))
}

/// Makes both files start with `ledger`, and returns what was wrong with them. It is no damage if a
/// file has only the first `known` bytes.
pub fn restore(folder: &Path, ledger: &[u8], known: usize) -> Result<Vec<Fault>> {
    let mut mended = Vec::new();
    for name in [FILE, COPY] {
        let path = folder.join(name);
        let found = read(&path, ledger.len() as u64)?;
        if found != ledger {
            let is_only_behind =
                ledger.starts_with(&found) && (name == COPY || found.len() >= known);
            mended.extend((!is_only_behind).then(|| difference(&path, &found, ledger)));
            files::replace(&path, ledger, files::PUBLIC)?;
        }
    }
    Ok(mended)
}

fn difference(path: &Path, found: &[u8], right: &[u8]) -> Fault {
    match found.iter().zip(right).position(|(found, right)| found != right) {
        Some(offset) => Fault::damaged(path, &format!("is wrong at byte {offset}")),
        None => Fault::short(path),
    }
}

fn read(path: &Path, len: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    match File::open(path).and_then(|file| file.take(len).read_to_end(&mut bytes)) {
        Err(error) if error.kind() != ErrorKind::NotFound => {
            Err(error).with_context(|| format!("cannot read {}", path.display()))
        }
        _ => Ok(bytes),
    }
}
