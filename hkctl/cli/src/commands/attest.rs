//! `hkctl attest`

use std::path::PathBuf;

use anyhow::Result;
use hk_detect::attest::{Policy, Question};
use hk_wire::BadQuote;

use super::verdict::{self, Format};
use crate::exit::Outcome;
use crate::source::SourceArgs;

const EXAMPLES: &str = "\
Examples:
  hkctl attest --host web --admin admin --policy web.toml
  hkctl attest --archive archive/web --admin admin --policy web.toml --root golden --format json

Exit status: 0 if the host is trusted, 1 if it is not, and 2 if it could not be judged.";

/// Judges a host by a policy, and says why if it is not to be trusted
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// As `hkctl policy learn` makes it
    #[arg(long, value_name = "FILE")]
    policy: PathBuf,

    /// A known-good copy of the host's programs, at their own paths, to check traces against
    #[arg(long, value_name = "DIR")]
    root: Option<PathBuf>,

    /// Leave out earlier boots, as after a host was rebuilt
    #[arg(long, value_name = "N", default_value_t = 1)]
    from_boot: u64,

    /// Judge the whole log, neither from the last verdict nor for the next
    #[arg(long)]
    again: bool,

    #[arg(long, value_enum, default_value_t = Format::Text)]
    format: Format,

    #[command(flatten)]
    source: SourceArgs,
}

pub fn run(args: Args) -> Result<Outcome> {
    let policy = Policy::load(&args.policy)?;
    args.source.for_each_host(|source| judge(&args, &policy, source))
}

fn judge(args: &Args, policy: &Policy, source: &SourceArgs) -> Result<Outcome> {
    let &Args { from_boot, again, format, .. } = args;
    let claims = match source.remote()?.map(|mut remote| remote.attest()).transpose() {
        Err(error) if error.is::<BadQuote>() => {
            eprintln!("hkctl: NOT TRUSTED: {error:#}");
            return Ok(Outcome::Unverified);
        }
        claims => claims?,
    };
    let log = source.open()?;
    let admin = source.admin()?.filter(|_| !again);
    let folder = admin.map(|admin| admin.host_folder(&log.host_id()));
    let verdict = Question { policy, from_boot, root: args.root.clone(), folder }
        .answer(log, claims.as_ref())?;
    let text = match format {
        Format::Text => verdict.to_string(),
        Format::Json => serde_json::to_string(&verdict)? + "\n",
    };
    verdict::print(text)?;
    Ok(if verdict.trusted { Outcome::Success } else { Outcome::Unverified })
}
