//! `hkctl tree`

use std::sync::Arc;

use anyhow::Result;
use hk_detect::provenance::tree::Tree;
use hk_event::search::RedactArgs;

use crate::exit::{self, Outcome};
use crate::input::{Background, Input, Item};

const EXAMPLES: &str = "\
Examples:
  hkctl tree --disk log.img --admin admin
  hkctl tree --archive logs --admin admin --login-user alice --since yesterday
  hkctl tree --host web:4242 --admin admin --pid 812";

/// Prints the processes of the selected records, with their ancestors and descendants
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    input: Input,

    #[command(flatten)]
    redaction: RedactArgs,
}

pub fn run(args: Args) -> Result<Outcome> {
    let (mut tree, redactor) = (Tree::default(), args.redaction.redactor(false)?);
    let background = Background { from_start: true, wanted: Arc::new(|_| true) };
    let outcome = args.input.in_time_order(Some(background), &mut |item| {
        let (mut event, is_selected) = match item {
            Item::Selected(event) => (event, true),
            Item::Background(event) => (event, false),
            Item::CaughtUp => return Ok(()),
        };
        redactor.apply(&mut event);
        Ok(tree.add(&event, is_selected)?)
    })?;
    tree.graph().caveats().iter().for_each(|caveat| eprintln!("hkctl: {caveat}"));
    tree.lines().try_for_each(exit::print)?;
    Ok(outcome)
}
