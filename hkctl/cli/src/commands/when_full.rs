//! `hkctl when-full`

use anyhow::Result;
use hk_abi::locked::WhenFull;
use hk_store::order::Action;

use crate::exit::Outcome;
use crate::live::HostArgs;

/// Switches what a host does when its log disk is full. The switch is logged, and outlasts reboots
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  hkctl when-full drop-new --host web --admin admin")]
pub struct Args {
    #[arg(value_enum)]
    policy: Policy,

    #[command(flatten)]
    host: HostArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Policy {
    /// Hold programs until there is room. Root can then stall the host
    Block,
    /// Count new records as lost. Root can then blind the host
    DropNew,
}

pub fn run(args: Args) -> Result<Outcome> {
    let policy = match args.policy {
        Policy::Block => WhenFull::Block,
        Policy::DropNew => WhenFull::DropNew,
    };
    let mut log = args.host.connect()?.log;
    log.give(Action::WhenFull(policy))?;
    eprintln!("{} now has when_full = \"{}\".", log.host_name(), policy.name());
    Ok(Outcome::Success)
}
