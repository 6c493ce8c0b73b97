//! The flags that name a log and its keys.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, bail, ensure};
use hk_event::text::escaped;
use hk_evidence::{Admin, Archive, Bundle, Disk, Log, Source, Trust, is_called, keyfile};
use hk_fleet::remote::{Address, DEFAULT_TIMEOUT, Remote};
use hk_settings::text::suggestion;

use crate::exit::{self, Outcome};

/// The flags of a command that always needs an admin folder.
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

#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Source", group = clap::ArgGroup::new("source"))]
pub struct SourceArgs {
    /// A log disk, or an image of one. It is never written to
    #[arg(long, value_name = "IMAGE_OR_DEVICE", group = "source")]
    pub disk: Option<PathBuf>,

    /// A running host
    #[arg(long, value_name = "[NAME=]ADDR:PORT", group = "source", requires = "admin")]
    pub host: Option<Address>,

    /// An archive of one host or many, or one host's folder of it
    #[arg(long, value_name = "DIR", group = "source")]
    pub archive: Option<PathBuf>,

    /// A file from `hkctl evidence`, which needs only --public-key
    #[arg(long, value_name = "FILE", group = "source")]
    pub bundle: Option<PathBuf>,

    /// Only this host, by its name or id
    #[arg(long, value_delimiter = ',')]
    pub name: Vec<String>,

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

    /// The admin folder. All hosts and passes share it, so that a passphrase is asked for once.
    #[arg(skip)]
    opened: Arc<OnceLock<Option<Admin>>>,

    #[arg(skip)]
    label: Option<String>,
}

impl SourceArgs {
    /// The source of a command that takes only an archive.
    pub fn of_archive(archive: PathBuf, name: Vec<String>, keys: AdminArgs) -> Self {
        let (archive, admin) = (Some(archive), Some(keys.admin));
        Self { archive, name, admin, identity: keys.identity, ..Self::default() }
    }

    /// The name of its host, if that is one of several.
    pub fn label(&self) -> Option<&str> {
        self.label.as_deref()
    }

    /// What a progress bar calls this work on its host.
    pub fn task(&self, verb: &str) -> String {
        self.label().map_or(verb.into(), |host| format!("{verb} {host}"))
    }

    /// A source for each selected host, in the order of their names. There is at least one.
    pub fn hosts(&self) -> Result<Vec<Self>> {
        let Some(archive) = &self.archive else { return Ok(vec![self.clone()]) };
        let mut hosts = Vec::new();
        for folder in Archive::hosts_in(archive)? {
            let name = escaped(folder.file_name().unwrap_or_default().as_encoded_bytes());
            hosts.push((name, folder));
        }
        if !self.name.is_empty() {
            // `--name` goes by the admin folder's names, since a host's folder can be renamed.
            let identify = |(name, folder): &(String, PathBuf)| {
                let id = Archive::owner(folder).ok().flatten().unwrap_or_default();
                let known = self.admin()?.map(|admin| admin.host(&id)).transpose()?.flatten();
                Ok((known.map_or(name.clone(), |host| host.name), id))
            };
            let known = hosts.iter().map(identify).collect::<Result<Vec<_>>>()?;
            for wanted in &self.name {
                ensure!(
                    known.iter().any(|(name, id)| is_called(name, id, wanted)),
                    "{} holds no host called {wanted}{}",
                    archive.display(),
                    suggestion(wanted, known.iter().map(|(name, _)| name.as_str()))
                );
            }
            let mut known = known.iter();
            hosts.retain(|_| known.next().is_some_and(|(name, id)| self.selects(name, id)));
        }
        hosts.sort();
        let are_several = hosts.len() > 1;
        let source = |(name, folder)| Self {
            archive: Some(folder),
            name: Vec::new(),
            label: are_several.then_some(name).or(self.label.clone()),
            ..self.clone()
        };
        Ok(hosts.into_iter().map(source).collect())
    }

    /// The source of the one host that is meant. It is an error if an archive leaves several.
    pub fn only_host(&self) -> Result<Self> {
        let mut hosts = self.hosts()?;
        if let (Some(archive), 2..) = (&self.archive, hosts.len()) {
            bail!("{} holds several hosts, and this is about one: add --name", archive.display());
        }
        Ok(hosts.remove(0))
    }

    /// Like [`Self::for_each_host`], but if a flag names a checkpoint's file, there must be one host.
    pub fn for_each_host_or_one(
        &self,
        names_a_checkpoint: bool,
        mut run: impl FnMut(&Self) -> Result<Outcome>,
    ) -> Result<Outcome> {
        match names_a_checkpoint || self.checkpoint.is_some() {
            true => run(&self.only_host()?),
            false => self.for_each_host(run),
        }
    }

    /// Whether `--name` selects this host.
    fn selects(&self, name: &str, id: &hk_store::Hash) -> bool {
        self.name.is_empty() || self.name.iter().any(|wanted| is_called(name, id, wanted))
    }

    /// Runs a command for each host in turn. Among several, one host's error is printed, and the
    /// others go on.
    pub fn for_each_host(&self, mut run: impl FnMut(&Self) -> Result<Outcome>) -> Result<Outcome> {
        let hosts = self.hosts()?;
        hosts.iter().try_fold(Outcome::Success, |outcome, host| match run(host) {
            Err(error) if hosts.len() > 1 && !exit::is_fatal(&error) => {
                Ok(outcome.and(exit::explain(host.label(), &error)))
            }
            ended => Ok(outcome.and(ended?)),
        })
    }

    /// Whether any flag names a log.
    pub fn is_given(&self) -> bool {
        self.disk.is_some()
            || self.host.is_some()
            || self.archive.is_some()
            || self.bundle.is_some()
    }

    pub fn admin(&self) -> Result<Option<Admin>> {
        let open = |admin| AdminArgs { admin, identity: self.identity.clone() }.open();
        if let Some(admin) = self.opened.get() {
            return Ok(admin.clone());
        }
        let admin = self.admin.clone().map(open).transpose()?;
        Ok(self.opened.get_or_init(|| admin).clone())
    }

    /// A connection to the host, if that is the source.
    pub fn remote(&self) -> Result<Option<Remote>> {
        let Some(address) = &self.host else { return Ok(None) };
        let admin = self.admin()?.context("--host needs --admin DIR")?;
        Remote::connect(address, &admin, DEFAULT_TIMEOUT).map(Some)
    }

    /// Opens the log of the one selected host.
    pub fn open(&self) -> Result<Log> {
        let trust = Trust {
            admin: self.admin()?,
            public_key: self.public_key.as_deref().map(keyfile::read_public).transpose()?,
            checkpoint: self.checkpoint.as_deref().map(keyfile::read_checkpoint).transpose()?,
        };
        let source: Box<dyn Source> = if let Some(path) = &self.disk {
            Box::new(Disk::open(path)?)
        } else if let Some(folder) = self.only_host()?.archive {
            return Log::open(Box::new(Archive::open(&folder)?), trust);
        } else if let Some(path) = &self.bundle {
            Box::new(Bundle::open(path)?)
        } else if let Some(remote) = self.remote()? {
            Box::new(remote)
        } else {
            bail!("name a log with --disk, --host, --archive or --bundle")
        };
        let log = Log::open(source, trust)?;
        let name = log.host_name();
        ensure!(
            self.selects(name, &log.host_id()),
            "this log is of {name}, which --name leaves out"
        );
        Ok(log)
    }
}
