//! `hkctl config`

use std::path::PathBuf;

use anyhow::Result;
use hk_settings::Settings;

use crate::exit::{self, Outcome};

const EXAMPLES: &str = "\
Examples:
  hkctl config check web.toml
  hkctl config check /dev/null      # every key, with its default";

/// Works with settings files
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Prints the settings in force, or names the line and the cause of a fault
    #[command(after_help = EXAMPLES)]
    Check {
        /// The settings, as TOML
        file: PathBuf,
    },
}

pub fn run(args: Args) -> Result<Outcome> {
    let Action::Check { file } = args.action;
    let settings = Settings::load(&file)?;
    if settings.store.when_full.is_none() {
        eprintln!("hkctl: note: store.when_full is not named, and a real host's image needs it");
    }
    exit::print(settings.to_toml())?;
    Ok(Outcome::Success)
}
