//! `hkctl unbind`

use std::path::PathBuf;

use anyhow::Result;
use hk_evidence::Disk;

use crate::exit::Outcome;
use crate::source::AdminArgs;

/// Frees a log disk's keys from a TPM that is gone, with the recovery key
///
/// No record changes. The host's next locked boot binds the keys to the TPM that it has then.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  hkctl unbind --disk /dev/nvme1n1 --admin admin --identity recovery.key")]
pub struct Args {
    /// The log disk. No host may be running on it
    #[arg(long, value_name = "IMAGE_OR_DEVICE")]
    disk: PathBuf,

    #[command(flatten)]
    admin: AdminArgs,
}

pub fn run(Args { disk, admin }: Args) -> Result<Outcome> {
    let name = disk.display();
    if Disk::unbind(&disk, &admin.open()?)? {
        eprintln!("The keys on {name} are in clear until its next boot. Keep no copy of it.");
    } else {
        eprintln!("The keys on {name} are bound to no TPM, so nothing was changed.");
    }
    Ok(Outcome::Success)
}
