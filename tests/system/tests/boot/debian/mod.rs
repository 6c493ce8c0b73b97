//! The life of an installation on a whole Debian system, from the packages to their removal.

mod enrol;
mod u_boot;
mod uefi;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hk_system_tests::machine::command::{Run, tool};
use hk_system_tests::machine::debian::Suite;
use hk_system_tests::machine::{cache, debian, files, qemu, root, tools};
use hk_system_tests::{Host, Live, Part, Record, must, system_disk};

use crate::remote;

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
        $(command -v lsinitramfs || echo lsinitrd) $initramfs | grep -e hitchhiker -e hk-agent || true
    done";

const WAIT_FOR_NETWORK: &str = "/lib/systemd/systemd-networkd-wait-online --timeout=0";

const IS_RECORDING: &str = "systemctl is-active --quiet hitchhiker.service";

const DAY_OF_WORK: &str = "
    ssh-keygen -q -t ed25519 -N '' -f /tmp/key
    install -D -o alice /tmp/key.pub /home/alice/.ssh/authorized_keys
    ssh -q -i /tmp/key -o StrictHostKeyChecking=no alice@localhost sudo cat /etc/shadow >/dev/null
    systemd-run --quiet --service-type=oneshot --unit=greeter /usr/bin/echo a line for the journal";

fn work_for_a_day(host: &Host, live: &Live) {
    live.sh(IS_RECORDING);
    live.sh(DAY_OF_WORK);
    live.sh(WAIT_FOR_NETWORK);
    remote(host, live, &["status"]).ok();
    host.wait_for_record(live, &["--kind", "app", "--text", "a line for the journal"], |_| true);
    assert_has_the_days_work(|flags| host.records(flags));
}

fn assert_has_the_days_work(records: impl Fn(&[&str]) -> Vec<Record>) {
    let logins = records(&["--kind", "auth"]);
    assert!(logins.iter().any(|record| record["account"] == "alice"), "{logins:#?}");
    let reads = records(&["--exe", "/usr/bin/cat", "--path", "/etc/shadow", "--syscall", "openat"]);
    assert!(reads.iter().any(|read| read["euid"] == 0 && read["auid"] == 1000), "{reads:#?}");
    let programs = records(&["--syscall", "execve", "--path", "/usr/bin/sudo"]);
    assert!(programs.iter().any(|exec| exec["uid"] == 1000), "{programs:#?}");
}

/// A command that prints the file in the guest, as `ssh` would bring it there.
fn sent(file: &Path) -> String {
    format!("echo {} | base64 -d", BASE64_STANDARD.encode(must(fs::read(file))))
}

fn shut_down(live: Live) {
    live.spawn("systemctl poweroff");
    live.wait_until_stopped();
}

/// Gives the host a disk with the system on it, and these files in /opt/in.
fn add_system(host: &mut Host, suite: Suite, release: &[PathBuf]) -> Result<()> {
    const DISK_MIB: u32 = 4096;
    // The guest's time goes by its own work, so that a slow machine trips none of its time-outs.
    host.qemu_arguments = vec!["-icount".into(), "shift=0".into()];
    host.time_limit = Some(Duration::from_secs(3 * 3600));
    host.log_size = "4G".into();
    let image = system_disk::attach(host, DISK_MIB)?;
    let mut make = tool("fakeroot");
    make.arg("sh").arg(script("make-disk.sh")).arg(system(suite.name())?);
    make.arg(Part::Guest.get()?.join("guest-init")).arg(qemu::KERNEL_ARGUMENTS).arg(image);
    make.args([system_disk::PARTITION_OFFSET.to_string(), format!("{DISK_MIB}M")]);
    make.args(release).read().map(drop)
}

fn script(name: &str) -> PathBuf {
    root().join("tests/system/tests/boot/debian").join(name)
}

fn system(suite: &str) -> Result<PathBuf> {
    let maker = script("make-system.sh");
    let name = cache::name(&format!("system-{suite}"), files::read(&maker)?);
    let folder = cache::entry(&name, |folder| {
        tools::install(TOOLS)?;
        let (main, security) = (debian::mirror(), debian::security_mirror());
        let sources = folder.join("sources.list");
        let text = format!(
            "deb {main} {suite} main\ndeb {main} {suite}-backports main\n\
             deb {security} {suite}-security main\n"
        );
        fs::write(&sources, text)?;
        let mut make = tools::as_root("sh")?;
        make.arg(&maker).arg(suite).arg(sources).arg(folder.join("system.tar")).read().map(drop)
    })?;
    Ok(folder.join("system.tar"))
}
