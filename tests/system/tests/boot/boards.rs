//! The one monitor binary, on other firmware and other boards.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use hk_abi::daemon::weakness::NO_SMMU;
use hk_system_tests::machine::board::tree::{self, DeviceTree};
use hk_system_tests::machine::command::{Run, tool};
use hk_system_tests::machine::debian::Apt;
use hk_system_tests::machine::{Board, cache, demo, files, tools};
use hk_system_tests::{Host, Loader, Mode, must};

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

fn on(name: &str, board: Board) -> Host {
    Host::new(name).cpus(2).with(|machine| {
        (machine.board, machine.loader, machine.log_size) = (board, Loader::UBoot, "64M".into());
    })
}

/// One boot that records, takes a CPU down and up, and powers off. Returns the console and what
/// `script` printed.
#[track_caller]
fn records_on(name: &str, board: Board, script: &str) -> (String, String) {
    let mut host = on(name, board).settings("boot.image_version = 7");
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

/// Makes the log controller of the i.MX depend on the power domain of a camera's PHY.
fn add_power_domain(tree: &mut DeviceTree) -> Result<()> {
    const DOMAIN: &str = "/soc@0/bus@30000000/gpc@303a0000/pgc/power-domain@0";
    const CONTROLLER: &str = "/soc@0/bus@30800000/mmc@30b60000";
    let phandle = tree::cells(tree.find_node(DOMAIN).context(DOMAIN)?, "phandle")?;
    tree::set(tree.find_node_mut(CONTROLLER).context(CONTROLLER)?, "power-domains", phandle);
    Ok(())
}

/// The controls are the other camera's domain, and the next controller's pin.
#[test]
#[ignore = "slow"]
fn an_imx8mp_keeps_its_log_controllers_power_and_pins() {
    const PINS: [u64; 2] = [0x3033_0108, 0x3033_00c8];
    let host = on("imx8mp-supplies", Board::Imx8mp).with(|it| it.tree_edits.push(add_power_domain));
    let states = host.run(&format!(
        "mountpoint -q /sys/kernel/debug || mount -t debugfs none /sys/kernel/debug
        cat /sys/kernel/debug/pm_genpd/mipi-phy[12]/current_state
        insmod /opt/hitchhiker/hostile.ko
        echo 'access store32 {} 5, access store32 {} 5' >/proc/hostile",
        PINS[0], PINS[1]
    ));
    assert_eq!(Vec::from_iter(states.lines()), ["on", "off-0"]);
    let [violation] = host.records(&["--kind", "violation"]).try_into().unwrap();
    assert_eq!(violation["event"], "held_register");
    assert_eq!(violation.text("address"), format!("{:#x}", PINS[0]));
}

#[test]
#[ignore = "slow"]
fn the_hostile_module_refuses_a_board_without_the_mark() {
    let mut host = on("unmarked", Board::Versal);
    host.tree_edits.push(|tree| {
        tree.root.remove_property("hitchhiker,qemu-test-guest").context("no mark").map(drop)
    });
    let said = host.run("! insmod /opt/hitchhiker/hostile.ko 2>&1");
    assert!(said.contains("No such device"), "{said}");
}

#[test]
#[ignore = "slow"]
fn the_demo_leaves_its_evidence_on_each_board() {
    for board in [Board::Sbsa, Board::Raspi4b, Board::Imx8mp, Board::Versal] {
        let (host, mut transcript) = (on(&format!("demo-{board:?}"), board), Vec::new());
        must(demo::play(&host, &mut transcript));
        assert!(String::from_utf8_lossy(&transcript).contains("overwritten="), "{board:?}");
        assert_ne!(host.count(&["--path", demo::STOLEN]), 0, "{board:?}");
    }
}

#[test]
#[ignore = "slow"]
fn sbsa_starts_linux_itself_when_there_is_no_monitor() {
    let host = on("sbsa-native", Board::Sbsa).with(|machine| machine.mode = Mode::Native);
    assert!(host.run("dmesg").contains("All CPU(s) started at EL2"));
}
