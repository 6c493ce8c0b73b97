//! The life of an installation on a whole Debian system, step by step as in `docs/install.md`.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use hk_system_tests::machine::command::{Run, tool};
use hk_system_tests::machine::{cache, debian, dist, files, qemu, root, tools};
use hk_system_tests::{Host, Live, Mode, Part, must};

use crate::disk;
use crate::firmware::{locked_u_boot, new_key, sign};

const TOOLS: &[tools::Package] = &[
    ("arch-test", "arch-test"),
    ("mmdebstrap", "mmdebstrap"),
    ("qemu-user-static", "qemu-aarch64-static"),
];

/// Every file that has to do with the product, and whether an initramfs has one.
const TRACES: &str = "
    find / -xdev -path /opt/in -prune -o \\( -name '*hitchhiker*' -o -name '*hk-agent*' \\) -print
    for initramfs in /boot/initrd.img-*; do lsinitramfs $initramfs | grep -e hitchhiker -e hk-agent || true; done";

const DAY_OF_WORK: &str = "
    systemctl is-active --quiet hitchhiker.service
    ssh-keygen -q -t ed25519 -N '' -f /tmp/key
    install -D -o alice /tmp/key.pub /home/alice/.ssh/authorized_keys
    ssh -q -i /tmp/key -o StrictHostKeyChecking=no alice@localhost sudo cat /etc/shadow >/dev/null
    systemd-run --quiet --service-type=oneshot --unit=greeter /usr/bin/echo a line for the journal";

fn script(name: &str) -> PathBuf {
    root().join("tests/system/tests/boot").join(name)
}

fn system() -> Result<PathBuf> {
    let maker = script("make-system.sh");
    let folder = cache::entry(&cache::name("system", files::read(&maker)?), |folder| {
        tools::install(TOOLS)?;
        let (main, security) = (debian::mirror(), debian::security_mirror());
        let sources = folder.join("sources.list");
        let text = format!(
            "deb {main} bookworm main\ndeb {main} bookworm-backports main\n\
             deb {security} bookworm-security main\n"
        );
        fs::write(&sources, text)?;
        tool("sh").arg(&maker).arg(sources).arg(folder.join("system.tar")).read().map(drop)
    })?;
    Ok(folder.join("system.tar"))
}

/// A host as it is before Hitchhiker, with the release's files in /opt/in, and its locked U-Boot.
fn new_host() -> Result<(Host, PathBuf)> {
    const DISK_MIB: u32 = 4096;
    let mut host = Host::new("debian").cpus(2).settings("[store]\nwhen_full = \"block\"");
    host.time_limit = Some(Duration::from_secs(3 * 3600));
    host.log_size = "4G".into();
    let key = new_key(host.state.join("boot.key"))?;
    let fit = sign(&host, &key)?;
    let u_boot = locked_u_boot(&host, &key, &fit)?;
    let release = [fit, dist::host_package(&host.state)?];

    let image = host.state.join("system.img");
    disk::partition(&image, DISK_MIB)?;
    let mut make = tool("fakeroot");
    make.arg("sh").arg(script("make-disk.sh")).arg(system()?);
    make.arg(Part::Guest.get()?.join("guest-init")).arg(qemu::KERNEL_ARGUMENTS).arg(&image);
    make.args([disk::PARTITION_OFFSET.to_string(), format!("{DISK_MIB}M")]).args(release).read()?;
    disk::boot_from(&mut host, &image);
    host.mode = Mode::Native;
    Ok((host, u_boot))
}

fn shut_down(live: Live) {
    live.spawn("systemctl poweroff");
    live.wait_until_stopped();
}

#[test]
#[ignore = "slow"]
fn a_debian_system_is_installed_upgraded_and_given_back() {
    let (mut host, locked_u_boot) = must(new_host());
    let live = host.boot();
    let old_kernel = live.sh("uname -r");
    assert_eq!(live.sh(TRACES), "");
    live.sh(
        "dpkg -i /opt/in/hitchhiker_*.deb; cp /opt/in/boot.fit /boot/hitchhiker/hitchhiker.fit",
    );
    let without_monitor = live.sh("modprobe hitchhiker || dmesg; ! hitchhiker-kernel check");
    assert!(without_monitor.contains("not started by the monitor"), "{without_monitor}");
    shut_down(live);

    let stock_u_boot = std::mem::replace(&mut host.firmware, locked_u_boot);
    host.mode = Mode::Protected;
    let live = host.boot();
    live.sh(DAY_OF_WORK);
    // A compiler's millions of calls add nothing here, so the upgrade runs without the monitor.
    shut_down(live);
    check_the_day(&host);

    let locked_u_boot = std::mem::replace(&mut host.firmware, stock_u_boot.clone());
    host.mode = Mode::Native;
    let live = host.boot();
    let warnings = live
        .sh("sed -i '1i $(error broken)' /usr/src/hitchhiker-*/Kbuild; dpkg --configure -a 2>&1");
    assert!(warnings.contains("WARNING: the module does not build"), "{warnings}");
    assert!(warnings.contains(&format!("{} stays the default", old_kernel.trim())), "{warnings}");
    assert_eq!(live.sh("readlink /boot/hitchhiker/vmlinuz"), format!("../vmlinuz-{old_kernel}"));
    let new_kernel = live.sh("linux-version list | linux-version sort | tail -n 1");
    assert_ne!(new_kernel, old_kernel);
    live.sh(&format!("sed -i 1d /usr/src/hitchhiker-*/Kbuild; hitchhiker-kernel add {new_kernel}"));
    shut_down(live);

    (host.firmware, host.mode) = (locked_u_boot, Mode::Protected);
    let live = host.boot();
    assert_eq!(live.sh("systemctl is-active --quiet hitchhiker.service; uname -r"), new_kernel);
    shut_down(live);
    let [first, second] = host.records(&["--event", "boot"]).try_into().unwrap();
    assert_ne!(first["kernel_sha256"], second["kernel_sha256"]);
    assert_eq!(host.count(&["--event", "recording_started"]), 2);

    (host.firmware, host.mode) = (stock_u_boot, Mode::Native);
    let live = host.boot();
    live.sh("dpkg --purge hitchhiker");
    assert_eq!(live.sh(TRACES), "");
    shut_down(live);
    fs::remove_file(host.state.join("system.img")).unwrap();
}

fn check_the_day(host: &Host) {
    let logins = host.records(&["--kind", "auth"]);
    assert!(logins.iter().any(|record| record["account"] == "alice"), "{logins:#?}");
    let reads =
        host.records(&["--exe", "/usr/bin/cat", "--path", "/etc/shadow", "--syscall", "openat"]);
    assert!(reads.iter().any(|read| read["euid"] == 0 && read["auid"] == 1000), "{reads:#?}");
    let programs = host.records(&["--syscall", "execve", "--path", "/usr/bin/sudo"]);
    assert!(programs.iter().any(|exec| exec["uid"] == 1000), "{programs:#?}");
    assert_ne!(host.count(&["--kind", "app", "--text", "a line for the journal"]), 0);
}
