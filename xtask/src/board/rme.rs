//! `virt` with the Realm extension, under Trusted Firmware-A. Linux keeps EL2.
//!
//! The log controller is alone on a second PCI host, all of which Linux loses.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use super::{Device, Model, TreeEdit, pcie, trusted_firmware};
use crate::command::{Run, progress, tool};
use crate::qemu::{self, INITRAMFS_ADDRESS};
use crate::{Machine, cache, files, root};

/// QEMU has the extension on no other model. With 52-bit addresses, Linux 6.12 crashes in
/// `kexec_load`, and QEMU 10.0 aborts at a granule protection fault on the root of a page table.
const CPU: &str = "max,x-rme=on,sme=off,lpa2=off,pauth-impdef=on";
const MAX_CPUS: u32 = 32;

/// The root bus of the second host. It has just two buses, since each costs 256 granules at boot.
const LOG_BUS: u32 = 0xfe;

/// Where the firmware enters the normal world, past the realm's own memory.
const ENTRY_ADDRESS: u64 = 0x4200_0000;
const PACKAGE_OFFSET: usize = 0x4_0000;

const OPTIONS: [&str; 5] = [
    "ENABLE_RME=1",
    "QEMU_USE_GIC_DRIVER=QEMU_GICV3",
    "RMM=manager.bin",
    // Otherwise a seal would split a large entry of the table, and its pages' return would join it.
    "RME_GPT_MAX_BLOCK=0",
    // The switch to the daemon does not save SME's state.
    "ENABLE_SME_FOR_NS=0",
];

pub struct Rme;

impl Model for Rme {
    fn assemble(&self, qemu: &mut Command, machine: &Machine) {
        qemu.args(["-machine", "virt,secure=on,virtualization=on,acpi=off,gic-version=3"]);
        qemu.args(["-cpu", CPU, "-m", &machine.memory_mib.to_string()]);
        qemu.args(["-device", &format!("pxb-pcie,id=second,bus=pcie.0,addr=4,bus_nr={LOG_BUS}")]);
        qemu.args(["-device", "pcie-root-port,id=log-port,bus=second,addr=0,chassis=9"]);
    }

    fn socket(&self, device: Device) -> &'static str {
        match device {
            Device::LogController => pcie::socket(device),
            _ => super::virt::Virt.socket(device),
        }
    }

    fn log_controller(&self) -> Option<&'static str> {
        Some("0001:fe:00.0/00.0")
    }

    fn settings(&self) -> Option<&'static str> {
        Some("boot.allow_no_smmu = true")
    }

    fn tree_edits(&self, _: &Machine) -> Vec<TreeEdit> {
        vec![pcie::split_host::<LOG_BUS>]
    }
}

/// Has the firmware start this arm64 `Image`.
pub(crate) fn load_image(qemu: &mut Command, image: &Path) {
    qemu::load(qemu, image, ENTRY_ADDRESS);
}

/// The firmware ignores `-kernel`, but only with one does QEMU put a command line in the tree.
pub(crate) fn load_linux(
    qemu: &mut Command,
    kernel: &Path,
    initramfs: &Path,
    arguments: &str,
) -> Result<()> {
    load_image(qemu, kernel);
    qemu::load(qemu, initramfs, INITRAMFS_ADDRESS);
    let place = format!("initrd={INITRAMFS_ADDRESS:#x},{}", initramfs.metadata()?.len());
    qemu.arg("-kernel").arg(kernel).args(["-append", &format!("{place} {arguments}")]);
    Ok(())
}

pub(crate) fn add_firmware(qemu: &mut Command, machine: &Machine) -> Result<()> {
    ensure!(machine.cpus <= MAX_CPUS, "this board's firmware knows at most {MAX_CPUS} CPUs");
    qemu.arg("-bios").arg(firmware()?);
    Ok(())
}

fn firmware() -> Result<PathBuf> {
    const FLASH: &str = "secure.rom";
    let [patch, manager] =
        ["hitchhiker.patch", "manager.S"].map(|name| root().join("boot/tf-a").join(name));
    let inputs = (files::read(&patch)?, files::read(&manager)?, OPTIONS, ENTRY_ADDRESS);
    let folder = cache::entry(&cache::name("rme-firmware", inputs), |folder| {
        progress("Building the firmware with the Realm extension, once");
        let scratch = tempfile::tempdir_in(folder)?;
        let source = trusted_firmware::source(scratch.path())?;
        let in_source = |program| {
            let mut command = tool(program);
            command.current_dir(&source);
            command
        };
        in_source("patch").args(["--strip=1", "--fuzz=0", "--input"]).arg(&patch).read()?;
        in_source("aarch64-linux-gnu-gcc").arg("-c").arg(&manager).run()?;
        in_source("aarch64-linux-gnu-objcopy")
            .args(["-Obinary", "manager.o", "manager.bin"])
            .run()?;
        let entry = format!("PRELOADED_BL33_BASE={ENTRY_ADDRESS:#x}");
        let options = [&OPTIONS[..], &[&entry]].concat();
        let flash = trusted_firmware::build(&source, "qemu", &options, PACKAGE_OFFSET)?;
        Ok(fs::write(folder.join(FLASH), flash)?)
    })?;
    Ok(folder.join(FLASH))
}
