//! `hkctl public-key`

use anyhow::{Context, Result};
use hk_evidence::keyfile;

use crate::exit::{self, Outcome};
use crate::source::SourceArgs;

const EXAMPLES: &str = "\
Examples:
  hkctl public-key --admin admin --name web1 > web1.pub
  hkctl public-key --admin admin --disk log.img";

/// Print a host's public key, with which anyone can verify its log
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The host's name or id, if the folder knows several and no source says which
    #[arg(long, conflicts_with = "source")]
    name: Option<String>,

    #[command(flatten)]
    source: SourceArgs,
}

pub fn run(args: Args) -> Result<Outcome> {
    // Never the key that a log claims for itself: a forged log would bring its own.
    let admin =
        args.source.admin()?.context("a host's public key is in its folder: give --admin DIR")?;
    let name = match args.source.is_given() {
        true => Some(hex::encode(args.source.open()?.host_id())),
        false => args.name,
    };
    exit::print(keyfile::public_pem(&admin.find_host(name.as_deref())?.root)?)?;
    Ok(Outcome::Success)
}
