//! `hkctl provision`

use std::path::PathBuf;

use anyhow::{Result, ensure};
use hk_evidence::provision::{Target, provision, replace};
use hk_evidence::{Admin, Archive, Disk, Log, Source, keyfile};
use hk_settings::units::parse_size;

use crate::exit::{self, Outcome};
use crate::source::AdminArgs;

const EXAMPLES: &str = "\
Examples:
  hkctl provision --disk /dev/nvme1n1 --admin admin --name web1
  hkctl provision --disk log.img --size 64M --admin admin
  hkctl provision --disk web2.stub --stub --size 256G --admin admin --name web2
  hkctl provision --disk /dev/nvme1n1 --admin admin --continue archive/web1 --identity recovery.key";

/// Make a host's keys and format its log disk
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The disk to format, or an image file
    #[arg(long, value_name = "IMAGE_OR_DEVICE")]
    disk: PathBuf,

    /// The folder for the keys. It is made on first use, and serves many hosts
    #[arg(long, value_name = "DIR")]
    admin: PathBuf,

    /// The host's name in its records
    #[arg(long, default_value = "host")]
    name: String,

    /// The name of the folder's key in this host's log
    #[arg(long, value_name = "NAME", default_value = "admin")]
    key_name: String,

    /// Make an image of this size, such as 64M. The least is 8M
    #[arg(long, value_parser = parse_size)]
    size: Option<u64>,

    /// Write only the first blocks of a disk of --size, to be copied onto it with dd
    #[arg(long, requires = "size")]
    stub: bool,

    /// Overwrite whatever the disk holds
    #[arg(long)]
    force: bool,

    /// Ask for a passphrase for the secret keys that are made
    #[arg(long)]
    passphrase: bool,

    /// Replace a host's disk: keep its identity, and go on from this archive or old disk
    #[arg(long = "continue", value_name = "ARCHIVE_OR_DISK", conflicts_with_all = ["name", "key_name", "passphrase"])]
    old: Option<PathBuf>,

    /// With --continue: the recovery key, if it is not in the folder. It opens the host's root.key
    #[arg(long, value_name = "FILE", requires = "old")]
    identity: Option<PathBuf>,

    /// With --continue: go on although the host has signed more than the archive holds
    #[arg(long, requires = "old")]
    give_up_unfetched: bool,
}

pub fn run(args: Args) -> Result<Outcome> {
    let target = Target { path: &args.disk, size: args.size, stub: args.stub, force: args.force };
    target.check()?;
    let host = if let Some(old) = &args.old {
        let same =
            old.canonicalize().ok().is_some_and(|old| args.disk.canonicalize().ok() == Some(old));
        ensure!(
            !same,
            "a disk cannot continue itself: fetch it into an archive, and continue that"
        );
        let source: Box<dyn Source> = match old.is_dir() {
            true => Box::new(Archive::open(old)?),
            false => Box::new(Disk::open(old)?),
        };
        let admin =
            AdminArgs { admin: args.admin.clone(), identity: args.identity.clone() }.open()?;
        let log = Log::open(source, admin.into())?;
        let (host, segments) = replace(&target, log, args.give_up_unfetched)?;
        eprintln!("The new disk continues the log of {} after its {segments} segments.", host.name);
        eprintln!("Its TLS key is new: give the other key holders this host's tls.pub again.");
        host
    } else {
        let passphrase = args.passphrase.then(|| keyfile::new_passphrase(None)).transpose()?;
        let host =
            provision(&target, &args.admin, &args.name, &args.key_name, passphrase.as_ref())?;
        eprintln!("Formatted {} for {}.", args.disk.display(), host.name);
        let recovery = Admin::open(&args.admin)?.recovery_key_path();
        if recovery.exists() {
            eprintln!(
                "Keep {} offline: it restores control when other keys are lost, and replacing a \
                 disk needs it.",
                recovery.display()
            );
        }
        host
    };
    exit::print(format!("{}\n", hex::encode(host.id())))?;
    Ok(Outcome::Success)
}
