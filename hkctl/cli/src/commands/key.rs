//! `hkctl key`

use std::fmt::Write;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use hk_evidence::{Admin, Custody, Log, files, keyfile};
use hk_store::Denied;
use hk_store::order::Action;
use hk_store::roster::{Member, Role};

use crate::exit::{self, Outcome};
use crate::live::{HostArgs, Session};

const EXAMPLES: &str = "\
Examples:
  hkctl key new --admin bob
  hkctl key add bob bob/identity.pub --history --host web --admin admin
  hkctl key share --admin admin --to bob
  hkctl key revoke bob --host web --admin admin --yes
  hkctl key add carol carol/identity.pub --role administrator --history \\
      --host web --admin carol --identity recovery.key";

/// Makes keys, and says which of them may read and manage a host
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Makes a folder with a new key, and prints the public key
    New {
        /// The folder to make
        #[arg(long, value_name = "DIR")]
        admin: PathBuf,
        /// Keep the secret key under a passphrase
        #[arg(long)]
        passphrase: bool,
    },
    /// Copies the names and public keys of a folder's hosts into another folder
    Share {
        /// The folder that knows the hosts
        #[arg(long, value_name = "DIR")]
        admin: PathBuf,
        /// The folder that is to know them too
        #[arg(long, value_name = "DIR")]
        to: PathBuf,
    },
    /// Sets, changes or removes the passphrase of a folder's secret keys
    Passphrase {
        /// The folder of the keys
        #[arg(long, value_name = "DIR")]
        admin: PathBuf,
        /// Take the new passphrase from this file's first line
        #[arg(long, value_name = "FILE")]
        new_file: Option<PathBuf>,
        /// Leave the keys without a passphrase, and encrypt root keys to the recovery key
        #[arg(long, conflicts_with = "new_file")]
        remove: bool,
    },
    /// Lists a host's keys, and how many of its epochs each can read
    List(HostArgs),
    /// Lets a key read what a host records from now on
    Add {
        /// What the log will call it
        name: String,
        /// A P-256 public key in PEM
        public_key: PathBuf,
        #[arg(long, value_enum, default_value_t = RoleName::Reader)]
        role: RoleName,
        /// Let it read the past too
        #[arg(long)]
        history: bool,
        /// Also open the epochs that have moved to this archive, and fetch the grant into it
        #[arg(long, value_name = "DIR", requires = "history")]
        archive: Option<PathBuf>,
        #[command(flatten)]
        host: HostArgs,
    },
    /// Lets a key read a host's past, by wrapping the old epochs' secrets for it
    Grant {
        /// The key's name, as `key list` shows it
        name: String,
        /// Also open the epochs that have moved to this archive, and fetch the grant into it
        #[arg(long, value_name = "DIR")]
        archive: Option<PathBuf>,
        #[command(flatten)]
        host: HostArgs,
    },
    /// Shuts a key out of a host, and of all that it records from now on
    Revoke {
        /// The key's name, as `key list` shows it
        name: String,
        /// Go on. Without this, only say what would happen
        #[arg(long)]
        yes: bool,
        #[command(flatten)]
        host: HostArgs,
    },
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum RoleName {
    /// Reads and fetches
    Reader,
    /// Also prunes, and changes keys and policy
    Administrator,
    /// An administrator whose key is kept offline
    Recovery,
}

pub fn run(args: Args) -> Result<Outcome> {
    match args.command {
        Command::New { admin, passphrase } => new(&admin, passphrase),
        Command::Share { admin, to } => share(&Admin::open(&admin)?, &to),
        Command::Passphrase { admin, new_file, remove } => {
            let new =
                || (!remove).then(|| keyfile::new_passphrase(new_file.as_deref())).transpose();
            let rewritten = Admin::open(&admin)?.set_passphrase(new)?;
            rewritten.iter().for_each(|path| eprintln!("Rewrote {}.", path.display()));
            Ok(())
        }
        Command::List(host) => list(&host.connect()?.log),
        Command::Add { name, public_key, role, history, archive, host } => {
            let role = match role {
                RoleName::Reader => Role::Reader,
                RoleName::Administrator => Role::Administrator,
                RoleName::Recovery => Role::Recovery,
            };
            let member = Member { name, role, key: keyfile::read_public(&public_key)? };
            let (name, mut session) = (member.name.clone(), host.connect()?);
            add(&mut session.log, member)?;
            if history { grant(session, &name, archive.as_deref()) } else { Ok(()) }
        }
        Command::Grant { name, archive, host } => grant(host.connect()?, &name, archive.as_deref()),
        Command::Revoke { name, yes, host } => revoke(host.connect()?, name, yes),
    }?;
    Ok(Outcome::Success)
}

fn new(folder: &Path, with_passphrase: bool) -> Result<()> {
    let exists = Admin::open(folder).and_then(|admin| admin.public_key()).is_ok();
    ensure!(!exists, "{} has a key already", folder.display());
    let passphrase = with_passphrase.then(|| keyfile::new_passphrase(None)).transpose()?;
    exit::print(keyfile::public_pem(&Admin::create(folder, passphrase.as_ref())?.public_key()?)?)
}

fn share(admin: &Admin, to: &Path) -> Result<()> {
    files::make_private_folder(to)?;
    let (other, hosts) = (Admin::open(to)?, admin.hosts()?);
    hosts.iter().try_for_each(|host| other.add_host(host))?;
    eprintln!("Hosts made known to {}: {}.", to.display(), hosts.len());
    Ok(())
}

fn list(log: &Log) -> Result<()> {
    let members = &log.ledger().roster().members;
    let width = members.iter().map(|member| member.name.len()).fold("NAME".len(), usize::max);
    let mut table = format!("{:width$}  {:13}  {:16}  EPOCHS\n", "NAME", "ROLE", "FINGERPRINT");
    for Member { name, role, key } in members {
        let (role, fingerprint) = (role.name(), hex::encode(&key.fingerprint()[..8]));
        let (readable, all) = (log.epochs_readable_by(key).len(), log.ledger().epochs.len());
        writeln!(table, "{name:width$}  {role:13}  {fingerprint}  {readable} of {all}")?;
    }
    exit::print(table)
}

fn add(log: &mut Log, member: Member) -> Result<()> {
    let (name, role) = (member.name.clone(), member.role.name());
    log.ledger().roster().clone().add(&member)?;
    log.give(Action::AddKey(member))?;
    eprintln!("Added {name} to {} as {role}.", log.host_name());
    Ok(())
}

fn grant(
    Session { admin, mut log, .. }: Session,
    name: &str,
    archive: Option<&Path>,
) -> Result<()> {
    let custody = archive.map(|path| Custody::open(path, &log, &admin)).transpose()?;
    let fetch = |log: &mut Log| {
        custody.as_ref().map(|it| it.fetch(log, |_, _| {}).and_then(|_| it.read())).transpose()
    };
    let history = fetch(&mut log)?;
    let (granted, beyond_reach) = log.grant_history(name, history.as_ref().map(Log::ledger))?;
    fetch(&mut log)?;
    eprintln!("Past epochs opened to {name}: {granted}.");
    if let Some(moved) = moved_epochs(history.as_ref().unwrap_or(&log)) {
        eprintln!("Still closed are {moved}: `hkctl key grant --archive DIR` opens them.");
    }
    if beyond_reach > 0 {
        eprintln!(
            "Your own key cannot read {beyond_reach} more. The recovery key can grant those."
        );
    }
    Ok(())
}

fn revoke(Session { admin, mut log, .. }: Session, name: String, yes: bool) -> Result<()> {
    let (mut roster, host) = (log.ledger().roster().clone(), log.host_name().to_owned());
    let key = roster.named(&name).ok_or(Denied::NoSuchKey)?.key;
    roster.revoke(&name)?;
    ensure!(key != admin.identity()?.public(), "that is the key in use: revoke it with another");
    let keeps = |log: &Log| {
        let epochs = log.epochs_readable_by(&key);
        let (first, last) = (epochs.first().unwrap_or(&0), epochs.last().unwrap_or(&0));
        let moved = moved_epochs(log).map(|it| format!(", and perhaps {it}")).unwrap_or_default();
        format!("can still read any copy of {} epochs, from {first} to {last}{moved}", epochs.len())
    };
    ensure!(yes, "this would shut {name} out of {host}; the key {}. --yes goes on", keeps(&log));
    log.give(Action::RevokeKey(name.clone()))?;
    eprintln!("Revoked {name} on {host}, which started a new epoch. The key {}.", keeps(&log));
    Ok(())
}

fn moved_epochs(log: &Log) -> Option<String> {
    let last = log.ledger().prefaces.last()?.epoch;
    Some(format!("those up to epoch {last} that have moved to an archive"))
}
