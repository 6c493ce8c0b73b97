//! `hkctl index`

use std::path::PathBuf;

use anyhow::Result;
use hk_event::index::{self, Indexed};
use hk_fleet::show;

use crate::exit::{self, Outcome};
use crate::progress::Progress;
use crate::source::{AdminArgs, SourceArgs};

const EXAMPLES: &str = "\
Examples:
  hkctl index --archive logs --admin admin
  hkctl index --archive logs --admin admin --identity alice.key --name web1";

/// Builds, updates or mends the search index that your key has of an archive
///
/// `fetch` and `forward` keep their own key's index up. It is never evidence, and can be deleted.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// An archive, or one host's folder of it
    #[arg(long, value_name = "DIR")]
    archive: PathBuf,

    /// Only this host, by its name or id
    #[arg(long, value_delimiter = ',')]
    name: Vec<String>,

    #[command(flatten)]
    keys: AdminArgs,
}

pub fn run(Args { archive, name, keys }: Args) -> Result<Outcome> {
    SourceArgs::of_archive(archive, name, keys).for_each_host(|host| {
        let (log, progress) = (host.open()?, Progress::new(host.task("indexing")));
        let name = log.host_name().to_owned();
        let Indexed { bytes, locked, faults } =
            index::mend(log, &mut |done, total| progress.show(done, total))?;
        drop(progress);
        eprintln!("Indexed {} of {name}.", show::size(bytes));
        if locked > 0 {
            exit::warn(host.label(), format_args!("this key cannot open {locked} segments"));
        }
        for fault in &faults {
            exit::warn(host.label(), format_args!("verification failed: {fault}"));
        }
        Ok(if faults.is_empty() { Outcome::Success } else { Outcome::Unverified })
    })
}
