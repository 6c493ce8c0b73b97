//! A server's boot chain, on the board `virt-uefi`: Secure Boot, the TPM, upgrades and the host's scripts.
//!
//! Each test takes several boots. The one that every run makes is among the guards'.

mod install;
mod secure_boot;
mod tpm;
mod upgrades;

use hk_system_tests::machine::command::Run;
use hk_system_tests::machine::{Board, Loader, demo, uefi};
use hk_system_tests::{Host, must};

/// What the loader prints once it has taken over from the firmware.
const LOADER: &str = "hitchhiker: monitor ";
/// What the firmware prints when it has found nothing to start on its last disk either.
const NO_DISK_BOOTS: &str = "UEFI Misc Device 3";
/// The packages of the host's scripts.
const PACKAGES: &str = "e2fsprogs efibootmgr efitools sbsigntool";
const MOUNT: &str =
    "mkdir -p /boot/efi; modprobe -a vfat nls_cp437 nls_ascii; mount /dev/vdc1 /boot/efi";

fn server(name: &str) -> Host {
    Host::new(name).with(|machine| machine.board = Board::VirtUefi)
}

/// From now on the firmware finds only what is on the EFI system partition already.
fn keep_partition(host: &mut Host) {
    host.loader = Loader::FromDisk;
}

/// Signs an image of the host's settings, and gives it to the loader under this name.
fn put_image(host: &Host, name: &str) {
    let file = host.state.join(name);
    must(host.write_image(&file));
    must(uefi::put(host, &file, name));
}

fn edit_variables(host: &Host, arguments: &[&str]) {
    let mut edit = must(uefi::virt_fw_vars());
    must(edit.arg("--inplace").arg(must(uefi::variables(host))).args(arguments).read());
}

/// One number out of each boot's record.
fn boots(host: &Host, field: &str) -> Vec<i64> {
    host.records(&["--event", "boot"]).iter().map(|boot| boot.number(field)).collect()
}

#[test]
#[ignore = "slow"]
fn the_demo_leaves_its_evidence() {
    let host = server("demo").cpus(2);
    must(demo::play(&host, &mut Vec::new()));
    assert_ne!(host.count(&["--path", demo::STOLEN]), 0);
}

#[test]
#[ignore = "slow"]
fn a_reset_drains_and_roots_files_do_not_move_the_monitor() {
    let host = server("reset").packages("util-linux-extra").with(|machine| machine.restarts = true);
    let live = host.boot();
    // The kernel skips the zeros after an initramfs.
    let clock = live.sh(&format!(
        "hwclock --noadjfile --utc --set --date '2040-02-29 12:00'; cat /sys/class/rtc/rtc0/date
        {MOUNT}; truncate -s +100M /boot/efi/EFI/hitchhiker/initrd.img; umount /boot/efi"
    ));
    assert_eq!(clock.trim(), "2040-02-29");
    live.reboot();
    assert_ne!(live.sh("cat /sys/class/rtc/rtc0/date"), clock);
    live.power_off();

    let console = live.console();
    let places = Vec::from_iter(console.lines().filter(|line| line.contains("range memory")));
    assert_eq!(places, [places[0]; 2]);
    assert_eq!(host.count(&["--event", "reset"]), 1);
    let [first, second] = host.records(&["--event", "boot"]).try_into().unwrap();
    assert_ne!(first["initramfs_sha256"], second["initramfs_sha256"]);
    assert_eq!(first["device_tree_sha256"], second["device_tree_sha256"]);
}
