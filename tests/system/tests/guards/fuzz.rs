//! A million random calls.

use hk_system_tests::Host;

use crate::intruder::{MARKS, SEAL, ask, break_in, has_note, is_mark, mark};

const SEED: u64 = 42;
const CALLS: u64 = 1_000_000;

#[test]
fn a_million_random_calls_change_no_sealed_record() {
    let host = Host::new("fuzz").cpus(2).with(|machine| machine.cpu_model = "max".into());
    let live = break_in(&host);
    live.sh(&[&mark("sealed"), SEAL].concat());
    let last = host.wait_for_record(&live, MARKS, |record| is_mark(record, "sealed"));
    // Calls that had not returned by then may gain their results.
    let sealed = || {
        let mut records = host.records(&["--kind", "syscall"]);
        records.retain(|record| record.number("mono") < last.number("mono"));
        records
            .iter()
            .map(|record| ["mono", "syscall", "args", "path"].map(|key| record[key].clone()))
            .collect::<Vec<_>>()
    };
    ask(&live, "stop");
    ask(&live, &format!("call hvc {}", hk_abi::linux::Call::Drain as u32));
    let before = sealed();

    let fuzz = ask(&live, &format!("fuzz {SEED} {CALLS}"));
    assert_eq!(fuzz.number("made"), CALLS);
    assert!((CALLS / 100..CALLS / 2).contains(&fuzz.number("accepted")), "{fuzz}");
    live.power_off();

    assert!(!before.is_empty() && before == sealed(), "the earlier records changed");
    assert!(has_note(&host.records(&["--kind", "system"]), "power_off"));
    let violations = host.records(&["--kind", "violation"]);
    let counted: i64 = violations.iter().filter_map(|record| record["count"].as_i64()).sum();
    assert!(counted > violations.len() as i64, "a storm is counted, not stored");
}
