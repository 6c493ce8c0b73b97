//! `hkctl fetch`

use std::path::PathBuf;

use anyhow::Result;
use hk_event::index;
use hk_evidence::{Custody, Disk, Log, Mending, Source};
use hk_fleet::remote::{Address, Remote};
use hk_fleet::show;

use crate::exit::Outcome;
use crate::live::Access;
use crate::progress::Progress;

const EXAMPLES: &str = "\
Examples:
  hkctl fetch --host web --admin admin --archive logs
  hkctl fetch --disk web.img --admin admin --archive logs
  hkctl fetch --mend-only --admin admin --archive logs/web";

/// Copies a host's verified segments into an archive, from where the last fetch stopped
///
/// It first mends whatever is damaged in the archive, as far as the source still holds it.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, group = clap::ArgGroup::new("origin").required(true))]
pub struct Args {
    /// A running host. With a name, no other host is accepted there
    #[arg(long, value_name = "[NAME=]ADDR[:PORT]", group = "origin")]
    host: Option<Address>,

    /// A log disk, or an image of one
    #[arg(long, value_name = "IMAGE_OR_DEVICE", group = "origin")]
    disk: Option<PathBuf>,

    /// Fetch nothing: only rebuild one host's small files from the rest of its folder
    #[arg(long, group = "origin")]
    mend_only: bool,

    #[command(flatten)]
    access: Access,

    /// Made if it is missing. One archive holds many hosts
    #[arg(long, value_name = "DIR")]
    archive: PathBuf,

    /// Leave the search index as it is, so that no record is decrypted
    #[arg(long)]
    no_index: bool,
}

pub fn run(args: Args) -> Result<Outcome> {
    let admin = args.access.keys.open()?;
    let source: Box<dyn Source> = match (&args.host, &args.disk) {
        (Some(host), _) => Box::new(Remote::connect(host, &admin, args.access.timeout)?),
        (_, Some(disk)) => Box::new(Disk::open(disk)?),
        (None, None) => {
            return Ok(report_mending(&Custody::of(&args.archive, &admin)?.mend(None)?));
        }
    };
    let mut log = Log::open(source, admin.clone().into())?;
    let custody = Custody::open(&args.archive, &log, &admin)?;
    let outcome = report_mending(&custody.mend(Some(&mut log))?);
    let progress = Progress::new("fetching");
    let bytes = custody.fetch(&mut log, |done, total| progress.show(done, total))?;
    drop(progress);
    eprintln!("Fetched {} from {}.", show::size(bytes), log.host_name());
    if !args.no_index {
        let progress = Progress::new("indexing");
        let indexed = index::update(custody.read()?, &mut |done, total| progress.show(done, total));
        drop(progress);
        // Searches are only slower for it.
        if let Err(error) = indexed {
            eprintln!("hkctl: the records are in the archive, but not in its index: {error:#}");
        }
    }
    Ok(outcome)
}

/// Says what was mended, and what could not be.
fn report_mending(Mending { mended, lost, is_overtaken }: &Mending) -> Outcome {
    mended.iter().for_each(|fault| eprintln!("Mended the archive: {fault}"));
    lost.iter().for_each(|fault| eprintln!("hkctl: the archive cannot be mended: {fault}"));
    if *is_overtaken {
        eprintln!("hkctl: the host has pruned entries that this archive never got: see `verify`");
    }
    if lost.is_empty() { Outcome::Success } else { Outcome::Unverified }
}
