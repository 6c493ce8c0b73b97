//! `hkctl changes`

use anyhow::Result;
use hk_detect::provenance::changes::Changes;
use hk_event::search::RedactArgs;

use crate::exit::{self, Outcome};
use crate::input::{Input, Order};

const EXAMPLES: &str = "\
Examples:
  hkctl changes --session 3 --disk log.img --admin admin
  hkctl changes --path /etc --since yesterday --archive logs --admin admin --format json";

/// Prints one line for each file that the selected records made, changed, renamed or deleted
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[arg(long, value_enum, default_value_t = Format::Text)]
    format: Format,

    #[command(flatten)]
    input: Input,

    #[command(flatten)]
    redaction: RedactArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// The time of its first change, the file, what was done, and by whom
    Text,
    /// One JSON object a line
    Json,
}

pub fn run(args: Args) -> Result<Outcome> {
    let mut changes = Changes::default();
    let outcome = args
        .input
        .for_each_redacted(Order::Time, &args.redaction, |event| Ok(changes.add(event)?))?;
    let with_host = changes.spans_hosts();
    changes.files().iter().try_for_each(|file| match args.format {
        Format::Text => exit::print(file.line(with_host)),
        Format::Json => exit::print(file.json()),
    })?;
    Ok(outcome)
}
