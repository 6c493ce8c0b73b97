//! A cloud VM and its external recorder, both with Debian 13, step by step as in `docs/recorder.md`.

use std::fs;
use std::path::PathBuf;

use hk_system_tests::machine::debian::Suite;
use hk_system_tests::machine::recorder::Invitation;
use hk_system_tests::machine::{Board, dist, qemu};
use hk_system_tests::{Hkctl, Host, Live, Mode, Part, Record, must, system_disk};

use super::{
    DAY_OF_WORK, IS_RECORDING, TRACES, WAIT_FOR_NETWORK, add_system, assert_has_the_days_work,
    sent, shut_down,
};

/// QEMU forwards one port to the recorder, so the host and `hkctl` take turns at it.
const LISTEN_FOR_THE_HOST: &str = "
    mkdir /etc/hitchhiker
    echo RECORDER_FLAGS=--listen 0.0.0.0:4242 --admin-listen 127.0.0.1:4244 >/etc/hitchhiker/recorder.env";
const LISTEN_FOR_HKCTL: &str = "rm /etc/hitchhiker/recorder.env";

const ADD_A_STORE_ON_A_DEVICE: &str = "
    device=$(realpath /dev/disk/by-id/virtio-store); chown hitchhiker-recorder $device
    hitchhiker-recorder add guest --disk $device --when-full block
    mkdir /etc/systemd/system/hitchhiker-recorder.service.d; cd $_
    printf '[Service]\\nDeviceAllow=%s rw\\n' $device >device.conf; systemctl daemon-reload";

#[test]
#[ignore = "slow"]
fn a_vm_is_enrolled_with_no_reboot_and_recorded_from_then_on() {
    let site = vm("debian-recorder", |site| {
        must(dist::recorder_package(&site.state, Part::Arm64ExternalRecorder, "arm64"))
    });
    let mut site = site.reachable();
    must(site.provision());
    let drive = format!("if=none,id=store,format=raw,file={}", qemu::quote(&site.log()));
    let device = "virtio-blk-pci,addr=7,drive=store,serial=store";
    site.qemu_arguments.extend(["-drive", &drive, "-device", device].map(String::from));
    let recorder = site.boot();
    let token = install_the_recorder(&site, &recorder);

    let mut host = vm("debian-vm", |host| must(dist::host_package(&host.state)));
    let invitation = Invitation { port: must(recorder.admin_port()), token };
    let enrol = format!("hitchhiker-enrol {}", invitation.words());
    host.recorder = Some(invitation);
    let live = host.boot();
    // apt would also finish the installation of the newer kernel.
    live.sh(&format!("dpkg -i /opt/in/hitchhiker_*.deb; {WAIT_FOR_NETWORK}; {enrol}"));
    live.sh(DAY_OF_WORK);
    shut_down(live);

    let live = host.boot();
    live.sh(IS_RECORDING);
    assert!(!live.console().contains("NOT being recorded"), "{}", live.console());
    live.sh("systemctl start dpkg-db-backup apt-daily systemd-tmpfiles-clean");
    wait_for_line(&recorder, "link_up", 2);
    shut_down(live);
    wait_for_line(&recorder, "host_shut_down\\|link_lost", 2);

    restart(&recorder, LISTEN_FOR_HKCTL);
    check_the_log(&site, &recorder);
    assert_eq!(site.count(&["--event", "recorder_started"]), 2);

    let live = host.boot();
    live.sh("dpkg --purge hitchhiker");
    shut_down(live);
    assert_eq!(host.boot().sh(TRACES), "");
    recorder.sh(
        "dpkg --purge hitchhiker-recorder; test -s /var/lib/hitchhiker-recorder/hosts/web1/store",
    );
    for machine in [&host, &site] {
        must(fs::remove_file(machine.state.join(system_disk::IMAGE)));
    }
}

/// A machine with no EL2, and a package in /opt/in.
fn vm(name: &str, package: impl Fn(&Host) -> PathBuf) -> Host {
    let mut host = Host::new(name).cpus(2);
    (host.board, host.mode) = (Board::Vm, Mode::Native);
    let release = [package(&host)];
    must(add_system(&mut host, Suite::Trixie, &release));
    // The two machines must agree on what a second is, so neither counts instructions.
    host.qemu_arguments.drain(..2);
    host
}

/// Returns the host's token.
fn install_the_recorder(site: &Host, recorder: &Live) -> String {
    recorder.sh("dpkg -i /opt/in/hitchhiker-recorder_*.deb");
    let stub = site.state.join("web1.stub");
    let provision = Hkctl::new(&["provision", "--stub", "--size", "512M", "--name", "web1"]);
    provision.arg("--disk").arg(&stub).arg("--admin").arg(site.admin()).ok();
    let token = recorder.sh(&format!(
        "{} >web1.stub; hitchhiker-recorder add web1 --stub web1.stub --when-full block",
        sent(&stub)
    ));
    recorder.sh(ADD_A_STORE_ON_A_DEVICE);
    restart(recorder, LISTEN_FOR_THE_HOST);
    token.trim().into()
}

fn restart(recorder: &Live, change: &str) {
    recorder.sh(&format!(
        "{change}; systemctl restart hitchhiker-recorder; {WAIT_FOR_NETWORK}
        until grep -q ':1092 0*:0000 0A' /proc/net/tcp*; do systemctl is-active --quiet hitchhiker-recorder; done"
    ));
}

fn wait_for_line(recorder: &Live, pattern: &str, times: u32) {
    recorder.sh(&format!(
        "until [ $(journalctl -u hitchhiker-recorder | grep -c '{pattern}') -ge {times} ]; do sleep 1; done"
    ));
}

fn check_the_log(site: &Host, recorder: &Live) {
    let archive = site.state.join("archive");
    let with_archive = |words: &[&str]| {
        Hkctl::new(words).arg("--archive").arg(&archive).arg("--admin").arg(site.admin())
    };
    with_archive(&["fetch", "--host", &format!("web1={}", recorder.address())]).ok();
    let json = |command: &str, flags: &[&str]| {
        let lines = with_archive(&[command, "--format", "json"]).args(flags).ok();
        Vec::from_iter(lines.lines().map(Record::parse))
    };
    assert_has_the_days_work(|flags| json("log", flags));

    let count = |event| json("log", &["--event", event]).len();
    let events = ["boot", "host_leaving", "sequence_broken", "tamper", "link_refused"];
    assert_eq!(events.map(count), [2, 2, 0, 0, 0]);
    assert_eq!(json("log", &["--kind", "gap"]), []);
    // Recording began before the ordinary services, and nothing in their start is an alert.
    let second = json("log", &["--syscall", "execve", "--path", "/usr/sbin/sshd", "--boot", "2"]);
    assert!(!second.is_empty());
    assert_eq!(json("detect", &["--level", "high", "--boot", "2"]), []);
}
