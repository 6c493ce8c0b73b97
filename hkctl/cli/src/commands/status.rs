//! `hkctl status`

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::thread;

use anyhow::Result;
use hk_evidence::{Admin, Archive, Disk, Log, Source, time};
use hk_fleet::remote::{Address, Remote};
use hk_fleet::{Health, Survey, sample_noise, show};

use super::verdict::{self, Format};
use crate::exit::Outcome;
use crate::live::Access;

/// How many hosts of a list are examined at once.
const AT_ONCE: usize = 32;

const EXAMPLES: &str = "\
Examples:
  hkctl status --host web=192.0.2.10 --admin admin
  hkctl status --hosts hosts --admin admin --format json
  hkctl status --host web=192.0.2.10 --admin admin --accept

It exits with 3 if a host is unhealthy, and with 1 if its log fails verification.";

/// Says how a host is doing: space, lag, alarms, and what it booted
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    subject: Subject,

    #[command(flatten)]
    access: Access,

    #[arg(long, value_enum, default_value_t = Format::Text)]
    format: Format,

    /// Acknowledge the alarms so far, and the latest boot's measurements and weaknesses
    #[arg(long)]
    accept: bool,

    /// Leave out the noisiest programs, which takes less reading
    #[arg(long)]
    brief: bool,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct Subject {
    /// A running host. With a name, no other host is accepted there
    #[arg(long, value_name = "[NAME=]ADDR[:PORT]")]
    host: Option<Address>,

    /// A file that lists hosts, one a line
    #[arg(long, value_name = "FILE")]
    hosts: Option<PathBuf>,

    /// A log disk, or an image of one
    #[arg(long, value_name = "IMAGE_OR_DEVICE")]
    disk: Option<PathBuf>,

    /// A host's archive
    #[arg(long, value_name = "DIR")]
    archive: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<Outcome> {
    let admin = args.access.keys.open()?;
    admin.identity()?;
    let Subject { host, hosts, disk, archive } = &args.subject;
    let mut fleet = Vec::new();
    if let Some(address) = host {
        fleet.push(match args.examine_host(address, &admin) {
            // A host that does not answer is an unhealthy one. One that refuses us may be fine.
            Err(error) if hk_fleet::remote::is_outage(&error) => Health::failed(address, &error),
            health => health?,
        });
    }
    if let Some(list) = hosts {
        fleet = args.examine_list(&hk_fleet::read_list(list)?, &admin);
    }
    let stored: Option<Box<dyn Source>> = match (disk, archive) {
        (Some(disk), _) => Some(Box::new(Disk::open(disk)?)),
        (_, Some(archive)) => Some(Box::new(Archive::open(archive)?)),
        _ => None,
    };
    if let Some(source) = stored {
        let log = Log::open(source, admin.clone().into())?;
        fleet.push(args.examine_log(Health::of(&log), log, &admin)?);
    }

    let text = match (args.format, &fleet[..]) {
        (Format::Text, [health]) if hosts.is_none() => show::page(health),
        (Format::Text, _) => show::table(&fleet),
        (Format::Json, _) => show::json_lines(&fleet)?,
    };
    verdict::print(text)?;
    Ok(if fleet.iter().any(|health| health.has_problem(Health::UNVERIFIED)) {
        Outcome::Unverified
    } else if fleet.iter().all(|health| health.healthy) {
        Outcome::Success
    } else {
        Outcome::Unhealthy
    })
}

impl Args {
    fn examine_list(&self, addresses: &[Address], admin: &Admin) -> Vec<Health> {
        let examine = |address| {
            self.examine_host(address, admin)
                .unwrap_or_else(|error| Health::failed(address, &error))
        };
        let mut fleet = Vec::new();
        for batch in addresses.chunks(AT_ONCE) {
            thread::scope(|scope| {
                let threads =
                    Vec::from_iter(batch.iter().map(|host| scope.spawn(move || examine(host))));
                fleet.extend(threads.into_iter().map(|thread| thread.join().expect("it panicked")));
            });
        }
        let mut seen = BTreeSet::new();
        for health in &mut fleet {
            if health.host_id.clone().is_some_and(|id| !seen.insert(id)) {
                health.problem("duplicate", "two addresses of the list lead to this host");
            }
        }
        fleet
    }

    /// A forwarder may prune what is being read, which says nothing of the host's health.
    fn examine_host(&self, address: &Address, admin: &Admin) -> Result<Health> {
        match self.examine_host_once(address, admin) {
            Err(error) if error.downcast_ref() == Some(&hk_store::Denied::NotHeld) => {
                self.examine_host_once(address, admin)
            }
            examined => examined,
        }
    }

    fn examine_host_once(&self, address: &Address, admin: &Admin) -> Result<Health> {
        let remote = Remote::connect(address, admin, self.access.timeout)?;
        let log = Log::open(Box::new(remote.clone()), admin.clone().into())?;
        let mut health = Health { address: Some(address.to_string()), ..Health::of(&log) };
        health.judge_report(&remote.report()?, time::now());
        // A failed disk may give nothing back, and that must not hide the failure itself.
        match self.examine_log(health.clone(), log, admin) {
            Err(_) if health.has_problem("disk_failed") => Ok(health),
            examined => examined,
        }
    }

    fn examine_log(&self, mut health: Health, log: Log, admin: &Admin) -> Result<Health> {
        let log = Survey::new(admin, &log).update(log, self.accept, &mut health)?;
        if !self.brief && self.subject.hosts.is_none() {
            sample_noise(log, &mut health)?;
        }
        Ok(health)
    }
}
