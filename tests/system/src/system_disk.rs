//! Linux's own disk, from which the boot loader takes everything.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use anyhow::Result;
use xtask::{Loader, Machine, qemu};

pub const IMAGE: &str = "system.img";
pub const PARTITION_OFFSET: u32 = 1 << 20;

/// Gives the machine an NVMe disk after the log's, and leaves the boot to the firmware. The image
/// has one empty partition, from [`PARTITION_OFFSET`] to its end.
pub fn attach(machine: &mut Machine, partition_mib: u32) -> Result<PathBuf> {
    const SECTOR: u32 = 512;
    const BOOTABLE_LINUX: [u8; 8] = [0x80, 0, 0, 0, 0x83, 0, 0, 0];
    let image = machine.state.join(IMAGE);
    let extent = [PARTITION_OFFSET / SECTOR, partition_mib * 2048].map(u32::to_le_bytes);
    let file = File::create(&image)?;
    file.set_len(u64::from(PARTITION_OFFSET) + (u64::from(partition_mib) << 20))?;
    file.write_all_at(&[&BOOTABLE_LINUX, extent.as_flattened()].concat(), 446)?;
    file.write_all_at(&[0x55, 0xaa], 510)?;

    machine.loader = Loader::FromDisk;
    machine.qemu_arguments.extend([
        "-drive".into(),
        format!("if=none,id=system,format=raw,cache=unsafe,file={}", qemu::quote(&image)),
        "-device".into(),
        // QEMU's shadow doorbells do not work behind its SMMU.
        "nvme,bus=pcie.0,addr=6,serial=system,drive=system,dbcs=off".into(),
    ]);
    Ok(image)
}
