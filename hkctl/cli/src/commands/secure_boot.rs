//! `hkctl secure-boot`

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use hk_evidence::files;
use hk_setup::secure_boot::{self, Digest, Signer};

use crate::exit::Outcome;

const MAX_FILE_MIB: u64 = 256;

/// Makes the owner's Secure Boot keys and the files that enrol them, and signs EFI programs
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  hkctl secure-boot keys owner
  hkctl secure-boot trust owner binary_bios_measurements
  hkctl secure-boot sign owner rescue.efi --out signed.efi
  hkctl secure-boot revoke owner old.efi")]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Makes PK, KEK and db in a new folder
    Keys {
        /// The folder to make
        #[arg(value_name = "DIR")]
        keys: PathBuf,
    },
    /// Adds the drivers in expansion cards' option ROMs to db
    Trust {
        /// The folder of the Secure Boot keys
        #[arg(value_name = "DIR")]
        keys: PathBuf,
        /// An option ROM, an EFI driver, or the server's TPM event log
        #[arg(value_name = "FILE", required = true)]
        files: Vec<PathBuf>,
    },
    /// Signs an EFI program. Root can then boot it in place of the monitor
    Sign {
        /// The folder of the Secure Boot keys
        #[arg(value_name = "DIR")]
        keys: PathBuf,
        /// The program to sign
        #[arg(value_name = "FILE")]
        program: PathBuf,
        /// Where to write the signed program
        #[arg(long, value_name = "FILE")]
        out: PathBuf,
    },
    /// Adds signed programs to dbx, so that firmware no longer boots them
    Revoke {
        /// The folder of the Secure Boot keys
        #[arg(value_name = "DIR")]
        keys: PathBuf,
        /// A signed program
        #[arg(value_name = "FILE", required = true)]
        programs: Vec<PathBuf>,
    },
}

pub fn run(args: Args) -> Result<Outcome> {
    match args.command {
        Command::Keys { keys } => {
            secure_boot::create_keys(&keys)?;
            eprintln!(
                "Wrote the keys to {}. Keep that folder off the server, which needs only db.auth, \
                 KEK.auth and PK.auth.",
                keys.display()
            );
        }
        Command::Trust { keys, files } => {
            let found = files.iter().map(|path| with_file(path, secure_boot::driver_digests));
            let count = secure_boot::trust(&keys, &found.collect::<Result<Vec<_>>>()?.concat())?;
            eprintln!("Drivers added to db: {count}. Enrol the new db.auth.");
        }
        Command::Sign { keys, program, out } => {
            let signer = Signer::load(&keys)?;
            let signed = with_file(&program, |bytes| secure_boot::sign(bytes, &signer))?;
            files::write_output(&out, &signed)?;
        }
        Command::Revoke { keys, programs } => {
            let found =
                programs.iter().map(|path| with_file(path, secure_boot::digest_once_signed));
            let count = secure_boot::revoke(&keys, &found.collect::<Result<Vec<Digest>>>()?)?;
            eprintln!("Programs added to dbx: {count}. Enrol the new dbx.auth.");
        }
    }
    Ok(Outcome::Success)
}

fn with_file<T>(path: &Path, work: impl Fn(&[u8]) -> Result<T>) -> Result<T> {
    work(&files::read_up_to(path, MAX_FILE_MIB)?)
        .with_context(|| format!("cannot use {}", path.display()))
}
