//! Each file of an archive is harmed in each way, and no record is lost that need not be.

use std::fs;
use std::path::Path;
use std::process::Command;

use hk_system_tests::{Ran, scratch};

use crate::forward::{lines_of, metric};
use crate::office::{Office, Running, assert_says, numbers, records, wait_until};
use crate::simulated::{MARKER, Simulated};

const ARCHIVE: [&str; 2] = ["--archive", "logs"];
const CHUNK: &str = "entries/0000000000000000";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Harm {
    /// Flips the byte at this many hundredths of the file.
    Flip(usize),
    Cut,
    Empty,
    Remove,
}

const HARMS: [Harm; 5] = [Harm::Flip(0), Harm::Flip(60), Harm::Cut, Harm::Empty, Harm::Remove];

impl Harm {
    fn apply(self, path: &Path) {
        let mut bytes = fs::read(path).unwrap();
        let len = bytes.len();
        match self {
            Self::Flip(place) => bytes[(len - 1) * place / 100] ^= 0xFF,
            Self::Cut => bytes.truncate(len * 2 / 3),
            Self::Empty => bytes.clear(),
            Self::Remove => return fs::remove_file(path).unwrap(),
        }
        fs::write(path, bytes).unwrap();
    }
}

/// A host that has pruned most of its ten markers into an archive.
fn pruned(test: &str) -> (Office, Simulated) {
    let (office, web) = Office::with_host(test);
    web.mark(0..10);
    archive_and_prune(&office, &web);
    assert!(!office.markers(&web).contains(&0));
    office.on(&web, &["fetch"]).args(&ARCHIVE).ok();
    (office, web)
}

fn archive_and_prune(office: &Office, host: &Simulated) {
    office.on(host, &["fetch"]).args(&ARCHIVE).ok();
    office.on(host, &["prune"]).args(&ARCHIVE).ok();
}

fn harm(office: &Office, file: &str, harm: Harm) {
    eprintln!("{file}: {harm:?}");
    harm.apply(&office.path("logs/web").join(file));
}

#[track_caller]
fn assert_blames(ran: &Ran, file: &str) {
    assert_says(ran, &format!("/{file}"));
    let said = format!("{}{}", ran.stdout, ran.stderr);
    assert!(
        !["OK", "rolled back", "Hitchhiker's format"].iter().any(|it| said.contains(it)),
        "{said}"
    );
}

#[track_caller]
fn assert_whole(office: &Office, markers: i64) {
    let verdict = office.hkctl(&["verify"]).args(&ARCHIVE).ok();
    assert!(!verdict.contains("lacks"), "{verdict}");
    assert_eq!(office.archived_markers("web"), Vec::from_iter(0..markers));
}

#[test]
fn a_small_file_is_named_read_around_and_mended() {
    let (office, web) = pruned("small-files");
    let menders: [&[&str]; 2] = [&["fetch"], &["forward", "--once", "--prune"]];
    let mut menders = menders.into_iter().cycle();
    for file in ["head", "ledger", "receipts"] {
        for how in HARMS {
            harm(&office, file, how);
            assert_blames(&office.hkctl(&["verify"]).args(&ARCHIVE).exits(1), file);
            let read = office.hkctl(&["log", "--format", "json", "--event", MARKER]);
            let read = read.args(&ARCHIVE).run();
            assert_eq!(numbers(&records(&read.stdout)), Vec::from_iter(0..10));
            if file != "receipts" {
                assert_blames(&read, file);
                assert_blames(&office.on(&web, &["prune"]).args(&ARCHIVE).exits(1), file);
            }
            assert_blames(&office.on(&web, menders.next().unwrap()).args(&ARCHIVE).exits(0), file);
            assert_whole(&office, 10);
        }
    }
}

#[test]
fn all_small_files_are_rebuilt_at_once_and_without_a_host() {
    let (office, web) = pruned("all-small-files");
    for how in HARMS {
        ["head", "ledger", "ledger.copy", "receipts"].iter().for_each(|it| harm(&office, it, how));
        office.hkctl(&["verify"]).args(&ARCHIVE).exits(1);
        office.on(&web, &["fetch", "--archive", "logs/web"]).ok();
        assert_whole(&office, 10);

        ["head", "ledger", "receipts"].iter().for_each(|file| harm(&office, file, how));
        office.hkctl(&["fetch", "--mend-only"]).args(&ARCHIVE).ok();
        assert_whole(&office, 10);
    }
    // The byte that gives the format's version.
    let mut head = fs::read(office.path("logs/web/head")).unwrap();
    head[3] = 9;
    fs::write(office.path("logs/web/head"), head).unwrap();
    office.on(&web, &["fetch"]).args(&ARCHIVE).ok();
    assert_whole(&office, 10);
}

#[test]
fn a_lone_ledger_is_blamed_and_mended_from_the_host() {
    let (office, web) = pruned("lone-ledger");
    for how in HARMS {
        harm(&office, "ledger.copy", Harm::Remove);
        assert_whole(&office, 10);
        harm(&office, "ledger", how);
        assert_blames(&office.hkctl(&["verify"]).args(&ARCHIVE).exits(1), "ledger");
        assert_blames(&office.on(&web, &["fetch"]).args(&ARCHIVE).exits(0), "ledger");
        assert_whole(&office, 10);
    }
}

#[test]
fn a_chunk_is_named_and_mended_from_a_host_or_a_disk() {
    let (office, web) = Office::with_host("chunk");
    web.mark(0..10);
    office.on(&web, &["fetch"]).args(&ARCHIVE).ok();
    let menders: [&[&str]; 3] = [
        &["fetch", "--host", &web.address],
        &["fetch", "--disk", "web.img"],
        &["forward", "--once", "--host", &web.address],
    ];
    let harms = HARMS.into_iter().chain([Harm::Flip(30), Harm::Flip(100)]);
    for (how, mender) in harms.zip(menders.into_iter().cycle()) {
        for also in [None, Some("head")] {
            harm(&office, CHUNK, how);
            assert_blames(&office.hkctl(&["verify"]).args(&ARCHIVE).exits(1), CHUNK);
            assert_blames(&office.hkctl(&["log"]).args(&ARCHIVE).exits(1), CHUNK);
            also.inspect(|file| harm(&office, file, Harm::Remove));
            assert_blames(&office.hkctl(mender).args(&ARCHIVE).exits(0), also.unwrap_or(CHUNK));
            assert_whole(&office, 10);
        }
    }
}

#[test]
fn what_the_host_has_pruned_and_the_archive_has_lost_never_verifies() {
    for (number, how) in HARMS.into_iter().filter(|&how| how != Harm::Flip(60)).enumerate() {
        for also in [&[][..], &["head"], &["head", "receipts"]] {
            // With none of the three, nothing shows that the archive ever held those entries.
            if also.len() == 2 && [Harm::Empty, Harm::Remove].contains(&how) {
                continue;
            }
            let (office, web) = Office::with_host(&format!("lost-{number}-{}", also.len()));
            web.mark(0..20);
            archive_and_prune(&office, &web);
            web.mark(20..22);
            archive_and_prune(&office, &web);
            harm(&office, CHUNK, how);
            also.iter().for_each(|file| harm(&office, file, Harm::Remove));
            web.mark(22..25);
            for _ in 0..2 {
                let fetched = office.on(&web, &["fetch"]).args(&ARCHIVE).run();
                assert!(!also.is_empty() || fetched.status == 1 && fetched.stderr.contains(CHUNK));
                assert_blames(&office.hkctl(&["verify"]).args(&ARCHIVE).exits(1), "entries");
            }
            // The loss stops neither archiving nor pruning.
            office.on(&web, &["prune"]).args(&ARCHIVE).ok();
            assert!(!office.markers(&web).contains(&22));
            let read = office.hkctl(&["log", "--format", "json", "--event", MARKER]);
            assert!(numbers(&records(&read.args(&ARCHIVE).run().stdout)).ends_with(&[22, 23, 24]));
        }
    }
}

#[test]
fn an_archive_of_format_1_is_mended_to_what_it_was() {
    let office = Office::at(scratch("mend-released"));
    let fixture = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/store/released/format-1.tar.gz");
    let tar = Command::new("tar").args(["-xf", fixture]).current_dir(office.path("")).status();
    assert!(tar.unwrap().success());
    for file in ["ledger", "head", CHUNK] {
        let path = office.path("archive/guest").join(file);
        let intact = fs::read(&path).unwrap();
        Harm::Flip(60).apply(&path);
        assert_blames(&office.hkctl(&["verify", "--archive", "archive"]).exits(1), file);
        office.hkctl(&["fetch", "--disk", "log.img", "--archive", "archive"]).ok();
        assert!(fs::read(&path).unwrap() == intact, "{file}");
    }
}

#[test]
fn an_older_head_drops_nothing() {
    let (office, web) = pruned("older-head");
    let older = fs::read(office.path("logs/web/head")).unwrap();
    web.mark(10..20);
    archive_and_prune(&office, &web);
    fs::write(office.path("logs/web/head"), older).unwrap();
    assert_blames(&office.on(&web, &["fetch"]).args(&ARCHIVE).exits(0), "head");
    assert_whole(&office, 20);
}

#[test]
fn an_archive_that_began_after_a_prune_says_what_it_lacks() {
    let (office, web) = pruned("late-archive");
    for _ in 0..2 {
        office.on(&web, &["fetch", "--archive", "late"]).ok();
        assert_says(&office.hkctl(&["verify", "--archive", "late"]).exits(0), "lacks the entries");
        fs::remove_file(office.path("late/web/head")).unwrap();
    }
}

#[test]
#[ignore = "slow"]
fn a_head_is_rebuilt_across_chunks() {
    let (office, web) = Office::with_host("many-chunks");
    let mut markers = 0;
    while !office.path("logs/web/entries/0000000001000000").exists() {
        markers = web.fill(markers);
        archive_and_prune(&office, &web);
    }
    harm(&office, "head", Harm::Remove);
    office.on(&web, &["fetch"]).args(&ARCHIVE).ok();
    assert_whole(&office, markers);
    harm(&office, CHUNK, Harm::Remove);
    assert_blames(&office.on(&web, &["fetch"]).args(&ARCHIVE).exits(1), CHUNK);
}

#[test]
fn a_running_forwarder_mends_and_goes_on_to_prune() {
    let (office, web) = Office::with_host("running");
    let forward = ["forward", "--prune=50", "--json", "out.jsonl", "--event", MARKER];
    let (forwarder, metrics) = Running::forwarder(office.on(&web, &forward).args(&ARCHIVE));
    let sent = || {
        let sent = records(&lines_of(&office, "out.jsonl"));
        numbers(sent.iter().filter(|record| record["event"] == MARKER))
    };
    let harms = [("head", Harm::Remove), ("ledger", Harm::Cut), (CHUNK, Harm::Flip(0))];
    for ((file, how), number) in harms.into_iter().zip(0..) {
        web.mark(number..number + 1);
        wait_until("the marker is sent", || sent().contains(&number));
        harm(&office, file, how);
    }
    let markers = web.fill(3);
    wait_until("the host is pruned and all is sent", || {
        metric(&metrics, "pruned_bytes_total", "web") > Some(0.0) && sent().contains(&(markers - 1))
    });
    drop(forwarder);
    assert_eq!(sent(), Vec::from_iter(0..markers));
    assert_whole(&office, markers);
}
