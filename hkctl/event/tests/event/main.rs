//! How events are printed, and filters and redaction as their flags drive them.

mod filters;
mod output;
mod periods;
mod redaction;

use clap::Parser;
use hk_event::search::{FilterArgs, RedactArgs};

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
