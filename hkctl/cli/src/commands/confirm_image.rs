//! `hkctl confirm-image`

use anyhow::{Result, ensure};
use hk_store::order::Action;

use crate::exit::Outcome;
use crate::live::{HostArgs, Session};

/// Confirms the boot image that a host is running, so that it refuses older ones for good
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  hkctl confirm-image 2 --host web --admin admin --yes")]
pub struct Args {
    /// The image's `boot.image_version`, which must be the running one
    image_version: u64,

    /// Go on. Without this, only say what would happen
    #[arg(long)]
    yes: bool,

    #[command(flatten)]
    host: HostArgs,
}

pub fn run(Args { image_version: version, yes, host }: Args) -> Result<Outcome> {
    let Session { remote, mut log, .. } = host.connect()?;
    let (running, host) = (remote.report()?.store.image_version, log.host_name().to_owned());
    ensure!(running == version, "{host} is running image {running}, not {version}");
    ensure!(
        yes,
        "{host} would refuse every image below {version}, its fallback too. --yes goes on"
    );
    log.give(Action::ConfirmImage(version))?;
    eprintln!("{host} now refuses images below {version}.");
    Ok(Outcome::Success)
}
