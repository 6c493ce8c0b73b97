//! A server with Debian 13 and GRUB, step by step as in `docs/servers.md`.

use std::fs;

use hk_abi::daemon::weakness::{SECURE_BOOT_OFF, UNLOCKED_LOADER};
use hk_system_tests::machine::command::Run;
use hk_system_tests::machine::debian::Suite;
use hk_system_tests::machine::{Board, dist, qemu, uefi};
use hk_system_tests::{Hkctl, Host, Live, Mode, Part, must, system_disk};

use super::{IS_RECORDING, TRACES, WAIT_FOR_NETWORK, add_system, sent, shut_down, work_for_a_day};
use crate::remote;

const IS_LOCKED_DOWN: &str = "grep -qF '[integrity]' /sys/kernel/security/lockdown";

#[test]
#[ignore = "slow"]
fn a_server_is_tried_locked_upgraded_and_given_back() {
    let mut host = new_server();
    let grub = install_grub(&mut host);
    try_once(&host);
    lock(&host);
    let new_kernel = upgrade(&host);
    check_the_upgrade(&host, &new_kernel);
    uninstall(&host, &grub);
    must(fs::remove_file(host.state.join(system_disk::IMAGE)));
}

/// Its firmware has no keys, and /opt/in has the release's files.
fn new_server() -> Host {
    let mut host = Host::new("debian-server").reachable();
    (host.board, host.memory_mib, host.mode) = (Board::VirtUefi, 2048, Mode::Native);
    must(uefi::variables(&host));
    must(must(uefi::mtool(&host, "mrd")).arg("::/EFI/hitchhiker").read());
    host.mode = Mode::Protected;
    let release = [must(dist::host_package(&host.state)), must(Part::Arm64Hkctl.get())];
    must(add_system(&mut host, Suite::Trixie, &release));
    host
}

/// Does what is left of the installer's work, and returns the number of GRUB's boot entry.
fn install_grub(host: &mut Host) -> String {
    // Linux is slow at driving an emulated SMMU.
    let arguments = format!("{} iommu.passthrough=1", qemu::KERNEL_ARGUMENTS);
    let file = |kind| format!("{}.{kind}", host.state.join(system_disk::IMAGE).display());
    let (kernel, initramfs, line) =
        (file("vmlinuz"), file("initrd"), format!("{arguments} root=LABEL=root"));
    let usual = host.qemu_arguments.clone();
    let direct = ["-kernel", &kernel, "-initrd", &initramfs, "-append", &line];
    host.qemu_arguments.extend(direct.map(String::from));
    let live = host.boot();
    host.qemu_arguments = usual;
    let entry = live.sh(&format!(
        "echo '/dev/vdc1 /boot/efi vfat umask=0077 0 0' >>/etc/fstab
        udevadm wait /dev/vdc1; mount --mkdir /boot/efi
        printf 'GRUB_TIMEOUT=0\\nGRUB_CMDLINE_LINUX_DEFAULT=\"{arguments}\"\\n' >>/etc/default/grub
        grub-install >&2; update-grub >&2
        efibootmgr | sed -n 's/^Boot\\(....\\). debian.*/\\1/p'"
    ));
    shut_down(live);
    entry.trim().into()
}

/// Signs an image of the settings that `doctor` gave.
fn image(host: &Host, version: u32) -> String {
    let suggested = must(fs::read_to_string(host.state.join("suggested.toml")));
    let settings = suggested.replace("[boot]", &format!("[boot]\nimage_version = {version}"));
    let file = host.state.join("image.efi");
    let mut image = Hkctl::new(&["image", "--config"]).arg(host.write("web1.toml", settings));
    for (flag, path) in [
        ("--monitor", must(Part::Monitor.get())),
        ("--daemon", must(Part::Daemon.get())),
        ("--admin", host.admin()),
        ("--secure-boot", must(uefi::keys())),
        ("--out", file.clone()),
    ] {
        image = image.arg(flag).arg(path);
    }
    image.ok();
    sent(&file)
}

fn in_old_system(host: &Host) -> Live {
    let live = host.boot();
    live.sh("grep -q BOOT_IMAGE /proc/cmdline; test -b /dev/nvme1n1");
    live
}

fn try_once(host: &Host) {
    let live = in_old_system(host);
    // apt would also finish the installation of the newer kernel.
    live.sh("install /opt/in/hkctl /usr/local/bin; dpkg -i /opt/in/hitchhiker_*.deb");
    let report = live.sh("hkctl doctor");
    for text in
        ["can run Hitchhiker.", "guards the log's keys", "Secure Boot ", "days at that rate"]
    {
        assert!(report.contains(text), "{report}");
    }
    host.write("suggested.toml", live.sh("hkctl doctor --suggest"));
    live.sh(&format!("{} | hitchhiker-uefi try /dev/stdin", image(host, 1)));
    shut_down(live);

    let live = host.boot();
    live.sh(&format!("{IS_RECORDING}; test ! -e /dev/nvme1n1; ! {IS_LOCKED_DOWN} || exit"));
    shut_down(live);
}

fn lock(host: &Host) {
    let live = in_old_system(host);
    for name in ["db.crt", "db.auth", "KEK.auth", "PK.auth"] {
        live.sh(&format!("{} >/tmp/{name}", sent(&must(uefi::keys()).join(name))));
    }
    live.sh("hitchhiker-uefi lock /tmp");
    shut_down(live);
}

/// Changes to dracut, and installs the newer kernel and a newer image.
fn upgrade(host: &Host) -> String {
    let live = host.boot();
    live.sh(&format!("{IS_RECORDING}; {IS_LOCKED_DOWN}"));
    live.sh(WAIT_FOR_NETWORK);
    // The trial's boot was not locked.
    remote(host, &live, &["status"]).exits(3);
    remote(host, &live, &["status", "--accept"]).run();
    work_for_a_day(host, &live);

    let new_kernel = live.sh("exec 3>&1 >&2
        printf 'hostonly=yes\\ncompress=lz4\\n' >/etc/dracut.conf.d/small.conf
        dpkg --purge --force-depends --no-triggers initramfs-tools initramfs-tools-core
        dpkg --unpack --no-triggers /opt/dracut_*.deb; dpkg --configure -a
        linux-version list | linux-version sort | tail -n 1 >&3");
    assert_ne!(new_kernel, live.sh("uname -r"));
    live.sh(&format!("{} >/boot/efi/EFI/hitchhiker/next.efi", image(host, 2)));
    shut_down(live);
    new_kernel
}

fn check_the_upgrade(host: &Host, new_kernel: &str) {
    let live = host.boot();
    assert_eq!(live.sh(&format!("{IS_RECORDING}; {IS_LOCKED_DOWN}; uname -r")), new_kernel);
    live.sh("test -d /run/initramfs; test ! -e /boot/efi/EFI/hitchhiker/next.efi");
    let unsigned = live.sh(
        "xzcat $(modinfo -n hitchhiker) | head -c -1 >/tmp/unsigned.ko; ! insmod /tmp/unsigned.ko 2>&1",
    );
    assert!(unsigned.contains("Key was rejected"), "{unsigned}");
    live.sh(WAIT_FOR_NETWORK);
    let status = remote(host, &live, &["status"]).exits(3).stdout;
    assert!(status.contains("measured a changed kernel"), "{status}");
    remote(host, &live, &["status", "--accept"]).run();
    remote(host, &live, &["status"]).ok();
    remote(host, &live, &["confirm-image", "2", "--yes"]).ok();
    shut_down(live);

    let boots = host.records(&["--event", "boot"]);
    let of_each = |field| Vec::from_iter(boots.iter().map(|boot| boot.number(field)));
    assert_eq!(of_each("image_version"), [1, 1, 2]);
    assert_eq!(of_each("weaknesses"), [(UNLOCKED_LOADER | SECURE_BOOT_OFF).into(), 0, 0]);
    for (event, count) in [("keys_bound", 1), ("tpm_count_differs", 0), ("tamper", 0)] {
        assert_eq!(host.count(&["--event", event]), count, "{event}");
    }
}

fn uninstall(host: &Host, grub: &str) {
    // This is what the owner does in the firmware's menu.
    let next = serde_json::json!({"version": 2, "variables": [{
        "name": "BootNext",
        "guid": "8be4df61-93ca-11d2-aa0d-00e098032b8c",
        "attr": 7,
        "data": format!("{}{}", &grub[2..], &grub[..2]),
    }]});
    let mut edit = must(uefi::virt_fw_vars());
    edit.arg("--inplace")
        .arg(must(uefi::variables(host)))
        .args(["--set-false", "SecureBootEnable"]);
    must(edit.arg("--set-json").arg(host.write("next.json", next.to_string())).read());

    let live = in_old_system(host);
    live.sh("hitchhiker-uefi remove && dpkg --purge hitchhiker");
    let traces = live
        .sh(&format!("{TRACES}; {{ efibootmgr; find /boot/efi; }} | grep -i hitchhiker || true"));
    assert_eq!(traces, "");
    shut_down(live);
    shut_down(in_old_system(host));
    host.hkctl(&["verify"]).ok();
}
