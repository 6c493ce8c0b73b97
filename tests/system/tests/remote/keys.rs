//! Who may read and who may delete.

use std::fs;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

use hk_abi::locked::Locked;
use hk_store::Codec;
use hk_wire::{Reply, Welcome};

use crate::office::{Office, Running, assert_says};
use crate::simulated::Image;

#[test]
fn a_reader_reads_and_cannot_delete() {
    let (office, web) = Office::with_host("reader");
    let locked = Locked { minimum_age_seconds: 0, ..Locked::DEFAULT };
    web.reboot(&Image { locked, ..Image::default() }).unwrap();
    web.mark(0..3);
    let bob = office.colleague("bob");
    office.on(&web, &["key", "add", "bob", "bob/identity.pub"]).ok();
    web.mark(3..5);
    assert_eq!(bob.markers(&web), [3, 4], "a new key reads only what follows");
    office.on(&web, &["verify", "--save-checkpoint", "before"]).ok();
    office.on(&web, &["key", "grant", "bob"]).ok();
    office.on(&web, &["verify", "--checkpoint", "before"]).ok();
    assert_eq!(bob.markers(&web), [0, 1, 2, 3, 4]);

    for order in [&["prune", "--force"], &["when-full", "drop-new"]] {
        assert_says(&bob.on(&web, order).exits(2), "only an administrator");
    }
    assert_eq!(office.markers(&web), [0, 1, 2, 3, 4]);
    assert!(office.events(&web, "admin_read").iter().any(|read| read["key"] == "bob"));
    let denied = office.events(&web, "admin_denied");
    assert_eq!(Vec::from_iter(denied.iter().map(|record| record.text("key"))), ["bob", "bob"]);

    office.on(&web, &["prune", "--force"]).ok();
    assert!(!office.markers(&web).contains(&0), "the same command works for an administrator");
}

#[test]
fn unknown_and_revoked_keys_are_refused_and_named() {
    let (office, web) = Office::with_host("revoked");
    let bob = office.colleague("bob");
    assert_says(&bob.on(&web, &["prune", "--force"]).exits(2), "is not known here");
    office.on(&web, &["key", "add", "bob", "bob/identity.pub", "--role", "administrator"]).ok();
    web.mark(0..2);
    let connected = bob.connect(&web);

    assert_says(&office.on(&web, &["key", "revoke", "bob"]).exits(2), "--yes");
    assert!(connected.report().is_ok());
    let revoked = office.on(&web, &["key", "revoke", "bob", "--yes"]).exits(0);
    assert_says(&revoked, "can still read any copy of 1 epochs");
    assert!(format!("{:#}", connected.report().unwrap_err()).contains("was revoked"));
    assert_says(&bob.on(&web, &["prune", "--force"]).exits(2), "was revoked");
    assert_says(
        &office.on(&web, &["key", "revoke", "admin", "--yes"]).exits(2),
        "last administrator",
    );

    let refused = office.events(&web, "admin_refused");
    assert_eq!(Vec::from_iter(refused.iter().map(|record| record.text("key"))), ["", "bob", "bob"]);
    assert!(refused.iter().all(|record| record["fingerprint"] == refused[0]["fingerprint"]));

    web.mark(2..4);
    office.on(&web, &["fetch", "--archive", "logs"]).ok();
    assert_eq!(
        bob.archived_markers("web"),
        [0, 1],
        "a stolen copy opens only up to the revocation"
    );
    assert_eq!(office.archived_markers("web"), [0, 1, 2, 3]);
}

#[test]
fn the_recovery_key_restores_control() {
    let (office, web) = Office::with_host("recovery");
    web.mark(0..3);
    let carol = office.colleague("carol");
    fs::rename(office.path("admin/recovery.key"), office.path("offline.key")).unwrap();
    fs::remove_dir_all(office.path("admin")).unwrap();

    let add = ["key", "add", "carol", "carol/identity.pub", "--role", "administrator", "--history"];
    carol.on(&web, &add).args(&["--identity", "offline.key"]).ok();
    carol.on(&web, &["key", "revoke", "admin", "--yes"]).ok();
    assert_eq!(carol.markers(&web), [0, 1, 2]);
    let keys = carol.on(&web, &["key", "list"]).ok();
    let names = keys.lines().skip(1).filter_map(|line| line.split(' ').next());
    assert_eq!(Vec::from_iter(names), ["recovery", "carol"]);
    carol.on(&web, &["verify"]).ok();
}

#[test]
fn a_host_is_pinned() {
    let (office, web) = Office::with_host("pinned");
    let db = office.host("db");
    let status = |office: &Office, host: &str| office.hkctl(&["status", "--host", host]);
    status(&office, &format!("db={}", db.address)).ok();
    assert_says(&status(&office, &format!("web={}", db.address)).exits(2), "is not web");
    let (stranger, _) = Office::with_host("pinned-stranger");
    assert_says(&status(&stranger, &web.address).exits(2), "is not one that admin knows");
}

#[test]
fn a_passphrase_guards_the_key() {
    let (office, web) = Office::with_host("passphrase");
    let bob = office.colleague("bob");
    office.on(&web, &["key", "add", "bob", "bob/identity.pub"]).ok();
    for word in ["right", "wrong"] {
        fs::write(office.path(word), word).unwrap();
    }
    bob.hkctl(&["key", "passphrase", "--new-file", "right"]).ok();
    assert_eq!(
        office.path("bob/identity.key").metadata().unwrap().permissions().mode() & 0o777,
        0o600
    );
    let list = |word| {
        let mut command = bob.on(&web, &["key", "list"]);
        command.0.env("HKCTL_PASSPHRASE_FILE", word);
        command
    };
    assert_says(&list("wrong").exits(2), "is wrong");
    list("right").ok();
}

#[test]
fn openssl_completes_the_handshake() {
    let (office, web) = Office::with_host("openssl");
    let openssl = |words: &str| {
        let mut command = Command::new("openssl");
        command.args(words.split(' ')).current_dir(office.path("")).stderr(Stdio::null());
        command
    };
    let key = "-key admin/identity.key";
    assert!(
        openssl(&format!("req -new -x509 {key} -subj /CN=a -out a.crt"))
            .status()
            .unwrap()
            .success()
    );
    let mut client =
        openssl(&format!("s_client -quiet -connect {} -cert a.crt {key}", web.address));
    let mut client = Running::start(client.stdin(Stdio::null()).stdout(Stdio::piped()));

    let (mut output, mut frame) = (client.0.stdout.take().unwrap(), Vec::new());
    let reply = loop {
        let mut byte = [0];
        output.read_exact(&mut byte).expect("OpenSSL ended without a welcome");
        frame.extend(byte);
        if let Some(reply) = Reply::from_frame(&frame).unwrap() {
            break reply;
        }
    };
    let Reply::Done(welcome) = reply else { panic!("{reply:?}") };
    assert_eq!(Welcome::decode(&welcome).unwrap().member.name, "admin");
}
