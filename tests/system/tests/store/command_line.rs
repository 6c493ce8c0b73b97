//! `hkctl provision`, `verify` and `public-key`, as a user runs them.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use hk_abi::locked::Locked;
use hk_evidence::{Custody, keyfile};
use hk_system_tests::{Hkctl, scratch};

use crate::board::Board;
use crate::rig::{Rig, load, read};
use crate::tampering::HOST;

/// `hkctl WORDS`, in `folder`.
pub fn hkctl(folder: &Path, words: &str) -> Hkctl {
    let mut hkctl = Hkctl::new(&words.split(' ').collect::<Vec<_>>());
    hkctl.0.current_dir(folder);
    hkctl
}

#[test]
fn provision_destroys_nothing_unasked_and_keeps_secrets_private() {
    let folder = scratch("provision");
    let provision =
        |flags: &str| hkctl(&folder, &format!("provision --admin admin --disk {flags}"));
    assert!(provision("log.img").exits(2).stderr.contains("--size"));
    assert!(provision("log.img --size 1M").exits(2).stderr.contains("8 MiB"));
    let id = provision("log.img --size 8M --name web1").ok();
    let before = fs::read(folder.join("log.img")).unwrap();
    assert!(provision("log.img").exits(2).stderr.contains(id.trim()));
    assert!(before == fs::read(folder.join("log.img")).unwrap());
    for secret in [
        "log.img",
        "admin/identity.key",
        "admin/recovery.key",
        &format!("admin/hosts/{}/root.key", id.trim()),
    ] {
        assert_eq!(fs::metadata(folder.join(secret)).unwrap().permissions().mode() & 0o777, 0o600);
    }
    fs::write(folder.join("data.img"), vec![1; 8 << 20]).unwrap();
    assert!(provision("data.img").exits(2).stderr.contains("holds data"));
    provision("data.img --force --name web2").ok();

    assert!(hkctl(&folder, "public-key --admin admin").exits(2).stderr.contains("web2"));
    fs::write(folder.join("web1.pub"), hkctl(&folder, "public-key --admin admin --name web1").ok())
        .unwrap();
    assert!(
        hkctl(&folder, "verify --disk log.img --public-key web1.pub")
            .ok()
            .contains("rollback was not checked")
    );
    assert!(
        hkctl(&folder, "verify --disk data.img --public-key web1.pub")
            .exits(1)
            .stderr
            .contains("wrong key")
    );
    fs::write(folder.join("newer.img"), [&before[..7], &[2], &before[8..]].concat()).unwrap();
    assert!(
        hkctl(&folder, "verify --disk newer.img --admin admin")
            .exits(2)
            .stderr
            .contains("version 2")
    );
}

#[test]
fn an_older_copy_fails_against_a_remembered_or_given_checkpoint() {
    let folder = &HOST.office.folder;
    HOST.office.save(&HOST.older, "older.img");
    HOST.office.save(&HOST.platter, "log.img");
    fs::write(folder.join("host.pub"), hkctl(folder, "public-key --admin admin").ok()).unwrap();
    hkctl(folder, "verify --disk older.img --admin admin").ok();
    let flags = "--save-checkpoint kept --save-signer signer.pub";
    assert!(
        hkctl(folder, &format!("verify --disk log.img --admin admin {flags}"))
            .ok()
            .contains("known checkpoint of 4")
    );
    for keys in ["--admin admin", "--public-key host.pub --checkpoint kept"] {
        let said = hkctl(folder, &format!("verify --disk older.img {keys}")).exits(1).stdout;
        assert!(said.contains("rolled back: the log ends before segment 4"), "{said}");
    }

    // A copy that went on by itself is no shorter, and is caught too.
    let mut fork =
        Rig::start(&HOST.office, Board::new(HOST.older.clone()), Locked::DEFAULT).unwrap();
    (0..6).for_each(|_| fork.store(2000));
    fork.drain();
    HOST.office.save(&fork.platter(), "fork.img");
    hkctl(folder, "verify --disk fork.img --public-key host.pub").ok();
    assert!(
        hkctl(folder, "verify --disk fork.img --admin admin")
            .exits(1)
            .stdout
            .contains("rolled back")
    );

    let note = fs::read_to_string(folder.join("kept")).unwrap();
    let (text, signature) = note.split_once("\n\n").unwrap();
    let signature = BASE64.decode(signature.split_whitespace().last().unwrap()).unwrap();
    fs::write(folder.join("signature"), &signature[4..]).unwrap();
    let openssl_accepts = |text: String| {
        fs::write(folder.join("text"), text).unwrap();
        let words = "dgst -sha256 -verify signer.pub -signature signature text".split(' ');
        Command::new("openssl").args(words).current_dir(folder).output().unwrap().status.success()
    };
    assert!(openssl_accepts(format!("{text}\n")));
    assert!(!openssl_accepts(format!("{}\n", text.replace("\n8\n", "\n7\n"))));
}

#[test]
fn a_replacement_disk_continues_the_log_and_its_archive() {
    let mut rig = Rig::new("replaced", 256);
    let office = rig.office.clone();
    let fetch = |rig: &Rig| {
        let mut log = office.open(&rig.platter());
        let custody = Custody::open(&office.folder.join("archive"), &log, &office.admin).unwrap();
        custody.fetch(&mut log, |_, _| {}).unwrap();
        custody
    };
    (0..3).for_each(|_| rig.store(1000));
    rig = rig.reboot();
    fetch(&rig);
    rig.store(1000);
    rig.drain();
    office.save(&rig.platter(), "old.img");
    hkctl(&office.folder, "verify --disk old.img --admin admin").ok();

    let replace = |old| {
        hkctl(
            &office.folder,
            &format!("provision --disk new.img --size 8M --admin admin --continue {old}"),
        )
    };
    assert!(replace("archive").exits(2).stderr.contains("--give-up-unfetched"));
    fetch(&rig);
    replace("archive").ok();
    let mut board = Board::new(load(&office.folder.join("new.img")));
    board.sealed = 4;
    let mut rig = Rig::start(&office, board, Locked::DEFAULT).unwrap();
    rig.store(1000);
    rig.drain();
    assert_eq!(rig.board().boot, Some(3));
    office.save(&rig.platter(), "new.img");
    assert!(
        hkctl(&office.folder, "verify --disk new.img --admin admin")
            .ok()
            .contains("replaced before segment 4")
    );
    let reading = read(fetch(&rig).read().unwrap());
    assert_eq!(
        (reading.seals, reading.unverified, reading.faults),
        (vec![0, 1, 2, 3, 4], vec![], vec![])
    );
}

#[test]
fn a_root_key_without_a_passphrase_opens_with_the_recovery_key_alone() {
    let folder = scratch("root-key");
    let id = hkctl(&folder, "provision --disk log.img --size 8M --admin admin").ok();
    let root = folder.join(format!("admin/hosts/{}/root.key", id.trim()));
    assert!(keyfile::read_secret(&root).is_err());
    fs::rename(folder.join("admin/recovery.key"), folder.join("offline.key")).unwrap();
    let replace = |flags: &str| {
        let words = "provision --disk new.img --size 8M --admin admin --continue log.img";
        hkctl(&folder, &format!("{words}{flags}"))
    };
    assert!(replace("").exits(2).stderr.contains("give that key with --identity"));
    fs::copy(folder.join("admin/identity.key"), folder.join("other.key")).unwrap();
    assert!(replace(" --identity other.key").exits(2).stderr.contains("does not open it"));
    assert!(!folder.join("new.img").exists());
    hkctl(&folder, "key passphrase --admin admin --remove").ok();
    assert_eq!(replace(" --identity offline.key").ok(), id);
}

#[test]
#[ignore = "slow"]
fn keys_under_a_passphrase_open_with_it_alone() {
    let folder = scratch("passphrase");
    fs::write(folder.join("right"), "correct horse\n").unwrap();
    fs::write(folder.join("wrong"), "battery staple\n").unwrap();
    let with = |file: &str, words: &str| {
        let mut hkctl = hkctl(&folder, words);
        hkctl.0.env(keyfile::PASSPHRASE_VARIABLE, file);
        hkctl
    };
    with("right", "provision --disk log.img --size 8M --admin admin --passphrase").ok();
    assert!(fs::read_to_string(folder.join("admin/identity.key")).unwrap().contains("ENCRYPTED"));
    with("wrong", "verify --disk log.img --admin admin").ok();
    let replace = "provision --disk new.img --size 8M --admin admin --continue log.img";
    assert!(with("wrong", replace).exits(2).stderr.contains("passphrase"));
    with("right", replace).ok();
}
