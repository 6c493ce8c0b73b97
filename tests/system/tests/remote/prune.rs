//! What `prune` deletes, and what it will not.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use crate::office::{Office, assert_says};

const ARCHIVE: [&str; 2] = ["--archive", "logs"];

#[test]
fn only_what_is_archived_is_pruned() {
    let (office, web) = Office::with_host("prune");
    web.mark(0..5);
    assert_says(&office.on(&web, &["prune"]).exits(2), "--force");
    office.on(&web, &["fetch"]).args(&ARCHIVE).ok();
    web.mark(5..10);

    office.on(&web, &["prune", "--dry-run"]).args(&ARCHIVE).ok();
    assert_eq!(office.markers(&web), Vec::from_iter(0..10));
    office.on(&web, &["prune", "--reason", "weekly"]).args(&ARCHIVE).ok();
    let kept = office.markers(&web);
    assert!(!kept.contains(&3) && kept.ends_with(&[5, 6, 7, 8, 9]), "{kept:?}");
    assert_says(&office.on(&web, &["verify"]).exits(0), "weekly");

    office.on(&web, &["fetch"]).args(&ARCHIVE).ok();
    assert_eq!(office.archived_markers("web"), Vec::from_iter(0..10));
    office.hkctl(&["verify"]).args(&ARCHIVE).ok();
}

fn largest_file(path: &Path) -> Option<PathBuf> {
    let Ok(entries) = fs::read_dir(path) else { return Some(path.into()) };
    let files = entries.filter_map(|entry| largest_file(&entry.unwrap().path()));
    files.max_by_key(|file| file.metadata().unwrap().len())
}

#[test]
fn a_damaged_archive_licenses_no_prune() {
    let (office, web) = Office::with_host("damaged-archive");
    web.mark(0..50);
    office.on(&web, &["fetch"]).args(&ARCHIVE).ok();
    let path = largest_file(&office.path("logs")).unwrap();
    let (intact, file) =
        (fs::read(&path).unwrap(), File::options().write(true).open(path).unwrap());
    let middle = intact.len() / 2;

    file.write_all_at(&[!intact[middle]], middle as u64).unwrap();
    office.on(&web, &["prune"]).args(&ARCHIVE).exits(1);
    assert_eq!(office.markers(&web).len(), 50);

    file.write_all_at(&intact, 0).unwrap();
    office.on(&web, &["prune"]).args(&ARCHIVE).ok();
    assert!(office.markers(&web).len() < 5);
}

#[test]
fn the_default_minimum_age_stops_a_forced_prune() {
    let (office, web) = Office::with_host("minimum-age");
    web.mark(0..3);
    assert_says(&office.on(&web, &["prune", "--force"]).exits(2), "minimum age");
    assert_eq!(office.markers(&web), [0, 1, 2]);

    office.on(&web, &["fetch"]).args(&ARCHIVE).ok();
    office.on(&web, &["prune"]).args(&ARCHIVE).ok();
    assert!(!office.markers(&web).contains(&0));
    let pruned = office.events(&web, "pruned");
    assert!(pruned[0].number("age_seconds") < 3600, "the log shows that they were young");
}

#[test]
fn a_damaged_folder_keeps_no_other_host_from_expiry() {
    let (office, web) = Office::with_host("expire-fleet");
    for host in [&web, &office.host("db")] {
        host.mark(0..3);
        office.on(host, &["fetch", "--archive", "logs"]).ok();
    }
    // Folders are taken in the order of their ids.
    let mut names = ["db", "web"];
    names.sort_by_key(|name| office.path("logs").join(name).read_link().unwrap());
    std::fs::remove_file(office.path("logs").join(names[0]).join("head")).unwrap();
    let expire = ["expire", "--archive", "logs", "--before", "2200-01-01", "--yes"];
    assert_says(&office.hkctl(&expire).exits(1), &format!("logs/{}: missing", names[0]));
    assert_eq!(office.archived_markers(names[1]), [2]);
}
