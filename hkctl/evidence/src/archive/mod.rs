//! An archive: hosts' ledgers and entries, byte for byte, on the administrator's side.
//!
//! `docs/formats/archive.md` has the layout. Only the head says how much of the other files counts,
//! and it is replaced last, so a writer that is killed leaves the archive as it was. The head can be
//! worked out again from the other files, so its loss loses nothing.

mod chunks;
mod custody;
mod head;
mod ledger_prune;
mod ledgers;
mod mend;
mod receipts;
mod retention;

use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use hk_store::{Hash, Stream};

use self::chunks::Chunks;
pub use self::custody::Custody;
use self::head::Head;
pub(crate) use self::head::anchors;
pub use self::ledger_prune::OldLedger;
use self::ledgers::Stored;
pub use self::mend::Mending;
use self::receipts::Receipts;
pub(crate) use self::retention::span;
pub use self::retention::{Expiry, Hold};
use crate::fault::{Fault, Place};
use crate::source::{Contents, Source};

/// One host's folder of an archive, as a source. Reading takes no lock and writes nothing.
pub struct Archive {
    folder: PathBuf,
    chunks: Chunks,
    /// The file that the ledger is read from.
    ledger: PathBuf,
    head: Head,
    /// The head is one that is being mended, so the file's is never read.
    is_fixed: bool,
    /// The small files that are read around.
    damage: Vec<Fault>,
}

impl Archive {
    /// `path` is a host's folder, or an archive that holds only one.
    pub fn open(path: &Path) -> Result<Self> {
        let folder = Self::only_host_in(path)?;
        let stored = Fault::sift(Head::read(&folder))?;
        let ledger = Stored::read(&folder, stored.as_ref().ok().map(|head| head.ledger_len))?;
        let (head, damage) = match stored {
            Ok(head) => (head, None),
            Err(fault) => {
                let checked = ledgers::check(&ledger.bytes).ok_or_else(|| {
                    fault.flaw.at(format!(
                        "{}, and {} is damaged too",
                        fault.detail,
                        ledger.path.display()
                    ))
                })?;
                (Head::rebuild(&folder, &checked, ledger.bytes.len() as u64)?, Some(fault))
            }
        };
        let damage = damage.into_iter().chain(ledger.damage).map(mendable).collect();
        Ok(Self { ledger: ledger.path, is_fixed: false, damage, ..Self::with_head(&folder, &head) })
    }

    fn with_head(folder: &Path, head: &Head) -> Self {
        Self {
            folder: folder.into(),
            chunks: Chunks::new(folder),
            ledger: folder.join(ledgers::FILE),
            head: head.clone(),
            is_fixed: true,
            damage: Vec::new(),
        }
    }

    fn only_host_in(path: &Path) -> Result<PathBuf> {
        match &Self::hosts_in(path)?[..] {
            [only] => Ok(only.canonicalize()?),
            [] => bail!("{} is no archive: `hkctl fetch` makes one", path.display()),
            [first, ..] => bail!(
                "{} holds several hosts: name one's folder, such as {}",
                path.display(),
                first.display()
            ),
        }
    }

    /// The hosts' folders at or in `path`, each once, and by its name where it has one.
    pub fn hosts_in(path: &Path) -> Result<Vec<PathBuf>> {
        if is_host_folder(path) {
            return Ok(vec![path.into()]);
        }
        let entries = fs::read_dir(path)
            .with_context(|| format!("cannot read the archive {}", path.display()))?;
        let mut folders = Vec::new();
        for entry in entries {
            let folder = entry?.path();
            if is_host_folder(&folder) {
                folders.push((folder.canonicalize()?, !folder.is_symlink(), folder));
            }
        }
        folders.sort();
        folders.dedup_by(|later, earlier| later.0 == earlier.0);
        Ok(folders.into_iter().map(|(.., folder)| folder).collect())
    }
}

impl Source for Archive {
    fn host(&self) -> Hash {
        self.head.host
    }

    fn contents(&mut self) -> Result<Contents> {
        let stored = (!self.is_fixed).then(|| Fault::sift(Head::read(&self.folder)));
        match stored.transpose()? {
            Some(Ok(head)) => {
                let folder = self.folder.display();
                ensure!(head.host == self.host(), "{folder} has become another host's");
                self.head = head;
            }
            // Until it is mended, the rebuilt head stands in.
            Some(Err(fault)) if !self.damage.contains(&mendable(fault.clone())) => bail!(fault),
            _ => {}
        }
        Ok(self.head.contents())
    }

    fn read(&mut self, stream: Stream, offset: u64, len: usize) -> Result<Vec<u8>> {
        match stream {
            Stream::Ledger => read_or_zeros(&self.ledger, offset, len),
            Stream::Entries => self.chunks.read(offset, len),
        }
    }

    fn archive_path(&self) -> Option<&Path> {
        Some(&self.folder)
    }

    fn damage(&self) -> &[Fault] {
        &self.damage
    }

    fn locate(&self, fault: Fault) -> Fault {
        let (lacking, files) = match &fault.place {
            Place::Ledger => {
                let is_short = file_len(&self.ledger) < self.head.ledger_len;
                (
                    Vec::from_iter(is_short.then(|| Fault::short(&self.ledger))),
                    vec![self.ledger.clone()],
                )
            }
            Place::Entries(range) => {
                (self.chunks.lacking(range.clone()), self.chunks.paths(range.clone()))
            }
            Place::Unknown => (Vec::new(), vec![self.folder.clone()]),
        };
        let (flaw, names) = match lacking.first() {
            Some(first) => (first.flaw, Vec::from_iter(lacking.iter().map(|it| it.detail.clone()))),
            None => (fault.flaw, files.iter().map(|path| path.display().to_string()).collect()),
        };
        flaw.at(format!("{}: {}", names.join(", "), fault.detail))
    }

    fn audit(&self, pruned: &[Range<u64>]) -> Result<Vec<Fault>> {
        let receipts = Receipts::new(&self.folder);
        let mut faults = retention::damage(&self.folder, &self.head)?;
        if let Some(newest) = self.chunks.checkpoint_before(self.head.end.position)? {
            faults.extend(receipts.damage(&newest.mark)?.map(mendable));
        }
        faults.extend(receipts.losses(pruned)?);
        Ok(faults)
    }
}

/// Any of its files shows it, so that a folder that lost its head is never taken for a new one.
fn is_host_folder(path: &Path) -> bool {
    // A link of this name in an archive's root is a host's.
    let entries = path.join(chunks::FOLDER).symlink_metadata();
    entries.is_ok_and(|entries| entries.is_dir())
        || [head::FILE, receipts::FILE].iter().any(|name| path.join(name).is_file())
}

fn mendable(fault: Fault) -> Fault {
    fault.flaw.at(format!("{}; `hkctl fetch` mends it", fault.detail))
}

fn file_len(path: &Path) -> u64 {
    path.metadata().map_or(0, |file| file.len())
}

/// Bytes that are gone read as zeros. Verification then names the place, and reads on past it.
fn read_or_zeros(path: &Path, offset: u64, len: usize) -> Result<Vec<u8>> {
    let mut bytes = vec![0; len];
    let read = File::open(path).and_then(|file| {
        let there = file.metadata()?.len().saturating_sub(offset).min(len as u64);
        file.read_exact_at(&mut bytes[..there as usize], offset)
    });
    match read {
        Err(error) if error.kind() != std::io::ErrorKind::NotFound => {
            Err(error).with_context(|| format!("cannot read {}", path.display()))
        }
        _ => Ok(bytes),
    }
}
