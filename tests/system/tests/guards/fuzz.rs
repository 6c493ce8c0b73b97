//! Random calls, on the CPU that has every feature.

use std::sync::LazyLock;

use hk_abi::linux::Call;
use hk_system_tests::Record;
use serde_json::Value;

use crate::boards::{self, Board};
use crate::intruder::{Answer, MARKS, SEAL, ask, break_in, has_note, is_mark, mark};
use crate::leaks::probe_registers;

const SEED: u64 = 42;
const CALLS: u64 = 1_000_000;

pub struct Fuzzed {
    calls: Answer,
    /// The sealed records, as read before the calls and after them.
    sealed: [Vec<[Value; 4]>; 2],
    notes: Vec<Record>,
    violations: Vec<Record>,
    pub registers: Answer,
}

pub static FUZZED: LazyLock<Fuzzed> = LazyLock::new(|| fuzz(Board::Virt, CALLS));

fn fuzz(board: Board, calls: u64) -> Fuzzed {
    let host = boards::host("fuzz", board).cpus(2).with(|machine| machine.cpu_model = "max".into());
    let live = break_in(&host);
    live.sh(&[&mark("sealed"), SEAL].concat());
    let last = host.wait_for_record(&live, MARKS, |record| is_mark(record, "sealed"));
    let registers = probe_registers(&live);
    let sealed = || {
        let mut records = host.records(&["--kind", "syscall"]);
        records.retain(|record| record.number("mono") < last.number("mono"));
        // Results are left out: calls that had not returned by then may gain theirs.
        let fields =
            |record: Record| ["mono", "syscall", "args", "path"].map(|key| record[key].clone());
        records.into_iter().map(fields).collect()
    };
    ask(&live, &format!("stop, call hvc {}", Call::Drain as u32));
    let before = sealed();
    let calls = ask(&live, &format!("fuzz {SEED} {calls}"));
    live.power_off();
    Fuzzed {
        calls,
        sealed: [before, sealed()],
        notes: host.records(&["--kind", "system"]),
        violations: host.records(&["--kind", "violation"]),
        registers,
    }
}

#[test]
#[ignore = "slow"]
fn a_million_random_calls_change_no_sealed_record() {
    assert_harmless(&FUZZED, CALLS);
}

/// There are fewer, because QEMU flushes its TLB at each switch between worlds.
#[test]
#[ignore = "slow"]
fn rme_random_calls_change_no_sealed_record() {
    assert_harmless(&fuzz(Board::Rme, CALLS / 5), CALLS / 5);
}

fn assert_harmless(fuzzed: &Fuzzed, made: u64) {
    let Fuzzed { calls, sealed: [before, after], notes, violations, .. } = fuzzed;
    assert_eq!(calls.number("made"), made);
    assert!((made / 100..made / 2).contains(&calls.number("accepted")), "{calls}");
    assert!(!before.is_empty() && before == after, "the earlier records changed");
    assert!(has_note(notes, "power_off"));
    let counted: i64 = violations.iter().filter_map(|record| record["count"].as_i64()).sum();
    assert!(counted > violations.len() as i64, "a storm is counted, not stored");
}
