//! However Linux ends the machine, what was sealed reaches the disk first.
//!
//! In each test the daemon is starved, so that only the ending can have stored the last mark.

use hk_system_tests::kexec;

use crate::boards::{self, Board, on_each_board, on_rme};
use crate::intruder::{
    LOAD, MARKS, ask, break_in, has_mark, has_note, hostile, is_mark, mark, range,
};
use crate::pool::{COPY, STRICT};
use crate::routes::SIEGE;
use crate::trial::{self, Trial};

#[track_caller]
fn assert_drained(trial: &Trial, event: &str) {
    assert!(!has_mark(&trial.stored_while_starved, "starved"), "the daemon was not starved");
    assert!(has_mark(&trial.marks, "starved"));
    assert!(has_note(&trial.notes, event), "{:#?}", trial.notes);
}

fn a_power_off_drains_first(board: Board) {
    assert_drained(&SIEGE[board].pool, "power_off");
}

fn a_reset_drains_first(board: Board) {
    assert_drained(&STRICT[board], "reset");
}

fn turning_the_last_cpu_off_drains_first(board: Board) {
    assert_drained(&COPY[board], "power_off");
}

fn a_panic_seals_and_stores_what_is_pending(board: Board) {
    // The kernel then spins, so no reset comes to drain the log.
    let host = trial::host("panic", "flip", board)
        .with(|machine| machine.kernel_arguments.push("panic=0".into()));
    let live = break_in(&host);
    live.spawn([&hostile("starve"), &mark("last"), "echo c >/proc/sysrq-trigger"].concat());
    host.wait_for_record(&live, &["--kind", "system"], |note| note["event"] == "drain");
    host.wait_for_record(&live, MARKS, |record| is_mark(record, "last"));
    host.wait_for_record(&live, &["--kind", "system"], |record| record["event"] == "panic");
    live.cut_power();
    assert!(has_mark(&host.records(MARKS), "last"));
}

fn a_kernel_started_by_kexec_gains_nothing(board: Board) {
    let mut host = boards::host("kexec", board);
    if board == Board::Rme {
        // Linux has the GIC's tables there, and without UEFI cannot tell the next kernel to keep them.
        host.kernel_arguments.push("irqchip.gicv3_nolpi=1".into());
    }
    kexec::prepare(&mut host);
    let live = break_in(&host);
    kexec::run(&host, &live, &mark("before"));

    let staging = range(&live, "staging").start;
    live.sh(&[&mark("after"), LOAD].concat());
    let load = ask(&live, &format!("access load {staging}"));
    assert!(load.has("done=0"), "{load}");
    live.power_off();

    let (marks, notes) = (host.records(MARKS), host.records(&["--kind", "system"]));
    assert!(["early", "before", "after"].iter().all(|name| has_mark(&marks, name)), "{marks:#?}");
    assert!(has_note(&notes, "registered_again"));
    assert!(notes.iter().all(|note| note["boot"] == 1), "the monitor was set up again");
}

on_each_board! {
    a_power_off_drains_first,
    a_reset_drains_first,
    turning_the_last_cpu_off_drains_first,
    #[ignore = "slow"]
    a_panic_seals_and_stores_what_is_pending,
    #[ignore = "slow"]
    a_kernel_started_by_kexec_gains_nothing,
}

on_rme! {
    a_power_off_drains_first,
    #[ignore = "slow"]
    a_reset_drains_first,
    #[ignore = "slow"]
    turning_the_last_cpu_off_drains_first,
    #[ignore = "slow"]
    a_panic_seals_and_stores_what_is_pending,
    #[ignore = "slow"]
    a_kernel_started_by_kexec_gains_nothing,
}
