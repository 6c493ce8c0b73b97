//! Filters and redaction, driven by their flags.

mod filters;
mod periods;
mod redaction;

use clap::Parser;
use hk_search::{FilterArgs, RedactArgs};

#[derive(Parser)]
struct Flags {
    #[command(flatten)]
    filter: FilterArgs,
    #[command(flatten)]
    redact: RedactArgs,
}

fn flags(typed: &[&str]) -> Result<Flags, String> {
    Flags::try_parse_from(["log"].iter().chain(typed)).map_err(|error| error.to_string())
}
