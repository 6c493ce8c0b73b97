//! An archive: hosts' ledgers and entries, byte for byte, on the administrator's side.
//!
//! `docs/formats/archive.md` has the layout. Only the head says how much of the other files counts,
//! and it is replaced last, so a writer that is killed leaves the archive as it was.

mod chunks;
mod custody;
mod retention;

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use hk_store::order::Order;
use hk_store::tree::Anchor;
use hk_store::{Hash, Stream, structure};

use self::chunks::Chunks;
pub use self::custody::Custody;
pub use self::retention::{Expiry, Hold};
use crate::fault::Flaw;
use crate::files;
use crate::source::{Contents, Medium, Source};

const MAGIC: [u8; 3] = *b"HKA";
const VERSION: u8 = 1;
const HEAD: &str = "head";
const LEDGER: &str = "ledger";

structure! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Extent {
        pub start: u64,
        pub end: u64,
    }
}

structure! {
    #[derive(Clone, Debug, Default, PartialEq, Eq)]
    pub struct Head {
        pub host: Hash,
        pub ledger_len: u64,
        /// Just past the last checkpoint: where the next fetch goes on.
        pub end: Anchor,
        pub extents: Vec<Extent>,
        pub expiries: Vec<Order>,
    }
}

impl Head {
    fn read(folder: &Path) -> Result<Option<Self>> {
        let path = folder.join(HEAD);
        let Some(bytes) = files::read_optional(&path)? else { return Ok(None) };
        let head: Self = files::unwrap(&bytes, MAGIC, VERSION, &path.display().to_string())?;
        let bounds = head.extents.iter().flat_map(|extent| [extent.start, extent.end]);
        if !bounds.is_sorted_by(|earlier, later| earlier < later) {
            return Err(Flaw::Damaged
                .at(format!("{}: its extents overlap", path.display()))
                .into());
        }
        Ok(Some(head))
    }

    fn write(&self, folder: &Path) -> Result<()> {
        files::replace(&folder.join(HEAD), &files::wrap(self, MAGIC, VERSION), files::PUBLIC)
    }
}

/// One host's folder of an archive, as a source. Reading takes no lock and writes nothing.
pub struct Archive {
    folder: PathBuf,
    host: Hash,
    chunks: Chunks,
}

impl Archive {
    /// `path` is a host's folder, or an archive that holds only one.
    pub fn open(path: &Path) -> Result<Self> {
        let folder = match &Self::hosts_in(path)?[..] {
            [only] => only.clone(),
            [] => bail!("{} is no archive: `hkctl fetch` makes one", path.display()),
            [first, ..] => bail!(
                "{} holds several hosts: name one's folder, such as {}",
                path.display(),
                first.display()
            ),
        };
        let host = Head::read(&folder)?.context("the archive's head is gone")?.host;
        let folder = folder.canonicalize()?;
        Ok(Self { chunks: Chunks::new(&folder), folder, host })
    }

    /// The hosts' folders at or in `path`, each once, and by its name where it has one.
    pub fn hosts_in(path: &Path) -> Result<Vec<PathBuf>> {
        if path.join(HEAD).exists() {
            return Ok(vec![path.into()]);
        }
        let entries = fs::read_dir(path)
            .with_context(|| format!("cannot read the archive {}", path.display()))?;
        let mut folders = Vec::new();
        for entry in entries {
            let folder = entry?.path();
            if folder.join(HEAD).exists() {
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
        self.host
    }

    fn contents(&mut self) -> Result<Contents> {
        let head = Head::read(&self.folder)?.context("the archive's head is gone")?;
        ensure!(head.host == self.host, "{} has become another host's", self.folder.display());
        Ok(Contents {
            medium: Medium::Archive,
            ledger_len: head.ledger_len,
            extents: head.extents.iter().map(|extent| extent.start..extent.end).collect(),
            end: head.end.position,
            expiries: head.expiries,
        })
    }

    fn read(&mut self, stream: Stream, offset: u64, len: usize) -> Result<Vec<u8>> {
        match stream {
            Stream::Ledger => read_or_zeros(&self.folder.join(LEDGER), offset, len),
            Stream::Entries => self.chunks.read(offset, len),
        }
    }

    fn archive_path(&self) -> Option<&Path> {
        Some(&self.folder)
    }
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
