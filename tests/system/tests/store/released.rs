//! Logs that were written in released formats. Every later version must read and continue them.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use hk_abi::locked::Locked;
use hk_evidence::{Admin, keyfile};
use hk_store::Stream;
use hk_store::commit::SLOT_BYTES;
use hk_store::layout::{BLOCK, LEDGER_BLOCK, SLOTS};
use hk_system_tests::{Host, Record, scratch};

use crate::board::{Board, Platter};
use crate::command_line::hkctl;
use crate::power_cuts::cut_everywhere;
use crate::rig::{Office, Rig, SECOND, commit, layout, load, stream};

fn released(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/store/released").join(name)
}

fn unpack(folder: PathBuf) -> PathBuf {
    unpack_format(1, folder)
}

fn unpack_format(format: u8, folder: PathBuf) -> PathBuf {
    let tar = Command::new("tar")
        .arg("-xf")
        .arg(released(&format!("format-{format}.tar.gz")))
        .current_dir(&folder)
        .status();
    assert!(tar.unwrap().success());
    folder
}

fn check(folder: &Path, source: &str) {
    check_format(1, folder, source);
}

/// The source verifies, and prints each expected record. A later version may add fields.
fn check_format(format: u8, folder: &Path, source: &str) {
    hkctl(folder, &format!("verify {source}")).ok();
    let printed = hkctl(folder, &format!("log --format json --boot 1 {source}")).ok();
    let mut records = printed.lines().map(Record::parse);
    let expected = fs::read_to_string(released(&format!("format-{format}.jsonl"))).unwrap();
    for expected in expected.lines().map(Record::parse) {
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
fn a_disk_an_archive_and_a_bundle_of_format_2_are_read_whole() {
    const CALLS: usize = 1124;
    let folder = unpack_format(2, scratch("released-2"));
    assert!(is_format_2(&load(&folder.join("log.img"))));
    for source in [
        "--disk log.img --admin admin",
        "--archive archive --admin admin",
        "--bundle bundle --public-key host.pub",
    ] {
        check_format(2, &folder, source);
        let count = |filter| {
            let ran = hkctl(&folder, &format!("log --format json {filter} {source}")).exits(0);
            // It would warn of an index or a segment that it cannot use.
            assert_eq!(ran.stderr, "");
            ran.stdout.lines().count()
        };
        assert_eq!(count("--kind syscall"), CALLS, "{source}");
        assert_eq!(count("--path /tmp/renamed --syscall unlinkat"), 1, "{source}");
    }
}

/// `litewitness` made the cosignature.
#[test]
fn a_cosigned_checkpoint_and_the_key_that_witnesses_know_stay_valid() {
    let folder = unpack(scratch("released-cosigned"));
    fs::copy(released("format-1.policy"), folder.join("policy")).unwrap();
    let note = fs::read_to_string(released("format-1.cosigned")).unwrap();
    for source in ["--disk log.img", "--bundle bundle"] {
        let verify = |note: &str| {
            fs::write(folder.join("note"), note).unwrap();
            let demand = "--public-key host.pub --witnesses policy --cosigned note";
            hkctl(&folder, &format!("verify {source} {demand}"))
        };
        verify(&note.replace('\n', " \r\n")).ok();
        assert!(verify(&note).ok().contains("segments 0 to 46 are cosigned by w"));
        let forged = verify(&note.replace("47\n", "46\n")).exits(1);
        assert!(forged.stdout.contains("cosignature is wrong"), "{forged:?}");
    }
    let key = hkctl(&folder, "public-key --admin admin --for-witness").ok();
    assert!(key.ends_with("+9955b4af+AffBpgNZBNngAS5GIjE+Q0SuCTy3imDiC3AGVwy1z/QI\n"), "{key}");
}

fn office(folder: &Path) -> Office {
    let admin = Admin::open(&folder.join("admin")).unwrap();
    Office { root: admin.find_host(None).unwrap().root, admin, folder: folder.into() }
}

fn is_format_2(platter: &Platter) -> bool {
    commit(platter).erasure.is_some()
}

#[test]
fn a_disk_stays_in_format_1_while_the_loader_may_fall_back_to_the_old_image() {
    let folder = unpack(scratch("released"));
    let board = Board::new(load(&folder.join("log.img")));
    let mut rig = Rig::start(&office(&folder), board, Locked::DEFAULT).unwrap();
    rig.wait(3600 * SECOND);
    let mut rig = rig.reboot();
    assert!(!is_format_2(&rig.platter()), "that boot never recorded");
    rig.store(100);
    assert!(!is_format_2(&rig.platter()), "this boot may yet hang");
    rig.wait(600 * SECOND);
    assert!(is_format_2(&rig.platter()));
}

#[test]
fn a_cut_anywhere_in_the_migration_loses_nothing_and_the_next_boot_completes_it() {
    let folder = unpack(scratch("released"));
    let (office, released) = (office(&folder), load(&folder.join("log.img")));
    let old = stream(&released, Stream::Entries);
    let old_key = *commit(&released).state.epoch_key.expose();
    let boot_and_stop = |platter: &Platter| {
        let mut rig = Rig::start(&office, Board::new(platter.clone()), Locked::DEFAULT).unwrap();
        rig.store(100);
        rig.drain();
        rig
    };
    let mut first = boot_and_stop(&released);
    cut_everywhere(released, &first.board().journal, |platter, _, _| {
        assert_eq!(office.verify(platter).unwrap().faults, []);
        let mut platter = boot_and_stop(platter).platter();
        assert!(is_format_2(&platter) && stream(&platter, Stream::Entries).starts_with(&old));
        assert_eq!(platter.read(SLOTS[1] * BLOCK + 8, SLOT_BYTES - 8), [0; SLOT_BYTES - 8]);
        platter.write(0, &[0; (LEDGER_BLOCK * BLOCK) as usize]);
        assert_eq!(office.verify(&platter).unwrap().faults, []);
    });
    assert!(!first.platter().holds(&old_key));
}

#[test]
fn plain_text_that_format_1_left_in_the_dumps_region_is_wiped() {
    let folder = unpack(scratch("released"));
    let mut platter = load(&folder.join("log.img"));
    platter.write((layout(&platter).dump.end() - 1) * BLOCK, b"left by a dump");
    let rig = Rig::start(&office(&folder), Board::new(platter), Locked::DEFAULT).unwrap();
    assert!(!rig.platter().holds(b"left by a dump"));
}

#[test]
fn the_consumer_continues_a_disk_of_format_1() {
    let folder = unpack(scratch("released"));
    let office = office(&folder);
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
    assert!(is_format_2(&load(&folder.join("log.img"))));
    hkctl(&folder, "fetch --disk log.img --admin admin --archive archive").ok();
    for source in ["--disk log.img --admin admin", "--archive archive --admin admin"] {
        check(&folder, source);
        let line = hkctl(&folder, &format!("log --kind app --boot 2 {source}")).ok();
        assert!(line.contains("appended"), "{line}");
    }
}

#[test]
fn an_unencrypted_root_key_still_replaces_a_disk_and_can_be_encrypted() {
    let folder = unpack(scratch("released"));
    let office = office(&folder);
    let root = office.admin.host_folder(&office.root.fingerprint()).join("root.key");
    let replace = "provision --disk new.img --size 8M --force --admin admin --continue log.img";
    assert!(keyfile::read_secret(&root).is_ok());
    hkctl(&folder, replace).ok();
    hkctl(&folder, "key passphrase --admin admin --remove").ok();
    assert!(keyfile::read_secret(&root).is_err());
    hkctl(&folder, replace).ok();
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
