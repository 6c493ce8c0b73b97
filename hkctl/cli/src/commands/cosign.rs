//! `hkctl cosign`

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use hk_evidence::{Admin, Bundle, Fault, Log, files};
use hk_fleet::{Round, Witnesses};

use crate::exit::{self, Outcome};
use crate::source::SourceArgs;

const EXAMPLES: &str = "\
Examples:
  hkctl cosign --witnesses policy --archive logs/web --admin admin
  hkctl cosign --witnesses policy --host web --admin admin --out web.cosigned
  hkctl cosign --witnesses policy --archive logs/web --admin admin \\
      --for-bundle case-7.hkb --out case-7.cosigned";

/// Has witnesses cosign a log's newest checkpoint
///
/// Each checks that the log extends what it saw before. An archive keeps the result.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The witnesses and their quorum, as a C2SP policy
    #[arg(long, value_name = "FILE")]
    witnesses: PathBuf,

    /// Write the cosigned checkpoint here, for `verify --cosigned`
    #[arg(long, value_name = "FILE", required_unless_present = "archive")]
    out: Option<PathBuf>,

    /// Add to that file the proof that this bundle is a part of the log
    #[arg(long, value_name = "FILE", requires = "out")]
    for_bundle: Option<PathBuf>,

    #[command(flatten)]
    source: SourceArgs,
}

pub fn run(args: Args) -> Result<Outcome> {
    let witnesses = Witnesses::read(&args.witnesses)?;
    ensure!(
        args.source.bundle.is_none(),
        "name the bundle with --for-bundle, and its whole log as the source"
    );
    let admin = args.source.admin()?.context("witnesses know your key: give --admin DIR")?;
    args.source
        .for_each_host_or_one(args.out.is_some(), |host| cosign(&args, &witnesses, &admin, host))
}

fn cosign(
    args: &Args,
    witnesses: &Witnesses,
    admin: &Admin,
    source: &SourceArgs,
) -> Result<Outcome> {
    let mut log = source.open()?;
    let bundled =
        args.for_bundle.as_deref().map(|path| bundle_size(path, &log, admin)).transpose()?;

    let Round { cosigned, by, errors } = witnesses.cosign(&mut log, admin)?;
    errors.iter().for_each(|error| exit::warn(source.label(), format_args!("{error:#}")));
    let is_disputed = errors.iter().any(|error| error.is::<Fault>());
    ensure!(cosigned.is_some() || is_disputed, "too few witnesses cosigned for a quorum");
    if let Some(mut cosigned) = cosigned {
        cosigned.proof = bundled.map(|old| log.prove(old, &cosigned.checkpoint)).transpose()?;
        if let Some(path) = &args.out {
            files::write_output(path, cosigned.to_string().as_bytes())?;
        }
        let (size, name) = (cosigned.checkpoint.mark.size, log.host_name());
        eprintln!("{size} segments of {name} are cosigned by {}.", by.join(", "));
    }
    Ok(if is_disputed { Outcome::Unverified } else { Outcome::Success })
}

/// The number of segments up to a bundle's end.
fn bundle_size(bundle: &Path, log: &Log, admin: &Admin) -> Result<u64> {
    let mut part = Log::open(Box::new(Bundle::open(bundle)?), admin.clone().into())?;
    ensure!(part.host_id() == log.host_id(), "{} is another host's", bundle.display());
    Ok(part.newest_checkpoint()?.0.checkpoint.mark.size)
}
