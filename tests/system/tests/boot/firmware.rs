//! Firmware, built from Debian's sources and kept in the cache.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use hk_system_tests::machine::command::{Run, tool};
use hk_system_tests::machine::debian::Apt;
use hk_system_tests::machine::{cache, files, qemu, root, tools};
use hk_system_tests::{Host, Machine};

pub fn u_boot_file(name: &str) -> PathBuf {
    root().join("boot/u-boot").join(name)
}

/// An administrator's key for signing boot images.
pub fn new_key(path: PathBuf) -> Result<PathBuf> {
    tool("openssl").args(["genrsa", "-out"]).arg(&path).arg("3072").read()?;
    Ok(path)
}

/// The machine's image, as a FIT signed with this key.
pub fn sign(machine: &Machine, key: &Path) -> Result<PathBuf> {
    let fit = key.with_extension("fit");
    machine.image_command()?.arg("--key").arg(key).arg("--out").arg(&fit).read()?;
    Ok(fit)
}

/// The device tree that QEMU makes for these arguments.
pub fn device_tree(board: &str, arguments: &[&str], out: &Path) -> Result<()> {
    let board = format!("{board},dumpdtb={}", qemu::quote(out));
    qemu::bare().args(["-machine", &board]).args(arguments).read().map(drop)
}

/// A locked U-Boot for QEMU's `virt` that trusts the key, as `docs/install.md` makes one.
pub fn locked_u_boot(host: &Host, key: &Path, fit: &Path) -> Result<PathBuf> {
    const PROGRAM: &str = "u-boot-nodtb.bin";
    let inputs = ["build.sh", "locked.config", "locked.env", "qemu.env"];
    let inputs = inputs.map(|name| files::read(&u_boot_file(name)).ok());
    let built = cache::entry(&cache::name("u-boot", inputs), |folder| {
        let work = tempfile::tempdir_in(folder)?;
        let (source, output) = (work.path().join("source"), work.path().join("output"));
        Apt::open()?.unpack_source("u-boot", &source)?;
        let mut build = tool("sh");
        build.arg(u_boot_file("build.sh")).arg(source).arg("qemu_arm64_defconfig");
        build.arg(u_boot_file("qemu.env")).arg(&output).arg(PROGRAM).read()?;
        files::copy(&output.join(PROGRAM), &folder.join(PROGRAM))
    })?;

    let tree = host.state.join("control.dtb");
    let memory = host.memory_mib.to_string();
    let board = "virt,virtualization=on,gic-version=3";
    device_tree(board, &["-cpu", &host.cpu_model, "-m", &memory], &tree)?;
    tool("sh").arg(u_boot_file("lock.sh")).args([key, fit, &tree]).read()?;
    Ok(host.write("u-boot.bin", [files::read(&built.join(PROGRAM))?, fs::read(tree)?].concat()))
}

/// A flash image of Trusted Firmware-A, which starts Debian's U-Boot at EL2.
pub fn trusted_firmware() -> Result<PathBuf> {
    const PACKAGE_OFFSET: usize = 256 * 1024;
    let folder = cache::entry("trusted-firmware", |folder| {
        let work = tempfile::tempdir_in(folder)?;
        let source = work.path().join("source");
        Apt::open()?.unpack_source("arm-trusted-firmware", &source)?;
        let mut make = tool("make");
        make.current_dir(&source).env("TF_LDFLAGS", "--no-warn-rwx-segments");
        make.args([
            "CROSS_COMPILE=aarch64-linux-gnu-",
            "PLAT=qemu",
            "QEMU_USE_GIC_DRIVER=QEMU_GICV3",
        ]);
        make.arg(format!("BL33={}", tools::U_BOOT)).args(["all", "fip"]).read()?;
        let output = source.join("build/qemu/release");
        let mut flash = files::read(&output.join("bl1.bin"))?;
        flash.resize(PACKAGE_OFFSET, 0);
        flash.extend(files::read(&output.join("fip.bin"))?);
        Ok(fs::write(folder.join("flash.bin"), flash)?)
    })?;
    Ok(folder.join("flash.bin"))
}
