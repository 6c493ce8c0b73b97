//! The index is a help and never evidence.

use std::fs;
use std::path::{Path, PathBuf};

use hk_system_tests::machine::simulated::{Boot, INTRUDER_PATH, INTRUDER_PROGRAM};
use hk_system_tests::must;

use crate::{Site, boot};

const SEARCH: [&str; 5] = ["log", "--format", "json", "--path", INTRUDER_PATH];

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let paths = must(fs::read_dir(folder)).map(|entry| must(entry).path());
    let mut files =
        Vec::from_iter(paths.flat_map(|it| if it.is_dir() { files_in(&it) } else { vec![it] }));
    files.retain(|file| file.extension().is_none());
    files.sort();
    files
}

fn bytes_in(folder: &Path) -> Vec<u8> {
    files_in(folder).iter().flat_map(|file| must(fs::read(file))).collect()
}

fn site(name: &str) -> (Site, PathBuf, String) {
    let site = Site::new(name);
    site.add("web", &[Boot { has_intruder: true, ..boot(3, 100_000) }]);
    let found = site.hkctl(&SEARCH).arg("--no-index").ok();
    assert_eq!(found.lines().count(), 4);
    let folder = site.archive().join("web/index");
    (site, folder, found)
}

#[test]
fn fetch_keeps_it_up_and_it_is_small_and_unreadable() {
    let (site, folder, found) = site("kept");
    assert_eq!(site.hkctl(&SEARCH).ok(), found);
    site.add("web", &[Boot { has_intruder: true, start: 1_900_000_000, ..boot(4, 50_000) }]);
    assert_eq!(site.hkctl(&SEARCH).ok().lines().count(), 8);
    assert_eq!(site.hkctl(&["index"]).exits(0).stderr, "Indexed 0 B of web.\n");

    let (index, log) = (bytes_in(&folder), bytes_in(&site.archive().join("web/entries")));
    assert!((1000..log.len() / 5).contains(&index.len()), "{} of {}", index.len(), log.len());
    assert!(!index.windows(6).any(|window| window == b"shadow"));
    // A filter in the clear would be the same each time.
    must(fs::remove_dir_all(&folder));
    assert_eq!(site.hkctl(&SEARCH).ok().lines().count(), 8);
    site.hkctl(&["index"]).ok();
    let again = bytes_in(&folder);
    assert_eq!(again.len(), index.len());
    assert!(again.iter().zip(&index).filter(|(new, old)| new == old).count() < index.len() / 10);
}

#[test]
fn no_damage_to_it_hides_a_record() {
    let (site, folder, found) = site("damaged");
    let [file] = &files_in(&folder)[..] else { panic!("it is not one file") };
    let whole = must(fs::read(file));
    let flipped = |step: usize| {
        let mut bytes = whole.clone();
        bytes.iter_mut().skip(100).step_by(step).for_each(|byte| *byte ^= 1);
        bytes
    };
    for damaged in
        [flipped(1), flipped(1499), vec![0; whole.len()], whole[..whole.len() / 2 + 1].into()]
    {
        must(fs::write(file, damaged));
        let ran = site.hkctl(&SEARCH).exits(0);
        assert_eq!(ran.stdout, found);
        assert!(ran.stderr.contains("`hkctl index` mends it"), "{}", ran.stderr);
        site.hkctl(&["index"]).ok();
        let ran = site.hkctl(&SEARCH).exits(0);
        assert_eq!((ran.stdout, ran.stderr), (found.clone(), String::new()));
    }
}

#[test]
fn that_of_another_log_hides_nothing() {
    let (site, folder, found) = site("swapped");
    site.add("quiet", &[boot(3, 100_000)]);
    must(fs::remove_dir_all(&folder));
    must(fs::rename(site.archive().join("quiet/index"), &folder));
    assert_eq!(site.hkctl(&SEARCH).args(&["--name", "web"]).ok(), found);
}

#[test]
fn what_it_leads_to_is_verified_in_the_log() {
    let (site, _, _) = site("tampered");
    let [chunk] = &files_in(&site.archive().join("web/entries"))[..] else {
        panic!("not one chunk")
    };
    let mut bytes = must(fs::read(chunk));
    let quarter = bytes.len() / 4;
    bytes[quarter..3 * quarter].iter_mut().step_by(2000).for_each(|byte| *byte ^= 1);
    must(fs::write(chunk, bytes));
    let ran = site.hkctl(&["log", "--exe", INTRUDER_PROGRAM]).exits(1);
    assert!(ran.stdout.is_empty() && ran.stderr.contains("verification failed"), "{ran:?}");
}

#[test]
fn expiring_records_deletes_what_it_says_of_them() {
    let (site, folder, _) = site("expired");
    site.add("web", &[Boot { start: 1_900_000_000, ..boot(5, 20_000) }]);
    let before = bytes_in(&folder).len();
    site.hkctl(&["expire", "--before", "2029-01-01", "--yes"]).ok();
    assert!(bytes_in(&folder).len() < before / 2);
    assert_eq!(site.hkctl(&SEARCH).ok(), "");
}
