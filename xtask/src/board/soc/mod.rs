//! QEMU's models of real boards. Their log is on an SD card in a controller of the chip's own.
//!
//! They have no flash for an environment and no `guest-loader`, so the device tree carries both
//! U-Boot's command and the description of Linux.

mod imx8mp;
mod raspi4b;
mod versal;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

pub(super) use self::imx8mp::IMX8MP;
pub(super) use self::raspi4b::RASPI4B;
pub(super) use self::versal::VERSAL;
use super::tree::{self, DeviceTree, DeviceTreeNode};
use super::{Device, Model, TreeEdit};
use crate::debian::Kernel;
use crate::qemu::{self, KERNEL_ARGUMENTS};
use crate::{Loader, Machine, contents};

/// By this mark the hostile test module knows an emulated board from the real one.
pub(super) const TEST_GUEST: &str = "hitchhiker,qemu-test-guest";

// From the start of RAM.
const IMAGE_OFFSET: u64 = 0x0200_0000;
const KERNEL_OFFSET: u64 = 0x1000_0000;
const INITRAMFS_OFFSET: u64 = 0x1800_0000;

pub(crate) struct Soc {
    /// QEMU's name for it.
    machine: &'static str,
    ram_start: u64,
    /// The least and the most that QEMU's model takes.
    cpus: [u32; 2],
    /// If it takes only one size.
    memory_mib: Option<u32>,
    /// The tree in Debian's kernel package, unless QEMU makes its own.
    tree: Option<&'static str>,
    tree_edits: &'static [TreeEdit],
    /// Its U-Boot, if QEMU can run that.
    u_boot: Option<fn() -> Result<PathBuf>>,
    settings: &'static str,
    /// The options of `-drive` that put the card into the log's controller.
    card_slot: &'static str,
    /// The values of `-device` for the disks and the network, and then for the port for scripts.
    devices: &'static [&'static str],
    script_port: &'static str,
    /// The modules that Linux needs for those.
    pub drivers: &'static [&'static str],
    /// Which of QEMU's UARTs is the console.
    console: usize,
    /// Tell the guest's `init` what Linux calls its devices.
    kernel_arguments: &'static str,
}

impl Model for Soc {
    fn assemble(&self, qemu: &mut Command, machine: &Machine) {
        let [least, most] = self.cpus;
        let cpus = if machine.icount { least } else { machine.cpus.clamp(least, most) };
        let memory = self.memory_mib.unwrap_or(machine.memory_mib);
        qemu.args(["-machine", self.machine, "-m", &memory.to_string(), "-smp", &cpus.to_string()]);
    }

    fn socket(&self, _: Device) -> &'static str {
        self.card_slot
    }

    fn settings(&self) -> Option<&'static str> {
        Some(self.settings)
    }

    fn soc(&self) -> Option<&Soc> {
        Some(self)
    }

    fn tree_edits(&self, _: &Machine) -> Vec<TreeEdit> {
        self.tree_edits.to_vec()
    }
}

impl Soc {
    pub fn command(&self, machine: &Machine, files: &Path, interactive: bool) -> Result<Command> {
        let kernel = machine.kernel.fetch()?;
        let mut qemu = qemu::bare();
        qemu::add_board(&mut qemu, machine);
        let tree_file = files.join("tree.dtb");
        let mut tree = match self.tree {
            Some(name) => tree::read(&kernel.device_trees().join(name))?,
            None => tree::dump(&qemu, &tree_file)?,
        };
        tree::set(&mut tree.root, TEST_GUEST, Vec::<u8>::new());
        let edits = [self.tree_edits(machine), machine.tree_edits.clone()].concat();
        edits.iter().try_for_each(|edit| edit(&mut tree))?;
        self.add_software(&mut qemu, &mut tree, machine, &kernel, files)?;
        fs::write(&tree_file, tree.to_dtb())?;
        qemu.arg("-dtb").arg(tree_file);

        if machine.mode.has_monitor() && machine.log_device.is_some() {
            let slot = self.socket(Device::LogController);
            qemu.args(["-drive", &format!("{slot},{}", qemu::log_drive(machine, true)?)]);
        }
        qemu::add_backends(&mut qemu, machine, &kernel, files, interactive)?;
        qemu.args(self.devices.iter().flat_map(|device| ["-device", device]));
        qemu.args(["-serial", "null"].repeat(self.console));
        if interactive {
            qemu.args(["-serial", "mon:stdio"]);
        } else {
            qemu::capture_console(&mut qemu);
            qemu.args(["-device", self.script_port]);
        }
        qemu.args(&machine.qemu_arguments);
        Ok(qemu)
    }

    fn add_software(
        &self,
        qemu: &mut Command,
        tree: &mut DeviceTree,
        machine: &Machine,
        kernel: &Kernel,
        files: &Path,
    ) -> Result<()> {
        let (kernel_file, initramfs) = (kernel.image(), files.join("initramfs.cpio"));
        fs::write(&initramfs, contents::initramfs(machine, kernel)?)?;
        let own = machine.kernel_arguments.join(" ");
        let arguments = format!("{KERNEL_ARGUMENTS} {} {own}", self.kernel_arguments);
        if !machine.mode.has_monitor() {
            qemu.arg("-kernel").arg(kernel_file).arg("-initrd").arg(initramfs);
            qemu.args(["-append", arguments.trim_end()]);
            return Ok(());
        }

        let chosen = tree.find_node_mut("/chosen").context("the tree has no /chosen")?;
        for (kind, file, offset) in
            [("kernel", &kernel_file, KERNEL_OFFSET), ("ramdisk", &initramfs, INITRAMFS_OFFSET)]
        {
            let address = self.ram_start + offset;
            qemu::load(qemu, file, address);
            let mut module = DeviceTreeNode::new(format!("module@{address:x}"))?;
            tree::set(&mut module, "compatible", format!("multiboot,{kind}").as_str());
            tree::set(&mut module, "reg", tree::reg(address..address + file.metadata()?.len()));
            if kind == "kernel" {
                tree::set(&mut module, "bootargs", arguments.trim_end());
            }
            chosen.add_child(module);
        }
        let image = machine.image.clone().unwrap_or_else(|| files.join("image"));
        if machine.image.is_none() {
            machine.write_image(&image)?;
        }
        let Some(u_boot) = self.u_boot.filter(|_| machine.loader != Loader::Direct) else {
            qemu.arg("-kernel").arg(image);
            return Ok(());
        };
        // QEMU then does the firmware's part: it starts U-Boot at EL2 and gives it the tree.
        qemu.arg("-kernel").arg(u_boot()?);
        let address = self.ram_start + IMAGE_OFFSET;
        qemu::load(qemu, &image, address);
        let mut config = DeviceTreeNode::new("config")?;
        let command = format!("booti {address:x} - ${{fdtcontroladdr}}; reset");
        tree::set(&mut config, "bootcmd", command.as_str());
        tree::set(&mut config, "bootdelay", 0u32);
        tree.root.add_child(config);
        Ok(())
    }
}

fn node<'a>(tree: &'a mut DeviceTree, path: &str) -> Result<&'a mut DeviceTreeNode> {
    tree.find_node_mut(path).with_context(|| format!("the board's tree has no {path}"))
}
