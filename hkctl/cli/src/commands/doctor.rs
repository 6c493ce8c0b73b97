//! `hkctl doctor`

use std::path::PathBuf;

use anyhow::Result;
use hk_settings::Settings;
use hk_setup::doctor::{self, Verdict};

use super::verdict::{self, Format};
use crate::exit::Outcome;

/// Say whether a board can run Hitchhiker, and which promises would hold on it
///
/// With no flag it examines the machine that it runs on, which takes root. The exit status is 3
/// for a board on which the monitor would not start, or would have nowhere to store the log.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  hkctl doctor
  hkctl doctor --device-tree board.dtb --format json
  hkctl doctor --device-tree board.dtb --suggest >hitchhiker.toml")]
pub struct Args {
    /// Examine this compiled device tree (.dtb) instead
    #[arg(long, value_name = "FILE", conflicts_with = "root")]
    device_tree: Option<PathBuf>,
    /// The folder that holds the host's `sys` and `proc`
    #[arg(long, value_name = "DIR", default_value = "/")]
    root: PathBuf,
    /// Judge the board for these settings, as a boot would
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Print the settings that the board needs, in place of the report
    #[arg(long, conflicts_with_all = ["config", "format"])]
    suggest: bool,
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
}

pub fn run(args: Args) -> Result<Outcome> {
    let settings = args.config.as_deref().map(Settings::load).transpose()?;
    let locked = settings.as_ref().map(Settings::locked);
    let report = match &args.device_tree {
        Some(file) => doctor::examine_tree(file, locked.as_ref())?,
        None if doctor::is_server(&args.root) => {
            doctor::examine_server(&args.root, settings.as_ref())?
        }
        None => doctor::examine_host(&args.root, locked.as_ref())?,
    };
    verdict::print(match args.format {
        _ if args.suggest => report.suggestion().unwrap_or_else(|| {
            eprintln!("hkctl: no settings suit this board: {}", report.obstacles.join("; "));
            eprintln!("{}", doctor::EXTERNAL_RECORDER);
            String::new()
        }),
        Format::Text => report.to_string(),
        Format::Json => serde_json::to_string(&report)? + "\n",
    })?;
    Ok(if report.verdict == Verdict::Unsuitable { Outcome::Unhealthy } else { Outcome::Success })
}
