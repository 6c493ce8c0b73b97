//! An honest Linux on a machine built like a server: root ports, switches, two PCI hosts, MSI-X,
//! idle states, high addresses and many CPUs. `guards::routes::server` has the hostile one.

mod life;

use std::sync::LazyLock;

use anyhow::{Context, Result};
use hk_system_tests::machine::board::tree::{self, DeviceTree, DeviceTreeNode};
use hk_system_tests::machine::{Board, HIGH_MEMORY, LogPlace};
use hk_system_tests::{Host, Loader, LogDevice, Mode};

use crate::life::{Life, Log, script};

const SHARED_SWITCH: LogPlace = LogPlace::SharedSwitch { acs: true };

fn server(name: &str, place: LogPlace) -> Host {
    Host::new(name).with(|machine| machine.board = Board::VirtPcie(place))
}

fn deadline(owner: &str) -> String {
    format!("protection.deadline_owner = '{owner}'")
}

/// A short boot, which must be recorded with no violation. Returns what the commands print.
#[track_caller]
fn record(host: &Host, commands: &str) -> String {
    let output = host.run(&script("all", commands));
    let log = Log::read(host);
    log.assert_has("all");
    log.assert_no_violation();
    output
}

/// The functions that Linux finds on the second host, each as `bus:device.function`.
fn second_host(listing: &str) -> Vec<&str> {
    listing.lines().filter_map(|line| line.strip_prefix("0001:")).collect()
}

const LIST: &str = "ls /sys/bus/pci/devices";

static LIFE: LazyLock<Life> =
    LazyLock::new(|| Life::run(server("life", LogPlace::RootPort).settings(&deadline("monitor"))));

#[test]
fn linux_sees_neither_the_log_controller_nor_its_root_port() {
    assert_eq!(second_host(&LIFE.hardware), ["80:01.0", "82:00.0"]);
}

#[test]
fn nvme_and_igb_take_msi_x_on_the_cpu_that_linux_chooses() {
    LIFE.assert_step("interrupts");
}

#[test]
fn devices_work_after_a_rebind_a_reset_and_a_rescan() {
    ["config", "rebind", "reset", "rescan"].into_iter().for_each(|name| LIFE.assert_step(name));
}

#[test]
fn a_cpu_goes_offline_and_comes_back() {
    LIFE.assert_step("hotplug");
}

#[test]
fn cpus_wake_from_idle_states() {
    LIFE.assert_step("idle");
}

#[test]
fn a_kernel_started_by_kexec_gets_its_interrupts() {
    LIFE.assert_step("kexec");
}

#[test]
fn nothing_honest_is_a_violation() {
    LIFE.log.assert_no_violation();
}

#[test]
#[ignore = "slow"]
fn when_the_kernel_owns_the_deadline_with_ahci() {
    let host = server("kernel-deadline", LogPlace::RootPort).settings(&deadline("kernel"));
    let host = host.with(|machine| machine.log_device = Some(LogDevice::Ahci));
    // Before an idle state Linux turns its interrupts off at the GIC, and counts on the firmware to
    // wake the CPU. QEMU's own PSCI never does.
    Life::without_idle_states(host).assert_all();
}

#[test]
#[ignore = "slow"]
fn behind_a_switch_of_its_own_with_an_sd_card() {
    let host = server("switch", LogPlace::Switch);
    let host = host.with(|machine| machine.log_device = Some(LogDevice::Sdhci));
    assert_eq!(second_host(&record(&host, &format!("use_both 0; {LIST}"))), ["80:01.0", "84:00.0"]);
}

#[test]
#[ignore = "slow"]
fn behind_a_shared_switch_with_a_gic_v4() {
    let life = Life::run(server("shared", SHARED_SWITCH).with(|machine| machine.gic_version = 4));
    life.assert_all();
    let functions = ["80:00.0", "80:01.0", "81:00.0", "82:01.0", "84:00.0", "85:00.0"];
    assert_eq!(second_host(&life.hardware), functions);
}

#[test]
#[ignore = "slow"]
fn a_neighbour_works_without_the_switchs_prefetchable_window() {
    let mut host = server("prefetchable", SHARED_SWITCH);
    // The registers of a virtio device are in a prefetchable BAR.
    for device in [
        "pcie-root-port,id=rng-port,bus=switch,addr=2,chassis=1",
        "virtio-rng-pci,bus=rng-port,iommu_platform=on,disable-legacy=on",
    ] {
        host.qemu_arguments.extend(["-device".into(), device.into()]);
    }
    assert_eq!(record(&host, "modprobe virtio-rng; head -c 16 /dev/hwrng | wc -c"), "16\n");
}

#[test]
#[ignore = "slow"]
fn a_neighbour_that_could_bypass_the_smmu_is_withheld() {
    const NEIGHBOUR: &str = "84:00.0";
    let mut host = server("no-acs", LogPlace::SharedSwitch { acs: false });
    let functions = record(&host, LIST);
    assert!(!second_host(&functions).contains(&NEIGHBOUR), "{functions}");

    // With no SMMU there is nothing to bypass.
    host.smmu = false;
    host.set_settings("boot.allow_no_smmu = true");
    let functions = record(&host, &format!("use_both 0; {LIST}"));
    assert!(second_host(&functions).contains(&NEIGHBOUR), "{functions}");
}

#[test]
#[ignore = "slow"]
fn after_u_boot_has_numbered_the_buses_its_own_way() {
    let host = server("u-boot", SHARED_SWITCH).with(|machine| machine.loader = Loader::UBoot);
    record(&host, "use_both 0");
}

#[test]
#[ignore = "slow"]
fn the_settings_name_the_controller_as_lspci_does() {
    let mut host = server("lspci", LogPlace::Switch).settings("disk.controller = '0001:83:00.0'");
    record(&host, "");
    host.set_settings("disk.controller = '0001:83:01.0'");
    let console = host.start().wait_until_stopped();
    assert!(console.contains("no log controller at 0001:83:01.0"), "{console}");
}

#[test]
#[ignore = "slow"]
fn a_bus_error_in_a_filter_does_not_stop_the_monitor() {
    let mut host = server("bus-error", LogPlace::RootPort);
    host.tree_edits.push(add_dead_host);
    let found = record(&host, &format!("ls -d /sys/class/pci_bus/0002:00; {LIST}"));
    assert!(!found.lines().any(|line| line.starts_with("0002:")), "{found}");

    host.mode = Mode::Native;
    host.kernel_arguments.push("earlycon".into());
    let console = host.start().wait_until_stopped();
    assert!(console.contains("external abort"), "{console}");
}

/// A third PCI host, at an address where nothing answers.
fn add_dead_host(tree: &mut DeviceTree) -> Result<()> {
    const ECAM: u64 = 0x0b00_0000;
    const WINDOW: u32 = 0x0b10_0000;
    const MEMORY_SPACE: u32 = 0x0200_0000;
    const UNUSED_STREAMS: u32 = 0x7f00;
    let smmu = tree::cells(tree.find_node("/smmuv3").context("the tree has no SMMU")?, "phandle")?;
    let host = tree.root.add_child_mut(DeviceTreeNode::new(format!("pcie@{ECAM:x}"))?);
    tree::set(host, "compatible", "pci-host-ecam-generic");
    tree::set(host, "device_type", "pci");
    tree::set(host, "#address-cells", 3u32);
    tree::set(host, "#size-cells", 2u32);
    tree::set(host, "linux,pci-domain", 2u32);
    tree::set(host, "bus-range", [0u32, 0]);
    tree::set(host, "reg", tree::reg(ECAM..WINDOW.into()));
    tree::set(host, "ranges", [MEMORY_SPACE, 0, WINDOW, 0, WINDOW, 0, 1 << 20]);
    tree::set(host, "iommu-map", [0, smmu[0], UNUSED_STREAMS, 0x100]);
    Ok(())
}

#[test]
#[ignore = "slow"]
fn with_ram_and_pci_windows_above_512_gib() {
    let host = server("high", LogPlace::RootPort).with(|machine| machine.high_addresses = true);
    let life = Life::run(host);
    life.assert_all();
    for user in ["System RAM", "PCI ECAM", "virtio-pci-modern"] {
        let lines = life.hardware.lines().filter(|line| line.ends_with(user));
        let mut starts =
            lines.filter_map(|line| u64::from_str_radix(line.trim().split_once('-')?.0, 16).ok());
        assert!(starts.any(|start| start >= HIGH_MEMORY.start), "{user}:\n{}", life.hardware);
    }
}

#[test]
#[ignore = "slow"]
fn with_72_cpus() {
    let host = server("72-cpus", LogPlace::RootPort).cpus(72);
    let host = host.with(|machine| machine.memory_mib = 2048);
    let on_last = "taskset -c 71 bash -c ': >/dev/shm/done-last'";
    assert_eq!(record(&host, &format!("use_both 0; use_network 71; {on_last}; nproc")), "72\n");
    assert_eq!(host.count(&["--syscall", "openat", "--path", "/dev/shm/done-last"]), 1);
}
