//! QEMU's command line for a board whose devices are all on PCI, and the files that it names.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use super::common::{add_backends, add_board, add_console, log_drive};
use crate::board::{Device, rme, sbsa, tree};
use crate::command::{Run, tool};
use crate::debian::Kernel;
use crate::qemu::{
    BEHIND_SMMU, IMAGE_ADDRESS, INITRAMFS_ADDRESS, KERNEL_ADDRESS, KERNEL_ARGUMENTS, SCRIPT_PORT,
    TREE_ADDRESS, bare, load, load_linux, quote,
};
use crate::{Board, Loader, LogDevice, Machine, contents, uefi};

pub fn command(machine: &Machine, files: &Path, interactive: bool) -> Result<Command> {
    let model = machine.board.model();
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
    add_console(&mut qemu, interactive, SCRIPT_PORT);
    qemu.args(&machine.qemu_arguments);
    let edits = [model.tree_edits(machine), machine.tree_edits.clone()].concat();
    tree::edit(&mut qemu, &edits, &files.join("tree.dtb"))?;
    Ok(qemu)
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

    let image = machine.boot_image(files)?;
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
