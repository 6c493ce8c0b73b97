//! The flags that name a log and its keys.

use std::path::PathBuf;

use anyhow::Result;
use hk_evidence::{Admin, Disk, Log};

#[derive(clap::Args)]
pub struct SourceArgs {
    /// A log disk, or an image of one
    #[arg(long, value_name = "IMAGE_OR_DEVICE")]
    pub disk: PathBuf,

    /// The folder of your key, and of the hosts' public keys
    #[arg(long, value_name = "DIR")]
    pub admin: PathBuf,
}

impl SourceArgs {
    pub fn open(&self) -> Result<Log> {
        Log::open(Box::new(Disk::open(&self.disk)?), Admin::open(&self.admin)?.into())
    }
}
