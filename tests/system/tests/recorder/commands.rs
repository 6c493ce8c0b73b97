//! `hkctl` against many hosts at one address, and the recorder's own commands.

use std::fs;

use hk_system_tests::machine::command::Run;
use hk_system_tests::machine::files;
use hk_system_tests::{Record, must};

use crate::sender::Sender;
use crate::site::{Site, line};
use crate::wait_until;

#[test]
fn hkctl_serves_each_host_at_the_one_address() {
    let site = Site::new("hkctl");
    let web_folder = site.add_and_enrol("web", "", &[]);
    assert_eq!(site.problems("web"), ["not_started"]);
    let web = Sender::connect(&web_folder, 1);
    let db = Sender::connect(&site.add_and_enrol("db", "", &[]), 1);
    for (host, numbers) in [(&web, 0..3), (&db, 3..4)] {
        host.write(numbers);
        host.acknowledge();
    }
    let address = site.recorder.admin;
    must(fs::write(site.folder.join("hosts"), format!("web={address}\ndb={address}\n")));
    let fleet = site.hkctl(&["status", "--hosts", "hosts", "--format", "json"]).run().stdout;
    let fleet = Vec::from_iter(fleet.lines().map(Record::parse));
    assert_eq!(Vec::from_iter(fleet.iter().map(|host| host.text("host"))), ["web", "db"]);
    let protection = &fleet[0]["settings"]["protection"];
    assert_eq!((&protection["deadline"], &fleet[0]["boot"]), (&"15ms".into(), &1.into()));

    let flags = ["--hosts", "hosts", "--archive", "logs", "--json", "feed.jsonl", "--once"];
    site.hkctl(&["forward"]).args(&flags).ok();
    let feed = must(fs::read_to_string(site.folder.join("feed.jsonl")));
    let lines = feed.lines().map(Record::parse).filter(|record| record["kind"] == "app");
    let mut hosts = Vec::from_iter(lines.map(|line| line.text("host").to_owned()));
    hosts.sort();
    assert_eq!(hosts, ["db", "web", "web", "web"]);

    site.on("web", &["when-full", "drop-new"]).ok();
    assert_eq!(site.events("web", "when_full_changed").len(), 1);
    assert_eq!(site.events("db", "when_full_changed"), []);
    site.on("web", &["policy", "trace", "4711"]).ok();
    wait_until("the order reached the collector", || web.kernel().directives.len() == 1);
    assert!(db.kernel().directives.is_empty());

    must(fs::write(site.folder.join("policy.toml"), "version = 1"));
    let verdict = site.on("web", &["attest", "--policy", "policy.toml"]).run();
    assert!(verdict.status != 0 && verdict.stdout.contains("was not measured"), "{verdict:?}");

    // The store is an ordinary log disk, and holds no record in the clear.
    web.write_padded(4..5, 64);
    web.shut_down();
    let secret = site.records("web", &["--kind", "app"])[3].text("message").to_owned();
    site.recorder.stop();
    let verdict = site.hkctl(&["verify", "--disk", "recorder/hosts/web/store"]).ok();
    assert!(!verdict.contains("unclean"), "{verdict}");
    for file in must(files::walk(&site.installation.state)) {
        let text = String::from_utf8_lossy(&must(fs::read(&file))).into_owned();
        assert!(!text.contains(&secret), "{file:?}");
    }
}

#[test]
fn changed_settings_reach_the_host_and_wait_for_its_next_boot() {
    let mut site = Site::new("settings");
    let host = site.add_and_enrol("web", "", &[]);
    let web = Sender::connect(&host, 1);
    let is_pending = |site: &Site| {
        site.on("web", &["status", "--brief"]).run().stdout.contains("settings at its next boot")
    };
    assert!(!is_pending(&site));
    let path = site.installation.state.join("hosts/web/settings.toml");
    must(fs::write(&path, must(fs::read_to_string(&path)).replace("15ms", "5ms")));
    site.crash(false);
    web.write(0..1);
    web.acknowledge();
    assert!(is_pending(&site));
    web.shut_down();

    let _web = Sender::connect(&host, 2);
    assert!(!is_pending(&site));
    assert!(site.problems("web").contains(&"changed_boot".into()));
}

#[test]
fn a_new_store_continues_the_log_and_the_host_keeps_its_key() {
    let mut site = Site::new("replace");
    let web = Sender::connect(&site.add_and_enrol("web", "", &[]), 1);
    web.write(0..2);
    web.acknowledge();
    site.recorder.stop();
    web.write(2..4);

    let old = site.folder.join("old");
    must(fs::rename(site.installation.state.join("hosts/web/store"), old));
    let stub = ["provision", "--stub", "--size", "32M", "--disk", "new.stub", "--continue", "old"];
    site.hkctl(&stub).ok();
    must(site.command(&["add", "web", "--stub", "new.stub", "--when-full", "block"]).read());
    site.crash(false);
    web.write(4..6);
    web.acknowledge();
    web.shut_down();

    site.hkctl(&["fetch", "--disk", "old", "--archive", "logs"]).ok();
    site.on("web", &["fetch", "--archive", "logs"]).ok();
    let lines = site.hkctl(&["log", "--archive", "logs", "--kind", "app", "--format", "json"]).ok();
    let numbers = Vec::from_iter(lines.lines().map(|it| line(&Record::parse(it)).0));
    assert_eq!(numbers, [0, 1, 2, 3, 4, 5]);
    assert_eq!(site.events("web", "sequence_broken"), []);
}

#[test]
fn a_mistaken_command_says_why_and_changes_nothing() {
    let site = Site::new("mistakes");
    site.add("web", "", &[]);
    site.hkctl(&["provision", "--stub", "--size", "8M", "--name", "db", "--disk", "db.stub"]).ok();
    let before = must(site.command(&["list"]).read());
    for (words, cause) in [
        ("add db --stub db.stub", "--when-full"),
        ("add web --stub db.stub --when-full block", "called web already"),
        ("add db --stub web.stub --when-full block", "the one of web"),
        ("add db --disk db.stub --when-full block", "give it with --stub"),
        ("add db --stub settings.toml --when-full block", "is no store"),
        ("add ../db --stub db.stub --when-full block", "cannot use the name"),
        ("add db --stub db.stub --when-full block --wait 1h", "from 20ms to 20s"),
        ("token db", "no host called"),
        ("serve --listen 127.0.0.1:0 --admin-listen 127.0.0.1:0 --runtime run", "another recorder"),
    ] {
        let error = site.command(&Vec::from_iter(words.split(' '))).read().unwrap_err().to_string();
        assert!(error.contains(cause) && error.contains("exit status: 2"), "{error}");
    }
    assert_eq!(must(site.command(&["list"]).read()), before);
    assert!(before.starts_with("web\t") && before.ends_with("\tnot enrolled\n"), "{before}");
}
