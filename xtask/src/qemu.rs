//! QEMU's options that do not depend on the machine.

use std::path::Path;
use std::process::Command;

use crate::command::tool;
use crate::tools;

/// Where QEMU leaves the device tree for firmware, and where we put the rest.
pub(crate) const TREE_ADDRESS: u64 = 0x4000_0000;
pub const IMAGE_ADDRESS: u64 = 0x4020_0000;
pub const KERNEL_ADDRESS: u64 = 0x5000_0000;
pub const INITRAMFS_ADDRESS: u64 = 0x5400_0000;

/// Every guest's command line. With page-table isolation an emulated system call takes ten times as
/// long, and the self-tests of the kernel's ciphers add seconds to each boot.
pub const KERNEL_ARGUMENTS: &str = "console=ttyAMA0 quiet panic=-1 kpti=0 cryptomgr.notests";

/// The options without which a virtio device would bypass the SMMU, and the monitor would withhold
/// it.
pub(crate) const BEHIND_SMMU: &str = "iommu_platform=on,disable-legacy=on";

pub(crate) const SCRIPT_PORT: &str = "virtserialport,nr=1,chardev=scripts";

/// A path as the value of one of QEMU's options.
pub fn quote(path: &Path) -> String {
    path.to_string_lossy().replace(',', ",,")
}

/// QEMU with no devices yet. It dies with the thread that starts it, so none is ever left behind.
pub fn bare() -> Command {
    let mut qemu = tool("setpriv");
    qemu.args(["--pdeathsig", "KILL", tools::QEMU, "-nodefaults", "-display", "none"]);
    qemu
}

/// Sends the console where [`crate::Guest`] reads it.
pub fn capture_console(qemu: &mut Command) {
    qemu.args(["-chardev", "file,id=console,path=/dev/stderr,append=on"]);
    qemu.args(["-serial", "chardev:console"]);
}

/// Loads Linux as data, and describes it in the device tree, where the monitor looks for it.
pub fn load_linux(qemu: &mut Command, kernel: &Path, initramfs: &Path, arguments: &str) {
    let (kernel, initramfs) = (quote(kernel), quote(initramfs));
    let arguments = arguments.replace(',', ",,");
    qemu.arg("-device");
    qemu.arg(format!("guest-loader,addr={KERNEL_ADDRESS:#x},kernel={kernel},bootargs={arguments}"));
    qemu.arg("-device").arg(format!("guest-loader,addr={INITRAMFS_ADDRESS:#x},initrd={initramfs}"));
}

/// Puts the file in RAM.
pub fn load(qemu: &mut Command, file: &Path, address: u64) {
    qemu.arg("-device").arg(format!("loader,force-raw=on,addr={address:#x},file={}", quote(file)));
}
