//! The whole product on each controller, and on disks that misbehave.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::thread::sleep;
use std::time::Duration;

use hk_replay::ATTEMPTS;
use hk_system_tests::LogDevice::{self, Ahci, Nvme, Sdhci};
use hk_system_tests::{Hkctl, Host, must};

/// The lines of `/var/log/probe` that are in the log, each with its boot.
fn probes(host: &Host) -> Vec<(i64, String)> {
    host.hkctl(&["verify"]).ok();
    assert_eq!(host.records(&["--kind", "gap"]), []);
    let records = host.records(&["--kind", "app"]);
    let probes = records.iter().filter(|record| record["path"] == "/var/log/probe");
    probes.map(|record| (record.number("boot"), record.text("message").trim().into())).collect()
}

#[test]
#[ignore = "slow"]
fn one_log_moves_between_the_three_controllers() {
    let mut host = Host::new("moves");
    let mut expected = Vec::new();
    for (boot, device) in (1..).zip([Nvme, Ahci, Sdhci]) {
        host.log_device = Some(device);
        host.run(&format!("echo {} >>/var/log/probe", device.name()));
        expected.push((boot, device.name().to_owned()));
        assert_eq!(probes(&host), expected);
    }
}

/// Fails the first read; then, after the log is open, a flush; then writes, for longer than the
/// replayer retries. Each write moves `blkdebug` to its next state.
fn faults() -> String {
    let error = |event: &str, state: u32, kind: &str| {
        let when = format!("event = \"{event}\"\nstate = \"{state}\"");
        format!("[inject-error]\n{when}\niotype = \"{kind}\"\nonce = \"on\"\n")
    };
    let step = |state: u32| {
        format!(
            "[set-state]\nevent = \"write_aio\"\nstate = \"{state}\"\nnew_state = \"{}\"\n",
            state + 1
        )
    };
    let writes = (40..=40 + ATTEMPTS).map(|state| error("write_aio", state, "write"));
    let others = [error("read_aio", 1, "read"), error("write_aio", 20, "flush")];
    writes.chain(others).chain((1..=40 + ATTEMPTS).map(step)).collect()
}

fn injected_errors_lose_nothing(device: LogDevice) {
    let mut host = Host::new(&format!("errors-{}", device.name()));
    host.log_device = Some(device);
    host.log_faults = Some(host.write("faults", faults()));
    // With `cache=unsafe` no flush would reach `blkdebug`.
    host.log_options = vec!["file.image.cache.no-flush=on".into()];
    let live = host.boot();

    let mut expected = Vec::new();
    let failed = |program: &str| live.console().contains(program);
    // Both messages come from the monitor: one for the writes, and one for a flush.
    while expected.is_empty() || !failed("of `write`") || !failed("may be lost") {
        let line = format!("line {}", expected.len());
        live.sh(&format!("echo {line} >>/var/log/probe; sleep 0.1"));
        expected.push((1, line));
    }
    live.power_off();
    assert_eq!(probes(&host), expected);
}

#[test]
#[ignore = "slow"]
fn injected_errors_lose_nothing_on_nvme() {
    injected_errors_lose_nothing(Nvme);
}

#[test]
#[ignore = "slow"]
fn injected_errors_lose_nothing_on_ahci() {
    injected_errors_lose_nothing(Ahci);
}

/// Runs one command of QEMU's own monitor.
fn tell_qemu(socket: &str, command: &str) {
    let mut stream = must(UnixStream::connect_addr(&must(SocketAddr::from_abstract_name(socket))));
    let request = serde_json::json!({
        "execute": "human-monitor-command",
        "arguments": { "command-line": command },
    });
    must(writeln!(stream, "{{\"execute\": \"qmp_capabilities\"}}\n{request}"));
    let mut replies =
        BufReader::new(stream).lines().map(must).filter(|line| line.contains("\"return\""));
    assert_eq!(replies.nth(1).as_deref(), Some(r#"{"return": ""}"#));
}

#[test]
#[ignore = "slow"]
fn status_shows_a_pulled_card_and_its_records_are_held() {
    let socket = format!("hitchhiker-disk-test-{}", std::process::id());
    let host = Host::new("pulled").reachable().with(|machine| {
        machine.log_device = Some(Sdhci);
        let qmp = format!("unix:{socket},abstract=on,server=on,wait=off");
        machine.qemu_arguments = vec!["-qmp".into(), qmp];
    });
    let live = host.boot();
    let wait_for_status = |failed: bool| loop {
        assert!(!live.has_ended(), "{}", live.console());
        // The unlocked loader is a problem too, until it is accepted.
        let status = Hkctl::new(&["status", "--accept", "--host", &live.address(), "--admin"])
            .arg(host.admin());
        let ran = status.run();
        if ran.status != 2 && ran.stdout.contains("disk has failed") == failed {
            return ran.status;
        }
        sleep(Duration::from_millis(250));
    };
    assert_eq!(wait_for_status(false), 0);

    tell_qemu(&socket, "eject -f log");
    live.sh("echo held >>/var/log/probe");
    assert_eq!(wait_for_status(true), 3);

    tell_qemu(&socket, &format!("change log \"{}\" raw", host.log().display()));
    wait_for_status(false);
    live.power_off();
    assert_eq!(probes(&host), [(1, "held".into())]);
}

/// Returns the console of a boot that ends before Linux starts, and leaves the disk as it was.
fn refusal(host: &Host) -> String {
    let before = fs::read(host.log()).ok();
    let console = host.start().wait_until_stopped();
    assert!(console.contains("Linux is not started"), "{console}");
    assert!(fs::read(host.log()).ok() == before, "the disk was written to");
    console
}

#[test]
fn a_missing_controller_is_named() {
    let console = refusal(&Host::new("missing").with(|machine| machine.log_device = None));
    assert!(console.contains("there is no log controller"), "{console}");
}

#[test]
fn an_unformatted_disk_is_named_and_never_written_to() {
    let host = Host::new("unformatted");
    host.write("log.img", b"somebody's files".repeat(1 << 20));
    let console = refusal(&host);
    assert!(console.contains("unformatted"), "{console}");
}

#[test]
fn another_hosts_disk_is_named_and_never_written_to() {
    let settings = format!("[boot]\nhost_id = \"{}\"", "5a".repeat(32));
    let host =
        Host::new("foreign").settings(&settings).with(|machine| machine.log_size = "16M".into());
    must(host.provision());
    let console = refusal(&host);
    assert!(console.contains("another host"), "{console}");
}
