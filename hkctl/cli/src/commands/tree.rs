//! `hkctl tree`

use anyhow::Result;
use hk_detect::provenance::{Builder, tree};
use hk_event::search::RedactArgs;

use crate::exit::{self, Outcome};
use crate::input::Input;

const EXAMPLES: &str = "\
Examples:
  hkctl tree --disk log.img --admin admin
  hkctl tree --archive logs --admin admin --login-user alice --since yesterday
  hkctl tree --host web:4242 --admin admin --subtree 812";

/// Prints the processes of the selected records, each below its parent
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    input: Input,

    #[command(flatten)]
    redaction: RedactArgs,
}

pub fn run(args: Args) -> Result<Outcome> {
    let mut builder = Builder::processes_only();
    let outcome = args.input.for_each_redacted(&args.redaction, |event| Ok(builder.add(event)?))?;
    let graph = builder.finish();
    graph.caveats().iter().for_each(|caveat| eprintln!("hkctl: {caveat}"));
    tree::lines(&graph).try_for_each(exit::print)?;
    Ok(outcome)
}
