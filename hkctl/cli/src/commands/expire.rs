//! `hkctl expire`

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use hk_event::search::Period;
use hk_evidence::{Archive, Custody, time};
use hk_fleet::show;

use crate::exit::{self, Outcome};
use crate::source::AdminArgs;

const EXAMPLES: &str = "\
Examples:
  hkctl expire --archive logs --admin admin --older-than 400d
  hkctl expire --archive logs/web --admin admin --before 2026-01-01 --reason 'retention' --yes";

/// Deletes old records from an archive, except those on hold, and leaves signed tombstones
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, group = clap::ArgGroup::new("age").required(true))]
pub struct Args {
    /// An archive, or one host's folder in it
    #[arg(long, value_name = "DIR")]
    archive: PathBuf,

    /// Delete what is older than this, such as 400d
    #[arg(long, value_name = "AGE", group = "age", value_parser = hk_settings::units::parse_duration)]
    older_than: Option<Duration>,

    /// Delete what is older than this time
    #[arg(long, value_name = "TIME", group = "age")]
    before: Option<Period>,

    /// The reason that the tombstones give
    #[arg(long, default_value = "past its retention")]
    reason: String,

    /// Go on. Without this, only say what would be deleted
    #[arg(long)]
    yes: bool,

    #[command(flatten)]
    admin: AdminArgs,
}

pub fn run(Args { archive, older_than, before, reason, yes, admin }: Args) -> Result<Outcome> {
    let age = older_than.unwrap_or_default().as_nanos().try_into().unwrap_or(i64::MAX);
    let before = before.map_or(time::now().saturating_sub(age), |period| period.first);
    let (admin, mut total, mut outcome) = (admin.open()?, 0, Outcome::Success);
    for folder in Archive::hosts_in(&archive)? {
        let expired =
            Custody::of(&folder, &admin).and_then(|it| it.expire(before, yes.then_some(&reason)));
        // One damaged folder must not keep every later host's records past their retention.
        let expiry = match expired {
            Ok(expiry) => expiry,
            Err(error) => {
                outcome = outcome.and(exit::explain(Some(&folder.display().to_string()), &error));
                continue;
            }
        };
        let verb = if yes { "deleted" } else { "would delete" };
        let what = match expiry.bytes {
            0 => "nothing".into(),
            bytes => format!("{}, up to {}", show::size(bytes), time::text(expiry.summary.latest)),
        };
        eprintln!(
            "{}: {verb} {what}; {} on hold.",
            folder.display(),
            show::size(expiry.held_bytes)
        );
        total += expiry.bytes;
    }
    if !yes && total > 0 {
        exit::warn(None, "that cannot be undone. --yes goes on");
        outcome = outcome.and(Outcome::Failed);
    }
    Ok(outcome)
}
