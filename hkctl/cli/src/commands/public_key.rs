//! `hkctl public-key`

use anyhow::{Context, Result, bail};
use hk_evidence::keyfile;
use hk_evidence::witness::Submitter;

use crate::exit::{self, Outcome};
use crate::source::SourceArgs;

const EXAMPLES: &str = "\
Examples:
  hkctl public-key --admin admin --name web1 > web1.pub
  hkctl public-key --admin admin --disk log.img
  hkctl public-key --admin admin --name web1 --for-witness";

/// Print a host's public key, with which anyone can verify its log
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Print the key by which a witness knows your submissions of this host's checkpoints
    #[arg(long)]
    for_witness: bool,

    #[command(flatten)]
    source: SourceArgs,
}

pub fn run(args: Args) -> Result<Outcome> {
    // Never the key that a log claims for itself: a forged log would bring its own.
    let admin =
        args.source.admin()?.context("a host's public key is in its folder: give --admin DIR")?;
    let name = match &args.source.name[..] {
        _ if args.source.is_given() => Some(hex::encode(args.source.open()?.host_id())),
        [] | [_] => args.source.name.first().cloned(),
        _ => bail!("give one --name, since this prints one key"),
    };
    let host = admin.find_host(name.as_deref())?;
    exit::print(match args.for_witness {
        true => Submitter::new(&admin, &host.id())?.vkey() + "\n",
        false => keyfile::public_pem(&host.root)?,
    })?;
    Ok(Outcome::Success)
}
