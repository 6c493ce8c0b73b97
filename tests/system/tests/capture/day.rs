//! One boot that plays every step of `day.sh`, for the tests that read its log.

use std::collections::HashMap;
use std::sync::LazyLock;

use hk_system_tests::{Host, Output, Record};

const STEPS: &str = include_str!("day.sh");

pub struct Day {
    pub host: Host,
    pub records: Vec<Record>,
    outputs: HashMap<&'static str, Output>,
}

pub static DAY: LazyLock<Day> = LazyLock::new(|| {
    let host = Host::new("day").cpus(2).packages(crate::PACKAGES);
    let live = host.boot();
    let names = STEPS.lines().filter_map(|line| line.strip_suffix("() {"));
    let play = |name| {
        let script = format!("{STEPS}\n! test -e /begin/{name}\n{name}\n! test -e /end/{name}");
        (name, live.spawn(script).finish())
    };
    let outputs = names.map(play).collect();
    live.power_off();
    Day { records: host.records(&[]), host, outputs }
});

/// What a step printed, and the records from its start to its end.
#[track_caller]
pub fn step(name: &str) -> (&'static str, &'static [Record]) {
    let output = &DAY.outputs[name];
    assert_eq!(output.status, Some(0), "{output:?}");
    let [begin, end] = ["begin", "end"].map(|mark| {
        let path = format!("/{mark}/{name}");
        DAY.records.iter().position(|record| record["path"] == *path).expect(&path)
    });
    (&output.stdout, &DAY.records[begin..=end])
}
