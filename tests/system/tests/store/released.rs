//! Logs that were written in released formats. Every later version must read and continue them.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use hk_abi::locked::Locked;
use hk_evidence::Admin;
use hk_system_tests::{Host, Record, scratch};

use crate::board::Board;
use crate::command_line::hkctl;
use crate::rig::{Office, Rig, load};

fn released(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/store/released").join(name)
}

fn unpack(folder: PathBuf) -> PathBuf {
    let tar = Command::new("tar")
        .arg("-xf")
        .arg(released("format-1.tar.gz"))
        .current_dir(&folder)
        .status();
    assert!(tar.unwrap().success());
    folder
}

/// The source verifies, and prints each expected record. A later version may add fields.
fn check(folder: &Path, source: &str) {
    hkctl(folder, &format!("verify {source}")).ok();
    let printed = hkctl(folder, &format!("log --format json --boot 1 {source}")).ok();
    let mut records = printed.lines().map(Record::parse);
    for expected in
        fs::read_to_string(released("format-1.jsonl")).unwrap().lines().map(Record::parse)
    {
        let fields = expected.as_object().unwrap();
        let found = records.any(|record| fields.iter().all(|(name, value)| record[name] == *value));
        assert!(found, "{source} lacks {expected:?}");
    }
}

#[test]
fn a_disk_an_archive_and_a_bundle_of_format_1_are_read() {
    let folder = unpack(scratch("released"));
    check(&folder, "--disk log.img --admin admin");
    check(&folder, "--archive archive --admin admin");
    check(&folder, "--bundle bundle --public-key host.pub");
}

#[test]
fn the_consumer_continues_a_disk_of_format_1() {
    let folder = unpack(scratch("released"));
    let admin = Admin::open(&folder.join("admin")).unwrap();
    let office =
        Office { root: admin.find_host(None).unwrap().root, admin, folder: folder.clone() };
    let mut rig =
        Rig::start(&office, Board::new(load(&folder.join("log.img"))), Locked::DEFAULT).unwrap();
    rig.board().sealed = 77;
    rig.store(100);
    rig.drain();
    assert_eq!((rig.board().boot, rig.read().seals.last()), (Some(2), Some(&77)));
    office.save(&rig.platter(), "log.img");
    hkctl(&folder, "fetch --disk log.img --admin admin --archive archive").ok();
    check(&folder, "--archive archive --admin admin");
}

#[test]
#[ignore = "slow"]
fn a_guest_boots_on_a_disk_of_format_1_and_appends_to_it() {
    let host = Host::new("released-boot");
    let folder = unpack(host.state.clone());
    host.run("echo appended >/var/log/later.log");
    hkctl(&folder, "fetch --disk log.img --admin admin --archive archive").ok();
    for source in ["--disk log.img --admin admin", "--archive archive --admin admin"] {
        check(&folder, source);
        let line = hkctl(&folder, &format!("log --kind app --boot 2 {source}")).ok();
        assert!(line.contains("appended"), "{line}");
    }
}

#[test]
fn a_newer_format_is_refused_as_such_and_not_as_tampering() {
    let folder = unpack(scratch("released"));
    for (file, version_offset, source) in [
        ("log.img", 7, "--disk log.img --admin admin"),
        ("archive/guest/head", 3, "--archive archive --admin admin"),
        ("bundle", 3, "--bundle bundle --public-key host.pub"),
    ] {
        let file = File::options().write(true).open(folder.join(file)).unwrap();
        file.write_all_at(&[200], version_offset).unwrap();
        for command in ["verify", "log"] {
            let said = hkctl(&folder, &format!("{command} {source}")).exits(2).stderr;
            assert!(said.contains("version 200"), "{said}");
        }
    }
}
