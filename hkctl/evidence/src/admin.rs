//! An administrator's or a reader's folder: one identity, and the hosts that it knows.
//!
//! ```text
//! identity.key, identity.pub
//! recovery.key, recovery.pub    the secret half belongs offline
//! hosts/ID/name, root.pub, tls.pub
//! hosts/ID/root.key             encrypted; only to replace the host's disk
//! hosts/ID/checkpoint           the newest seen; checkpoint-PATH for each archive
//! hosts/ID/ledger-checked       how much of the ledger's signatures need no second check
//! ```

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, bail, ensure};
use hk_store::checkpoint::Checkpoint;
use hk_store::keys::{PublicKey, SecretKey};
use hk_store::{Hash, sha256};

use crate::files;
use crate::keyfile::{self, Passphrase, WrappedKey};

const IDENTITY: &str = "identity";
const RECOVERY: &str = "recovery";
const MIN_ID_PREFIX: usize = 8;

/// A host as an admin folder knows it.
#[derive(Clone, Debug)]
pub struct Host {
    pub name: String,
    pub root: PublicKey,
    /// The key that its daemon shows in TLS.
    pub tls: PublicKey,
}

impl Host {
    /// The fingerprint of its root key.
    pub fn id(&self) -> Hash {
        self.root.fingerprint()
    }
}

/// Whether what a user has `typed` is the host's name, or the start of its id.
pub fn is_called(name: &str, id: &Hash, typed: &str) -> bool {
    name == typed || (typed.len() >= MIN_ID_PREFIX && hex::encode(id).starts_with(typed))
}

/// An admin folder. Clones share the secret key once it has been read.
#[derive(Clone)]
pub struct Admin {
    path: PathBuf,
    key_path: PathBuf,
    /// Read on first use, so that a command without secrets asks for no passphrase.
    key: Arc<OnceLock<SecretKey>>,
    /// The hosts' ids by name, as they were at the first look-up.
    ids: Arc<OnceLock<BTreeMap<String, Vec<Hash>>>>,
}

impl Admin {
    /// Opens a folder that exists. It reads no key yet.
    pub fn open(path: &Path) -> Result<Self> {
        ensure!(path.is_dir(), "{} is not a folder: `hkctl provision` makes one", path.display());
        let key_path = path.join(IDENTITY).with_extension("key");
        Ok(Self { path: path.into(), key_path, key: Arc::default(), ids: Arc::default() })
    }

    /// Opens a folder, after making it and its identity if they are missing.
    pub fn create(path: &Path, passphrase: Option<&Passphrase>) -> Result<Self> {
        files::make_private_folder(path)?;
        let admin = Self::open(path)?;
        admin.key_pair(IDENTITY, passphrase)?;
        Ok(admin)
    }

    /// Acts with the secret key at `path`, such as the recovery key, in place of the identity.
    pub fn with_key(self, path: &Path) -> Self {
        Self { key_path: path.into(), key: Arc::default(), ..self }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The secret key in use. The first call may ask for its passphrase.
    pub fn identity(&self) -> Result<&SecretKey> {
        if let Some(key) = self.key.get() {
            return Ok(key);
        }
        let key = keyfile::read_secret(&self.key_path)?;
        Ok(self.key.get_or_init(|| key))
    }

    /// The public half of the folder's own identity.
    pub fn public_key(&self) -> Result<PublicKey> {
        keyfile::read_public(&self.path.join(IDENTITY).with_extension("pub"))
    }

    pub fn recovery_key_path(&self) -> PathBuf {
        self.path.join(RECOVERY).with_extension("key")
    }

    /// The public half of the recovery key, which is made on first use.
    pub(crate) fn recovery(&self, passphrase: Option<&Passphrase>) -> Result<PublicKey> {
        self.key_pair(RECOVERY, passphrase)
    }

    fn key_pair(&self, name: &str, passphrase: Option<&Passphrase>) -> Result<PublicKey> {
        let _lock = files::lock(&self.path.join(".lock"))?;
        let [secret, public] =
            ["key", "pub"].map(|ending| self.path.join(name).with_extension(ending));
        if !public.exists() {
            if !secret.exists() {
                let key = keyfile::random()?.key();
                keyfile::write_secret(&secret, &key, passphrase)?;
                keyfile::write_public(&public, &key.public())?;
            } else {
                keyfile::write_public(&public, &keyfile::read_secret(&secret)?.public())?;
            }
        }
        keyfile::read_public(&public)
    }

    /// Every host that the folder knows, in the order of their names.
    pub fn hosts(&self) -> Result<Vec<Host>> {
        let mut hosts = Vec::new();
        let folder = self.path.join("hosts");
        let entries = match fs::read_dir(&folder) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(hosts),
            entries => entries.with_context(|| format!("cannot read {}", folder.display()))?,
        };
        for entry in entries {
            let mut id = [0; 32];
            if hex::decode_to_slice(entry?.file_name().as_bytes(), &mut id).is_ok() {
                hosts.extend(self.host(&id)?);
            }
        }
        hosts.sort_by(|left, right| left.name.cmp(&right.name));
        Ok(hosts)
    }

    /// The host with this id, if the folder knows it.
    pub fn host(&self, id: &Hash) -> Result<Option<Host>> {
        let folder = self.host_folder(id);
        let Some(name) = files::read_optional(&folder.join("name"))? else { return Ok(None) };
        let host = Host {
            name: String::from_utf8_lossy(&name).trim().into(),
            root: keyfile::read_public(&folder.join("root.pub"))?,
            tls: keyfile::read_public(&folder.join("tls.pub"))?,
        };
        ensure!(host.id() == *id, "{} holds another host's root.pub", folder.display());
        Ok(Some(host))
    }

    /// The host of this name, or whose id starts so. Without a name, the folder's only host.
    pub fn find_host(&self, name: Option<&str>) -> Result<Host> {
        if let Some(host) = name.and_then(|name| self.find_quickly(name)) {
            return Ok(host);
        }
        let mut hosts = self.hosts()?;
        hosts.retain(|host| name.is_none_or(|name| is_called(&host.name, &host.id(), name)));
        let folder = self.path.display();
        match (hosts.len(), name) {
            (1, _) => Ok(hosts.remove(0)),
            (0, None) => bail!("{folder} knows no host"),
            (0, Some(name)) => bail!("{folder} knows no host called {name}"),
            _ => {
                let label =
                    |host: &Host| format!("{} ({})", host.name, hex::encode(&host.id()[..8]));
                let labels: Vec<_> = hosts.iter().map(label).collect();
                bail!("{folder} knows several hosts; name one, or its id: {}", labels.join(", "))
            }
        }
    }

    /// Finds a host by its whole id or its exact name, without reading every other host's keys.
    fn find_quickly(&self, name: &str) -> Option<Host> {
        if let Ok(id) = hex::FromHex::from_hex(name) {
            return self.host(&id).ok()?;
        }
        let ids = self.ids.get_or_init(|| {
            let mut ids = BTreeMap::<_, Vec<_>>::new();
            for host in self.hosts().unwrap_or_default() {
                ids.entry(host.name.clone()).or_default().push(host.id());
            }
            ids
        });
        let [id] = &ids.get(name)?[..] else { return None };
        self.host(id).ok()?.filter(|host| host.name == name)
    }

    /// Adds a host, or updates the TLS key of a known one.
    pub fn add_host(&self, host: &Host) -> Result<()> {
        let folder = self.host_folder(&host.id());
        files::make_private_folder(&folder)?;
        keyfile::write_public(&folder.join("root.pub"), &host.root)?;
        keyfile::write_public(&folder.join("tls.pub"), &host.tls)?;
        // Last, because it is what makes the host known.
        files::replace(&folder.join("name"), format!("{}\n", host.name).as_bytes(), files::PUBLIC)
    }

    /// Where the folder keeps what it knows of one host.
    pub fn host_folder(&self, id: &Hash) -> PathBuf {
        self.path.join("hosts").join(hex::encode(id))
    }

    pub(crate) fn root_key_path(&self, id: &Hash) -> PathBuf {
        self.host_folder(id).join("root.key")
    }

    /// Writes a host's root key under `passphrase`, or else encrypted to the recovery key.
    pub(crate) fn write_root_key(
        &self,
        path: &Path,
        root: &SecretKey,
        passphrase: Option<&Passphrase>,
    ) -> Result<()> {
        match passphrase {
            Some(_) => keyfile::write_secret(path, root, passphrase),
            None => WrappedKey::write(path, root, &self.recovery_public_key()?),
        }
    }

    fn recovery_public_key(&self) -> Result<PublicKey> {
        keyfile::read_public(&self.recovery_key_path().with_extension("pub"))
            .context("a root key with no passphrase is encrypted to the recovery key")
    }

    /// Reads a host's root key. It may be encrypted to the recovery key.
    pub(crate) fn root_key(&self, id: &Hash) -> Result<SecretKey> {
        let path = self.root_key_path(id);
        let Some(wrapped) = WrappedKey::read(&path)? else { return keyfile::read_secret(&path) };
        let needed = format!(
            "{} is encrypted to the recovery key whose fingerprint starts with {}",
            path.display(),
            hex::encode(wrapped.wrap.member)
        );
        let holder = self.recovery_holder(&needed)?;
        let opened = wrapped.open(&keyfile::read_secret(&holder)?).ok();
        opened.with_context(|| format!("{needed}, and {} does not open it", holder.display()))
    }

    /// The file that should hold the recovery key: the one given with `--identity`, or else the
    /// folder's own. `needed` says why, for the error if there is neither.
    pub(crate) fn recovery_holder(&self, needed: &str) -> Result<PathBuf> {
        let is_given = self.key_path != self.path.join(IDENTITY).with_extension("key");
        let holder = if is_given { self.key_path.clone() } else { self.recovery_key_path() };
        ensure!(is_given || holder.exists(), "{needed}: give that key with --identity FILE");
        Ok(holder)
    }

    /// Puts the folder's secret keys under the passphrase that `new` gives, or under none, and
    /// returns their paths. A root key that is encrypted to the recovery key stays so.
    pub fn set_passphrase(
        &self,
        new: impl FnOnce() -> Result<Option<Passphrase>>,
    ) -> Result<Vec<PathBuf>> {
        // All are read first, so that a wrong passphrase changes none.
        let read = |paths: Vec<PathBuf>| {
            let mut keys = Vec::new();
            for path in paths.into_iter().filter(|path| path.exists()) {
                if WrappedKey::read(&path)?.is_none() {
                    keys.push((keyfile::read_secret(&path)?, path));
                }
            }
            anyhow::Ok(keys)
        };
        let own = read(vec![self.key_path.clone(), self.recovery_key_path()])?;
        let roots =
            read(self.hosts()?.iter().map(|host| self.root_key_path(&host.id())).collect())?;
        let passphrase = new()?;
        for (root, path) in &roots {
            self.write_root_key(path, root, passphrase.as_ref())?;
        }
        for (key, path) in &own {
            keyfile::write_secret(path, key, passphrase.as_ref())?;
        }
        Ok(own.into_iter().chain(roots).map(|(_, path)| path).collect())
    }

    /// The file with the newest checkpoint that this folder has seen of a host, or of one archive
    /// of that host.
    pub(crate) fn checkpoint_file(&self, host: &Hash, archive: Option<&Path>) -> CheckpointFile {
        let name = archive.map_or_else(
            || "checkpoint".into(),
            |path| {
                format!("checkpoint-{}", hex::encode(&sha256(&[path.as_os_str().as_bytes()])[..8]))
            },
        );
        CheckpointFile(self.host_folder(host).join(name))
    }
}

/// The file of a remembered checkpoint. A log that later lacks it has been rolled back.
pub(crate) struct CheckpointFile(PathBuf);

impl CheckpointFile {
    pub fn read(&self) -> Result<Option<Checkpoint>> {
        self.0.exists().then(|| Ok(keyfile::read_checkpoint(&self.0)?.1)).transpose()
    }

    /// Remembers `checkpoint`, whose text is `note`, unless it knows a later one.
    pub fn keep(&self, checkpoint: &Checkpoint, note: &str) -> Result<()> {
        let newer = || anyhow::Ok(self.read()?.is_none_or(|known| known.end() < checkpoint.end()));
        let Some(folder) = self.0.parent().filter(|folder| folder.is_dir()) else { return Ok(()) };
        if !newer()? {
            return Ok(());
        }
        // A folder on read-only media can still be used for reading, so this is no error.
        let Ok(_lock) = files::lock(&folder.join(".lock")) else { return Ok(()) };
        if newer()? { files::replace(&self.0, note.as_bytes(), files::PUBLIC) } else { Ok(()) }
    }

    pub fn forget(&self) -> Result<()> {
        if self.0.exists() {
            fs::remove_file(&self.0)
                .with_context(|| format!("cannot remove {}", self.0.display()))?;
        }
        Ok(())
    }
}
