//! The one monitor binary, on other firmware and other boards.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use hk_abi::daemon::weakness::NO_SMMU;
use hk_system_tests::machine::command::{Run, tool};
use hk_system_tests::machine::debian::Apt;
use hk_system_tests::machine::{Board, cache, files, tools};
use hk_system_tests::{Host, Loader, must};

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

/// One boot that records, takes a CPU down and up, and powers off. Returns the console and what
/// `script` printed.
#[track_caller]
fn records_on(name: &str, board: Board, script: &str) -> (String, String) {
    let mut host = Host::new(name).cpus(2).settings("boot.image_version = 7");
    (host.board, host.loader, host.log_size) = (board, Loader::UBoot, "64M".into());
    host.copies = vec![host.write("copied", "")];
    let live = host.boot();
    let output = live.sh(&format!("test -e /opt/in/copied\n{HOTPLUG}\n{script}"));
    live.power_off();
    let boot = recorded_boot(&host);
    assert!(has(&boot, NO_SMMU) && boot["image_version"] == 7, "{boot:?}");
    assert_eq!(host.count(&["--event", "power_off"]), 1);
    assert_eq!(host.count(&["--kind", "violation"]), 0);
    assert_eq!(host.hkctl(&["verify"]).run().status, 0);
    (live.console(), output)
}

#[test]
fn on_a_raspberry_pi_4_from_its_u_boot() {
    let (console, cpus) = records_on("raspi4b", Board::Raspi4b, "nproc");
    assert!(console.contains("U-Boot") && cpus.trim() == "4", "{cpus} CPUs\n{console}");
}

#[test]
fn on_an_imx8mp_with_root_behind_its_designware_host() {
    let script = "readlink /sys/block/vda
        mountpoint -q /sys/kernel/debug || mount -t debugfs none /sys/kernel/debug
        cat /sys/kernel/debug/clk/usdhc[13]_root_clk/clk_enable_count";
    let (console, output) = records_on("imx8mp", Board::Imx8mp, script);
    assert!(output.contains("33800000.pcie"), "{output}");
    // Linux has a driver for neither controller, and holds the clock of the one with the log.
    assert_eq!(Vec::from_iter(output.lines().skip(1)), ["0", "1"]);
    assert!(console.contains("hitchhiker: monitor"), "{console}");
}

#[test]
fn on_versal_from_its_u_boot() {
    let (console, hosts) = records_on("versal", Board::Versal, "ls /sys/bus/platform/devices");
    assert!(console.contains("U-Boot"), "{console}");
    assert!(hosts.contains("f1050000.") && !hosts.contains("f1040000."), "{hosts}");
}
