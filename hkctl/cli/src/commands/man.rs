//! `hkctl man`

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Command;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, roman};

use crate::exit::Outcome;

const EXAMPLES: &str = "\
Examples:
  hkctl man --out ~/.local/share/man/man1
  man hkctl-trace";

/// Writes a man page for each command
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The folder for the pages
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
}

pub fn run(Args { out }: Args, top: Command) -> Result<Outcome> {
    let mut top = top.disable_help_subcommand(true);
    top.build();
    let written = fs::create_dir_all(&out).and_then(|()| write_pages(&top, &out));
    written.with_context(|| format!("cannot write to {}", out.display()))?;
    Ok(Outcome::Success)
}

fn write_pages(command: &Command, folder: &Path) -> std::io::Result<()> {
    // The generator would run the examples together as one paragraph.
    let man = Man::new(command.clone().after_help(None::<&str>));
    let mut page = Vec::new();
    man.render(&mut page)?;
    if let Some(examples) = command.get_after_help().map(ToString::to_string) {
        let mut section = Roff::new();
        section.control("SH", ["EXAMPLES"]).control("nf", []);
        section.text([roman(examples.trim_start_matches("Examples:\n"))]).control("fi", []);
        section.to_writer(&mut page)?;
    }
    fs::write(folder.join(man.get_filename()), page)?;
    command.get_subcommands().try_for_each(|below| write_pages(below, folder))
}
