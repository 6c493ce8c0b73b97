//! QEMU's command line for the model of a real board.
//!
//! Those have no flash for an environment and no `guest-loader`, so the device tree carries both
//! U-Boot's command and the description of Linux.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use super::common;
use crate::board::soc::{Soc, TEST_GUEST};
use crate::board::tree::{self, DeviceTree, DeviceTreeNode};
use crate::board::{Device, Model};
use crate::debian::Kernel;
use crate::qemu::{self, KERNEL_ARGUMENTS};
use crate::{Loader, Machine, contents};

// Where things are loaded, from the start of RAM.
const IMAGE_OFFSET: u64 = 0x0200_0000;
const KERNEL_OFFSET: u64 = 0x1000_0000;
const INITRAMFS_OFFSET: u64 = 0x1800_0000;

impl Soc {
    pub(super) fn command(
        &self,
        machine: &Machine,
        files: &Path,
        interactive: bool,
    ) -> Result<Command> {
        let kernel = machine.kernel.fetch()?;
        let mut qemu = qemu::bare();
        common::add_board(&mut qemu, machine);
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
            qemu.args(["-drive", &format!("{slot},{}", common::log_drive(machine, true)?)]);
        }
        common::add_backends(&mut qemu, machine, &kernel, files, interactive)?;
        qemu.args(self.devices.iter().flat_map(|device| ["-device", device]));
        qemu.args(["-serial", "null"].repeat(self.console));
        common::add_console(&mut qemu, interactive, self.script_port);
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
        let image = machine.boot_image(files)?;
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
