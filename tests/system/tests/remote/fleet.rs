//! Three hosts and one forwarder, through all that a year brings.

use std::fs::{self, File};
use std::io::Write;

use hk_system_tests::{Hkctl, Record, scratch};

use crate::forward::{lines_of, metric};
use crate::member::{Guest, Member, marker};
use crate::office::{Office, Running, assert_says, records, wait_until};
use crate::simulated::Simulated;

const NAMES: [&str; 3] = ["web", "db", "mail"];

#[test]
fn simulated_hosts_have_every_record_archived_and_sent_exactly_once() {
    live_a_year::<Simulated>(&Office::at(scratch("fleet")));
}

#[test]
#[ignore = "slow"]
fn real_guests_have_every_record_archived_and_sent_exactly_once() {
    live_a_year::<Guest>(&Office::at(scratch("fleet-office")));
}

fn live_a_year<M: Member>(office: &Office) {
    let hosts = NAMES.map(|name| M::enrol(office, name));
    let list = NAMES.iter().zip(&hosts).map(|(name, host)| format!("{name}={}\n", host.address()));
    fs::write(office.path("hosts"), String::from_iter(list)).unwrap();
    let (forwarder, _) = Running::forwarder(forward(office));
    hosts.iter().for_each(|host| host.mark(0..10));
    let [mut web, db, mut mail] = hosts;

    for (works, version, markers) in [(false, 1, 10..15), (true, 2, 15..20)] {
        web.upgrade(works);
        web.mark(markers);
        office.wait_for_status(&web, "it is back", |status| status["image_version"] == version);
    }
    assert_says(&office.on(&web, &["confirm-image", "2"]).exits(2), "--yes");
    office.on(&web, &["confirm-image", "2", "--yes"]).ok();

    swap_disk(office, &mut mail);
    mail.mark(10..20);
    let is_last = |record: &Record| marker(record) == Some(19);
    wait_until("the new disk is followed", || forwarded(office, "mail").iter().any(is_last));

    kill_in_mid_write(office, forwarder, &web);
    let filled = db.fill(office, 10);
    let (forwarder, metrics) = Running::forwarder(forward(office));
    wait_until("db is pruned", || metric(&metrics, "pruned_bytes_total", "db") > Some(0.0));
    db.mark(filled..filled + 5);
    drop(forwarder);

    let carol = change_staff(office, [&web, &db, &mail]);
    web.mark(30..40);
    forward(&carol).arg("--once").ok();
    for (name, markers) in NAMES.into_iter().zip([40, filled + 5, 20]) {
        assert_whole(&carol, name, markers);
    }
    hand_over(&carol, 20);
    assert!(web.refuses_image_1());
}

fn forward(office: &Office) -> Hkctl {
    let destinations = ["--archive", "logs", "--json", "out.jsonl", "--keep-secrets"];
    office.hkctl(&["forward", "--hosts", "hosts", "--prune=60"]).args(&destinations)
}

fn forwarded(office: &Office, host: &str) -> Vec<Record> {
    let is_its = format!("\"host\":\"{host}\"");
    let lines = lines_of(office, "out.jsonl");
    lines.lines().filter(|line| line.contains(&is_its)).map(Record::parse).collect()
}

fn swap_disk<M: Member>(office: &Office, mail: &mut M) {
    mail.power_off();
    fs::rename(mail.disk(), office.path("worn.img")).unwrap();
    office.hkctl(&["fetch", "--disk", "worn.img", "--archive", "logs"]).ok();
    let replace = ["provision", "--size", M::SIZE, "--continue", "logs/mail"];
    office.hkctl(&replace).arg("--disk").arg(mail.disk()).ok();
    mail.power_on();
}

/// Kills the forwarder. A kill may leave half a line, so one is added to be sure of that case.
fn kill_in_mid_write(office: &Office, forwarder: Running, web: &impl Member) {
    let mut output = File::options().append(true).open(office.path("out.jsonl")).unwrap();
    let before = output.metadata().unwrap().len();
    web.mark(20..30);
    wait_until("the forwarder writes", || output.metadata().unwrap().len() > before);
    drop(forwarder);
    let is_torn = lines_of(office, "out.jsonl").len() as u64 != output.metadata().unwrap().len();
    if !is_torn {
        output.write_all(b"{\"time\":\"20").unwrap();
    }
}

/// Bob joins and leaves. Then the administrator's key is lost, and Carol takes over.
fn change_staff(office: &Office, hosts: [&impl Member; 3]) -> Office {
    let (bob, carol) = (office.colleague("bob"), office.colleague("carol"));
    for host in hosts {
        office.on(host, &["key", "add", "bob", "bob/identity.pub"]).ok();
        bob.on(host, &["key", "list"]).ok();
        office.on(host, &["key", "revoke", "bob", "--yes"]).ok();
        assert_says(&bob.on(host, &["key", "list"]).exits(2), "was revoked");
    }
    fs::remove_file(office.path("admin/identity.key")).unwrap();
    for host in hosts {
        let add = ["key", "add", "carol", "carol/identity.pub", "--role", "administrator"];
        carol.on(host, &add).args(&["--history", "--identity", "admin/recovery.key"]).ok();
        carol.on(host, &["key", "revoke", "admin", "--yes"]).ok();
    }
    carol
}

fn assert_whole(office: &Office, name: &str, markers: i64) {
    let verdict = office.hkctl(&["verify", "--archive", &format!("logs/{name}")]).ok();
    assert!(!verdict.contains("entries were"), "{verdict}");
    let [archived, sent] = [office.archived(name, &[]), forwarded(office, name)].map(|records| {
        assert_eq!(Vec::from_iter(records.iter().filter_map(marker)), Vec::from_iter(0..markers));
        // A call that has not returned is printed once by a search, and first as pending here.
        let is_complete = |record: &&Record| record["kind"] != "syscall" || record["ret"].is_i64();
        let cursors = records.iter().filter(is_complete).map(|record| record.text("cursor"));
        let mut cursors = Vec::from_iter(cursors.map(String::from));
        cursors.sort();
        cursors
    });
    assert!(archived.is_sorted_by(|a, b| a < b), "{name}'s archive repeats a record");
    assert!(archived == sent, "{name}: {} archived, {} sent", archived.len(), sent.len());
}

/// A stranger reads the log of `mail`, across both its disks, with its public key alone.
fn hand_over(office: &Office, markers: i64) {
    office.hkctl(&["evidence", "--archive", "logs/mail", "--out", "case.hkb"]).ok();
    let key = office.hkctl(&["public-key", "--name", "mail"]).ok();
    fs::write(office.path("mail.pub"), key).unwrap();
    let stranger = |words: &[&str]| {
        let command = Hkctl::new(words).arg("--bundle").arg(office.path("case.hkb"));
        command.arg("--public-key").arg(office.path("mail.pub")).ok()
    };
    assert!(stranger(&["verify"]).contains("the disk was replaced"));
    let read = records(&stranger(&["log", "--format", "json"]));
    assert_eq!(Vec::from_iter(read.iter().filter_map(marker)), Vec::from_iter(0..markers));
}
