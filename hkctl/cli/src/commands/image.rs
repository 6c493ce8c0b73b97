//! `hkctl image`

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use hk_abi::controller::Controller;
use hk_abi::image::MAX_FILE_BYTES;
use hk_evidence::{Admin, files};
use hk_settings::{Driver, Settings};
use hk_setup::image::{Parts, fit};
use hk_setup::secure_boot;

use crate::exit::Outcome;

const MAX_FILE_MIB: u64 = MAX_FILE_BYTES as u64 >> 20;

/// The settings that have no default that is right for a real host.
const NEEDED_TO_SIGN: [(&str, &str); 3] = [
    (
        "store.when_full",
        "\"block\" lets root stall the host by filling the log disk, and \"drop-new\" lets root \
         blind it",
    ),
    ("disk.controller", "`hkctl doctor` lists the board's controllers"),
    (
        "boot.host_id",
        "`hkctl provision` printed the id of the host's log disk, and --admin finds it",
    ),
];

/// Makes a host's boot image, with its settings locked in, and signs it.
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("signer").required(true))]
#[command(after_help = "\
Examples:
  hkctl image --config web1.toml --key boot.key --out hitchhiker.fit
  hkctl image --config web1.toml --admin admin --secure-boot keys --out hitchhiker.efi
  hkctl image --unsigned --out hitchhiker.img")]
pub struct Args {
    /// The host's settings, as TOML
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Signs a FIT with this 3072-bit RSA key, whose public half is in the host's U-Boot
    #[arg(long, value_name = "FILE", group = "signer")]
    key: Option<PathBuf>,
    /// Signs an EFI program with the keys that `hkctl secure-boot keys` made in this folder
    #[arg(long, value_name = "DIR", group = "signer")]
    secure_boot: Option<PathBuf>,
    /// Writes a plain arm64 Image, which is an EFI program too, for trying the product under a
    /// loader that is not locked
    #[arg(long, group = "signer")]
    unsigned: bool,
    /// Where in the board's RAM U-Boot puts the monitor: 16 MiB at a multiple of 2 MiB
    #[arg(long, value_name = "HEX", default_value = "0x40200000", value_parser = parse_address)]
    load_address: u64,
    /// Stands for the setting `disk.driver`: nvme, ahci, sdhci, sdhci-pio, usdhc or rockchip
    #[arg(long, value_name = "NAME", value_parser = parse_driver)]
    driver: Option<Driver>,
    /// Stands for the setting `disk.controller`
    #[arg(long, value_name = "ADDRESS", value_parser = hk_settings::parse_controller)]
    controller: Option<Controller>,
    /// Takes the setting `boot.host_id` from this folder of `hkctl provision`'s
    #[arg(long, value_name = "DIR")]
    admin: Option<PathBuf>,
    /// With --admin: the host, if the folder knows several
    #[arg(long, requires = "admin")]
    name: Option<String>,
    /// A template of your own for the log disk's controller, and not the driver's
    #[arg(long, value_name = "FILE")]
    template: Option<PathBuf>,
    /// The folder with the release's monitor.bin, daemon.bin and portable-daemon.bin [default:
    /// that of the package, or else of hkctl itself]
    #[arg(long, value_name = "DIR")]
    parts: Option<PathBuf>,
    /// Another monitor than the release's
    #[arg(long, value_name = "FILE")]
    monitor: Option<PathBuf>,
    /// Another daemon than the release's two builds
    #[arg(long, value_name = "FILE")]
    daemon: Option<PathBuf>,
    /// The daemon for CPUs without the AES and SHA-2 instructions
    #[arg(long, value_name = "FILE", requires = "daemon")]
    portable_daemon: Option<PathBuf>,
    /// Where to write the image
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
}

pub fn run(args: Args) -> Result<Outcome> {
    let (mut settings, mut named) =
        args.config.as_deref().map(Settings::load_with_keys).transpose()?.unwrap_or_default();
    settings.disk.driver = args.driver.unwrap_or(settings.disk.driver);
    if let Some(controller) = args.controller {
        settings.disk.controller = controller;
        named.push("disk.controller".into());
    }
    if let Some(folder) = &args.admin {
        settings.boot.host_id = Some(Admin::open(folder)?.find_host(args.name.as_deref())?.id());
        named.push("boot.host_id".into());
    }
    if !args.unsigned {
        let missing =
            NEEDED_TO_SIGN.iter().filter(|(key, _)| !named.iter().any(|name| name == key));
        let missing: Vec<_> =
            missing.map(|(key, why)| format!("must name `{key}`: {why}")).collect();
        ensure!(missing.is_empty(), "a signed image's settings {}", missing.join(".\nThey "));
        if settings.boot.host_id.is_none() {
            eprintln!(
                "hkctl: with `boot.host_id = \"any\"`, this image writes to any host's log disk"
            );
        }
    }
    ensure!(
        args.secure_boot.is_none() || named.iter().any(|name| name.starts_with("server.")),
        "a server's settings need a [server] table: `hkctl doctor` prints it on the server"
    );
    let template = match &args.template {
        Some(path) => {
            let compile = || anyhow::Ok(hk_drivers::compile(&hk_settings::text::read(path)?)?);
            compile().with_context(|| format!("cannot use the template {}", path.display()))?
        }
        None => hk_drivers::template(settings.disk.driver.name())?,
    };
    let released = |name| released_part(args.parts.as_deref(), name);
    let monitor = args.monitor.map_or_else(|| released("monitor.bin"), Ok)?;
    let (daemon, portable_daemon) = match args.daemon {
        Some(daemon) => (daemon, args.portable_daemon),
        None => (released("daemon.bin")?, Some(released("portable-daemon.bin")?)),
    };
    let parts = Parts {
        monitor: &read(&monitor)?,
        daemon: &read(&daemon)?,
        portable_daemon: &portable_daemon.as_deref().map(read).transpose()?.unwrap_or_default(),
        template: &template,
        settings: &settings,
        owner_keys: &args.secure_boot.as_deref().map(owner_keys).transpose()?.unwrap_or_default(),
    };
    let mut image = parts.assemble()?;
    if let Some(key) = &args.key {
        image = fit::sign(&image, key, args.load_address)?;
    }
    if let Some(keys) = &args.secure_boot {
        image = secure_boot::sign(&image, &secure_boot::Signer::load(keys)?)?;
    }
    files::write_output(&args.out, &image)?;
    Ok(Outcome::Success)
}

/// What the firmware is to trust. The loader reports anything else that it finds there.
fn owner_keys(folder: &Path) -> Result<Vec<u8>> {
    let lists = ["PK.esl", "KEK.esl", "db.esl"].map(|name| read(&folder.join(name)));
    Ok(lists.into_iter().collect::<Result<Vec<_>>>()?.concat())
}

fn released_part(folder: Option<&Path>, name: &str) -> Result<PathBuf> {
    if let Some(folder) = folder {
        return Ok(folder.join(name));
    }
    let program = env::current_exe()?;
    let places = ["../share/hitchhiker", "."].map(|place| program.with_file_name(place).join(name));
    places.into_iter().find(|path| path.exists()).with_context(|| {
        format!("this hkctl came without {name}: name the release's folder with --parts")
    })
}

fn read(path: &Path) -> Result<Vec<u8>> {
    files::read_up_to(path, MAX_FILE_MIB)
}

fn parse_address(text: &str) -> Result<u64> {
    Ok(u64::from_str_radix(text.trim_start_matches("0x"), 16)?)
}

fn parse_driver(name: &str) -> Result<Driver> {
    Driver::from_name(name)
        .context("the drivers are nvme, ahci, sdhci, sdhci-pio, usdhc and rockchip")
}
