//! `hkctl policy`

use std::path::PathBuf;

use anyhow::{Result, ensure};
use hk_detect::attest::{Learner, Policy, Tracing};
use hk_store::order::Action;

use crate::exit::Outcome;
use crate::input::{Input, Order};
use crate::live::HostArgs;

const EXAMPLES: &str = "\
Examples:
  hkctl policy learn --disk log.img --admin admin --program /usr/sbin/nginx --out web.toml
  hkctl policy learn --root /mnt/golden --from web.toml --out web.toml
  hkctl policy install --host web --admin admin --policy web.toml
  hkctl policy trace 4711 --host web --admin admin
  hkctl policy trace 4711 --granularity branches --library libssl --host web --admin admin";

/// Learns what is normal on a host, and has the host trace what is not
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    Learn(Box<Learn>),
    /// Signs a policy and gives it to a host, which then traces each process that departs from it
    Install {
        /// The policy, as `policy learn` writes it
        #[arg(long, value_name = "FILE")]
        policy: PathBuf,

        #[command(flatten)]
        host: HostArgs,
    },
    /// Has a host trace a process's control flow into its log
    Trace {
        /// The process's id, as the host numbers it
        pid: u32,

        /// End after so long
        #[arg(long, default_value_t = Tracing::default().seconds)]
        seconds: u32,

        /// End after so many edges
        #[arg(long, default_value_t = Tracing::default().edges)]
        edges: u32,

        /// What to record: calls (and returns), indirect (jumps too) or branches (all of them)
        #[arg(long, default_value = "calls")]
        granularity: String,

        /// Also trace the libraries whose names start so, or all with '*'. Repeatable
        #[arg(long, value_name = "NAME")]
        library: Vec<String>,

        /// Leave out its children, and the programs that it executes
        #[arg(long)]
        no_children: bool,

        #[command(flatten)]
        host: HostArgs,
    },
}

/// Makes a policy from a recorded good run, a root file system, or both
#[derive(clap::Args)]
struct Learn {
    /// Where to write the policy
    #[arg(long, value_name = "FILE")]
    out: PathBuf,

    /// Add to this policy
    #[arg(long, value_name = "FILE")]
    from: Option<PathBuf>,

    /// Learn this program's calls and children too. Repeatable
    #[arg(long, value_name = "PATH")]
    program: Vec<String>,

    /// List all the code in this root file system
    #[arg(long, value_name = "DIR", required_unless_present = "source")]
    root: Option<PathBuf>,

    #[command(flatten)]
    input: Input,
}

pub fn run(args: Args) -> Result<Outcome> {
    match args.command {
        Command::Learn(args) => return learn(*args),
        Command::Install { policy, host } => {
            let policy = Policy::load(&policy)?;
            let order = Action::Direct(policy.watch_order()?);
            host.connect()?.log.give(order)?;
            eprintln!("The host has the policy, and watches {} programs.", policy.programs.len());
        }
        Command::Trace { pid, seconds, edges, granularity, library, no_children, host } => {
            let tracing = Tracing {
                seconds,
                edges,
                finest: Some(granularity.clone()),
                granularity: Some(granularity),
                calm_seconds: None,
                children: Some(!no_children),
                libraries: library,
            };
            let order = Action::Direct(hk_detect::attest::trace_order(pid, &tracing)?);
            host.connect()?.log.give(order)?;
            eprintln!("The host has the order. `hkctl log --kind attest` shows what comes of it.");
        }
    }
    Ok(Outcome::Success)
}

fn learn(Learn { out, from, program, root, input }: Learn) -> Result<Outcome> {
    let replaces_another = out.exists() && from.as_ref() != Some(&out);
    ensure!(!replaces_another, "{} exists: add to it with --from, or remove it", out.display());
    let mut learner =
        Learner::new(from.as_deref().map(Policy::load).transpose()?.unwrap_or_default(), &program);
    if input.source.is_given() {
        let outcome = input.for_each(Order::HostByHost, |event| {
            learner.observe(&event);
            Ok(())
        })?;
        if outcome != Outcome::Success {
            eprintln!("hkctl: nothing is learnt from a log that fails verification");
            return Ok(outcome);
        }
    }
    root.iter().try_for_each(|root| learner.scan(root))?;
    let policy = learner.finish()?;
    policy.save(&out)?;
    eprintln!(
        "Wrote {}: {} files of code, {} programs watched.",
        out.display(),
        policy.code.len(),
        policy.programs.len()
    );
    Ok(Outcome::Success)
}
