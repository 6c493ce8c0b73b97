//! The Raspberry Pi 4 B: a spin-table, a GICv2, and Linux's disks and network on USB.

use std::path::PathBuf;

use anyhow::Result;

use super::{DeviceTree, Soc, node, tree};
use crate::cache;
use crate::debian::{Apt, Suite};

pub const RASPI4B: Soc = Soc {
    machine: "raspi4b",
    ram_start: 0,
    cpus: [4, 4],
    memory_mib: Some(2048),
    tree: Some("broadcom/bcm2711-rpi-4-b.dtb"),
    tree_edits: &[rewire, drop_unmodelled],
    u_boot: Some(u_boot),
    // QEMU has the card in the older of the two controllers. A real board has it at 0xfe340000.
    settings: "disk = { driver = 'sdhci-pio', controller = '0xfe300000' }
               boot = { allow_no_smmu = true, allow_no_entropy = true }",
    card_slot: "if=sd,index=0",
    devices: &[
        "usb-bot,id=disks",
        "scsi-hd,bus=disks.0,lun=0,drive=root",
        "scsi-hd,bus=disks.0,lun=1,drive=payload",
        "usb-net,netdev=net",
    ],
    script_port: "usb-serial,chardev=scripts,always-plugged=on",
    drivers: &["phy-generic", "dwc2", "usb-storage", "sd_mod", "cdc_ether", "ftdi_sio"],
    console: 0,
    kernel_arguments: "usb_storage.delay_use=0 guest_disks=sd guest_port=/dev/ttyUSB0",
};

/// As `config.txt` can: the PL011 is the console and not Bluetooth's, and the USB-C port is a host.
fn rewire(tree: &mut DeviceTree) -> Result<()> {
    tree::set(node(tree, "/chosen")?, "stdout-path", "serial0:115200n8");
    node(tree, "/soc/serial@7e201000")?.remove_child("bluetooth");
    tree::set(node(tree, "/soc/usb@7e980000")?, "dr_mode", "host");
    Ok(())
}

/// QEMU lacks these parts of the display, and Linux's built-in drivers for them would fault.
fn drop_unmodelled(tree: &mut DeviceTree) -> Result<()> {
    for name in ["clock@7ef00000", "interrupt-controller@7ef00100", "i2c@7ef04500", "i2c@7ef09500"]
    {
        node(tree, "/soc")?.remove_child(name);
    }
    Ok(())
}

fn u_boot() -> Result<PathBuf> {
    let folder = cache::entry("u-boot-rpi", |folder| {
        Apt::of(Suite::Trixie)?.unpack(&["u-boot-rpi"], folder)
    })?;
    Ok(folder.join("usr/lib/u-boot/rpi_4/u-boot.bin"))
}
