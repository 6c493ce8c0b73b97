//! The life of an installation on a whole Debian system, step by step as in `docs/install.md`.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use hk_system_tests::machine::command::{Run, tool};
use hk_system_tests::machine::{cache, debian, dist, files, qemu, root, tools};
use hk_system_tests::{Host, Live, Mode, Part, Record, must, system_disk, u_boot};

use crate::{SIGNABLE, remote};

const TOOLS: &[tools::Package] = &[
    ("arch-test", "arch-test"),
    ("mmdebstrap", "mmdebstrap"),
    ("qemu-user-static", "qemu-aarch64-static"),
];

/// Every file that has to do with the product, and whether an initramfs has one.
const TRACES: &str = "
    find / -xdev \\( -path /opt/in -o -path '/usr/src/linux-*' \\) -prune -o \\
        \\( -name '*hitchhiker*' -o -name '*hk-agent*' \\) -print
    for initramfs in /boot/initrd.img-*; do
        lsinitramfs $initramfs | grep -e hitchhiker -e hk-agent || true
    done";

const WAIT_FOR_NETWORK: &str = "/lib/systemd/systemd-networkd-wait-online --timeout=0";

const DAY_OF_WORK: &str = "
    systemctl is-active --quiet hitchhiker.service
    ssh-keygen -q -t ed25519 -N '' -f /tmp/key
    install -D -o alice /tmp/key.pub /home/alice/.ssh/authorized_keys
    ssh -q -i /tmp/key -o StrictHostKeyChecking=no alice@localhost sudo cat /etc/shadow >/dev/null
    systemd-run --quiet --service-type=oneshot --unit=greeter /usr/bin/echo a line for the journal";

#[test]
#[ignore = "slow"]
fn a_debian_system_is_installed_upgraded_and_given_back() {
    let (mut host, locked_u_boot) = must(new_host());
    install(&host);

    (host.firmware, host.mode, host.smmu) = (locked_u_boot, Mode::Protected, true);
    let live = host.boot();
    work_for_a_day(&host, &live);
    let new_kernel = upgrade(&live);
    shut_down(live);
    check_the_upgrade(&host, &new_kernel);

    (host.firmware, host.mode, host.smmu) = (tools::U_BOOT.into(), Mode::Native, false);
    uninstall(&host);
    must(fs::remove_file(host.state.join(system_disk::IMAGE)));
}

fn install(host: &Host) {
    let live = host.boot();
    // apt would also finish the installation of the newer kernel.
    live.sh("dpkg -i /opt/in/hitchhiker_*.deb; cp /opt/in/hitchhiker.fit /boot/hitchhiker/");
    let without_monitor = live.sh(
        "exec 2>&1; modprobe hitchhiker || hk-agent start || /usr/lib/hitchhiker/check-boot || true",
    );
    for text in ["cannot open /dev/hitchhiker", "NOT being recorded", "not started by the monitor"]
    {
        assert!(without_monitor.contains(text), "{without_monitor}");
    }
    shut_down(live);
}

fn work_for_a_day(host: &Host, live: &Live) {
    live.sh(DAY_OF_WORK);
    live.sh(WAIT_FOR_NETWORK);
    remote(host, live, &["status"]).ok();
    host.wait_for_record(live, &["--kind", "app", "--text", "a line for the journal"], |_| true);

    let logins = host.records(&["--kind", "auth"]);
    assert!(logins.iter().any(|record| record["account"] == "alice"), "{logins:#?}");
    let reads =
        host.records(&["--exe", "/usr/bin/cat", "--path", "/etc/shadow", "--syscall", "openat"]);
    assert!(reads.iter().any(|read| read["euid"] == 0 && read["auid"] == 1000), "{reads:#?}");
    let programs = host.records(&["--syscall", "execve", "--path", "/usr/bin/sudo"]);
    assert!(programs.iter().any(|exec| exec["uid"] == 1000), "{programs:#?}");
}

/// Installs the newer kernel, at first with a module that does not build, and a newer image.
fn upgrade(live: &Live) -> String {
    let old_kernel = live.sh("uname -r");
    let warnings = live
        .sh("sed -i '1i $(error broken)' /usr/src/hitchhiker-*/Kbuild; dpkg --configure -a 2>&1");
    assert!(warnings.contains("WARNING: the module does not build"), "{warnings}");
    assert!(warnings.contains(&format!("{} stays the default", old_kernel.trim())), "{warnings}");
    assert_eq!(live.sh("readlink /boot/hitchhiker/vmlinuz"), format!("../vmlinuz-{old_kernel}"));

    let new_kernel = live.sh("linux-version list | linux-version sort | tail -n 1");
    assert_ne!(new_kernel, old_kernel);
    live.sh(&format!("sed -i 1d /usr/src/hitchhiker-*/Kbuild; hitchhiker-kernel add {new_kernel}"));
    live.sh("cp /opt/in/next.fit /boot/hitchhiker/");
    new_kernel
}

fn check_the_upgrade(host: &Host, new_kernel: &str) {
    let live = host.boot();
    assert_eq!(live.sh("systemctl is-active --quiet hitchhiker.service; uname -r"), new_kernel);
    live.sh("cd /boot/hitchhiker; cmp /opt/in/next.fit hitchhiker.fit; test ! -e next.fit");
    live.sh(WAIT_FOR_NETWORK);
    let status = remote(host, &live, &["status", "--format", "json"]).exits(3).stdout;
    assert!(status.contains("measured a changed kernel"), "{status}");
    assert_eq!(Record::parse(&status)["image_version"], 2);
    remote(host, &live, &["status", "--accept"]).run();
    remote(host, &live, &["status"]).ok();
    shut_down(live);
    assert_eq!(host.count(&["--event", "recording_never_started"]), 0);
}

fn uninstall(host: &Host) {
    let live = host.boot();
    live.sh("apt-get purge --yes hitchhiker");
    assert_eq!(live.sh(TRACES), "");
    shut_down(live);
}

fn shut_down(live: Live) {
    live.spawn("systemctl poweroff");
    live.wait_until_stopped();
}

/// A host as it is before Hitchhiker, with the release's files in /opt/in, and its locked U-Boot.
fn new_host() -> Result<(Host, PathBuf)> {
    const DISK_MIB: u32 = 4096;
    let mut host = Host::new("debian").reachable();
    // The guest's time goes by its own work, so that a slow machine trips none of its time-outs.
    host.qemu_arguments = vec!["-icount".into(), "shift=0".into()];
    host.time_limit = Some(Duration::from_secs(3 * 3600));
    host.log_size = "4G".into();
    // Linux is slow at driving an emulated SMMU.
    (host.mode, host.smmu) = (Mode::Native, false);

    let key = u_boot::new_key(host.state.join("boot.key"))?;
    let next = host.state.join("next.fit");
    host.set_settings(&format!("{SIGNABLE}\nboot.image_version = 2"));
    fs::rename(u_boot::sign(&host, &key)?, &next)?;
    host.set_settings(SIGNABLE);
    let fit = u_boot::sign(&host, &key)?;
    let locked = u_boot::locked(&host, &key, &fit)?;
    let release = [fit, next, dist::host_package(&host.state)?];

    let image = system_disk::attach(&mut host, DISK_MIB)?;
    let mut make = tool("fakeroot");
    make.arg("sh").arg(script("make-disk.sh")).arg(system()?);
    make.arg(Part::Guest.get()?.join("guest-init")).arg(qemu::KERNEL_ARGUMENTS).arg(image);
    make.args([system_disk::PARTITION_OFFSET.to_string(), format!("{DISK_MIB}M")]);
    make.args(release).read()?;
    Ok((host, locked))
}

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
        let mut make = tools::as_root("sh")?;
        make.arg(&maker).arg(sources).arg(folder.join("system.tar")).read().map(drop)
    })?;
    Ok(folder.join("system.tar"))
}
