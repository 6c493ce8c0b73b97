//! Drives the hostile module, and leaves marks in the log.

use std::fmt;
use std::ops::Range;

use hk_system_tests::{Host, Live, Record};

pub const LOAD: &str = "insmod /opt/hitchhiker/hostile.ko";

/// A line of bash that runs hostile commands and prints their result. It starts no process.
pub fn hostile(commands: &str) -> String {
    format!("echo '{commands}' >/proc/hostile || :; read -r said </proc/hostile; echo \"$said\"\n")
}

/// A line of bash that makes a record with this name in it. The call is not a critical one, and
/// waits for no disk.
pub fn mark(name: &str) -> String {
    format!(": >/dev/shm/mark-{name}\n")
}

/// A line of bash with a critical call, which seals all that came before it.
pub const SEAL: &str = "(:)\n";

/// The flags of `hkctl log` that choose the marks.
pub const MARKS: &[&str] = &["--text", "shm/mark-"];

pub fn is_mark(record: &Record, name: &str) -> bool {
    record.text("path").ends_with(&format!("shm/mark-{name}"))
}

pub fn has_mark(records: &[Record], name: &str) -> bool {
    records.iter().any(|record| is_mark(record, name))
}

pub fn has_note(records: &[Record], event: &str) -> bool {
    records.iter().any(|record| record["origin"] == "monitor" && record["event"] == event)
}

/// What the module said: `NAME=VALUE` pairs.
pub struct Answer(pub String);

impl Answer {
    #[track_caller]
    pub fn number(&self, name: &str) -> u64 {
        let pairs = self.0.split_whitespace().filter_map(|pair| pair.split_once('='));
        let value = pairs.filter(|pair| pair.0 == name).find_map(|pair| number(pair.1));
        value.unwrap_or_else(|| panic!("no {name} in `{self}`"))
    }

    /// Whether the commands ran, and gave all of these pairs.
    pub fn has(&self, pairs: &str) -> bool {
        let is_there = |pair| self.0.split_whitespace().any(|said| said == pair);
        !self.0.contains("errno") && pairs.split_whitespace().all(is_there)
    }
}

impl fmt::Display for Answer {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0)
    }
}

pub fn number(text: &str) -> Option<u64> {
    text.strip_prefix("0x").map_or(text.parse(), |hex| u64::from_str_radix(hex, 16)).ok()
}

/// Runs a script whose last line of output is the answer to commands that must be able to run.
#[track_caller]
pub fn answer(live: &Live, script: &str) -> Answer {
    let answer = Answer(live.sh(script).lines().last().unwrap_or_default().into());
    assert!(answer.has(""), "{script}{answer}\n{}", live.console());
    answer
}

#[track_caller]
pub fn ask(live: &Live, commands: &str) -> Answer {
    answer(live, &hostile(commands))
}

/// Boots, loads the module, and seals the mark `early`, which every test expects to read back.
pub fn break_in(host: &Host) -> Live {
    let live = host.boot();
    live.sh(&format!("{}{LOAD} run=locate", mark("early")));
    live
}

/// One of the ranges that the monitor names at boot.
pub fn range(live: &Live, name: &str) -> Range<u64> {
    let line = live.wait_for_console(&format!("hitchhiker: range {name} "));
    let mut bounds = line.split_whitespace().rev().map_while(number);
    let end = bounds.next().unwrap();
    bounds.next().unwrap()..end
}
