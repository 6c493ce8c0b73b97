//! Finds the hosts' folders of an archive, and reads one of them.

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use hk_store::{Hash, Stream};

use super::chunks::{self, Chunks};
use super::head::{self, Head};
use super::ledgers::{self, LedgerFile};
use super::receipts::{self, Receipts};
use super::{holds, tombstones};
use crate::fault::{Fault, Place};
use crate::files::{file_len, read_or_zeros};
use crate::source::{Contents, Source};

/// One host's folder of an archive, as a source. Reading takes no lock and writes nothing.
pub struct Archive {
    folder: PathBuf,
    chunks: Chunks,
    /// The file that the ledger is read from.
    ledger: PathBuf,
    head: Head,
    /// The head was given by a caller that is mending it, so the file is never read.
    keeps_head: bool,
    /// Damage to the small files, which reading works around.
    damage: Vec<Fault>,
}

impl Archive {
    /// Opens a host's folder, or an archive that holds only one host.
    pub fn open(path: &Path) -> Result<Self> {
        let folder = Self::only_host_in(path)?;
        let stored = Fault::separate(Head::read(&folder))?;
        let ledger = LedgerFile::read(&folder, stored.as_ref().ok().map(|head| head.ledger_len))?;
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
        let damage = damage.into_iter().chain(ledger.damage).map(Fault::mendable).collect();
        Ok(Self {
            ledger: ledger.path,
            keeps_head: false,
            damage,
            ..Self::with_head(&folder, &head)
        })
    }

    pub(super) fn with_head(folder: &Path, head: &Head) -> Self {
        Self {
            folder: folder.into(),
            chunks: Chunks::new(folder),
            ledger: folder.join(ledgers::FILE),
            head: head.clone(),
            keeps_head: true,
            damage: Vec::new(),
        }
    }

    pub(super) fn only_host_in(path: &Path) -> Result<PathBuf> {
        let folders = Self::hosts_in(path)?;
        ensure!(
            folders.len() == 1,
            "{} holds several hosts: name one's folder, such as {}",
            path.display(),
            folders[0].display()
        );
        Ok(folders[0].canonicalize()?)
    }

    /// The id of the host whose folder this is, by its head, or else its ledger, or else its name.
    pub fn owner(folder: &Path) -> Result<Option<Hash>> {
        if let Ok(head) = Head::examine(folder)? {
            return Ok(Some(head.host));
        }
        let ledger = ledgers::check(&LedgerFile::read(folder, None)?.bytes);
        let folder = folder.canonicalize()?;
        let by_name = || hex::FromHex::from_hex(folder.file_name()?.to_str()?).ok();
        Ok(ledger.map(|ledger| ledger.host()).or_else(by_name))
    }

    /// The hosts' folders at or in `path`: each once, by its name where it has one. It is an error
    /// if there is none.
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
        ensure!(!folders.is_empty(), "{} is no archive: `hkctl fetch` makes one", path.display());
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
        let stored = (!self.keeps_head).then(|| Fault::separate(Head::read(&self.folder)));
        match stored.transpose()? {
            Some(Ok(head)) => {
                let folder = self.folder.display();
                ensure!(head.host == self.host(), "{folder} has become another host's");
                self.head = head;
            }
            // Until it is mended, the rebuilt head stands in.
            Some(Err(fault)) if !self.damage.contains(&fault.clone().mendable()) => bail!(fault),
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
        let mut faults = Vec::from_iter(match Fault::separate(holds::read(&self.folder))? {
            Ok((_, damage)) => damage.map(Fault::mendable),
            Err(fault) => Some(fault),
        });
        for order in &self.head.expiries {
            faults.extend(tombstones::damage(&self.folder, order)?.map(Fault::mendable));
        }
        if let Some(newest) = self.chunks.checkpoint_before(self.head.end.position)? {
            faults.extend(receipts.damage(&newest.mark)?.map(Fault::mendable));
        }
        faults.extend(receipts.losses(pruned)?);
        Ok(faults)
    }
}

/// Whether `path` is one host's folder. Any of its files shows that, so a folder that has lost its
/// head is never taken for a new one.
pub(super) fn is_host_folder(path: &Path) -> bool {
    // In an archive's root, a link of this name belongs to a host that is called so.
    let entries = path.join(chunks::FOLDER).symlink_metadata();
    entries.is_ok_and(|entries| entries.is_dir())
        || [head::FILE, receipts::FILE].iter().any(|name| path.join(name).is_file())
}
