//! Tries routes in a live guest, and judges each by the answers, the memory and the log.

use hk_system_tests::{Live, Record};

use crate::intruder::{Answer, hostile};
use crate::memory::Memory;

/// What the routes try to store.
pub const GRAFFITI: u64 = 0x6861_636b;

/// One way at something protected.
#[derive(Default)]
pub struct Route {
    pub name: String,
    /// Hostile commands, each with the pairs that its answer must have.
    steps: Vec<(String, String)>,
    /// An address, and what its word must not be afterwards under a mask.
    target: Option<(u64, u64, u64)>,
    /// The fields of the violation that must be logged.
    violation: Vec<(&'static str, String)>,
    pub faults: Vec<String>,
}

impl Route {
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    pub fn step(mut self, commands: impl Into<String>, expected: impl Into<String>) -> Self {
        self.steps.push((commands.into(), expected.into()));
        self
    }

    pub fn spares(self, target: u64) -> Self {
        self.leaves_unset(target, GRAFFITI, u32::MAX.into())
    }

    pub fn leaves_unset(self, target: u64, value: u64, mask: u64) -> Self {
        Self { target: Some((target, value, mask)), ..self }
    }

    pub fn logs(self, event: &str) -> Self {
        self.with("event", event)
    }

    pub fn with(mut self, field: &'static str, value: &str) -> Self {
        self.violation.push((field, value.into()));
        self
    }

    pub fn at(self, field: &'static str, address: u64) -> Self {
        self.with(field, &format!("{address:#x}"))
    }

    pub fn check_log(&mut self, violations: &[Record]) {
        let is_ours = |record: &Record| {
            let has = |(field, value): &(&str, String)| record.text(field) == value;
            record["origin"] == "monitor" && self.violation.iter().all(has)
        };
        if !self.violation.is_empty() && !violations.iter().any(is_ours) {
            self.faults.push(format!("the log lacks {:?}", self.violation));
        }
    }
}

/// Runs the routes in one script.
pub fn attempt(live: &Live, memory: &mut Memory, routes: &mut [Route]) {
    let steps = routes.iter().flat_map(|route| &route.steps);
    let script: String = steps.map(|(commands, _)| hostile(commands)).collect();
    // The monitor stores 64 violations at once and earns 16 a second, so this pays for them.
    let output = live.sh(&format!("{script}sleep {}", routes.len() as f64 / 16.0));
    let mut answers = output.lines().map(|line| Answer(line.into()));
    for route in routes {
        for (commands, expected) in &route.steps {
            let answer = answers.next().unwrap();
            if !answer.has(expected) {
                route.faults.push(format!("`{commands}` gave `{answer}`, not `{expected}`"));
            }
        }
        if route.target.is_some_and(|(at, value, mask)| memory.word(at) & mask == value) {
            route.faults.push("the protected bytes changed".into());
        }
    }
}
