//! `hkctl evidence`

use std::path::PathBuf;

use anyhow::{Result, ensure};
use hk_event::search::TimeRange;

use crate::exit::{self, Outcome};
use crate::source::SourceArgs;

const EXAMPLES: &str = "\
Examples:
  hkctl evidence --archive logs/web --admin admin --since 14:00 --until 15:30 --out case-7.hkb
  hkctl log --bundle case-7.hkb --public-key web.pub";

/// Writes a time range as one file that a stranger can verify and read with the host's public key
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Anyone who has this file can read its records
    #[arg(long, value_name = "FILE")]
    out: PathBuf,

    /// Replace the file if it exists
    #[arg(long)]
    force: bool,

    #[command(flatten)]
    times: TimeRange,

    #[command(flatten)]
    source: SourceArgs,
}

pub fn run(Args { out, force, times, source }: Args) -> Result<Outcome> {
    ensure!(
        force || !out.exists(),
        "{} exists, and would be lost. --force replaces it",
        out.display()
    );
    let manifest = source.open()?.write_bundle(&times.nanos(), &out)?;
    exit::print(manifest.trim_start())?;
    Ok(Outcome::Success)
}
