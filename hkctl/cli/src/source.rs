//! The flags that name a log and its keys.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use hk_evidence::{Admin, Archive, Bundle, Disk, Log, Source, Trust, keyfile};
use hk_fleet::remote::{Address, DEFAULT_TIMEOUT, Remote};

/// For commands that always need a folder.
#[derive(clap::Args)]
pub struct AdminArgs {
    /// The folder of your key, and of the hosts' public keys
    #[arg(long, value_name = "DIR")]
    pub admin: PathBuf,

    /// Use this secret key, such as the recovery key, and not the folder's own
    #[arg(long, value_name = "FILE")]
    pub identity: Option<PathBuf>,
}

impl AdminArgs {
    pub fn open(&self) -> Result<Admin> {
        let admin = Admin::open(&self.admin)?;
        Ok(match &self.identity {
            Some(key) => admin.with_key(key),
            None => admin,
        })
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Source", group = clap::ArgGroup::new("source"))]
pub struct SourceArgs {
    /// A log disk, or an image of one. It is never written to
    #[arg(long, value_name = "IMAGE_OR_DEVICE", group = "source")]
    pub disk: Option<PathBuf>,

    /// A running host
    #[arg(long, value_name = "[NAME=]ADDR:PORT", group = "source", requires = "admin")]
    pub host: Option<Address>,

    /// One host's folder of an archive, or an archive that holds only one
    #[arg(long, value_name = "DIR", group = "source")]
    pub archive: Option<PathBuf>,

    /// A file from `hkctl evidence`, which needs only --public-key
    #[arg(long, value_name = "FILE", group = "source")]
    pub bundle: Option<PathBuf>,

    /// The folder of your key, and of the hosts' public keys
    #[arg(long, value_name = "DIR")]
    pub admin: Option<PathBuf>,

    /// Use this secret key, such as the recovery key, and not the folder's own
    #[arg(long, value_name = "FILE", requires = "admin")]
    pub identity: Option<PathBuf>,

    /// The host's public key, as `hkctl public-key` prints it
    #[arg(long, value_name = "FILE")]
    pub public_key: Option<PathBuf>,

    /// A checkpoint that was kept elsewhere, which the log must hold
    #[arg(long, value_name = "FILE")]
    pub checkpoint: Option<PathBuf>,
}

impl SourceArgs {
    pub fn is_given(&self) -> bool {
        self.disk.is_some()
            || self.host.is_some()
            || self.archive.is_some()
            || self.bundle.is_some()
    }

    pub fn admin(&self) -> Result<Option<Admin>> {
        let open = |admin| AdminArgs { admin, identity: self.identity.clone() }.open();
        self.admin.clone().map(open).transpose()
    }

    /// A connection to the host, if that is the source.
    pub fn remote(&self) -> Result<Option<Remote>> {
        self.connect(self.admin()?.as_ref())
    }

    fn connect(&self, admin: Option<&Admin>) -> Result<Option<Remote>> {
        let Some(address) = &self.host else { return Ok(None) };
        Remote::connect(address, admin.context("--host needs --admin DIR")?, DEFAULT_TIMEOUT)
            .map(Some)
    }

    pub fn open(&self) -> Result<Log> {
        let trust = Trust {
            admin: self.admin()?,
            public_key: self.public_key.as_deref().map(keyfile::read_public).transpose()?,
            checkpoint: self.checkpoint.as_deref().map(keyfile::read_checkpoint).transpose()?,
        };
        let source: Box<dyn Source> = if let Some(path) = &self.disk {
            Box::new(Disk::open(path)?)
        } else if let Some(path) = &self.archive {
            Box::new(Archive::open(path)?)
        } else if let Some(path) = &self.bundle {
            Box::new(Bundle::open(path)?)
        } else if let Some(remote) = self.connect(trust.admin.as_ref())? {
            Box::new(remote)
        } else {
            bail!("name a log with --disk, --host, --archive or --bundle")
        };
        Log::open(source, trust)
    }
}
