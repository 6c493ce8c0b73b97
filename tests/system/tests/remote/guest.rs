//! The whole way: through QEMU's network, the agent, the module and the monitor.
//!
//! An emulated CPU can stall for long enough to look silent, so nothing here expects good health.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use hk_abi::linux::Space;
use hk_system_tests::servers::whole_lines;
use hk_system_tests::{Host, Live, Record};

use crate::dial::Ports;
use crate::office::{Office, Running, assert_says, codes, wait_until};

/// Writes what does not compress to a log file, until `/tmp/stop` exists.
const FLOOD: &str =
    "until [ -e /tmp/stop ]; do head -c 200000 /dev/urandom | base64 >/var/log/flood; done";

fn free_the_disk(office: &Office, live: &Live) {
    office.on(live, &["fetch", "--archive", "logs"]).ok();
    assert_says(&office.on(live, &["prune", "--archive", "logs"]).exits(0), "Pruned");
}

/// The guest finds the forwarder by a name that only its own root disk knows.
fn dial_in(office: &Office, live: &Live, ports: &Ports) {
    let feed = ["--archive", "dialled", "--json", "dialled.jsonl", "--path", "/var/log/calls"];
    live.sh("echo 10.0.2.100 forwarder.test >>/etc/hosts");
    for text in ["first call", "after a restart"] {
        let _forwarder = ports.start(office, &["guest"], &feed);
        live.sh(&format!("echo {text} >>/var/log/calls"));
        wait_until("it is forwarded", || whole_lines(&office.path("dialled.jsonl")).contains(text));
        office.on(&ports.via("guest"), &["verify"]).ok();
    }
    let reads = office.on(live, &["log", "--format", "json", "--event", "admin_read"]).ok();
    assert!(reads.contains("10.0.2.100"), "{reads}");
}

#[test]
fn a_live_host_is_administered() {
    let ports = Ports::free();
    let host = Host::new("administered").reachable().settings("[admin]\ndial = 'forwarder.test'");
    let host = host.with(|machine| machine.dial_port = Some(ports.hosts));
    let live = host.boot();
    let office = Office::at(host.state.clone());
    let status =
        office.wait_for_status(&live, "it records", |status| status["activity"] == "recording");
    assert_eq!((status.number("boot"), status.number("violations")), (1, 0));
    assert!(status["measurements"]["kernel"].is_string(), "{status:?}");

    let mut follow = office.on(&live, &["log", "--follow", "--format", "json", "--kind", "app"]).0;
    let mut follower = Running::start(follow.stdout(Stdio::piped()));
    let mut lines = BufReader::new(follower.0.stdout.take().unwrap()).lines().map(Result::unwrap);
    for text in ["first words", "last words"] {
        live.sh(&format!("echo {text} >>/var/log/diary"));
        let record =
            Record::parse(&lines.find(|line| line.contains(text)).expect("the follower ended"));
        assert_eq!(record["verified"], true);
        // The follower is still connected.
        assert_says(&office.on(&live, &["status"]).run(), "Noisiest");
    }
    drop(follower);

    dial_in(&office, &live, &ports);

    // A change of keys ends the first epoch, which the ledger can then do without.
    office.colleague("carol");
    office.on(&live, &["key", "add", "carol", "carol/identity.pub"]).ok();
    // Only a finished generation can be pruned, and this much ends one.
    wait_until("the first words are pruned", || {
        live.sh("head -c 2500000 /dev/zero | tr -c x x >/var/log/flood");
        office.on(&live, &["fetch", "--archive", "logs"]).ok();
        office.on(&live, &["prune", "--archive", "logs"]).ok();
        office.on(&live, &["log", "--kind", "app", "--path", "/var/log/diary"]).ok().is_empty()
    });
    wait_until("the ledger is pruned", || {
        live.sh("head -c 2500000 /dev/zero | tr -c x x >/var/log/flood");
        office.on(&live, &["fetch", "--archive", "logs"]).ok();
        let ran = office.on(&live, &["prune", "--archive", "logs", "--ledger"]).exits(0);
        ran.stderr.contains("of the ledger")
    });
    assert_says(&office.on(&live, &["verify"]).exits(0), "the ledger lacks records");
    office.colleague("bob");
    office.on(&live, &["key", "add", "bob", "bob/identity.pub", "--history"]).ok();
    office.on(&live, &["key", "revoke", "bob", "--yes"]).ok();
    live.power_off();

    assert_says(&host.hkctl(&["verify"]).exits(0), "pruned from the host");
    assert!(host.records(&["--kind", "app", "--text", "first words"]).is_empty());
    assert_eq!(office.archived("guest", &["--kind", "app", "--text", "first words"]).len(), 1);
    let system = host.records(&["--kind", "system"]);
    for event in ["admin_read", "pruned", "key_added", "history_granted", "key_revoked"] {
        assert!(
            system.iter().any(|record| record["event"] == event && record["key"].is_string()),
            "{event}"
        );
    }
}

#[test]
#[ignore = "slow"]
fn a_full_disk_can_be_freed_under_either_policy_and_after_a_reboot() {
    let host = Host::new("full").reachable().with(|machine| machine.log_size = "16M".into());
    let live = host.boot();
    let office = Office::at(host.state.clone());
    office.wait_for_status(&live, "it listens", |status| status["boot"] == 1);
    let _flood = live.spawn(FLOOD);
    office.wait_for_space(&live, &[Space::Block]);
    let full = office.wait_for_status(&live, "it says so", |status| status["space"] == "block");
    assert!(codes(&full, "problems").contains(&"full".into()), "{full:?}");
    live.cut_power();

    let live = host.start();
    let rebooted = office.wait_for_status(&live, "it is back", |status| status["boot"] == 2);
    assert_eq!(rebooted["space"], "block");
    // Only the boot itself is let through. This waits until there is room, and loses nothing.
    let held = live.spawn("echo held >/var/log/diary");
    free_the_disk(&office, &live);
    assert_eq!(held.finish().status, Some(0));
    host.wait_for_record(&live, &["--kind", "app", "--path", "/var/log/diary"], |_| true);
    assert_eq!(
        office.archived("guest", &["--event", "space_low,space_full"])[0]["event"],
        "space_low"
    );

    office.on(&live, &["when-full", "drop-new"]).ok();
    let flood = live.spawn(FLOOD);
    office.wait_for_space(&live, &[Space::DropNew]);
    live.sh("echo unheard >/var/log/diary; touch /tmp/stop");
    drop(flood.finish());
    free_the_disk(&office, &live);
    office.wait_for_space(&live, &[Space::Enough, Space::Low]);
    live.sh("echo heard >/var/log/diary");
    live.power_off();

    office.hkctl(&["fetch", "--disk", "log.img", "--archive", "logs"]).ok();
    let records = office.archived("guest", &["--boot", "2", "--kind", "app,gap,system"]);
    let is_diary = |record: &&Record| record["path"] == "/var/log/diary";
    let diary = records.iter().filter(is_diary).map(|line| line.text("message").trim());
    assert_eq!(Vec::from_iter(diary), ["held", "heard"]);
    let mut after_switch =
        records.iter().skip_while(|record| record["event"] != "when_full_changed");
    assert_eq!(after_switch.next().unwrap()["key"], "admin");
    assert!(after_switch.any(|record| record["lost"].as_u64() > Some(0)));
}
