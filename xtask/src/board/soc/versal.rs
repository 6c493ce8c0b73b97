//! AMD's Versal, as QEMU's `xlnx-versal-virt`. It has no PCI, so Linux's devices are `virtio-mmio`.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;

use super::{DeviceTree, Soc, node, tree};
use crate::command::progress;
use crate::qemu::SCRIPT_PORT;
use crate::{cache, u_boot};

pub const VERSAL: Soc = Soc {
    machine: "xlnx-versal-virt",
    ram_start: 0,
    // Two of them are real-time cores, which Linux does not see.
    cpus: [4, 4],
    memory_mib: None,
    tree: None,
    tree_edits: &[start_cpus_by_psci],
    u_boot: Some(build_u_boot),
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

/// Adds the CPUs' `enable-method`, which QEMU sets only in the tree that it makes once it has a
/// kernel.
fn start_cpus_by_psci(tree: &mut DeviceTree) -> Result<()> {
    node(tree, "/cpus")?.children_mut().for_each(|cpu| tree::set(cpu, "enable-method", "psci"));
    Ok(())
}

/// The board's own configuration, told where QEMU puts the tree, and without what is slow to build.
fn build_u_boot() -> Result<PathBuf> {
    const PROGRAM: &str = "u-boot.bin";
    const CHANGES: &str = "--set-val XILINX_OF_BOARD_DTB_ADDR 0x8000000 -e NO_NET -d NET \
        -d EFI_LOADER -d USB -d USB_GADGET -d CMD_UBI -d TPM -d CMD_DFU -d VIRTIO_NET \
        -d ENV_IS_IN_FAT -d ENV_IS_IN_SPI_FLASH -d TOOLS_LIBCRYPTO -d TOOLS_MKEFICAPSULE \
        -d TOOLS_KWBIMAGE";
    let built = cache::entry(&cache::name("u-boot-versal", CHANGES), |folder| {
        progress("Building Versal's U-Boot, once");
        let changes = Vec::from_iter(CHANGES.split_whitespace());
        let program =
            u_boot::build(&u_boot::source()?, "xilinx_versal_virt_defconfig", &changes, folder)?;
        Ok(fs::write(folder.join(PROGRAM), program)?)
    })?;
    Ok(built.join(PROGRAM))
}
