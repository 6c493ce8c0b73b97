//! QEMU's models of real boards. Their log is on an SD card in a controller of the chip's own.

mod imx8mp;
mod raspi4b;
mod versal;

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

pub(super) use self::imx8mp::IMX8MP;
pub(super) use self::raspi4b::RASPI4B;
pub(super) use self::versal::VERSAL;
use super::tree::{self, DeviceTree, DeviceTreeNode};
use super::{Device, Model, TreeEdit};
use crate::Machine;

/// By this mark the hostile test module knows an emulated board from the real one.
pub(crate) const TEST_GUEST: &str = "hitchhiker,qemu-test-guest";

/// A real board, as QEMU plays it.
pub(crate) struct Soc {
    /// QEMU's name for it.
    pub machine: &'static str,
    pub ram_start: u64,
    /// The least and the most CPUs that QEMU's model takes.
    pub cpus: [u32; 2],
    /// The size of RAM, if the model takes only one.
    pub memory_mib: Option<u32>,
    /// The tree in Debian's kernel package, unless QEMU makes its own.
    pub tree: Option<&'static str>,
    pub tree_edits: &'static [TreeEdit],
    /// Its U-Boot, if QEMU can run that.
    pub u_boot: Option<fn() -> Result<PathBuf>>,
    pub settings: &'static str,
    /// The options of `-drive` that put the card into the log's controller.
    pub card_slot: &'static str,
    /// The values of `-device` for the disks and the network.
    pub devices: &'static [&'static str],
    /// The value of `-device` for the port for scripts.
    pub script_port: &'static str,
    /// The modules that Linux needs for those.
    pub drivers: &'static [&'static str],
    /// Which of QEMU's UARTs is the console.
    pub console: usize,
    /// The arguments that tell the guest's `init` what Linux calls its devices.
    pub kernel_arguments: &'static str,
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

    fn tree_edits(&self, _: &Machine) -> Vec<TreeEdit> {
        self.tree_edits.to_vec()
    }
}

fn node<'a>(tree: &'a mut DeviceTree, path: &str) -> Result<&'a mut DeviceTreeNode> {
    tree.find_node_mut(path).with_context(|| format!("the board's tree has no {path}"))
}
