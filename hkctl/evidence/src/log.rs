//! Opens a source against the keys that the reader trusts.

use anyhow::{Context, Result, ensure};
use hk_abi::dump;
use hk_store::checkpoint::Checkpoint;
use hk_store::keys::{DataKey, PublicKey, SecretKey};
use hk_store::tree::MAX_COUNT;
use hk_store::{Hash, Stream};

use crate::admin::{Admin, CheckpointFile};
use crate::fault::{Fault, Flaw, Place};
use crate::keyring::{self, Keyring};
use crate::ledger::{self, Ledger};
use crate::ledger_cache::LedgerCache;
use crate::source::{self, Contents, Medium, Source};

/// What the reader trusts. It needs an admin folder or a public key.
#[derive(Clone, Default)]
pub struct Trust {
    pub admin: Option<Admin>,
    /// The host's public key, in place of the folder's.
    pub public_key: Option<PublicKey>,
    /// A checkpoint that was kept elsewhere, in place of the one that the folder remembers.
    pub checkpoint: Option<(Hash, Checkpoint)>,
}

impl From<Admin> for Trust {
    fn from(admin: Admin) -> Self {
        Self { admin: Some(admin), ..Self::default() }
    }
}

/// One host's log: a source, its checked ledger, and the reader's keys.
pub struct Log {
    pub(crate) source: Box<dyn Source>,
    pub(crate) contents: Contents,
    pub(crate) ledger: Ledger,
    /// The source's position up to which the ledger has been read.
    ledger_read: u64,
    /// A checkpoint that was seen or given earlier, and that the log must hold.
    pub(crate) remembered: Option<Checkpoint>,
    /// That checkpoint came from [`Trust::checkpoint`], and not from the admin folder.
    pub(crate) is_given: bool,
    pub(crate) admin: Option<Admin>,
    /// Where the admin folder keeps the newest checkpoint that it has seen of this source.
    pub(crate) checkpoint_file: Option<CheckpointFile>,
    keyring: Keyring,
}

impl Log {
    /// Reads and checks the ledger. The error is a [`Fault`] if the evidence is to blame.
    pub fn open(mut source: Box<dyn Source>, trust: Trust) -> Result<Self> {
        let host = source.host();
        let root = root_key(&host, &trust)?;
        // Read before the source's contents. Otherwise another process could meanwhile remember a
        // checkpoint that those contents lack, which would look like a rollback.
        let of_host = trust.admin.as_ref().map(|admin| admin.checkpoint_file(&host, None));
        let recalled = of_host.as_ref().map(CheckpointFile::read).transpose()?.flatten();
        let of_archive = source.archive_path().zip(trust.admin.as_ref());
        let of_archive = of_archive.map(|(path, admin)| admin.checkpoint_file(&host, Some(path)));
        let archived = of_archive.as_ref().map(CheckpointFile::read).transpose()?.flatten();

        let contents = source.contents()?;
        let (checkpoint_file, recalled) = match contents.medium {
            Medium::Disk { .. } | Medium::Host => (of_host, recalled),
            Medium::Archive => (of_archive, archived),
            Medium::Bundle(_) => (None, None),
        };
        if let Some((named, _)) = trust.checkpoint {
            ensure!(named == host, "the checkpoint is of another host, {}", hex::encode(named));
        }
        let is_given = trust.checkpoint.is_some();
        let remembered = trust.checkpoint.map(|(_, checkpoint)| checkpoint).or(recalled);
        let (ledger, keyring) = (Ledger::new(root), Keyring::default());
        let mut log = Self {
            source,
            contents,
            ledger,
            ledger_read: 0,
            remembered,
            is_given,
            admin: trust.admin,
            checkpoint_file,
            keyring,
        };
        log.read_ledger()?;
        if log.ledger.disks.is_empty() {
            let empty = || Flaw::Missing.at("the ledger is empty");
            return Err(log.ledger_fault().unwrap_or_else(empty).into());
        }
        Ok(log)
    }

    /// Looks at the source again, to find what it has gained.
    pub fn refresh(&mut self) -> Result<()> {
        self.contents = self.source.contents()?;
        self.read_ledger()
    }

    fn read_ledger(&mut self) -> Result<()> {
        const PIECE_BYTES: u64 = 1 << 20;
        let (known, Contents { ledger_start, ledger_len: len, .. }) =
            (self.ledger_read, &self.contents);
        let (from, len) = (known.max(*ledger_start), *len);
        let ends = self.contents.extents.iter().map(|extent| extent.end);
        if len.saturating_sub(from) > ledger::MAX_BYTES || ends.max() >= Some(MAX_COUNT) {
            return Err(Flaw::Damaged.at("the log claims a size past the format's limit").into());
        }
        if len < known {
            return Err(Flaw::RolledBack.at(format!("the ledger shrank to {len} bytes")).into());
        }
        let mut bytes = Vec::new();
        for start in (from..len).step_by(PIECE_BYTES as usize) {
            let piece = start..len.min(start + PIECE_BYTES);
            source::append(&mut *self.source, Stream::Ledger, piece, &mut bytes)?;
            // What a file lacks reads as zeros, so a false length must not be read to its end.
            if bytes[(start - from) as usize..].iter().all(|&byte| byte == 0) {
                break;
            }
        }
        self.ledger_read = len;
        let admin = self.admin.as_ref().filter(|_| known == 0);
        let cache = admin.map(|admin| LedgerCache::of(admin, &self.host_id(), &bytes));
        let vouched = cache.as_ref().map_or(0, |cache| cache.covers(&bytes));
        self.ledger.extend(&bytes, vouched);
        cache.inspect(|cache| cache.renew(self.ledger.bytes(), vouched));
        Ok(())
    }

    pub fn host_id(&self) -> Hash {
        self.ledger.host()
    }

    /// The name on the host's newest disk. It is safe in a path and on a terminal.
    pub fn host_name(&self) -> &str {
        self.ledger.disks.last().map_or("", |disk| &disk.name)
    }

    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    /// What the source held at the last look.
    pub fn contents(&self) -> &Contents {
        &self.contents
    }

    /// The C2SP signed note of a checkpoint of this log.
    pub fn note(&self, checkpoint: &Checkpoint) -> Result<String> {
        let key = self.ledger.signer_of(checkpoint).context("the checkpoint is not this log's")?;
        Ok(checkpoint.to_note(&self.host_id(), key)?)
    }

    pub(crate) fn identity(&self) -> Result<&SecretKey> {
        self.admin.as_ref().context("that needs a secret key: give --admin DIR")?.identity()
    }

    /// The key of segment `index`, if this reader has it.
    pub(crate) fn segment_key(&mut self, index: u64) -> Result<Option<DataKey>> {
        if let Medium::Bundle(_) = self.contents.medium {
            return Ok(self.source.segment_key(index));
        }
        let admin = self.admin.as_ref().context("records are encrypted: give --admin DIR")?;
        Ok(self.keyring.key(&self.ledger, admin.identity()?, index))
    }

    /// The key of an emergency dump that was written in `epoch`, if this reader has it.
    pub(crate) fn dump_key(&self, epoch: u64) -> Result<Option<dump::Key>> {
        if let Medium::Bundle(_) = self.contents.medium {
            return Ok(self.source.dump_key(epoch));
        }
        Ok(keyring::dump_key(&self.ledger, self.identity()?, epoch))
    }

    /// The faults that are known before any entry is read: in the source's files and its ledger.
    pub(crate) fn opening_faults(&self) -> impl Iterator<Item = Fault> {
        self.source.damage().iter().cloned().chain(self.ledger_fault())
    }

    /// Fails with the first of [`Self::opening_faults`].
    pub(crate) fn ensure_opened_cleanly(&self) -> Result<(), Fault> {
        self.opening_faults().next().map_or(Ok(()), Err)
    }

    fn ledger_fault(&self) -> Option<Fault> {
        Some(self.source.locate(Fault { place: Place::Ledger, ..self.ledger.fault.clone()? }))
    }
}

fn root_key(host: &Hash, trust: &Trust) -> Result<PublicKey> {
    let wrong = |cause: String| {
        Flaw::WrongKey.at(format!("the log is of host {}, {cause}", hex::encode(host))).into()
    };
    match (trust.public_key, &trust.admin) {
        (Some(key), _) if key.fingerprint() == *host => Ok(key),
        (Some(key), _) => {
            Err(wrong(format!("and the key is of {}", hex::encode(key.fingerprint()))))
        }
        (None, Some(admin)) => match admin.host(host)? {
            Some(known) => Ok(known.root),
            None => Err(wrong(format!("which {} does not know", admin.path().display()))),
        },
        (None, None) => anyhow::bail!("give --admin DIR, or --public-key FILE"),
    }
}
