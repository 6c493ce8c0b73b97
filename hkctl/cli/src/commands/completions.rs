//! `hkctl completions`

use anyhow::Result;

use crate::exit::{self, Outcome};

const EXAMPLES: &str = "\
Examples:
  source <(hkctl completions bash)
  hkctl completions zsh > ~/.zfunc/_hkctl
  hkctl completions fish > ~/.config/fish/completions/hkctl.fish";

/// Prints a shell's completions for hkctl
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    shell: clap_complete::Shell,
}

pub fn run(args: Args, mut top: clap::Command) -> Result<Outcome> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut top, "hkctl", &mut script);
    exit::print(script)?;
    Ok(Outcome::Success)
}
