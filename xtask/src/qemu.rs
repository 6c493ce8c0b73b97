//! QEMU's command line, and the files of one boot that it names.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::board::{Device, rme, sbsa, tree};
use crate::command::{Run, tool};
use crate::debian::Kernel;
use crate::{Board, Loader, LogDevice, Machine, contents, tools, uefi};

/// Where QEMU leaves the device tree for firmware, and where we put the rest.
const TREE_ADDRESS: u64 = 0x4000_0000;
pub const IMAGE_ADDRESS: u64 = 0x4020_0000;
pub const KERNEL_ADDRESS: u64 = 0x5000_0000;
pub const INITRAMFS_ADDRESS: u64 = 0x5400_0000;

/// With page-table isolation an emulated system call takes ten times as long, and the
/// self-tests of the kernel's ciphers add seconds to each boot.
pub const KERNEL_ARGUMENTS: &str = "console=ttyAMA0 quiet panic=-1 kpti=0 cryptomgr.notests";

/// Without these a virtio device would bypass the SMMU, and the monitor would withhold it.
pub(crate) const BEHIND_SMMU: &str = "iommu_platform=on,disable-legacy=on";

pub(crate) const SCRIPT_PORT: &str = "virtserialport,nr=1,chardev=scripts";

/// The default of the setting `admin.listen`.
pub(crate) const DAEMON_PORT: u16 = 4242;

/// A path as the value of one of QEMU's options.
pub fn quote(path: &Path) -> String {
    path.to_string_lossy().replace(',', ",,")
}

/// QEMU with no devices yet. It dies with the thread that starts it, so none is ever left behind.
pub fn bare() -> Command {
    let mut qemu = tool("setpriv");
    qemu.args(["--pdeathsig", "KILL", tools::QEMU, "-nodefaults", "-display", "none"]);
    qemu
}

/// Sends the console where [`crate::Guest`] reads it.
pub fn capture_console(qemu: &mut Command) {
    qemu.args(["-chardev", "file,id=console,path=/dev/stderr,append=on"]);
    qemu.args(["-serial", "chardev:console"]);
}

/// Loads Linux as data, and describes it in the device tree, where the monitor looks for it.
pub fn load_linux(qemu: &mut Command, kernel: &Path, initramfs: &Path, arguments: &str) {
    let (kernel, initramfs) = (quote(kernel), quote(initramfs));
    let arguments = arguments.replace(',', ",,");
    qemu.arg("-device");
    qemu.arg(format!("guest-loader,addr={KERNEL_ADDRESS:#x},kernel={kernel},bootargs={arguments}"));
    qemu.arg("-device").arg(format!("guest-loader,addr={INITRAMFS_ADDRESS:#x},initrd={initramfs}"));
}

pub(crate) fn command(machine: &Machine, files: &Path, interactive: bool) -> Result<Command> {
    let model = machine.board.model();
    if let Some(soc) = model.soc() {
        return soc.command(machine, files, interactive);
    }
    let kernel = machine.kernel.fetch()?;
    let mut qemu = bare();
    add_board(&mut qemu, machine);
    if machine.loader != Loader::FromDisk {
        add_software(&mut qemu, machine, &kernel, files)?;
    }
    if machine.board == Board::Sbsa {
        sbsa::add_firmware(&mut qemu, machine)?;
    } else if machine.board == Board::Rme {
        rme::add_firmware(&mut qemu, machine)?;
    } else if machine.board.is_uefi() {
        uefi::add_firmware(&mut qemu, machine)?;
    } else if machine.loader != Loader::Direct {
        qemu.arg("-bios").arg(&machine.firmware);
    }
    if machine.mode.has_monitor() {
        add_log_disk(&mut qemu, machine)?;
    }

    add_backends(&mut qemu, machine, &kernel, files, interactive)?;
    for (options, device) in [
        ("virtio-blk-pci,drive=root", Device::RootDisk),
        ("virtio-blk-pci,drive=payload", Device::PayloadDisk),
        ("virtio-net-pci,netdev=net,romfile=", Device::Network),
        ("virtio-serial-pci,max_ports=2", Device::ScriptPort),
    ] {
        qemu.arg("-device").arg(format!("{options},{},{BEHIND_SMMU}", model.socket(device)));
    }
    if interactive {
        qemu.args(["-serial", "mon:stdio"]);
    } else {
        capture_console(&mut qemu);
        qemu.args(["-device", SCRIPT_PORT]);
    }
    qemu.args(&machine.qemu_arguments);
    let edits = [model.tree_edits(machine), machine.tree_edits.clone()].concat();
    tree::edit(&mut qemu, &edits, &files.join("tree.dtb"))?;
    Ok(qemu)
}

/// The build machine's ends of the guest's disks, of its network and of its port for scripts.
pub(crate) fn add_backends(
    qemu: &mut Command,
    machine: &Machine,
    kernel: &Kernel,
    files: &Path,
    interactive: bool,
) -> Result<()> {
    let root = quote(&contents::root_disk(kernel, &machine.packages)?);
    let payload = files.join("payload.cpio");
    fs::write(&payload, contents::payload(machine, interactive)?)?;
    let forward = |port| format!(",hostfwd=tcp:127.0.0.1:{port}-:{}", machine.forwarded_port);
    let forward = match &machine.recorder {
        Some(recorder) => recorder.forwarding()?,
        None => machine.admin_port.map(forward).unwrap_or_default(),
    };
    let dial = machine.dial_port.map(|port| crate::recorder::way_out(4244, port)).transpose()?;
    let forward = forward + &dial.unwrap_or_default();
    qemu.arg("-drive").arg(format!("if=none,id=root,format=raw,snapshot=on,file={root}"));
    qemu.arg("-drive");
    qemu.arg(format!("if=none,id=payload,format=raw,readonly=on,file={}", quote(&payload)));
    qemu.arg("-netdev").arg(format!("user,id=net,restrict=on,ipv6=off{forward}"));
    if !interactive {
        qemu.args(["-chardev", "stdio,id=scripts,signal=off"]);
    }
    Ok(())
}

pub(crate) fn add_board(qemu: &mut Command, machine: &Machine) {
    let cpus = if machine.icount { 1 } else { machine.cpus };
    qemu.args(["-smp", &cpus.to_string()]);
    // Counted CPUs take turns on one thread. Given a thread each, so many would starve the CPU that
    // the others spin for, and Linux would see it as locked up.
    if machine.icount || cpus > 32 {
        // An idle guest that skipped ahead would time out before a real recorder could answer.
        let sleep = if machine.recorder.is_some() { "on" } else { "off" };
        qemu.args(["-icount", &format!("shift=0,sleep={sleep}")]);
    }
    // This comes later, because a board with its own number of CPUs has the last word.
    machine.board.model().assemble(qemu, machine);
    if !machine.restarts {
        qemu.arg("-no-reboot");
    }
}

fn add_software(
    qemu: &mut Command,
    machine: &Machine,
    kernel: &Kernel,
    files: &Path,
) -> Result<()> {
    let initramfs = files.join("initramfs.cpio");
    fs::write(&initramfs, contents::initramfs(machine, kernel)?)?;
    let mut arguments = vec![KERNEL_ARGUMENTS];
    arguments.extend(machine.kernel_arguments.iter().map(String::as_str));
    let arguments = arguments.join(" ");

    if !machine.mode.has_monitor() {
        if machine.board == Board::Sbsa {
            return sbsa::install_linux(machine, &kernel.image(), &initramfs, &arguments);
        }
        if machine.board == Board::Rme {
            return rme::load_linux(qemu, &kernel.image(), &initramfs, &arguments);
        }
        if machine.loader == Loader::Direct || machine.board.is_uefi() {
            qemu.arg("-kernel").arg(kernel.image()).arg("-initrd").arg(initramfs);
            qemu.args(["-append", &arguments]);
            return Ok(());
        }
        let len = initramfs.metadata()?.len();
        load(qemu, &kernel.image(), KERNEL_ADDRESS);
        load(qemu, &initramfs, INITRAMFS_ADDRESS);
        let start = format!("booti {KERNEL_ADDRESS:x} {INITRAMFS_ADDRESS:x}:{len:x}");
        return add_boot_command(qemu, files, &format!("setenv bootargs '{arguments}'; {start}"));
    }

    let image = machine.image.clone().unwrap_or_else(|| files.join("image"));
    if machine.image.is_none() {
        machine.write_image(&image)?;
    }
    if machine.board.is_uefi() {
        return uefi::install(machine, [&image, &kernel.image(), &initramfs], &arguments);
    }
    load_linux(qemu, &kernel.image(), &initramfs, &arguments);
    if machine.board == Board::Rme {
        rme::load_image(qemu, &image);
        return Ok(());
    }
    if machine.loader == Loader::Direct {
        qemu.arg("-kernel").arg(image);
        return Ok(());
    }
    load(qemu, &image, IMAGE_ADDRESS);
    add_boot_command(qemu, files, &format!("booti {IMAGE_ADDRESS:x} -"))
}

/// Puts the file in RAM.
pub fn load(qemu: &mut Command, file: &Path, address: u64) {
    qemu.arg("-device").arg(format!("loader,force-raw=on,addr={address:#x},file={}", quote(file)));
}

/// An environment in flash that makes U-Boot run `booti`, given all but its last word.
fn add_boot_command(qemu: &mut Command, files: &Path, booti: &str) -> Result<()> {
    const FLASH_BYTES: u64 = 64 << 20;
    let (text, flash) = (files.join("environment"), files.join("flash.img"));
    let in_place = "fdt_high=ffffffffffffffff\ninitrd_high=ffffffffffffffff";
    let command = format!("bootcmd={booti} {TREE_ADDRESS:x}; poweroff");
    fs::write(&text, format!("bootdelay=-2\n{in_place}\n{command}\n"))?;
    tool("mkenvimage").args(["-s", "0x40000", "-o"]).arg(&flash).arg(text).run()?;
    File::options().write(true).open(&flash)?.set_len(FLASH_BYTES)?;
    qemu.arg("-drive");
    qemu.arg(format!("if=pflash,unit=1,format=raw,file={}", quote(&flash)));
    Ok(())
}

/// The options of the log's `-drive`, but for its interface.
pub(crate) fn log_drive(machine: &Machine, is_card: bool) -> Result<String> {
    machine.provision()?;
    let is_card_sized = machine.log().metadata()?.len().is_power_of_two();
    ensure!(is_card_sized || !is_card, "the size of QEMU's SD card must be a power of two");
    let log = quote(&machine.log());
    let file = match &machine.log_faults {
        None => format!("file.driver=file,file.filename={log}"),
        Some(faults) => {
            format!("file.driver=blkdebug,file.config={},file.image.filename={log}", quote(faults))
        }
    };
    let mut drive = vec!["id=log,format=raw".into(), file];
    drive.extend(machine.log_options.iter().cloned());
    Ok(drive.join(","))
}

fn add_log_disk(qemu: &mut Command, machine: &Machine) -> Result<()> {
    let Some(device) = machine.log_device else { return Ok(()) };
    let drive = log_drive(machine, device == LogDevice::Sdhci)?;
    qemu.args(["-drive", &format!("if=none,werror=report,rerror=report,{drive}")]);
    let (controller, disk) = match device {
        LogDevice::Nvme => ("nvme,serial=log,drive=log", None),
        LogDevice::Ahci => ("ich9-ahci,id=ahci", Some("ide-hd,bus=ahci.0,drive=log")),
        LogDevice::Sdhci => ("sdhci-pci", Some("sd-card,drive=log")),
    };
    let socket = machine.board.model().socket(Device::LogController);
    qemu.args(["-device", &format!("{controller},{socket}")]);
    qemu.args(disk.into_iter().flat_map(|disk| ["-device", disk]));
    Ok(())
}
