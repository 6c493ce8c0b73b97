//! `hkctl audit-rules`

use std::path::PathBuf;

use anyhow::{Result, ensure};

use crate::exit::{self, Outcome};
use crate::input::load_rules;

const EXAMPLES: &str = "\
Examples:
  hkctl audit-rules /etc/audit/audit.rules
  hkctl audit-rules /etc/audit/audit.rules --narrow >> settings.toml";

/// Names the lines of an audit.rules file that `log --audit-rules` cannot use
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// An audit.rules file, or a folder such as rules.d
    file: PathBuf,

    /// Print settings under which a host records only the calls that the rules could select
    #[arg(long)]
    narrow: bool,
}

pub fn run(args: Args) -> Result<Outcome> {
    let rules = load_rules(&args.file)?;
    if args.narrow {
        let calls = rules.calls();
        ensure!(calls.as_ref().is_none_or(|calls| !calls.is_empty()), "the rules select no call");
        let calls: Vec<_> = calls.into_iter().flatten().collect();
        exit::print(format!("[capture]\nonly_calls = {calls:?}\n"))?;
    }
    Ok(Outcome::Success)
}
