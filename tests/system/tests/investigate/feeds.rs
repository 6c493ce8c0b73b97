//! What a forwarder makes of the demo's log.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use hk_system_tests::servers::free_port;
use hk_system_tests::{Hkctl, Record, must, scratch};

use crate::demo::DEMO;

/// Sends all of it, in `folder`. The demo's host is off, so it goes by way of an archive.
pub fn forward_demo(folder: &Path, flags: &[&str], prepare: impl FnOnce(&mut Command)) {
    DEMO.hkctl(&["fetch"]).arg("--archive").arg(folder.join("logs")).ok();
    let host = format!("guest=127.0.0.1:{}", free_port());
    let mut forward = Hkctl::new(&["forward", "--once", "--archive", "logs", "--host", &host]);
    prepare(forward.0.current_dir(folder));
    let ran = forward.arg("--admin").arg(DEMO.admin()).args(flags).exits(2);
    assert!(ran.stderr.lines().count() == 1 && ran.stderr.contains("the archive holds"), "{ran:?}");
}

#[test]
fn the_siem_selection_is_small_and_has_the_break_in_and_the_alerts_are_those_of_detect() {
    let folder = scratch("siem");
    let flags = ["--json", "siem.jsonl", "--select", "siem", "--alerts", "alerts.jsonl"];
    forward_demo(&folder, &flags, |_| {});
    let read = |name| must(fs::read_to_string(folder.join(name)));
    let selected = Vec::from_iter(read("siem.jsonl").lines().map(Record::parse));
    assert!(selected.len() as u64 * 20 < DEMO.count(&[]), "{}", selected.len());
    for (field, value) in [
        ("event", "authenticate"),
        ("path", "/usr/local/bin/backup-helper"),
        ("remote", "127.0.0.1:4444"),
        ("syscall", "finit_module"),
    ] {
        assert!(selected.iter().any(|record| record[field] == value), "{field} {value}");
    }

    let rules = |lines: String| {
        let alerts = lines.lines().map(Record::parse);
        let alerts = alerts.filter(|alert| !alert.text("rule").starts_with("Recorder alarm"));
        BTreeSet::from_iter(alerts.map(|alert| alert.text("rule").to_owned()))
    };
    let detected = rules(DEMO.hkctl(&["detect", "--format", "json"]).ok());
    assert!(detected.len() > 3);
    assert_eq!(rules(read("alerts.jsonl")), detected);
}
