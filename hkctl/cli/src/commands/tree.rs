//! `hkctl tree`

use std::sync::Arc;

use anyhow::Result;
use hk_detect::provenance::tree::Tree;
use hk_event::search::RedactArgs;

use crate::exit::{self, Outcome};
use crate::input::{Background, Input, Item, Order};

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
    let redactor = args.redaction.redactor(false)?;
    args.input.for_each_host(|input| {
        let (mut tree, host) = (Tree::default(), input.source.label());
        let background = Background { from_start: true, wanted: Arc::new(|_| true) };
        let outcome = input.search(Order::Time, Some(background), &mut |item| {
            let (mut events, is_selected) = match item {
                Item::Selected(events) => (events, true),
                Item::Background(events) => (events, false),
                Item::CaughtUp => return Ok(()),
            };
            events.iter_mut().try_for_each(|event| {
                redactor.apply(event);
                Ok(tree.add(event, is_selected)?)
            })
        })?;
        tree.graph().caveats().iter().for_each(|caveat| exit::warn(host, caveat));
        let mut lines = tree.lines().peekable();
        let heading = host.filter(|_| lines.peek().is_some()).map(|host| format!("# {host}\n"));
        heading.into_iter().try_for_each(exit::print)?;
        lines.try_for_each(exit::print)?;
        Ok(outcome)
    })
}
