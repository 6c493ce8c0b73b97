//! `prune --ledger`, and what the other commands make of a ledger that starts late.

use std::fs;

use hk_abi::directive::{self, Directive, Purpose, Scope};
use hk_abi::locked::Locked;
use hk_evidence::Log;
use hk_store::order::Action;
use hk_system_tests::{Record, must};
use zerocopy::{FromZeros, IntoBytes};

use crate::office::{Office, assert_says, numbers, records};
use crate::simulated::{Image, MARKER, Simulated};

const ARCHIVE: [&str; 2] = ["--archive", "logs"];
const MOVE: [&str; 4] = ["prune", "--ledger", "--archive", "logs"];

/// Stores each marker in an epoch of its own.
fn mark_epochs(host: &Simulated, numbers: std::ops::Range<i64>) {
    for number in numbers {
        host.mark(number..number + 1);
        host.pass_seconds(Locked::DEFAULT.epoch_seconds);
    }
}

fn fetch_and_move(office: &Office, host: &Simulated) {
    office.on(host, &["fetch"]).args(&ARCHIVE).ok();
    assert_says(&office.on(host, &MOVE).exits(0), "of the ledger of web, up to epoch");
}

fn ledger_bytes(office: &Office, host: &Simulated) -> i64 {
    Record::parse(&office.on(host, &["status", "--format", "json"]).run().stdout)
        .number("ledger_bytes")
}

#[test]
fn the_old_part_moves_and_the_host_keeps_its_keys_and_its_policy() {
    let (office, web) = Office::with_host("ledger-moves");
    let (bob, carol) = (office.colleague("bob"), office.colleague("carol"));
    office.on(&web, &["key", "add", "bob", "bob/identity.pub"]).ok();
    let (version, purpose) = (directive::VERSION, Purpose::Watch as u8);
    let head = Directive { version, purpose, seconds: 7, ..Directive::new_zeroed() };
    let policy = [head.as_bytes(), Scope::new_zeroed().as_bytes()].concat();
    let mut log = must(Log::open(Box::new(office.connect(&web)), office.admin().into()));
    must(log.give(Action::Direct(policy.clone())));
    mark_epochs(&web, 0..20);
    office.on(&web, &["fetch"]).args(&ARCHIVE).ok();
    office.on(&web, &["prune"]).args(&ARCHIVE).ok();
    let before = ledger_bytes(&office, &web);

    assert_says(&office.on(&web, &MOVE).args(&["--dry-run"]).exits(0), "Would move");
    must(fs::rename(office.path("admin/recovery.key"), office.path("safe.key")));
    assert_says(&office.on(&web, &MOVE).exits(2), "--identity");
    assert_eq!(ledger_bytes(&office, &web), before);
    office.on(&web, &MOVE).args(&["--identity", "safe.key"]).ok();
    assert!(ledger_bytes(&office, &web) < before / 3);
    assert_eq!(office.events(&web, "ledger_pruned")[0].text("key"), "recovery");

    // A reader that was connected all along goes on.
    must(log.refresh());
    assert_eq!(must(log.verify(|_| {})).faults, []);

    must(web.reboot(&Image::default()));
    assert_eq!(web.take_directive(), Some(policy));
    mark_epochs(&web, 20..22);
    assert!(bob.markers(&web).ends_with(&[20, 21]));
    assert_says(&office.on(&web, &["verify"]).exits(0), "the ledger lacks records up to epoch");
    let verdict = Record::parse(&office.on(&web, &["verify", "--format", "json"]).ok());
    assert!(verdict.number("ledger_lacks_until") >= 20);
    assert_says(&office.on(&web, &["key", "revoke", "bob"]).exits(2), "moved to an archive");

    fs::write(office.path("web.pub"), office.hkctl(&["public-key"]).ok()).unwrap();
    office.on(&web, &["evidence", "--since", "1970-01-01", "--out", "case.hkb"]).ok();
    office.hkctl(&["verify", "--bundle", "case.hkb", "--public-key", "web.pub"]).ok();

    let add = ["key", "add", "carol", "carol/identity.pub", "--history"];
    assert_says(&office.on(&web, &add).exits(0), "key grant --archive");
    office.on(&web, &["key", "grant", "carol"]).args(&ARCHIVE).ok();
    assert_eq!(carol.archived_markers("web"), Vec::from_iter(0..22));
    assert!(!office.hkctl(&["verify"]).args(&ARCHIVE).ok().contains("lacks"));
}

#[test]
fn another_archive_says_what_it_missed_and_goes_on() {
    let (office, web) = Office::with_host("ledger-missed");
    mark_epochs(&web, 0..3);
    office.on(&web, &["fetch", "--archive", "behind"]).ok();
    for round in 0..2 {
        mark_epochs(&web, 3 + 5 * round..8 + 5 * round);
        fetch_and_move(&office, &web);
    }
    mark_epochs(&web, 13..15);
    for (archive, first) in [("behind", &[0, 1, 2][..]), ("new", &[])] {
        for _ in 0..2 {
            office.on(&web, &["fetch", "--archive", archive]).ok();
        }
        let verdict = office.hkctl(&["verify", "--archive", archive]).exits(0);
        assert_says(&verdict, "the ledger lacks records");
        assert_says(&verdict, "lacks the entries listed above");
        let log = ["log", "--format", "json", "--event", MARKER, "--archive", archive];
        let read = numbers(&records(&office.hkctl(&log).ok()));
        assert!(read.starts_with(first) && read.ends_with(&[13, 14]) && !read.contains(&5));
    }
}

#[test]
fn the_only_copy_is_checked_before_and_never_replaced_after() {
    let (office, web) = Office::with_host("ledger-only-copy");
    let files = ["ledger", "ledger.copy"].map(|name| office.path("logs/web").join(name));
    let flip = |file, place: usize| {
        let mut bytes = must(fs::read(file));
        bytes[place] ^= 0xFF;
        must(fs::write(file, &bytes));
        bytes
    };
    mark_epochs(&web, 0..6);
    office.on(&web, &["fetch"]).args(&ARCHIVE).ok();
    office.on(&web, &["prune"]).args(&ARCHIVE).ok();
    let before = ledger_bytes(&office, &web);
    files.iter().for_each(|file| drop(flip(file, 1000)));
    assert_says(&office.on(&web, &MOVE).exits(1), "/ledger");
    assert_eq!(ledger_bytes(&office, &web), before);

    fetch_and_move(&office, &web);
    mark_epochs(&web, 6..30);
    flip(&files[0], 1000);
    assert_says(&office.on(&web, &["fetch", "--archive", "other"]).exits(0), "Fetched");
    assert_says(&office.on(&web, &["fetch"]).args(&ARCHIVE).exits(0), "Mended");

    let damaged = files.each_ref().map(|file| flip(file, 0));
    assert_says(&office.on(&web, &["fetch"]).args(&ARCHIVE).exits(1), "backup");
    assert_eq!(files.each_ref().map(|file| must(fs::read(file))), damaged);
    flip(&files[1], 0);
    office.on(&web, &["fetch"]).args(&ARCHIVE).ok();
    assert_eq!(office.archived_markers("web"), Vec::from_iter(0..30));
}

#[test]
fn a_disk_too_small_for_the_old_ledger_continues_the_host() {
    let (office, web) = Office::with_host("ledger-too-long");
    mark_epochs(&web, 0..2);
    office.on(&web, &["fetch"]).args(&ARCHIVE).ok();
    let mut log = must(Log::open(Box::new(office.connect(&web)), office.admin().into()));
    for _ in 0..7 {
        must(log.give(Action::Direct(vec![0; 20_000])));
    }
    mark_epochs(&web, 2..4);
    web.power_off();
    must(fs::rename(&web.disk, office.path("old.img")));
    office.hkctl(&["provision", "--disk", "web.img", "--size", "8M", "--continue", "old.img"]).ok();
    must(web.reboot(&Image::default()));
    mark_epochs(&web, 4..6);
    assert!(ledger_bytes(&office, &web) < 10_000);
    assert_says(&office.on(&web, &["verify"]).exits(0), "the ledger lacks records");

    assert_says(&office.on(&web, &["fetch"]).args(&ARCHIVE).exits(2), "with --disk first");
    assert_says(&office.hkctl(&["verify", "--disk", "old.img"]).exits(1), "rolled back");
    office.hkctl(&["fetch", "--disk", "old.img"]).args(&ARCHIVE).ok();
    office.on(&web, &["fetch"]).args(&ARCHIVE).ok();
    assert!(!office.hkctl(&["verify"]).args(&ARCHIVE).ok().contains("lacks"));
    assert_eq!(office.archived_markers("web"), Vec::from_iter(0..6));
}
