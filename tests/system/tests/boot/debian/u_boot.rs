//! A board with Debian 12, step by step as in `docs/install.md`.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use hk_system_tests::machine::debian::Suite;
use hk_system_tests::machine::{dist, tools};
use hk_system_tests::{Host, Live, Mode, Record, must, system_disk, u_boot};

use super::{TRACES, WAIT_FOR_NETWORK, add_system, shut_down, work_for_a_day};
use crate::{SIGNABLE, remote};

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

/// A host as it is before Hitchhiker, with the release's files in /opt/in, and its locked U-Boot.
fn new_host() -> Result<(Host, PathBuf)> {
    let mut host = Host::new("debian").reachable();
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
    add_system(&mut host, Suite::Bookworm, &release)?;
    Ok((host, locked))
}
