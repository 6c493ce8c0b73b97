//! `hkctl export`

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use hk_event::search::RedactArgs;
use hk_fleet::export::{Store, Table};

use crate::exit::Outcome;
use crate::input::{Input, Item, Order};

const EXAMPLES: &str = "\
Examples:
  hkctl export --parquet table --disk log.img --admin admin
  hkctl export --parquet table --archive logs --admin admin --since 'yesterday UTC' --redact-secrets";

/// Writes records to a Parquet table, partitioned by host and day
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The table's folder. Each day that is exported replaces that day of that host
    #[arg(long, value_name = "DIR")]
    parquet: PathBuf,

    /// Replace a day even with fewer records than it has
    #[arg(long)]
    force: bool,

    #[command(flatten)]
    input: Input,

    #[command(flatten)]
    redaction: RedactArgs,
}

pub fn run(args: Args) -> Result<Outcome> {
    ensure!(
        !Store::is_in(&args.parquet),
        "a forwarder fills {}, so records would come twice: use another folder",
        args.parquet.display()
    );
    let mut table = Table::new(&args.parquet);
    let failure = || format!("cannot export to {}", args.parquet.display());
    let redactor = args.redaction.redactor(false)?;
    let outcome = args.input.search(Order::Any, None, &mut |item| {
        let Item::Selected(mut events) = item else { return Ok(()) };
        events.iter_mut().for_each(|event| redactor.apply(event));
        table.push(events).with_context(failure)
    })?;
    let (records, days) = table.finish(args.force).with_context(failure)?;
    eprintln!("hkctl: records exported: {records}, days: {days}");
    Ok(outcome)
}
