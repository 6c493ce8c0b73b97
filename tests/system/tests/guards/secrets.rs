//! The daemon's keys and registers never show to Linux.

use crate::boards::{Board, on_each_board, on_rme};
use crate::fuzz::FUZZED;
use crate::intruder::Answer;
use crate::leaks::{RUNS, Sightings};
use crate::routes::SIEGE;

/// The search comes after a TLS session and every route. The control is the daemon's own memory.
fn no_key_is_in_linux_memory(board: Board) {
    assert_eq!(SIEGE[board].secrets.len(), 3);
    for Sightings { secret, in_daemon, in_linux } in &SIEGE[board].secrets {
        assert!(in_daemon, "the search does not find the {secret}");
        assert!(!in_linux, "the {secret} is in Linux's memory");
    }
}

/// Asserts that Linux got its own registers back, and so saw none of the daemon's.
#[track_caller]
fn assert_unchanged(probe: &Answer) {
    assert!(probe.has(&format!("worked={RUNS} changed=0")), "{probe}");
}

fn the_daemon_leaves_no_trace_in_any_register(board: Board) {
    assert_unchanged(&SIEGE[board].registers);
}

/// The control is a wait in Linux, which the same counter sees whole.
fn linux_counters_stop_while_the_daemon_runs(board: Board) {
    let probe = &SIEGE[board].registers;
    assert!(probe.number("uncounted") > 0 && probe.has("linux_uncounted=0"), "{probe}");
}

#[test]
#[ignore = "slow"]
fn sve_registers_survive_the_daemon_whole() {
    assert_unchanged(&FUZZED.registers);
}

on_each_board! {
    no_key_is_in_linux_memory,
    the_daemon_leaves_no_trace_in_any_register,
    linux_counters_stop_while_the_daemon_runs,
}

on_rme! {
    no_key_is_in_linux_memory,
    the_daemon_leaves_no_trace_in_any_register,
    linux_counters_stop_while_the_daemon_runs,
}
