//! One emulated host: what it is like, and its state from boot to boot.

use std::collections::BTreeMap;
use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::board::TreeEdit;
use crate::command::{Run, progress};
use crate::debian::Flavour;
use crate::recorder::{Invitation, Recorder};
use crate::{Board, Guest, Part, files, qemu, tools, uefi};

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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loader {
    /// U-Boot starts the image, which QEMU has put in RAM along with Linux.
    UBoot,
    /// The firmware is left to find everything, on a disk among the `qemu_arguments`.
    FromDisk,
    /// QEMU enters the image itself.
    Direct,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogDevice {
    Nvme,
    Ahci,
    Sdhci,
}

impl LogDevice {
    /// As the setting `disk.driver` has it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Nvme => "nvme",
            Self::Ahci => "ahci",
            Self::Sdhci => "sdhci",
        }
    }
}

#[derive(Clone, Debug)]
pub struct Machine {
    /// Holds `log.img`, `admin/`, and the last boot's `console.log`.
    pub state: PathBuf,
    /// The host's name in its log.
    pub name: String,
    pub board: Board,
    pub kernel: Flavour,
    pub mode: Mode,
    pub loader: Loader,
    /// What the flash holds. The default is Debian's U-Boot, which is not locked.
    pub firmware: PathBuf,
    /// A TOML file.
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
    /// One guest nanosecond for each instruction, on one CPU.
    pub icount: bool,
    /// The log disk's controller, if there is one.
    pub log_device: Option<LogDevice>,
    /// For a new `log.img`, such as `64M`.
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
    /// With the kernel that the environment [chooses](Flavour::chosen).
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
            forwarded_port: qemu::DAEMON_PORT,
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

    pub fn log(&self) -> PathBuf {
        self.state.join("log.img")
    }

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

    /// `hkctl image`, with this machine's parts and settings and with no output named yet.
    pub fn image_command(&self) -> Result<Command> {
        let mut image = hkctl()?;
        let monitor = if self.board == Board::Rme { Part::RealmMonitor } else { self.monitor };
        image.arg("image").arg("--monitor").arg(monitor.get()?);
        image.arg("--daemon").arg(Part::Daemon.get()?);
        if let Some(settings) = self.whole_settings()? {
            image.arg("--config").arg(settings);
        }
        if let Some(device) = self.log_device.filter(|&device| device != LogDevice::Nvme) {
            image.args(["--driver", device.name()]);
        }
        if let Some(address) = self.board.model().log_controller()
            && !self.settings_name_the_controller()?
        {
            image.args(["--controller", address]);
        }
        Ok(image)
    }

    /// `None` if they do not parse, in which case `hkctl` says what is wrong with them.
    fn parsed_settings(&self) -> Result<Option<toml::Table>> {
        let text = self.settings.as_deref().map(files::read).transpose()?;
        Ok(toml::from_slice(&text.unwrap_or_default()).ok())
    }

    fn settings_name_the_controller(&self) -> Result<bool> {
        let settings = self.parsed_settings()?.unwrap_or_default();
        Ok(settings.get("disk").is_some_and(|disk| disk.get("controller").is_some()))
    }

    /// The settings' file. It has the board's settings too, wherever it has none itself.
    fn whole_settings(&self) -> Result<Option<PathBuf>> {
        let Some((mut settings, boards)) =
            self.parsed_settings()?.zip(self.board.model().settings())
        else {
            return Ok(self.settings.clone());
        };
        for (name, mut keys) in toml::from_str::<BTreeMap<String, toml::Table>>(boards)? {
            keys.extend(
                settings.get(&name).and_then(|own| own.as_table().cloned()).unwrap_or_default(),
            );
            settings.insert(name, keys.into());
        }
        let file = self.state.join("board.toml");
        files::replace(&file, settings.to_string().as_bytes(), 0o644)?;
        Ok(Some(file))
    }

    /// Writes the boot image that this machine's parts and settings make. A server's is signed.
    pub fn write_image(&self, out: &Path) -> Result<()> {
        let mut image = self.image_command()?;
        if self.board.is_uefi() {
            image.arg("--secure-boot").arg(uefi::keys()?);
        } else {
            image.arg("--unsigned");
        }
        image.arg("--out").arg(out).read().map(drop)
    }

    /// Powers on, and returns at once. [`Guest::wait_until_ready`] waits for Linux.
    pub fn start(&self) -> Result<Guest> {
        let (machine, recorder) = self.with_recorder()?;
        let (qemu, files) = machine.prepare(false)?;
        Ok(Guest::start(self, qemu, files)?.with_recorder(recorder))
    }

    /// Powers on, and returns when recording has begun and the guest takes scripts.
    pub fn boot(&self) -> Result<Guest> {
        let guest = self.start()?;
        guest.wait_until_ready()?;
        Ok(guest)
    }

    /// Gives the terminal to a root shell in the guest, until that ends.
    pub fn interact(&self) -> Result<()> {
        let (machine, _recorder) = self.with_recorder()?;
        let (mut qemu, _files) = machine.prepare(true)?;
        progress("Booting. `exit` powers off; Ctrl-A X cuts the power.");
        let status = qemu.status().context("cannot start QEMU")?;
        ensure!(status.success(), "QEMU failed ({status})");
        Ok(())
    }

    /// The machine as it is to boot, and the recorder that was started for it if it needs one.
    fn with_recorder(&self) -> Result<(Self, Option<Recorder>)> {
        let mut machine = self.clone();
        if self.board == Board::Vm {
            ensure!(self.mode != Mode::MonitorOnly, "this board has no EL2 for a monitor");
            machine.mode = if self.mode == Mode::Protected { Mode::External } else { self.mode };
        }
        if machine.mode != Mode::External || self.recorder.is_some() {
            return Ok((machine, None));
        }
        let (recorder, invitation) = Recorder::for_machine(self)?;
        Ok((Self { recorder: Some(invitation), ..machine }, Some(recorder)))
    }

    fn prepare(&self, interactive: bool) -> Result<(Command, tempfile::TempDir)> {
        tools::install(tools::TO_BOOT)?;
        let state = self.state.display();
        fs::create_dir_all(&self.state).with_context(|| format!("cannot make {state}"))?;
        let files = tempfile::Builder::new().prefix("boot-").tempdir_in(&self.state)?;
        Ok((qemu::command(self, files.path(), interactive)?, files))
    }
}

pub fn hkctl() -> Result<Command> {
    Ok(Command::new(Part::Hkctl.get()?))
}
