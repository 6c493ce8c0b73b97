//! AMD's Versal, as QEMU's `xlnx-versal-virt`. It has no PCI, so Linux's devices are `virtio-mmio`.

use anyhow::Result;

use super::{DeviceTree, Soc, node, tree};
use crate::qemu::SCRIPT_PORT;

pub const VERSAL: Soc = Soc {
    machine: "xlnx-versal-virt",
    ram_start: 0,
    // Two of them are real-time cores, which Linux does not see.
    cpus: [4, 4],
    memory_mib: None,
    tree: None,
    tree_edits: &[start_cpus_by_psci],
    u_boot: None,
    settings: "disk = { driver = 'sdhci', controller = '0xf1040000' }
               boot = { allow_no_smmu = true, allow_no_entropy = true }",
    card_slot: "if=sd,index=0",
    devices: &[
        "virtio-blk-device,drive=root,bus=virtio-mmio-bus.7",
        "virtio-blk-device,drive=payload,bus=virtio-mmio-bus.6",
        "virtio-net-device,netdev=net,bus=virtio-mmio-bus.5",
        "virtio-serial-device,max_ports=2,bus=virtio-mmio-bus.4",
    ],
    script_port: SCRIPT_PORT,
    drivers: &["virtio_mmio"],
    console: 0,
    kernel_arguments: "",
};

/// QEMU says so only in the tree that it makes once it has a kernel.
fn start_cpus_by_psci(tree: &mut DeviceTree) -> Result<()> {
    node(tree, "/cpus")?.children_mut().for_each(|cpu| tree::set(cpu, "enable-method", "psci"));
    Ok(())
}
