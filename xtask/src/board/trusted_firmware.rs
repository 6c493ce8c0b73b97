//! Builds Debian's source of Trusted Firmware-A.

use std::path::{Path, PathBuf};
use std::thread::available_parallelism;

use anyhow::Result;

use crate::command::{Run, tool};
use crate::debian::{Apt, Suite};
use crate::{files, tools};

/// Unpacks a copy that may be changed.
pub fn source(scratch: &Path) -> Result<PathBuf> {
    tools::install(tools::TO_BUILD_U_BOOT)?;
    let source = scratch.join("trusted-firmware");
    Apt::of(Suite::Trixie)?.unpack_source("arm-trusted-firmware", &source)?;
    Ok(source)
}

/// The secure flash: the first stage, and at `package_offset` the others. The program that they
/// start gets the address of QEMU's device tree, as Linux would.
pub fn build(
    source: &Path,
    platform: &str,
    options: &[&str],
    package_offset: usize,
) -> Result<Vec<u8>> {
    let mut make = tool("make");
    make.current_dir(source).env("TF_LDFLAGS", "-Wl,--no-warn-rwx-segments");
    make.args([format!("-j{}", available_parallelism()?), format!("PLAT={platform}")]);
    make.args(["CROSS_COMPILE=aarch64-linux-gnu-", "ARM_LINUX_KERNEL_AS_BL33=1"]);
    make.args(options).args(["bl1", "fip"]).read()?;
    let output = source.join("build").join(platform).join("release");
    let mut flash = files::read(&output.join("bl1.bin"))?;
    flash.resize(package_offset, 0);
    flash.extend(files::read(&output.join("fip.bin"))?);
    Ok(flash)
}
