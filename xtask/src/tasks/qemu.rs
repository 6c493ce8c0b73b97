//! `cargo xtask qemu`

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use xtask::debian::Flavour;
use xtask::{Board, Loader, LogDevice, LogPlace, Machine, Mode, files, target};

use crate::demo;

/// The exit status when the guest ends before its script does.
const GUEST_ENDED: u8 = 125;

#[derive(clap::Args)]
pub struct Args {
    /// Plays a break-in and a cover-up, and prints the evidence that survived
    #[arg(long, conflicts_with_all = ["run", "mode"])]
    demo: bool,
    /// The machine to emulate
    #[arg(long, value_name = "NAME", default_value = "virt")]
    board: BoardName,
    /// One of Debian's kernels: bookworm, trixie, backports, 16k or rt
    #[arg(long, value_name = "NAME", default_value_t = Flavour::chosen())]
    kernel: Flavour,
    /// Holds `log.img` and `admin/`; made on first use [default: target/state]
    #[arg(long, value_name = "DIR")]
    state: Option<PathBuf>,
    /// Runs this shell script as root once recording has begun, then powers off
    #[arg(long, value_name = "FILE")]
    run: Option<PathBuf>,
    /// Puts this file in the guest's /opt/in/
    #[arg(long, value_name = "PATH")]
    copy: Vec<PathBuf>,
    /// Unpacks this Debian package into the guest
    #[arg(long, value_name = "NAME")]
    package: Vec<String>,
    /// Settings, as TOML
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[arg(long, value_name = "N", default_value_t = 2)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=512))]
    cpus: u32,
    /// One of QEMU's CPU models [default: cortex-a72, or neoverse-n1 for the 16k kernel]
    #[arg(long, value_name = "MODEL")]
    cpu: Option<String>,
    #[arg(long, value_name = "MIB", default_value_t = 1024)]
    #[arg(value_parser = clap::value_parser!(u32).range(512..))]
    memory: u32,
    /// The size of a new `log.img`
    #[arg(long, value_name = "SIZE", default_value = "1G")]
    log_size: String,
    /// The log disk's controller
    #[arg(long, value_name = "KIND", default_value = "nvme")]
    log_device: LogDevice,
    /// Forwards this loopback port to the daemon
    #[arg(long, value_name = "N")]
    admin_port: Option<u16>,
    #[arg(long, value_name = "HOW", default_value = "uboot")]
    boot: Boot,
    /// One guest nanosecond for each instruction; implies one CPU
    #[arg(long)]
    icount: bool,
    /// The same guest with no monitor, module or collector
    #[arg(long, group = "mode")]
    native: bool,
    /// The module and the collector with no monitor, so that nothing is kept
    #[arg(long, group = "mode")]
    unprotected: bool,
    /// The monitor, under a Linux that does not load the module
    #[arg(long, group = "mode")]
    monitor_only: bool,
    /// Adds this to the kernel's command line
    #[arg(long, value_name = "TEXT")]
    append: Vec<String>,
    /// More arguments for QEMU
    #[arg(last = true)]
    qemu: Vec<String>,
}

#[derive(Clone, Copy, ValueEnum)]
enum BoardName {
    /// QEMU's `virt`, with every device on one root bus
    Virt,
    /// The same with two PCI hosts, and with the log disk, an NVMe disk and an igb behind root ports
    VirtPcie,
    /// `virt` under edk2, with ACPI and Secure Boot, and with the log disk behind a root port
    VirtUefi,
    /// The `sbsa-ref` server, under TF-A and U-Boot's UEFI, with the log disk behind a root port
    Sbsa,
    /// `virt` with the Realm extension: granule protection under TF-A, which leaves KVM to Linux
    Rme,
    /// A cloud VM with no EL2 and no log disk. An external recorder on this machine writes `log.img`
    Vm,
    /// The Raspberry Pi 4 B. It and the next two have their own CPUs, and the log on an SD card
    Raspi4b,
    /// NXP's i.MX 8M Plus EVK, with a DesignWare PCI host
    Imx8mp,
    /// AMD's Versal
    Versal,
}

#[derive(Clone, Copy, ValueEnum)]
enum Boot {
    Uboot,
    Direct,
}

impl Args {
    fn machine(self) -> Machine {
        Machine {
            board: match self.board {
                BoardName::Virt => Board::Virt,
                BoardName::VirtUefi => Board::VirtUefi,
                BoardName::Sbsa => Board::Sbsa,
                BoardName::VirtPcie => Board::VirtPcie(LogPlace::RootPort),
                BoardName::Rme => Board::Rme,
                BoardName::Vm => Board::Vm,
                BoardName::Raspi4b => Board::Raspi4b,
                BoardName::Imx8mp => Board::Imx8mp,
                BoardName::Versal => Board::Versal,
            },
            mode: match self {
                Self { native: true, .. } => Mode::Native,
                Self { unprotected: true, .. } => Mode::Unprotected,
                Self { monitor_only: true, .. } => Mode::MonitorOnly,
                _ => Mode::Protected,
            },
            loader: match self.boot {
                Boot::Uboot => Loader::UBoot,
                Boot::Direct => Loader::Direct,
            },
            log_device: Some(self.log_device),
            settings: self.config,
            cpus: self.cpus,
            kernel: self.kernel,
            cpu_model: self.cpu.unwrap_or_else(|| self.kernel.cpu_model().into()),
            memory_mib: self.memory,
            icount: self.icount,
            log_size: self.log_size,
            admin_port: self.admin_port,
            copies: self.copy,
            packages: self.package,
            kernel_arguments: self.append,
            qemu_arguments: self.qemu,
            show_console: true,
            ..Machine::new(self.state.unwrap_or_else(|| target().join("state")))
        }
    }
}

pub fn run(mut args: Args) -> Result<ExitCode> {
    // The files are checked now, and not after minutes of building.
    let script = args.run.as_deref().map(files::read).transpose()?;
    for file in args.copy.iter().chain(&args.config) {
        ensure!(file.is_file(), "{} is not a file", file.display());
    }
    if args.demo {
        // The story is one boot, so the demo's own state starts anew.
        if args.state.is_none() {
            args.state = Some(files::empty_folder(target().join("demo"))?);
        }
        demo::run(&Machine { show_console: false, ..args.machine() })?;
        return Ok(ExitCode::SUCCESS);
    }
    let machine = args.machine();
    let Some(script) = script else {
        Machine { restarts: true, ..machine }.interact()?;
        return Ok(ExitCode::SUCCESS);
    };

    let guest = machine.start()?;
    if let Err(error) = guest.wait_until_ready() {
        eprintln!("xtask: {error:#}");
        return Ok(GUEST_ENDED.into());
    }
    let Some(status) = guest.spawn(script).relay(&mut io::stdout(), &mut io::stderr()) else {
        eprintln!("xtask: {} before the script ended", guest.wait_for_end());
        return Ok(GUEST_ENDED.into());
    };
    guest.power_off()?;
    Ok(status.into())
}
