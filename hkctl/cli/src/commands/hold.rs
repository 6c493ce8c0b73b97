//! `hkctl hold`

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use hk_event::search::TimeRange;
use hk_evidence::Custody;

use crate::exit::{self, Outcome};
use crate::source::AdminArgs;

const EXAMPLES: &str = "\
Examples:
  hkctl hold --archive logs/web --admin admin --add case-7 --since 2026-03-01 --until 2026-03-04
  hkctl hold --archive logs/web --admin admin
  hkctl hold --archive logs/web --admin admin --release case-7 --yes";

/// Keeps a time range of a host's archive from `expire`, and lists the ranges that are kept
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// One host's folder of an archive
    #[arg(long, value_name = "DIR")]
    archive: PathBuf,

    /// Put the range on hold under this name
    #[arg(long, value_name = "NAME")]
    add: Option<String>,

    /// End this hold
    #[arg(long, value_name = "NAME", conflicts_with = "add")]
    release: Option<String>,

    /// Go on with --release. Without this, only say what would be exposed
    #[arg(long, requires = "release")]
    yes: bool,

    #[command(flatten)]
    times: TimeRange,

    #[command(flatten)]
    admin: AdminArgs,
}

pub fn run(Args { archive, add, release, yes, times, admin }: Args) -> Result<Outcome> {
    let custody = Custody::of(&archive, &admin.open()?)?;
    match add {
        Some(name) => custody.add_hold(&name, times.nanos())?,
        None => ensure!(times.since.is_none() && times.until.is_none(), "a range needs --add NAME"),
    }
    if let Some(name) = release {
        let hold = custody.holds()?.into_iter().find(|hold| hold.name == name);
        let hold = hold.with_context(|| format!("there is no hold named {name:?}"))?;
        ensure!(yes, "the next `expire` could delete {hold}. --yes goes on");
        custody.release_hold(&name)?;
    }
    custody.holds()?.iter().try_for_each(|hold| exit::print(format!("{hold}\n")))?;
    Ok(Outcome::Success)
}
