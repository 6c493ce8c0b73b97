//! NXP's i.MX 8M Plus EVK: Linux's disks and network are behind a DesignWare PCI host.

use anyhow::Result;

use super::{DeviceTree, DeviceTreeNode, Soc};
use crate::qemu::SCRIPT_PORT;

pub const IMX8MP: Soc = Soc {
    machine: "imx8mp-evk",
    ram_start: 0x4000_0000,
    cpus: [1, 4],
    memory_mib: None,
    tree: Some("freescale/imx8mp-evk.dtb"),
    tree_edits: &[drop_interconnects],
    // This chip's U-Boot calls the boot ROM, which QEMU does not have.
    u_boot: None,
    // Before 10.0.3, QEMU does not wire the GIC's virtual interrupts to this board's CPUs.
    settings: "protection = { deadline_owner = 'kernel' }
               disk = { driver = 'usdhc', controller = '0x30b60000' }
               boot = { allow_no_smmu = true, allow_no_entropy = true }",
    card_slot: "if=sd,bus=2",
    // The root port has one slot.
    devices: &[
        "virtio-blk-pci,drive=root,bus=dw-pcie,addr=0.0,multifunction=on",
        "virtio-blk-pci,drive=payload,bus=dw-pcie,addr=0.1",
        "virtio-net-pci,netdev=net,romfile=,bus=dw-pcie,addr=0.2",
        "virtio-serial-pci,max_ports=2,bus=dw-pcie,addr=0.3",
    ],
    script_port: SCRIPT_PORT,
    drivers: &["fixed", "reset-imx7", "phy-fsl-imx8m-pcie"],
    console: 1,
    kernel_arguments: "console=ttymxc1 guest_terminal=/dev/ttymxc1",
};

/// Debian's kernel has no driver for this chip's interconnect, and PCI would wait for one for ever.
fn drop_interconnects(tree: &mut DeviceTree) -> Result<()> {
    fn visit(node: &mut DeviceTreeNode) {
        node.remove_property("interconnects");
        node.children_mut().for_each(visit);
    }
    visit(&mut tree.root);
    Ok(())
}
