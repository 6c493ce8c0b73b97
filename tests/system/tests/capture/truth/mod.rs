//! The log says what really happened, where a call's own arguments do not.

mod files;
mod network;
mod programs;

use std::sync::LazyLock;

use hk_system_tests::{Host, Record};

use crate::day::Day;

static BOOT: LazyLock<Day> = LazyLock::new(|| {
    Day::play(Host::new("truth").cpus(2).packages(crate::PACKAGES), include_str!("steps.sh"))
});

#[track_caller]
fn step(name: &str) -> (&'static str, &'static [Record]) {
    BOOT.step(name)
}

#[test]
fn nothing_is_lost_and_no_secret_is_kept() {
    assert_eq!(BOOT.records.iter().find(|record| record["kind"] == "gap"), None);
    let leaks = |record: &&Record| record.to_string().contains("not-for-the-log");
    assert_eq!(BOOT.records.iter().find(leaks), None);
}
