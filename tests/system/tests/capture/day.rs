//! One boot that plays every step of a script, for the tests that read its log.

use std::collections::HashMap;
use std::sync::LazyLock;

use hk_system_tests::{Host, Output, Part, Record, must};

pub struct Day {
    pub host: Host,
    pub records: Vec<Record>,
    outputs: HashMap<&'static str, Output>,
}

pub static DAY: LazyLock<Day> = LazyLock::new(|| {
    let mut host = Host::new("day").cpus(2).packages(crate::PACKAGES);
    host.copies.push(must(Part::OldAbi.get()));
    Day::play(host, include_str!("day.sh"))
});

#[track_caller]
pub fn step(name: &str) -> (&'static str, &'static [Record]) {
    DAY.step(name)
}

impl Day {
    /// Each function of the script is a step.
    pub fn play(host: Host, steps: &'static str) -> Self {
        Self::play_only(host, steps, steps.lines().filter_map(|line| line.strip_suffix("() {")))
    }

    pub fn play_only(host: Host, steps: &str, names: impl Iterator<Item = &'static str>) -> Self {
        let live = host.boot();
        let play = |name| {
            let script = format!("{steps}\n! test -e /begin/{name}\n{name}\n! test -e /end/{name}");
            (name, live.spawn(script).finish())
        };
        let outputs = names.map(play).collect();
        live.power_off();
        Self { records: host.records(&[]), host, outputs }
    }

    /// What a step printed, and the records from its start to its end.
    #[track_caller]
    pub fn step(&self, name: &str) -> (&str, &[Record]) {
        let output = &self.outputs[name];
        assert_eq!(output.status, Some(0), "{output:?}");
        let [begin, end] = ["begin", "end"].map(|mark| {
            let path = format!("/{mark}/{name}");
            self.records.iter().position(|record| record["path"] == *path).expect(&path)
        });
        (&output.stdout, &self.records[begin..=end])
    }
}
