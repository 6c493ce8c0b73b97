//! A user and a container flood a small disk for ever. Each is slowed alone.

use hk_system_tests::{Host, Live, Record};

use crate::{record, records};

/// Alice's lines do not compress, and each comes from a namespace of her own making. With zeros
/// they would count as binary.
const BY_A_USER: &str = "install -o alice /dev/null /var/log/alice
    exec setpriv --reuid alice --regid alice --clear-groups bash -c 'while :; do
        tr -d \\\\0 </dev/urandom |
            unshare -rpf dd of=/var/log/alice bs=64K count=16 iflag=fullblock status=none
    done'";
const BY_A_CONTAINER: &str = "exec unshare -pf --kill-child bash -c 'while :; do
        tr -d \\\\0 </dev/urandom |
            dd of=/var/log/container bs=4K count=256 iflag=fullblock status=none
    done'";

/// Waits until `status` reports a problem that starts to name the flooder so.
fn status_naming(host: &Host, live: &Live, name: &str) -> Record {
    loop {
        let ran = host.hkctl_live(live, &["status", "--brief", "--format", "json"]).run();
        if ran.stdout.contains(&format!("slowed for filling the log disk: {name}")) {
            return Record::parse(&ran.stdout);
        }
        assert!(!live.has_ended() && !ran.stdout.contains(r#""code":"full""#), "{}", ran.stdout);
        std::thread::sleep(std::time::Duration::from_millis(500));
    }
}

fn flood(policy: &str, script: &str, name: &str) -> Vec<Record> {
    let host = Host::new(&format!("fair-{policy}"))
        .cpus(2)
        .reachable()
        .settings(&format!("store.when_full = '{policy}'"))
        .with(|machine| machine.log_size = "24M".into());
    let live = host.boot();
    let _flood = live.spawn(script);
    status_naming(&host, &live, name);
    live.sh("useradd -m -s /bin/bash -p '' bob
        su - bob -c 'repeat-call open 2000; touch ~/by-bob'
        unshare -pf repeat-call stat 2000
        su - root -c 'touch /tmp/by-root'");
    let status = status_naming(&host, &live, name);
    assert!(["enough", "low"].contains(&status.text("space")), "{status:?}");
    live.power_off();

    assert_eq!(host.records(&["--kind", "gap"]), []);
    let calls = host.records(&["--comm", "repeat-call", "--path", "/etc/passwd"]);
    assert_eq!(records!(calls, "syscall": "openat", "user": "bob").len(), 2000);
    assert_eq!(records!(calls, "syscall": "newfstatat", "uid": 0).len(), 2000);
    let touched = host.records(&["--comm", "touch", "--syscall", "openat"]);
    record!(touched, "path": "/home/bob/by-bob");
    record!(touched, "path": "/tmp/by-root");
    record!(host.records(&["--kind", "auth"]), "event": "session_start", "account": "root");
    host.records(&["--event", "slowed"])
}

#[test]
fn a_user_who_floods_cannot_stall_the_host() {
    let reports = flood("block", BY_A_USER, "user alice (1000)");
    assert_eq!(records!(reports, "slowed_uid": 1000).len(), reports.len());
}

#[test]
fn a_container_that_floods_cannot_blind_the_host() {
    let reports = flood("drop-new", BY_A_CONTAINER, "container pid:[");
    assert!(reports.iter().all(|report| report["container"] == reports[0]["container"]));
}

#[test]
#[ignore = "slow"]
fn each_is_slowed_under_the_other_policy_too() {
    flood("drop-new", BY_A_USER, "user alice (1000)");
    flood("block", BY_A_CONTAINER, "container pid:[");
}
