//! One emulated host: what it is like, and its state from boot to boot.

use std::fs;
use std::ops::Range;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::Result;

use crate::board::TreeEdit;
use crate::command::Run;
use crate::debian::Flavour;
use crate::invitation::Invitation;
use crate::{Board, Part, tools};

/// The default of the setting `admin.listen`.
const DAEMON_PORT: u16 = 4242;

/// The second bank of RAM, on a machine with [`Machine::high_addresses`].
pub const HIGH_MEMORY: Range<u64> = 1023 << 30..1024 << 30;

/// How much of the product is there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// All of it.
    Protected,
    /// The monitor and the daemon, under a Linux that never loads the module.
    MonitorOnly,
    /// The module and the collector with no monitor: records are made and then dropped.
    Unprotected,
    /// The module and the collector with an external recorder. On [`Board::Vm`], `Protected` is this.
    External,
    /// None of it.
    Native,
}

impl Mode {
    pub fn has_monitor(self) -> bool {
        matches!(self, Self::Protected | Self::MonitorOnly)
    }
}

/// What starts the boot image.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loader {
    /// U-Boot starts the image, which QEMU has put in RAM along with Linux.
    UBoot,
    /// The firmware is left to find everything, on a disk among the `qemu_arguments`.
    FromDisk,
    /// QEMU enters the image itself.
    Direct,
}

/// The kinds of controller that the log disk can have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum LogDevice {
    Nvme,
    Ahci,
    Sdhci,
}

impl LogDevice {
    /// Its name in the setting `disk.driver`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Nvme => "nvme",
            Self::Ahci => "ahci",
            Self::Sdhci => "sdhci",
        }
    }
}

/// An emulated host. Change its fields, and then [boot](Self::boot) it.
#[derive(Clone, Debug)]
pub struct Machine {
    /// The folder that holds `log.img`, `admin/`, and the last boot's `console.log`.
    pub state: PathBuf,
    /// The host's name in its log.
    pub name: String,
    pub board: Board,
    pub kernel: Flavour,
    pub mode: Mode,
    pub loader: Loader,
    /// What the flash holds. The default is Debian's U-Boot, which is not locked.
    pub firmware: PathBuf,
    /// A TOML file of settings.
    pub settings: Option<PathBuf>,
    /// Boots this image, and not one made from the parts and the settings.
    pub image: Option<PathBuf>,
    pub monitor: Part,
    pub cpus: u32,
    pub cpu_model: String,
    pub memory_mib: u32,
    /// Adds [`HIGH_MEMORY`], and moves the ECAM and the 64-bit PCI windows above it.
    pub high_addresses: bool,
    /// Changes to the device tree, made after the board's own.
    pub tree_edits: Vec<TreeEdit>,
    pub gic_version: u8,
    pub smmu: bool,
    /// Whether time is counted in instructions: one guest nanosecond for each, on one CPU.
    pub icount: bool,
    /// The log disk's controller, if there is one.
    pub log_device: Option<LogDevice>,
    /// The size of a new `log.img`, such as `64M`.
    pub log_size: String,
    /// More options of the log's `-drive`, such as `throttling.iops-total=20`.
    pub log_options: Vec<String>,
    /// A configuration file of QEMU's `blkdebug`, which makes the log disk fail.
    pub log_faults: Option<PathBuf>,
    /// A loopback port that leads to the daemon. With 0, the kernel chooses a free one.
    pub admin_port: Option<u16>,
    /// The guest's port to which that leads, which is the daemon's unless this is changed.
    pub forwarded_port: u16,
    /// The loopback port that a guest reaches with the setting `admin.dial = "10.0.2.100"`.
    pub dial_port: Option<u16>,
    /// The external recorder that the guest enrols with. Without one, each power-on starts its own.
    pub recorder: Option<Invitation>,
    /// Files for `/opt/in/`.
    pub copies: Vec<PathBuf>,
    /// Debian packages beyond the usual ones. They are unpacked; their scripts do not run.
    pub packages: Vec<String>,
    pub kernel_arguments: Vec<String>,
    /// Slots 6 to 15 of `bus=pcie.0` are free for more devices.
    pub qemu_arguments: Vec<String>,
    /// Whether a reset starts the machine again. Otherwise it ends QEMU, as a power-off does.
    pub restarts: bool,
    /// Whether the console is copied to standard error.
    pub show_console: bool,
    /// After this long QEMU is killed.
    pub time_limit: Option<Duration>,
}

impl Machine {
    /// The default machine, with the kernel that the environment [chooses](Flavour::chosen).
    pub fn new(state: impl Into<PathBuf>) -> Self {
        let kernel = Flavour::chosen();
        Self {
            state: state.into(),
            name: "guest".into(),
            board: Board::Virt,
            kernel,
            mode: Mode::Protected,
            loader: Loader::Direct,
            firmware: tools::U_BOOT.into(),
            settings: None,
            image: None,
            monitor: Part::Monitor,
            cpus: 2,
            cpu_model: kernel.cpu_model().into(),
            memory_mib: 1024,
            high_addresses: false,
            tree_edits: Vec::new(),
            gic_version: 3,
            smmu: true,
            icount: false,
            log_device: Some(LogDevice::Nvme),
            log_size: "1G".into(),
            log_options: Vec::new(),
            log_faults: None,
            admin_port: None,
            forwarded_port: DAEMON_PORT,
            dial_port: None,
            recorder: None,
            copies: Vec::new(),
            packages: Vec::new(),
            kernel_arguments: Vec::new(),
            qemu_arguments: Vec::new(),
            restarts: false,
            show_console: false,
            time_limit: None,
        }
    }

    /// The log disk's image.
    pub fn log(&self) -> PathBuf {
        self.state.join("log.img")
    }

    /// The admin folder.
    pub fn admin(&self) -> PathBuf {
        self.state.join("admin")
    }

    /// Makes the keys and the log disk, unless the disk is there already.
    pub fn provision(&self) -> Result<()> {
        if self.log().exists() {
            return Ok(());
        }
        fs::create_dir_all(&self.state)?;
        let mut provision = hkctl()?;
        provision.args(["provision", "--name", &self.name, "--size", &self.log_size]);
        provision.arg("--disk").arg(self.log()).arg("--admin").arg(self.admin());
        // Half a disk would pass for a whole one next time.
        provision.read().map(drop).inspect_err(|_| drop(fs::remove_file(self.log())))
    }
}

/// A command for the checkout's own `hkctl`, which is built if need be.
pub fn hkctl() -> Result<Command> {
    Ok(Command::new(Part::Hkctl.get()?))
}
