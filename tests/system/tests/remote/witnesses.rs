//! Cosigning by real witnesses, and `verify --witnesses`.

use std::fs;
use std::thread::sleep;
use std::time::Duration;

use hk_system_tests::servers::{Server, Witness, free_port, make_authority};
use hk_system_tests::{Hkctl, Record, must};
use xtask::root;

use crate::feeds::webhook::Webhook;
use crate::office::{Office, Running, assert_says, wait_until};
use crate::simulated::{Image, Simulated};

const ARCHIVE: [&str; 2] = ["--archive", "logs"];

/// A host, and witnesses that know it. The file `policy` needs so many of them.
fn witnessed(test: &str, names: &[&str], needed: &str) -> (Office, Simulated, Vec<Witness>) {
    let (office, web) = Office::with_host(test);
    let key = office.hkctl(&["public-key", "--for-witness"]).ok();
    let witnesses = Vec::from_iter(names.iter().map(|name| Witness::start(&office.path(name))));
    let mut policy = String::new();
    for (name, witness) in names.iter().zip(&witnesses) {
        witness.add_log(key.trim());
        policy += &format!("witness {name} {} {}\n", witness.key, witness.server.url);
    }
    policy += &format!("group ours {needed} {}\nquorum ours\n", names.join(" "));
    must(fs::write(office.path("policy"), policy));
    must(fs::write(office.path("web.pub"), office.hkctl(&["public-key"]).ok()));
    (office, web, witnesses)
}

fn cosign(office: &Office) -> Hkctl {
    office.hkctl(&["cosign", "--witnesses", "policy"])
}

fn fetch_and_cosign(office: &Office, host: &Simulated) -> Hkctl {
    office.on(host, &["fetch"]).args(&ARCHIVE).ok();
    cosign(office).args(&ARCHIVE)
}

/// `hkctl verify` as a stranger would run it: with the host's public key, and no admin folder.
fn verify(office: &Office, words: &[&str]) -> Hkctl {
    let mut command = Hkctl::new(&["verify", "--public-key", "web.pub"]).args(words);
    command.0.current_dir(office.path(""));
    command
}

fn require(office: &Office, words: &[&str]) -> Hkctl {
    verify(office, words).args(&["--witnesses", "policy"])
}

#[test]
#[ignore = "slow"]
fn a_quorum_cosigns_a_growing_log_across_epochs_and_prunes() {
    let (office, web, mut witnesses) = witnessed("cosigned", &["a", "b", "c"], "2");
    web.mark(0..3);
    office.on(&web, &["fetch"]).args(&ARCHIVE).ok();
    verify(&office, &ARCHIVE).ok();
    assert_says(&require(&office, &ARCHIVE).exits(1), "unwitnessed");
    for numbers in [3..4, 4..4, 4..17, 17..40] {
        web.mark(numbers);
        assert_says(&fetch_and_cosign(&office, &web).exits(0), "cosigned by a, b, c.");
        must(web.reboot(&Image::default()));
    }
    let verdict = Record::parse(&require(&office, &ARCHIVE).args(&["--format", "json"]).ok());
    assert_eq!(verdict["witnessed"]["last_segment"], verdict.number("signed_segments") - 1);
    assert_eq!(verdict["witnessed"]["until"], verdict["whole_until"]);

    // One falls behind, and the host prunes what its proof will need.
    witnesses[0].server.kill();
    web.mark(40..45);
    let ran = fetch_and_cosign(&office, &web).exits(0);
    assert!(ran.stderr.contains("witness a: cannot reach") && ran.stderr.contains("by b, c."));
    office.on(&web, &["prune", "--ledger"]).args(&ARCHIVE).ok();
    witnesses[1].server.kill();
    let kept = must(fs::read(office.path("logs/web/cosigned")));
    assert_says(&fetch_and_cosign(&office, &web).exits(2), "too few witnesses");
    assert_eq!(must(fs::read(office.path("logs/web/cosigned"))), kept);
    witnesses[..2].iter_mut().for_each(|witness| witness.server.start());
    let live = cosign(&office).args(&["--host", &web.address, "--out", "live"]).exits(0);
    assert!(live.stderr.contains("witness a: a proof needs") && live.stderr.contains("by b, c."));
    assert_says(&fetch_and_cosign(&office, &web).exits(0), "cosigned by a, b, c.");

    web.power_off();
    let disk = ["--disk", "web.img", "--cosigned", "live"];
    assert_says(&require(&office, &disk).exits(0), "are cosigned by b at 20");
    verify(&office, &["--disk", "web.img", "--checkpoint", "live"]).ok();
    assert_says(&require(&office, &disk[..2]).exits(2), "--cosigned");
    require(&office, &ARCHIVE).args(&["--cosigned-within", "1h"]).ok();
    sleep(Duration::from_millis(1100));
    assert_says(
        &require(&office, &ARCHIVE).args(&["--cosigned-within", "1s"]).exits(1),
        "too long ago",
    );
}

#[test]
#[ignore = "slow"]
fn a_cut_or_rewritten_log_verifies_only_without_witnesses() {
    let (office, web, _witnesses) = witnessed("forked", &["a"], "all");
    let (disk, on_disk) = (["--disk", "web.img"], ["--disk", "web.img", "--cosigned", "true"]);
    web.mark(0..3);
    web.power_off();
    let older = must(fs::read(&web.disk));
    let go_on = |numbers| {
        must(fs::write(&web.disk, &older));
        must(web.reboot(&Image::default()));
        web.mark(numbers);
        web.power_off();
    };
    // Whoever rewrites the log has the administrator's folder too.
    let submit = || {
        _ = fs::remove_file(
            office.admin().host_folder(&office.admin().hosts().unwrap()[0].id()).join("checkpoint"),
        );
        cosign(&office).args(&disk).args(&["--out", "false"])
    };
    go_on(3..8);
    cosign(&office).args(&disk).args(&["--out", "true"]).ok();
    require(&office, &on_disk).ok();

    for (numbers, fault) in [(3..5, "rolled back"), (13..18, "rewritten")] {
        go_on(numbers);
        verify(&office, &disk).ok();
        assert_says(&require(&office, &on_disk).exits(1), &format!("FAILED: {fault}"));
        assert_says(&submit().exits(1), &format!("witness a: {fault}"));
    }
    go_on(13..30);
    verify(&office, &disk).ok();
    require(&office, &on_disk).exits(1);
    assert_says(&submit().exits(1), "witness a: rewritten");
    assert!(!office.path("false").exists());
}

#[test]
#[ignore = "slow"]
fn a_bundle_is_witnessed_through_a_proof_and_no_altered_file_passes() {
    let (office, web, _witnesses) = witnessed("cosigned-bundle", &["a", "b"], "all");
    web.mark(0..6);
    office.on(&web, &["fetch", "--archive", "short"]).ok();
    office
        .hkctl(&["evidence", "--archive", "short", "--since", "1970-01-01", "--out", "case"])
        .ok();
    web.mark(6..20);
    fetch_and_cosign(&office, &web).args(&["--for-bundle", "case", "--out", "proof"]).ok();
    let with = |text: &str| {
        must(fs::write(office.path("changed"), text));
        require(&office, &["--bundle", "case", "--cosigned", "changed"])
    };
    let text = must(fs::read_to_string(office.path("proof")));
    assert_says(&with(&text).exits(0), "are cosigned by a at");
    with(&format!("\u{feff}{}", text.replace('\n', "\r\n"))).ok();

    let lines = Vec::from_iter(text.lines());
    let note = text.split_once("\n\n").unwrap().1;
    assert_says(&with(note).exits(1), "--for-bundle");
    assert_says(&with(&text.replace(lines[1], lines[2])).exits(1), "rewritten");
    let [.., of_a, of_b] = lines[..] else { panic!("{text}") };
    assert_says(&with(&text.replace(of_b, of_a)).exits(1), "no quorum: a cosigned it");
    assert_says(&with(&text.replace("\nepoch 1", "\nepoch 2")).exits(1), "cosignature is wrong");
    // The same proof must not excuse an archive that ends early.
    let short = ["--archive", "short", "--cosigned", "proof"];
    assert_says(&require(&office, &short).exits(1), "rolled back");
}

#[test]
#[ignore = "slow"]
fn a_forwarder_has_its_archive_cosigned() {
    let (office, web, _witnesses) = witnessed("cosigned-forward", &["a"], "any");
    let forward = || office.on(&web, &["forward", "--witnesses", "policy"]).args(&ARCHIVE);
    let witnessed = || {
        let verdict = require(&office, &ARCHIVE).args(&["--format", "json"]).run().stdout;
        Record::parse(&verdict)["witnessed"]["last_segment"].as_i64()
    };
    web.mark(0..3);
    forward().args(&["--once"]).ok();
    let first = witnessed().unwrap();
    web.mark(3..9);
    let _running = Running::start(&mut forward().args(&["--cosign-every", "200ms"]).0);
    wait_until("more is cosigned", || witnessed() >= Some(first + 6));

    let db = office.host("db");
    db.mark(0..1);
    let unknown = cosign(&office).args(&["--host", &db.address, "--out", "db"]).exits(2);
    assert_says(&unknown, "witness a: it does not know this log");
}

#[test]
#[ignore = "slow"]
fn a_witness_is_reached_over_https_only_if_its_authority_is_trusted() {
    let (office, web, witnesses) = witnessed("cosigned-https", &["a"], "all");
    ["ours", "other"].iter().for_each(|name| make_authority(&office.path(""), name));
    let proxy = Server::https_proxy(&office.path(""), "ours", &witnesses[0].server);
    let policy = format!("witness a {} {}\nquorum a\n", witnesses[0].key, proxy.url);
    must(fs::write(office.path("policy"), policy));
    let trusting = |authority: &str| {
        let mut command = fetch_and_cosign(&office, &web);
        command.0.env("SSL_CERT_FILE", authority).env_remove("SSL_CERT_DIR").env("NO_PROXY", "*");
        command
    };
    web.mark(0..3);
    assert_says(&trusting("other.pem").exits(2), "UnknownIssuer");
    require(&office, &ARCHIVE).exits(1);
    assert_says(&trusting("ours.pem").exits(0), "cosigned by a.");
    // The second time takes a proof, and so two requests.
    web.mark(3..6);
    assert_says(&trusting("ours.pem").exits(0), "cosigned by a.");
    require(&office, &ARCHIVE).ok();
}

/// The key of a witness that is not running.
fn released_key() -> String {
    let policy = root().join("tests/system/tests/store/released/format-1.policy");
    must(fs::read_to_string(policy)).split_whitespace().nth(2).unwrap().into()
}

#[test]
fn another_root_of_the_same_size_is_a_fault_by_either_version_of_the_protocol() {
    let (office, web) = Office::with_host("same-size");
    web.mark(0..3);
    office.on(&web, &["fetch"]).args(&ARCHIVE).ok();
    let verdict = Record::parse(&office.hkctl(&["verify", "--format", "json"]).args(&ARCHIVE).ok());
    let size: &[u8] = format!("{}\n", verdict.number("signed_segments")).leak().as_bytes();
    for (answer, status, cause) in [
        ((422, &b""[..]), 1, "witness a: rewritten"),
        ((409, size), 1, "witness a: rewritten"),
        ((409, b"the roots differ"), 1, "witness a: rewritten"),
        ((500, b""), 2, "HTTP status 500"),
    ] {
        let witness =
            Webhook::start(move |before, _| if before == 0 { (409, size) } else { answer });
        let policy = format!("witness a {} {}\nquorum a\n", released_key(), witness.url);
        must(fs::write(office.path("policy"), policy));
        assert_says(&cosign(&office).args(&ARCHIVE).exits(status), cause);
    }
}

#[test]
fn a_policy_is_read_as_people_type_it_and_a_bad_line_is_named() {
    let (office, web) = Office::with_host("policies");
    web.mark(0..1);
    let (key, url) = (released_key(), format!("http://127.0.0.1:{}", free_port()));
    let with = |policy: &str| {
        must(fs::write(office.path("policy"), policy));
        cosign(&office).args(&["--host", &web.address, "--out", "out"])
    };
    let log = office.hkctl(&["public-key", "--for-witness"]).ok();
    let typed =
        format!("\u{feff}# Ours\r\n\r\nlog {log} witness\ta  {key} {url}/ # first\r\nquorum a");
    assert_says(&with(&typed).exits(2), &format!("witness a: cannot reach {url}"));
    let a = format!("witness a {key} {url}\n");
    for (policy, cause) in [
        (String::new(), "has no line `quorum NAME`"),
        (format!("{a}quorum none"), "line 2: `quorum none`"),
        (format!("{a}quorum b"), "line 2: no line above defines \"b\""),
        (format!("{a}witness b {key}"), "line 2: another witness has the same key"),
        (format!("{a}group g 2 a a"), "line 2: \"a\" is in a group already"),
        (format!("{a}group g 0 a"), "line 2: this group needs"),
        (format!("{a}quorum a\nquorum a"), "line 3: there is a quorum already"),
        (format!("witness a x{key}"), "line 1: the key does not match its id"),
        (format!("witness a {log}"), "not a witness's cosigning key"),
        (format!("witness a {key}\nquorum a"), "too few witnesses have a URL"),
        (format!("witness a {key} ftp://x\nquorum a"), "witness a: give a URL"),
        ("witnesses a".into(), "line 1: write `witness NAME KEY [URL]`"),
    ] {
        assert_says(&with(&policy).exits(2), cause);
    }
}
