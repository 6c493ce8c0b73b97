//! QEMU's `virt` machine.

use std::process::Command;

use anyhow::Result;

use super::tree::{self, DeviceTree, DeviceTreeNode};
use super::{Device, Model, TreeEdit};
use crate::{HIGH_MEMORY, Machine};

pub struct Virt;

impl Model for Virt {
    fn assemble(&self, qemu: &mut Command, machine: &Machine) {
        let Machine { gic_version, cpu_model, memory_mib, .. } = machine;
        let iommu = if machine.smmu { "smmuv3" } else { "none" };
        let options = format!("virtualization=on,acpi=off,gic-version={gic_version},iommu={iommu}");
        qemu.args(["-machine", &format!("virt,{options}"), "-cpu", cpu_model]);
        qemu.args(["-m", &memory_mib.to_string()]);
        if machine.high_addresses {
            add_high_memory(qemu);
        }
    }

    fn socket(&self, device: Device) -> &'static str {
        match device {
            Device::RootDisk => "bus=pcie.0,addr=1",
            Device::PayloadDisk => "bus=pcie.0,addr=2",
            Device::Network => "bus=pcie.0,addr=3",
            Device::LogController => "bus=pcie.0,addr=4",
            Device::ScriptPort => "bus=pcie.0,addr=5",
        }
    }

    fn tree_edits(&self, machine: &Machine) -> Vec<TreeEdit> {
        Vec::from_iter(machine.high_addresses.then_some(describe_high_memory as TreeEdit))
    }
}

/// QEMU puts the ECAM and the 64-bit PCI window above the room for `maxmem`. A `virtio-mem` device
/// is the only way to put RAM in that room without ACPI, and its RAM works with no driver.
fn add_high_memory(qemu: &mut Command) {
    let (start, len) = (HIGH_MEMORY.start, HIGH_MEMORY.end - HIGH_MEMORY.start);
    qemu.args(["-m", &format!("maxmem={}G", HIGH_MEMORY.end >> 30)]);
    qemu.args(["-object", &format!("memory-backend-ram,id=high,size={len}")]);
    qemu.args([
        "-device",
        &format!("virtio-mem-pci,bus=pcie.0,addr=1f,memdev=high,memaddr={start:#x}"),
    ]);
}

fn describe_high_memory(tree: &mut DeviceTree) -> Result<()> {
    // QEMU deletes each node named `memory` from a tree that it is given.
    let mut node = DeviceTreeNode::new(format!("ram@{:x}", HIGH_MEMORY.start))?;
    tree::set(&mut node, "device_type", "memory");
    tree::set(&mut node, "reg", tree::reg(HIGH_MEMORY));
    tree.root.add_child(node);
    Ok(())
}
