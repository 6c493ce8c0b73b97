//! The whole way: through QEMU's network, the agent, the module and the monitor.
//!
//! An emulated CPU can stall for long enough to look silent, so nothing here expects good health.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use hk_system_tests::{Hkctl, Host, Live, Record};

use crate::office::{Running, assert_says, codes, records, wait_until};

/// Writes what does not compress to a log file, until `/tmp/stop` exists.
const FLOOD: &str =
    "until [ -e /tmp/stop ]; do head -c 200000 /dev/urandom | base64 >/var/log/flood; done";

struct Administrator<'a> {
    host: &'a Host,
    address: String,
}

impl<'a> Administrator<'a> {
    fn new(host: &'a Host, live: &Live) -> Self {
        Self { host, address: live.address() }
    }

    fn hkctl(&self, words: &[&str]) -> Hkctl {
        let mut command = Hkctl::new(words).arg("--admin").arg(self.host.admin());
        command.0.current_dir(&self.host.state);
        command
    }

    fn remotely(&self, words: &[&str]) -> Hkctl {
        self.hkctl(words).args(&["--host", &self.address])
    }

    /// Waits for a status of which this holds. The host need not be listening yet.
    fn wait_for_status(&self, what: &str, holds: impl Fn(&Record) -> bool) -> Record {
        let mut found = None;
        wait_until(what, || {
            let ran = self.remotely(&["status", "--format", "json", "--brief"]).run();
            assert!([0, 3].contains(&ran.status), "{ran:#?}");
            found = Some(Record::parse(&ran.stdout)).filter(&holds);
            found.is_some()
        });
        found.unwrap()
    }

    fn free_the_disk(&self) {
        self.remotely(&["fetch", "--archive", "logs"]).ok();
        assert_says(&self.remotely(&["prune", "--archive", "logs"]).exits(0), "Pruned");
    }

    fn archived(&self, flags: &[&str]) -> Vec<Record> {
        records(&self.hkctl(&["log", "--format", "json", "--archive", "logs"]).args(flags).ok())
    }
}

#[test]
fn a_live_host_is_administered() {
    let host = Host::new("administered").reachable();
    let live = host.boot();
    let admin = Administrator::new(&host, &live);
    let status = admin.wait_for_status("it records", |status| status["activity"] == "recording");
    assert_eq!((status.number("boot"), status.number("violations")), (1, 0));
    assert!(status["measurements"]["kernel"].is_string(), "{status:?}");

    let mut follow = admin.remotely(&["log", "--follow", "--format", "json", "--kind", "app"]).0;
    let mut follower = Running::start(follow.stdout(Stdio::piped()));
    let mut lines = BufReader::new(follower.0.stdout.take().unwrap()).lines().map(Result::unwrap);
    for text in ["first words", "last words"] {
        live.sh(&format!("echo {text} >>/var/log/diary"));
        let record =
            Record::parse(&lines.find(|line| line.contains(text)).expect("the follower ended"));
        assert_eq!(record["verified"], true);
        // The follower is still connected.
        assert_says(&admin.remotely(&["status"]).run(), "Noisiest");
    }
    drop(follower);

    // Several generations, so that there is something to prune.
    live.sh("head -c 4000000 /dev/urandom | base64 >/var/log/flood");
    admin.remotely(&["verify"]).ok();
    admin.free_the_disk();
    Hkctl::new(&["key", "new", "--admin"]).arg(host.state.join("bob")).ok();
    admin.remotely(&["key", "add", "bob", "bob/identity.pub", "--history"]).ok();
    admin.remotely(&["key", "revoke", "bob", "--yes"]).ok();
    live.power_off();

    assert_says(&host.hkctl(&["verify"]).exits(0), "pruned from the host");
    assert!(host.records(&["--kind", "app", "--text", "first words"]).is_empty());
    assert_eq!(admin.archived(&["--kind", "app", "--text", "first words"]).len(), 1);
    let system = host.records(&["--kind", "system"]);
    for event in ["admin_read", "pruned", "key_added", "history_granted", "key_revoked"] {
        assert!(
            system.iter().any(|record| record["event"] == event && record["key"].is_string()),
            "{event}"
        );
    }
}

#[test]
fn a_full_disk_can_be_freed_under_either_policy_and_after_a_reboot() {
    let host = Host::new("full").reachable().with(|machine| machine.log_size = "16M".into());
    let live = host.boot();
    let admin = Administrator::new(&host, &live);
    let _flood = live.spawn(FLOOD);
    let full = admin.wait_for_status("the disk is full", |status| status["space"] == "block");
    assert!(codes(&full, "problems").contains(&"full".into()), "{full:?}");
    live.cut_power();

    let live = host.start();
    let admin = Administrator::new(&host, &live);
    let rebooted = admin.wait_for_status("it is back", |status| status["boot"] == 2);
    assert_eq!(rebooted["space"], "block");
    admin.free_the_disk();
    live.wait_until_ready().unwrap();
    assert_eq!(admin.archived(&["--event", "space_low,space_full"])[0]["event"], "space_low");

    admin.remotely(&["when-full", "drop-new"]).ok();
    let flood = live.spawn(FLOOD);
    admin.wait_for_status("the disk is full again", |status| status["space"] == "drop-new");
    live.sh("echo unheard >/var/log/diary; touch /tmp/stop");
    drop(flood.finish());
    admin.free_the_disk();
    live.sh("echo heard >/var/log/diary");
    admin.wait_for_status("the loss is counted", |status| status["lost"].as_u64() > Some(0));
    live.power_off();

    host.hkctl(&["verify"]).ok();
    let diary = host.records(&["--kind", "app", "--path", "/var/log/diary"]);
    assert_eq!(Vec::from_iter(diary.iter().map(|line| line.text("message").trim())), ["heard"]);
}
