//! `hkctl prune`

use std::path::PathBuf;

use anyhow::{Result, ensure};
use hk_event::search::Period;
use hk_evidence::{Admin, Custody, Cut, Log, time};
use hk_fleet::{Health, Survey, show};

use crate::exit::Outcome;
use crate::live::{HostArgs, Session};

const EXAMPLES: &str = "\
Examples:
  hkctl prune --host web --admin admin --archive logs
  hkctl prune --host web --admin admin --archive logs --before '30 days ago' --dry-run
  hkctl prune --host web --admin admin --archive logs --ledger --identity recovery.key
  hkctl prune --host web --admin admin --force --reason 'a test host'";

/// Deletes from a host the oldest records that an archive holds, and leaves a signed tombstone
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    host: HostArgs,

    /// Delete only what this archive holds and verifies
    #[arg(long, value_name = "DIR")]
    archive: Option<PathBuf>,

    /// Keep the records from this time on
    #[arg(long, value_name = "TIME")]
    before: Option<Period>,

    /// Why, for the tombstone
    #[arg(long, default_value = "to free space")]
    reason: String,

    /// Move the old part of the ledger to the archive too. It needs the host's root key
    #[arg(long, requires = "archive")]
    ledger: bool,

    /// Delete what no archive holds too. It is lost for good
    #[arg(long)]
    force: bool,

    /// Only say what would be deleted
    #[arg(long)]
    dry_run: bool,
}

pub fn run(args: Args) -> Result<Outcome> {
    let Session { admin, log, .. } = args.host.connect()?;
    // `status` must go on reporting the gaps and violations in what is deleted.
    let mut log = Survey::new(&admin, &log).update(log, false, &mut Health::default())?;
    let before = args.before.as_ref().map_or(i64::MAX, |period| period.first);

    // The ledger comes first too, since a full one has no room for a tombstone.
    let mut pruned = args.prune_ledger(&mut log, &admin)?;
    if let Some(archive) = &args.archive
        && let Some(cut) =
            Custody::open(archive, &log, &admin)?.plan_prune(&mut log, u64::MAX, before)?
    {
        args.delete(&mut log, &cut, true)?;
        pruned = true;
    }
    if (args.force || args.archive.is_none())
        && let Some(cut) = log.plan_prune(u64::MAX, before)?
    {
        ensure!(
            args.force || args.dry_run,
            "this would destroy {}. Fetch them and give --archive, or go on with --force",
            describe(&cut, &log)
        );
        args.delete(&mut log, &cut, false)?;
        pruned = true;
    }
    if !args.dry_run {
        pruned |= args.prune_ledger(&mut log, &admin)?;
    }
    if !pruned {
        let archived = if args.force || args.archive.is_none() { "" } else { "archived, " };
        eprintln!(
            "Nothing to prune: {} holds no {archived}finished generation that is old enough.",
            log.host_name()
        );
    }
    Ok(Outcome::Success)
}

impl Args {
    /// Returns whether that was asked for, and there was something to prune.
    fn prune_ledger(&self, log: &mut Log, admin: &Admin) -> Result<bool> {
        let Some(archive) = self.archive.as_ref().filter(|_| self.ledger) else { return Ok(false) };
        let Some(old) = log.plan_ledger_prune()? else { return Ok(false) };
        let (size, epoch) = (show::size(old.bytes), old.last_epoch());
        if !self.dry_run {
            Custody::open(archive, log, admin)?.prune_ledger(log, old)?;
        }
        let (verb, name) = (if self.dry_run { "Would move" } else { "Moved" }, log.host_name());
        eprintln!("{verb} {size} of the ledger of {name}, up to epoch {epoch}, to the archive.");
        Ok(true)
    }

    fn delete(&self, log: &mut Log, cut: &Cut, archived: bool) -> Result<()> {
        if !self.dry_run {
            log.prune(cut, archived, &self.reason)?;
        }
        let verb = if self.dry_run { "Would prune" } else { "Pruned" };
        let copy =
            if archived { "The archive holds them" } else { "No archive was checked for them" };
        eprintln!("{verb} {}. {copy}.", describe(cut, log));
        Ok(())
    }
}

fn describe(cut: &Cut, log: &Log) -> String {
    let (earliest, latest) = (cut.summary.earliest, cut.summary.latest);
    let dates = match earliest <= latest {
        true => format!(", from {} to {}", time::text(earliest), time::text(latest)),
        false => String::new(),
    };
    format!("{} segments ({}) of {}{dates}", cut.segments, show::size(cut.bytes()), log.host_name())
}
