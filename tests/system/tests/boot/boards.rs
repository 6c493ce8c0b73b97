//! The one monitor binary, on other firmware and other boards.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use hk_abi::daemon::weakness::NO_SMMU;
use hk_system_tests::machine::command::{Run, tool};
use hk_system_tests::machine::debian::{Apt, Kernel};
use hk_system_tests::machine::{Guest, cache, contents, files, qemu, tools};
use hk_system_tests::u_boot::device_tree;
use hk_system_tests::{Host, Live, Loader, must};

use crate::{MARK, has, recorded_boot};

/// Takes the second CPU down and up again, which is all done through the firmware. Linux waits
/// only 100 ms for a CPU to stop, so the first try to start it can come too early.
const HOTPLUG: &str = "
    echo 0 >/sys/devices/system/cpu/cpu1/online
    until echo 1 >/sys/devices/system/cpu/cpu1/online; do sleep 0.1; done
    taskset -c 1 bash -c 'test ! -e /marked'";

#[test]
#[ignore = "slow"]
fn under_trusted_firmware() {
    let mut host = Host::new("trusted-firmware").cpus(2);
    host.loader = Loader::UBoot;
    host.firmware = must(trusted_firmware());
    host.qemu_arguments = vec!["-machine".into(), "secure=on".into()];
    let live = host.boot();
    live.sh(HOTPLUG);
    live.power_off();
    assert!(live.console().contains("BL31"), "{}", live.console());
    assert_eq!(recorded_boot(&host)["cpus"], 2);
}

/// A flash image of Trusted Firmware-A, which starts Debian's U-Boot at EL2.
fn trusted_firmware() -> Result<PathBuf> {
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

#[test]
#[ignore = "slow"]
fn with_a_gic_v2() {
    let host = Host::new("gic-v2").cpus(2).with(|machine| machine.gic_version = 2);
    let interrupts = host.run(&format!("{HOTPLUG}\ncat /proc/interrupts"));
    assert!(!interrupts.contains("GICv3"), "{interrupts}");
    assert_eq!(recorded_boot(&host)["cpus"], 2);
}

#[test]
#[ignore = "slow"]
fn without_an_smmu_only_if_the_settings_accept_that() {
    let mut host = Host::new("no-smmu").with(|machine| machine.smmu = false);
    let console = host.start().wait_until_stopped();
    assert!(console.contains("SMMU"), "{console}");
    host.set_settings("[boot]\nallow_no_smmu = true");
    host.run(MARK);
    assert!(has(&recorded_boot(&host), NO_SMMU));
}

#[test]
#[ignore = "slow"]
fn on_versal_with_an_sd_card() {
    let host = Host::new("versal").settings(
        "[disk]\ndriver = \"sdhci\"\ncontroller = \"0xf1040000\"\n[boot]\n\
         allow_no_smmu = true\nallow_no_entropy = true",
    );
    Live::new(must(start_versal(&host))).wait_until_stopped();
    assert_eq!(recorded_boot(&host)["cpus"], 2);
}

/// The board has no PCI, so the guest is just an initramfs.
fn start_versal(host: &Host) -> Result<Guest> {
    const BOARD: &str = "xlnx-versal-virt";
    let files = tempfile::tempdir_in(&host.state)?;
    let [image, initramfs, tree] =
        ["image", "initramfs", "tree"].map(|name| files.path().join(name));
    host.provision()?;
    host.write_image(&image)?;

    let kernel = Kernel::fetch()?;
    let mut archive = contents::bare_initramfs(&kernel, &[])?;
    contents::add_recorder(&mut archive)?;
    let init = format!(
        "#!/bin/sh -e\n/bin/busybox mount -t proc proc /proc\nmount -t sysfs sysfs /sys\n\
         mount -t devtmpfs devtmpfs /dev\ninsmod /hitchhiker.ko\n/usr/sbin/hk-agent start\n\
         {MARK}\npoweroff -f\n"
    );
    archive.file("init", init.as_bytes(), 0o755)?;
    fs::write(&initramfs, archive.finish()?)?;

    let mut qemu = qemu::bare();
    qemu.args(["-machine", BOARD, "-m", "1024", "-no-reboot", "-kernel"]).arg(image);
    qemu.args(["-append", qemu::KERNEL_ARGUMENTS, "-dtb"]).arg(&tree);
    qemu.arg("-drive").arg(format!("if=sd,index=0,format=raw,file={}", qemu::quote(&host.log())));
    qemu::capture_console(&mut qemu);
    device_tree(BOARD, &["-m", "1024"], &tree)?;
    for (kind, file, address) in
        [("kernel", &kernel.image(), 0x1000_0000), ("ramdisk", &initramfs, 0x1400_0000)]
    {
        qemu::load(&mut qemu, file, address);
        describe(&tree, kind, file, address)?;
    }
    Guest::start(host, qemu, files)
}

/// What QEMU's `guest-loader` does on `virt`.
fn describe(tree: &Path, kind: &str, file: &Path, address: u64) -> Result<()> {
    let node = format!("/chosen/module@{address:x}");
    let put = |words: &[&str]| tool("fdtput").arg("-p").arg(tree).args(words).run();
    let extent = [address, file.metadata()?.len()].map(|number| format!("{number:x}"));
    put(&["-ts", &node, "compatible", &format!("multiboot,{kind}"), "multiboot,module"])?;
    put(&["-tx", &node, "reg", "0", &extent[0], "0", &extent[1]])
}
