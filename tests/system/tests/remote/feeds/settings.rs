//! The settings file.

use std::fs;

use hk_abi::note::Value;
use hk_abi::seal::Kind;
use hk_system_tests::machine::root;
use hk_system_tests::servers::make_authority;

use super::{configure, forward};
use crate::forward::{lines_of, markers_in};
use crate::office::{Office, assert_says, records};

#[test]
fn each_destination_has_its_own_filter_schema_and_cursor() {
    let (office, web) = Office::with_host("settings");
    let sections = |late: &str| {
        format!(
            "[destination.markers]\njson = '{late}'\nevent = 'other'\n\
             [destination.lines]\njson = 'lines.jsonl'\nschema = 'ecs'\n\
             where = 'kind = app and not message contains noise'\n\
             [destination.raw]\njson = 'raw.jsonl'\nschema = 'ocsf'\nkind = ['app']\nkeep_secrets = true\n\
             [destination.siem]\njson = 'siem.jsonl'\nselect = 'siem'\n"
        )
    };
    configure(&office, &[("web", &web)], &sections("markers.jsonl"));
    web.mark(0..3);
    web.application_line(b"noise");
    web.application_line(b"login password=hunter2");
    web.monitor_note(Kind::Gap, "pool_full", &[("lost", Value::Number(1))]);
    forward(&office).arg("--once").ok();

    let texts = |name, field| {
        let records = records(&lines_of(&office, name));
        Vec::from_iter(
            records.iter().filter_map(|it| Some(it.pointer(field)?.as_str()?.to_owned())),
        )
    };
    assert_eq!(texts("markers.jsonl", "/event"), ["other", "other", "other", "pool_full"]);
    assert_eq!(texts("lines.jsonl", "/event/dataset"), ["hitchhiker.app", "hitchhiker.gap"]);
    assert_eq!(texts("lines.jsonl", "/message")[0], "login password=[redacted]");
    assert_eq!(texts("raw.jsonl", "/message")[..2], ["noise", "login password=hunter2"]);
    let kinds = texts("siem.jsonl", "/kind");
    assert!(kinds.contains(&"gap".into()) && !kinds.contains(&"app".into()), "{kinds:?}");

    // The cursor goes with the name, so a destination that moves gets only what is new.
    configure(&office, &[("web", &web)], &sections("moved.jsonl"));
    web.mark(3..4);
    forward(&office).arg("--once").ok();
    assert_eq!(markers_in(&office, "moved.jsonl"), [3]);
}

#[test]
fn the_archive_is_sent_while_its_host_is_down() {
    let (office, web) = Office::with_host("host-down");
    web.mark(0..3);
    office.on(&web, &["fetch", "--archive", "logs"]).ok();
    web.power_off();
    configure(&office, &[("web", &web)], "[destination.out]\njson = 'out.jsonl'\nevent = 'other'");
    assert_says(&forward(&office).arg("--once").exits(2), "only what the archive holds is sent");
    assert_eq!(markers_in(&office, "out.jsonl"), [0, 1, 2]);
}

#[test]
fn a_table_is_either_exported_or_forwarded() {
    let (office, web) = Office::with_host("two-tables");
    web.mark(0..3);
    let export = |table| office.on(&web, &["export", "--parquet", table]);
    let forward =
        |table| office.on(&web, &["forward", "--once", "--archive", "logs", "--parquet", table]);
    for _ in 0..2 {
        export("exported").ok();
        forward("forwarded").ok();
    }
    assert_says(&export("forwarded").exits(2), "would come twice");
    assert_says(&forward("exported").exits(2), "would come twice");
}

#[test]
fn a_mistake_is_refused_by_its_line_and_nothing_is_made() {
    let (office, web) = Office::with_host("mistakes");
    for (rest, cause) in [
        ("[destination.a]\njsno = 'x'", "line 5: unknown key \"jsno\""),
        ("[destination.a]\njson = 'x'\nschema = 'cef'", "line 6: schema: \"cef\" is not one of"),
        ("[destination.a]\njson = 'x'\nwhere = 'colour = red'", "line 6: where:"),
        ("[destination.a]\njson = 'x'\nprune = 70", "line 6: prune belongs above"),
        ("[destination.a]\njson = 'x'\nlevel = 'high'", "level is only for alerts"),
        ("[destination.a]\njson = 'x'\notlp = 'http://127.0.0.1:1'", "give exactly one of"),
        ("[destination.a]\nkind = 'auth'", "give exactly one of"),
        ("[destination]\njson = 'x'", "give each destination a name"),
        ("json = 'x'", "line 4: json belongs under"),
        ("poll = '1ms'", "line 4: poll: give from 100ms"),
        ("[destination.a]\notlp = 'otel:4318'", "https:// or http://"),
        ("[destination.a]\nsyslog = 'tls://127.0.0.1'\ntls_ca = 'none.pem'", "none.pem"),
        ("[destination.a]\nsyslog = 'tcp://127.0.0.1'\ntls_ca = 'ca.pem'", "is not encrypted"),
        ("[destination.a]\nalerts = 'x'\nheader = 'A: b'", "header is only for"),
        ("[destination.a]\nalerts = 'x'\nrules = 'none.yml'", "none.yml"),
    ] {
        configure(&office, &[("web", &web)], rest);
        assert_says(&forward(&office).arg("--check").exits(2), cause);
    }
    assert!(!office.path("x").exists() && !office.path("logs").exists());

    configure(
        &office,
        &[("web", &web)],
        "[destination.a]\njson = 'x'\n[destination.b]\njson = './x'",
    );
    assert_says(&forward(&office).arg("--once").exits(2), "a and b both write to");
    assert_says(&forward(&office).args(&["--kind", "auth"]).exits(2), "in their sections");
}

#[test]
fn the_manuals_and_the_packages_settings_are_accepted_however_they_are_saved() {
    let (office, web) = Office::with_host("examples");
    configure(&office, &[("web", &web)], "");
    make_authority(&office.path(""), "siem-ca");
    let check = |text: &str| {
        let text = text.replace("/var/lib/hitchhiker/", "").replace("ours.yml", "rule.yml");
        fs::write(office.path("forward.toml"), text).unwrap();
        let mut check = forward(&office).arg("--check");
        // Nothing is sent with --check.
        check.0.env("AWS_ACCESS_KEY_ID", "unused").env("AWS_SECRET_ACCESS_KEY", "unused");
        check.ok()
    };
    let manual = fs::read_to_string(root().join("docs/feeds.md")).unwrap();
    let example = manual.split_once("```toml\n").unwrap().1.split_once("```").unwrap().0;
    let listed = check(example);
    assert_eq!(listed.lines().count(), 1 + example.matches("[destination.").count(), "{listed}");
    assert_eq!(check(&format!("\u{feff}{}", example.replace('\n', "\r\n"))), listed);

    let packaged = root().join("hkctl/cli/package/etc/hitchhiker/forward.toml");
    assert_eq!(check(&fs::read_to_string(packaged).unwrap()), "hosts: 1\n");
}
