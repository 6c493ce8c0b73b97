//! An archive's ledger. It holds the keys of every entry, so it is kept twice.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use hk_store::layout::MAX_LEDGER_BYTES;
use hk_store::ledger::{Body, Record};

use crate::fault::Fault;
use crate::files;
use crate::ledger::Ledger;

pub const FILE: &str = "ledger";
/// It may be shorter or absent without any damage: the first archives had none.
const COPY: &str = "ledger.copy";

/// The better of the two files.
pub struct Stored {
    pub path: PathBuf,
    pub bytes: Vec<u8>,
    /// What is wrong with the other.
    pub damage: Option<Fault>,
}

impl Stored {
    /// Reads up to `len` bytes, if the head says how many count.
    pub fn read(folder: &Path, len: Option<u64>) -> Result<Self> {
        let (first, second) = (folder.join(FILE), folder.join(COPY));
        let len = len.unwrap_or(MAX_LEDGER_BYTES);
        let (main, copy) = (read(&first, len)?, read(&second, len)?);
        if main.starts_with(&copy) {
            return Ok(Self { path: first, bytes: main, damage: None });
        }
        let intact = |bytes| check(bytes).map_or(0, |ledger| ledger.bytes().len());
        Ok(match intact(&copy) > intact(&main) {
            true => Self { damage: Some(harm(&first, &main, &copy)), path: second, bytes: copy },
            false => Self { damage: Some(harm(&second, &copy, &main)), path: first, bytes: main },
        })
    }
}

/// Checks a ledger against the root key that it names itself, which finds damage and not forgery.
pub fn check(bytes: &[u8]) -> Option<Ledger> {
    let Body::Genesis(first) = Record::take(&mut &bytes[..]).ok()?.body else { return None };
    let mut ledger = Ledger::new(first.root);
    ledger.extend(bytes, 0);
    Some(ledger).filter(|ledger| !ledger.disks.is_empty())
}

/// Adds what `ledger` has past the first `known` bytes to both files.
pub fn append(folder: &Path, ledger: &[u8], known: u64) -> Result<()> {
    for path in [FILE, COPY].map(|name| folder.join(name)) {
        let file = File::options().write(true).create(true).truncate(false).open(&path);
        let written = file.and_then(|file| {
            let from = known.min(file.metadata()?.len());
            file.write_all_at(&ledger[from as usize..], from)?;
            file.sync_all()
        });
        written.with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}

/// Makes both files start with `ledger`, of which `known` bytes were due. Returns what was wrong.
pub fn restore(folder: &Path, ledger: &[u8], known: usize) -> Result<Vec<Fault>> {
    let mut mended = Vec::new();
    for name in [FILE, COPY] {
        let path = folder.join(name);
        let found = read(&path, ledger.len() as u64)?;
        if found != ledger {
            let is_only_behind =
                ledger.starts_with(&found) && (name == COPY || found.len() >= known);
            mended.extend((!is_only_behind).then(|| harm(&path, &found, ledger)));
            files::replace(&path, ledger, files::PUBLIC)?;
        }
    }
    Ok(mended)
}

fn harm(path: &Path, found: &[u8], right: &[u8]) -> Fault {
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
