//! Three hosts and one forwarder, through all that a year brings.

use std::fs;

use hk_abi::locked::Locked;
use hk_engine::Refusal;
use hk_system_tests::{Hkctl, Record};

use crate::forward::{lines_of, metric};
use crate::office::{Office, Running, assert_says, numbers, records, wait_until};
use crate::simulated::Image;

fn forward(office: &Office) -> Hkctl {
    let destinations = ["--archive", "logs", "--json", "out.jsonl", "--prune=60"];
    office.hkctl(&["forward", "--hosts", "hosts", "--event", "marker"]).args(&destinations)
}

fn forwarded(office: &Office, host: &str) -> Vec<i64> {
    let is_its = |record: &&Record| record["host"] == host;
    numbers(records(&lines_of(office, "out.jsonl")).iter().filter(is_its))
}

#[test]
fn every_record_is_archived_and_sent_exactly_once() {
    let (office, web) = Office::with_host("fleet");
    let (db, mail) = (office.host("db"), office.host("mail"));
    let hosts = [("web", &web), ("db", &db), ("mail", &mail)];
    let list = hosts.map(|(name, host)| format!("{name}={}\n", host.address));
    fs::write(office.path("hosts"), list.concat()).unwrap();
    let (forwarder, _) = Running::forwarder(forward(&office));
    hosts.iter().for_each(|(_, host)| host.mark(0..10));

    // An upgrade, its fallback, and the upgrade for good.
    let (old, locked) = (Image::default(), Locked { image_version: 2, ..Locked::DEFAULT });
    let new = Image { locked, ..Image::default() };
    for (image, markers) in [(&new, 10..13), (&old, 13..16), (&new, 16..20)] {
        web.reboot(image).unwrap();
        web.mark(markers);
    }
    assert_says(&office.on(&web, &["confirm-image", "2"]).exits(2), "--yes");
    office.on(&web, &["confirm-image", "2", "--yes"]).ok();

    // A forwarder killed in mid-write, and a disk swap while it is down.
    drop(forwarder);
    let written = fs::read(office.path("out.jsonl")).unwrap();
    fs::write(office.path("out.jsonl"), [&written[..], b"{\"time\":\"20"].concat()).unwrap();
    let swap = || {
        fs::rename(office.path("mail.img"), office.path("worn.img")).unwrap();
        let replace =
            ["provision", "--disk", "mail.img", "--size", "8M", "--continue", "logs/mail"];
        office.hkctl(&replace).ok();
    };
    office.on(&mail, &["fetch", "--archive", "logs"]).ok();
    mail.reboot_after(&old, swap).unwrap();
    mail.mark(10..20);

    // A full disk, which the forwarder frees when it is back.
    let db_count = db.fill(10);
    let (forwarder, metrics) = Running::forwarder(forward(&office));
    wait_until("db is pruned", || metric(&metrics, "pruned_bytes_total", "db") > Some(0.0));
    drop(forwarder);

    // The administrator's key is lost, and a successor takes over with the recovery key.
    let carol = office.colleague("carol");
    fs::remove_file(office.path("admin/identity.key")).unwrap();
    for (_, host) in hosts {
        let add = ["key", "add", "carol", "carol/identity.pub", "--role", "administrator"];
        carol.on(host, &add).args(&["--history", "--identity", "admin/recovery.key"]).ok();
        carol.on(host, &["key", "revoke", "admin", "--yes"]).ok();
    }
    web.mark(20..30);
    forward(&carol).arg("--once").ok();

    for (name, count) in [("web", 30), ("db", db_count), ("mail", 20)] {
        carol.hkctl(&["verify", "--archive", &format!("logs/{name}")]).ok();
        assert_eq!(carol.archived_markers(name), Vec::from_iter(0..count), "{name}");
        assert_eq!(forwarded(&carol, name), Vec::from_iter(0..count), "{name}");
    }
    assert_eq!(web.reboot(&old), Err(Refusal::OldImage { running: 1, confirmed: 2 }));
}
