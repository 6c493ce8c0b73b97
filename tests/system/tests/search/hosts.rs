//! Every reading command, on an archive of many hosts.

use std::fs;
use std::sync::LazyLock;

use hk_system_tests::machine::simulated::{Boot, INTRUDER_ADDRESS, INTRUDER_PATH};
use hk_system_tests::{Record, must};

use crate::{Site, boot};

const HOSTS: [&str; 3] = ["db", "web1", "web2"];

fn fleet(name: &str) -> Site {
    let site = Site::new(name);
    for (seed, host) in (10..).zip(HOSTS) {
        site.add(host, &[Boot { has_intruder: host != "db", ..boot(seed, 4000) }]);
    }
    site
}

static FLEET: LazyLock<Site> = LazyLock::new(|| fleet("fleet"));

fn records(words: &[&str]) -> Vec<Record> {
    FLEET.hkctl(words).args(&["--format", "json"]).ok().lines().map(Record::parse).collect()
}

fn hosts_of(records: &[Record]) -> Vec<&str> {
    let mut hosts = Vec::from_iter(records.iter().map(|record| record.text("host")));
    hosts.sort_unstable();
    hosts.dedup();
    hosts
}

#[test]
fn log_merges_them_by_time_and_keeps_each_ones_order() {
    let all = records(&["log"]);
    assert!(all.is_sorted_by_key(|record| record.text("time").to_owned()));
    for host in HOSTS {
        let own = records(&["log", "--name", host]);
        assert!(own.len() > 4000 && own.iter().eq(all.iter().filter(|it| it["host"] == host)));
    }
    assert_eq!(hosts_of(&records(&["log", "--name", "db,web2"])), ["db", "web2"]);
    let id = &all[0].text("host_id")[..12];
    assert_eq!(hosts_of(&records(&["log", "--name", id])), [all[0].text("host")]);
}

#[test]
fn a_line_of_text_names_its_host_only_among_several() {
    let words = ["log", "--path", INTRUDER_PATH, "--syscall", "openat"];
    let second_words = |text: String| {
        let mut words =
            Vec::from_iter(text.lines().map(|it| it.split(' ').nth(1).unwrap().to_owned()));
        words.sort();
        words
    };
    assert_eq!(second_words(FLEET.hkctl(&words).ok()), ["web1", "web2"]);
    assert_eq!(second_words(FLEET.hkctl(&words).args(&["--name", "web1"]).ok()), ["syscall"]);
    let audit = FLEET.hkctl(&words).args(&["--format", "audit"]).ok();
    assert!(audit.contains("node=web1 type=SYSCALL") && audit.contains("node=web2 type=PATH"));
}

#[test]
fn a_subtree_is_followed_on_each_host_by_itself() {
    let all = records(&["log", "--subtree", "803"]);
    for host in HOSTS {
        let own = records(&["log", "--subtree", "803", "--name", host]);
        assert!(!own.is_empty() && own.iter().eq(all.iter().filter(|it| it["host"] == host)));
    }
}

#[test]
fn the_other_commands_take_them_all() {
    assert_eq!(
        hosts_of(&records(&["count", "host", "--address", INTRUDER_ADDRESS])),
        ["web1", "web2"]
    );
    assert_eq!(hosts_of(&records(&["changes"])), HOSTS);
    assert_eq!(hosts_of(&records(&["detect"])), ["web1", "web2"]);
    assert_eq!(records(&["verify"]).len(), HOSTS.len());
    let soon = format!("@{}.05", Boot::default().start);
    assert_eq!(hosts_of(&records(&["new", "--since", &soon])), HOSTS);
    for words in [&["trace", INTRUDER_ADDRESS][..], &["tree", "--comm", "updater"]] {
        let text = FLEET.hkctl(words).ok();
        assert!(
            text.lines().filter(|line| line.starts_with("# ")).eq(["# web1", "# web2"]),
            "{text}"
        );
    }

    let (pages, table) = (FLEET.0.join("pages"), FLEET.0.join("table"));
    FLEET.hkctl(&["report"]).arg("--out").arg(&pages).ok();
    FLEET.hkctl(&["export"]).arg("--parquet").arg(&table).ok();
    for host in HOSTS {
        let page = must(fs::read_to_string(pages.join(host).with_extension("html")));
        assert_eq!(page.contains(INTRUDER_ADDRESS), host != "db", "{host}");
        assert!(table.join(format!("host={host}/day=2027-01-15")).is_dir());
    }
}

#[test]
fn what_needs_one_host_or_a_known_one_says_so() {
    let refusal = |words: &[&str]| FLEET.hkctl(words).exits(2).stderr;
    assert!(refusal(&["log", "--name", "wbe1"]).contains("holds no host called wbe1"));
    assert!(refusal(&["report"]).contains("give --out DIR, or --name"));
    assert!(refusal(&["evidence", "--out", "/dev/null", "--force"]).contains("add --name"));
    assert!(refusal(&["trace", "/no/such/file"]).contains("no selected record"));
    assert!(refusal(&["log", "--user", "nobody-here"]).contains("has the user"));
}

#[test]
fn one_damaged_host_is_named_and_hides_no_other() {
    let site = fleet("one-damaged");
    for file in must(fs::read_dir(site.archive().join("web1"))).map(|entry| must(entry).path()) {
        if file.file_name().is_some_and(|name| name.to_string_lossy().starts_with("ledger")) {
            must(fs::write(file, [0; 4096]));
        }
    }
    for words in [&["log"][..], &["count", "host"], &["tree"]] {
        let ran = site.hkctl(words).args(&["--path", INTRUDER_PATH]).exits(1);
        assert!(ran.stdout.contains("web2") && ran.stderr.contains("hkctl: web1: "), "{ran:?}");
    }
}
