//! The flags of commands that need a running host.

use std::time::Duration;

use anyhow::Result;
use hk_evidence::{Admin, Log};
use hk_fleet::remote::{Address, Remote};

use crate::source::AdminArgs;

#[derive(clap::Args)]
pub struct HostArgs {
    /// The host's daemon. With a name, no other host is accepted there
    #[arg(long, value_name = "[NAME=]ADDR[:PORT]")]
    pub host: Address,

    #[command(flatten)]
    pub access: Access,
}

#[derive(clap::Args)]
pub struct Access {
    #[command(flatten)]
    pub keys: AdminArgs,

    /// How long a host has for each answer
    #[arg(long, default_value = "3min", value_parser = hk_settings::units::parse_duration)]
    pub timeout: Duration,
}

/// A connection to a host, and its log as read over that.
pub struct Session {
    pub admin: Admin,
    pub remote: Remote,
    pub log: Log,
}

impl HostArgs {
    pub fn connect(&self) -> Result<Session> {
        let admin = self.access.keys.open()?;
        let remote = Remote::connect(&self.host, &admin, self.access.timeout)?;
        let log = Log::open(Box::new(remote.clone()), admin.clone().into())?;
        Ok(Session { admin, remote, log })
    }
}
