//! Tries routes in a live guest, and judges each by the answers, the memory and the log.

use std::collections::HashMap;

use hk_system_tests::{Live, Record};
use serde_json::Value;

use crate::intruder::{Answer, hostile};
use crate::memory::Memory;

/// What the routes try to store.
pub const GRAFFITI: u64 = 0x6861_636b;

/// One way in which the kernel might reach something protected, and what must come of trying it.
#[derive(Default)]
pub struct Route {
    pub name: String,
    /// Hostile commands, each with the pairs that its answer must have.
    steps: Vec<(String, String)>,
    /// An address whose word must not be the graffiti afterwards.
    target: Option<u64>,
    /// Addresses, and the bits of their words that must be the same afterwards.
    kept: Vec<(u64, u64)>,
    /// The fields of the violation that must be logged.
    violation: Vec<(&'static str, Value)>,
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
        Self { target: Some(target), ..self }
    }

    pub fn keeps(self, address: u64) -> Self {
        self.keeps_bits(address, u32::MAX.into())
    }

    pub fn keeps_bits(mut self, address: u64, mask: u64) -> Self {
        self.kept.push((address, mask));
        self
    }

    pub fn logs(self, event: &str) -> Self {
        self.with("event", event)
    }

    pub fn unlogged(self) -> Self {
        Self { violation: Vec::new(), ..self }
    }

    pub fn with(mut self, field: &'static str, value: impl Into<Value>) -> Self {
        self.violation.push((field, value.into()));
        self
    }

    pub fn at(self, field: &'static str, address: u64) -> Self {
        self.with(field, format!("{address:#x}"))
    }

    /// Takes its own violation out of these, so that it cannot stand for another route's too.
    pub fn claim(&mut self, violations: &mut Vec<Record>) {
        if self.violation.is_empty() {
            return;
        }
        let is_ours = |record: &Record| {
            let has = |(field, value): &(&str, Value)| record[field] == *value;
            record["origin"] == "monitor" && self.violation.iter().all(has)
        };
        match violations.iter().position(is_ours) {
            Some(index) => drop(violations.remove(index)),
            None => self.faults.push(format!("the log lacks {:?}", self.violation)),
        }
    }
}

/// Tries the routes. A word that a route must keep is read straight after it, before another route
/// can put it back.
pub fn attempt(live: &Live, memory: &mut Memory, routes: &mut [Route]) {
    for routes in routes.split_inclusive_mut(|route| !route.kept.is_empty()) {
        attempt_in_one_script(live, memory, routes);
    }
}

fn attempt_in_one_script(live: &Live, memory: &mut Memory, routes: &mut [Route]) {
    let steps = routes.iter().flat_map(|route| &route.steps);
    let script: String = steps.map(|(commands, _)| hostile(commands)).collect();
    let kept = routes.iter().flat_map(|route| &route.kept);
    let before: HashMap<_, _> = kept.map(|&(at, _)| (at, memory.word(at))).collect();
    // The monitor stores 64 violations at once and then 16 a second, so the pause lets it store
    // them all.
    let pause = routes.len() as f64 / 16.0;
    // The answers wait in a file: QEMU may abort one CPU's access to the script port while the
    // other moves a BAR.
    let output =
        live.sh(&format!("{{\n{script}}} >/dev/shm/answers; sleep {pause}; cat /dev/shm/answers"));
    let mut answers = output.lines().map(|line| Answer(line.into()));
    for route in routes {
        for (commands, expected) in &route.steps {
            let answer = answers.next().unwrap();
            if !answer.has(expected) {
                route.faults.push(format!("`{commands}` gave `{answer}`, not `{expected}`"));
            }
        }
        if route.target.is_some_and(|at| memory.word(at) == GRAFFITI) {
            route.faults.push("the protected bytes changed".into());
        }
        for (at, mask) in &route.kept {
            let (before, after) = (before[at], memory.word(*at));
            if before & mask != after & mask {
                route.faults.push(format!("{at:#x} went from {before:#x} to {after:#x}"));
            }
        }
    }
}
