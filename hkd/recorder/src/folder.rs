//! The recorder's state folder. Commands change it, and a running recorder follows by itself.
//!
//! ```text
//! recorder.key                 what hosts know the recorder by
//! hosts/NAME/store             the store, or a link to it
//! hosts/NAME/id                the host's id
//! hosts/NAME/settings.toml     its settings
//! hosts/NAME/link.toml         `wait` and `spool`
//! hosts/NAME/token             when the token expires, and its digest
//! hosts/NAME/host.pub          the key that may append to the store
//! hosts/NAME/boot              see `Boot`
//! ```

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, FileExt, symlink};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use hk_settings::Settings;
use hk_settings::units::{format_duration, format_size, parse_duration, parse_size};
use hk_store::keys::{PublicKey, Random, Secret, SecretKey};
use hk_store::layout::{BLOCK, Superblock};
use hk_store::roster::is_name;
use hk_store::{Codec, Denied, Hash, sha256};
use hk_wire::link::{HostTag, Token};
use tempfile::NamedTempFile;

use crate::clock::unix_now;
use crate::entropy;

pub(crate) fn read_optional(path: &Path) -> Result<Option<Vec<u8>>> {
    match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        read => read.map(Some).with_context(|| format!("cannot read {}", path.display())),
    }
}

/// Fills a file for its owner alone, and puts it in place whole and durably.
fn write_with(path: &Path, fill: impl FnOnce(&mut File) -> io::Result<()>) -> Result<()> {
    let write = || {
        let folder = path.parent().unwrap_or(path);
        let mut draft = NamedTempFile::new_in(folder)?;
        fill(draft.as_file_mut())?;
        draft.as_file().sync_all()?;
        draft.persist(path)?;
        File::open(folder)?.sync_all()
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

pub(crate) fn replace(path: &Path, bytes: &[u8]) -> Result<()> {
    write_with(path, |file| file.write_all(bytes))
}

fn write_hex(path: &Path, value: &impl Codec) -> Result<()> {
    replace(path, format!("{}\n", hex::encode(value.encode())).as_bytes())
}

fn read_hex<T: Codec>(path: &Path) -> Result<Option<T>> {
    let decode = |text: Vec<u8>| T::decode(&hex::decode(text.trim_ascii()).ok()?).ok();
    let damaged = || format!("{} is damaged", path.display());
    read_optional(path)?.map(|text| decode(text).with_context(damaged)).transpose()
}

fn remove(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => removed
            .and_then(|()| File::open(path.parent().unwrap_or(path))?.sync_all())
            .with_context(|| format!("cannot remove {}", path.display())),
    }
}

pub fn make(path: &Path) -> Result<()> {
    let made = DirBuilder::new().recursive(true).mode(0o700).create(path);
    made.with_context(|| format!("cannot make the folder {}", path.display()))
}

/// How long a host's calls wait for the recorder, and how much the host spools.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub wait: Duration,
    pub spool: u64,
}

impl Limits {
    pub const DEFAULT: Self = Self { wait: Duration::from_secs(1), spool: 256 << 20 };

    pub fn parse_wait(typed: &str) -> Result<Duration, String> {
        let allowed = Duration::from_millis(20)..=Duration::from_secs(20);
        let wait = Some(parse_duration(typed)?).filter(|wait| allowed.contains(wait));
        wait.ok_or_else(|| format!("a wait is from 20ms to 20s, not {typed}"))
    }

    pub fn parse_spool(typed: &str) -> Result<u64, String> {
        let spool = Some(parse_size(typed)?).filter(|size| (1 << 20..=1 << 36).contains(size));
        spool.ok_or_else(|| format!("a spool has from 1MiB to 64GiB, not {typed}"))
    }

    fn load(path: &Path) -> Result<Self> {
        let mut limits = Self::DEFAULT;
        for (key, value) in hk_settings::text::read(path)?.parse::<toml::Table>()? {
            let typed = value.as_str().map_or_else(|| value.to_string(), String::from);
            match &*key {
                "wait" => limits.wait = Self::parse_wait(&typed).map_err(|cause| anyhow!(cause))?,
                "spool" => {
                    limits.spool = Self::parse_spool(&typed).map_err(|cause| anyhow!(cause))?
                }
                _ => bail!("the keys are wait and spool, not {key:?}"),
            }
        }
        Ok(limits)
    }

    fn to_toml(self) -> String {
        format!("wait = {:?}\nspool = {:?}\n", format_duration(self.wait), format_size(self.spool))
    }
}

/// A store that `hkctl provision` has formatted.
pub struct NewStore {
    path: PathBuf,
    file: File,
    layout: Superblock,
    /// Whether it is to be copied into the state folder, and grown to its full size.
    is_stub: bool,
}

impl NewStore {
    pub fn open(path: &Path, is_stub: bool) -> Result<Self> {
        let name = path.display();
        let mut file = File::open(path).with_context(|| format!("cannot open {name}"))?;
        let mut block = vec![0; BLOCK as usize];
        let layout =
            file.read_exact_at(&mut block, 0).ok().and_then(|()| Superblock::parse(&block).ok());
        let layout =
            layout.with_context(|| format!("{name} is no store: `hkctl provision` makes one"))?;
        let is_whole = file.seek(SeekFrom::End(0))? >= layout.entries.end() * BLOCK;
        ensure!(is_stub || is_whole, "{name} is only the start of a store: give it with --stub");
        file.rewind()?;
        Ok(Self { path: path.canonicalize()?, file, layout, is_stub })
    }

    fn put_at(self, path: &Path) -> Result<()> {
        if !self.is_stub {
            let name = self.path.display();
            let opened = File::options().read(true).write(true).open(&self.path);
            opened.with_context(|| format!("the recorder's user cannot write {name}"))?;
            return symlink(&self.path, path).with_context(|| format!("cannot link to {name}"));
        }
        let len = self.layout.entries.end() * BLOCK;
        write_with(path, |store| {
            io::copy(&mut self.file.take(len), store)?;
            // With all its room taken now, no store can later find the file system full.
            // SAFETY: the call takes no address.
            match unsafe { libc::posix_fallocate(store.as_raw_fd(), 0, len as libc::off_t) } {
                0 => Ok(()),
                error => Err(io::Error::from_raw_os_error(error)),
            }
        })
    }
}

#[derive(Clone)]
pub struct State(pub PathBuf);

impl State {
    /// The recorder's key, which is made on first use.
    pub(crate) fn key(&self) -> Result<SecretKey> {
        make(&self.0.join("hosts"))?;
        let hosts = File::open(self.0.join("hosts"))?;
        hosts.lock()?;
        let path = self.0.join("recorder.key");
        if let Some(secret) = read_hex(&path)? {
            return Ok(SecretKey::from_secret(&secret)?);
        }
        let key = Random::new(&Secret::new(entropy()), &[]).key();
        write_hex(&path, &key.to_secret()).map(|()| key)
    }

    fn folder(&self, name: &str) -> HostFolder {
        HostFolder { name: name.into(), path: self.0.join("hosts").join(name) }
    }

    /// The hosts that have a store, sorted by name.
    pub fn hosts(&self) -> Result<Vec<HostFolder>> {
        let entries = fs::read_dir(self.0.join("hosts"));
        let mut hosts = Vec::new();
        for entry in
            entries.with_context(|| format!("cannot list the hosts in {}", self.0.display()))?
        {
            hosts.push(self.folder(&entry?.file_name().to_string_lossy()));
        }
        hosts.retain(HostFolder::has_store);
        hosts.sort_by(|left, right| left.name.cmp(&right.name));
        Ok(hosts)
    }

    pub fn host(&self, name: &str) -> Result<HostFolder> {
        let host = self.folder(name);
        ensure!(is_name(name) && host.has_store(), "the recorder has no host called {name:?}");
        Ok(host)
    }

    /// Adds a host with its store, or gives a new store to a host whose old one was moved away.
    pub fn add(
        &self,
        name: &str,
        store: NewStore,
        settings: &Settings,
        limits: Limits,
    ) -> Result<HostFolder> {
        ensure!(is_name(name), "cannot use the name {name:?}: {}", Denied::BadName);
        self.key()?;
        let (host, id) = (self.folder(name), store.layout.host);
        ensure!(!host.has_store(), "there is a host called {name} already");
        for other in self.hosts()? {
            ensure!(other.id()? != id, "that store is the one of {}", other.name);
        }
        make(&host.path)?;
        if read_hex(&host.file("id"))? != Some(id) {
            host.revoke()?;
            remove(&host.file("boot"))?;
        }
        write_hex(&host.file("id"), &id)?;
        replace(&host.file("settings.toml"), settings.to_toml().as_bytes())?;
        replace(&host.file("link.toml"), limits.to_toml().as_bytes())?;
        store.put_at(&host.file("store")).map(|()| host)
    }
}

hk_store::structure! {
    struct Invitation {
        expires: i64,
        digest: Hash,
    }
}

#[derive(Clone)]
pub struct HostFolder {
    pub name: String,
    path: PathBuf,
}

impl HostFolder {
    pub(crate) fn file(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }

    fn has_store(&self) -> bool {
        self.file("store").symlink_metadata().is_ok()
    }

    pub fn id(&self) -> Result<Hash> {
        read_hex(&self.file("id"))?.with_context(|| format!("{} has no id", self.path.display()))
    }

    pub(crate) fn tag(&self) -> Result<HostTag> {
        self.id().map(|id| std::array::from_fn(|index| id[index]))
    }

    pub(crate) fn settings(&self) -> Result<Settings> {
        Ok(Settings::load(&self.file("settings.toml"))?)
    }

    pub(crate) fn limits(&self) -> Result<Limits> {
        let path = self.file("link.toml");
        Limits::load(&path).with_context(|| format!("cannot read {}", path.display()))
    }

    /// The key that may append to the store.
    pub fn key(&self) -> Result<Option<PublicKey>> {
        read_hex(&self.file("host.pub"))
    }

    /// Makes a token that works once. It voids any earlier one.
    pub fn invite(&self, state: &State, lifetime: Duration) -> Result<Token> {
        let secret = Secret::new(entropy());
        let expires = unix_now().saturating_add(lifetime.as_nanos().try_into().unwrap_or(i64::MAX));
        write_hex(
            &self.file("token"),
            &Invitation { expires, digest: sha256(&[secret.expose()]) },
        )?;
        Ok(Token { recorder: state.key()?.public(), host: self.tag()?, secret })
    }

    /// Spends the token, and makes `key` the host's.
    pub(crate) fn enrol(&self, token: &Token, key: &PublicKey) -> Result<()> {
        let folder = File::open(&self.path)?;
        folder.lock()?;
        let invitation = read_hex::<Invitation>(&self.file("token"))?
            .filter(|invitation| invitation.digest == sha256(&[token.secret.expose()]))
            .context("the token is wrong, replaced or used")?;
        ensure!(unix_now() < invitation.expires, "the token has expired");
        remove(&self.file("token"))?;
        write_hex(&self.file("host.pub"), key)
    }

    /// Voids the host's key and its token.
    pub fn revoke(&self) -> Result<()> {
        remove(&self.file("token")).and_then(|()| remove(&self.file("host.pub")))
    }
}
