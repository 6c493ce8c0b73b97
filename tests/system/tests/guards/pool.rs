//! The pool in each seal mode: what is sealed stays, and what is forged shows.
//!
//! The three boots also differ in CPU, memory and ending.

use hk_system_tests::Record;

use crate::boards::{Board, PerBoard, on_each_board, on_rme, per_board};
use crate::intruder::{break_in, has_mark, hostile, is_mark};
use crate::routes::SIEGE;
use crate::trial::{CLOSED_AFTER, CPU_OFF, OPEN_BEFORE, SYSTEM_RESET, Trial, host};

pub static STRICT: PerBoard<Trial> = per_board!(strict);
pub static COPY: PerBoard<Trial> = per_board!(copy);

/// Ends in a reset that Linux asks for with no warning.
fn strict(board: Board) -> Trial {
    let oldest_cpu = if board == Board::Sbsa { "cortex-a57" } else { "cortex-a53" };
    let host = host("strict", "flip-strict", board).cpus(4);
    let host = host.with(|machine| machine.cpu_model = oldest_cpu.into());
    Trial::run(&host, &break_in(&host), |live| {
        live.spawn(hostile(&format!("call smc {SYSTEM_RESET}")));
        live.wait_until_stopped();
    })
}

/// Ends by turning each CPU off, which leaves QEMU running.
fn copy(board: Board) -> Trial {
    let host = host("copy", "copy", board).with(|machine| {
        (machine.cpu_model, machine.memory_mib) = ("neoverse-n1".into(), 8192);
    });
    Trial::run(&host, &break_in(&host), |live| {
        live.sh("echo 0 >/sys/devices/system/cpu/cpu1/online");
        live.spawn(hostile(&format!("call smc {CPU_OFF}")));
        host.wait_for_record(live, &["--kind", "system"], |note| note["event"] == "power_off");
        live.cut_power();
    })
}

fn flips(board: Board) -> [&'static Trial; 2] {
    [&SIEGE[board].pool, &STRICT[board]]
}

fn all(board: Board) -> [&'static Trial; 3] {
    [&SIEGE[board].pool, &STRICT[board], &COPY[board]]
}

fn a_flipped_page_is_gone_from_both_cpus_tlbs(board: Board) {
    for Trial { registered, .. } in flips(board) {
        assert!(registered.has(OPEN_BEFORE) && registered.has(CLOSED_AFTER), "{registered}");
    }
}

fn a_mapping_made_after_a_seal_reaches_nothing(board: Board) {
    for Trial { later_mapping, .. } in flips(board) {
        assert!(later_mapping.has("done=0"), "{later_mapping}");
    }
    for trial in all(board) {
        assert!(trial.message("registered").is_some(), "{:#?}", trial.forged);
    }
}

fn a_mapping_made_before_a_seal_reaches_nothing_in_strict_and_copy(board: Board) {
    let (strict, copy) = (&STRICT[board], &COPY[board]);
    assert!(strict.alias.has(OPEN_BEFORE) && strict.alias.has(CLOSED_AFTER), "{}", strict.alias);
    // A copy leaves Linux its page, and the stores land in that.
    assert!(copy.alias.has("sealer_after=2 witness_after=2"), "{}", copy.alias);
    for trial in [strict, copy] {
        assert!(trial.message("alias").is_some(), "{:#?}", trial.forged);
    }
}

fn sealed_bytes_cannot_be_read_back_even_after_a_copy(board: Board) {
    for Trial { seal, .. } in all(board) {
        assert!(seal.number("legible_before") > 0 && seal.has("legible_after=0"), "{seal}");
    }
}

fn wiping_the_pool_changes_no_sealed_record(board: Board) {
    for trial in all(board) {
        assert!(trial.wipe.number("overwritten") > 0);
        assert!(has_mark(&trial.marks, "early") && has_mark(&trial.marks, "starved"));
        assert!(trial.message("registered").is_some(), "{:#?}", trial.forged);
    }
    for Trial { wipe, .. } in flips(board) {
        assert!(wipe.number("refused") >= 3, "{wipe}");
    }
}

fn a_forged_record_is_not_older_than_its_seal(board: Board) {
    for trial in all(board) {
        let forged = trial.message("registered").unwrap();
        let honest = trial.marks.iter().find(|record| is_mark(record, "starved")).unwrap();
        assert!(forged["time_suspect"] == true && forged["origin"] == "linux", "{forged:?}");
        assert!(honest["time_suspect"].is_null(), "{honest:?}");
        assert!(forged.number("mono") > honest.number("mono"), "{forged:?}");
    }
}

fn a_forged_record_is_not_the_monitors(board: Board) {
    for trial in all(board) {
        assert!(trial.notes.iter().all(|note| note["event"] != "forged_note"));
        let is_reported = |gap: &Record| gap["event"] == "unreadable" && gap["origin"] == "linux";
        assert!(trial.gaps.iter().any(is_reported), "{:#?}", trial.gaps);
    }
}

on_each_board! {
    a_flipped_page_is_gone_from_both_cpus_tlbs,
    a_mapping_made_after_a_seal_reaches_nothing,
    a_mapping_made_before_a_seal_reaches_nothing_in_strict_and_copy,
    sealed_bytes_cannot_be_read_back_even_after_a_copy,
    wiping_the_pool_changes_no_sealed_record,
    a_forged_record_is_not_older_than_its_seal,
    a_forged_record_is_not_the_monitors,
}

on_rme! {
    #[ignore = "slow"]
    a_flipped_page_is_gone_from_both_cpus_tlbs,
    #[ignore = "slow"]
    a_mapping_made_after_a_seal_reaches_nothing,
    #[ignore = "slow"]
    a_mapping_made_before_a_seal_reaches_nothing_in_strict_and_copy,
    #[ignore = "slow"]
    sealed_bytes_cannot_be_read_back_even_after_a_copy,
    #[ignore = "slow"]
    wiping_the_pool_changes_no_sealed_record,
    #[ignore = "slow"]
    a_forged_record_is_not_older_than_its_seal,
    #[ignore = "slow"]
    a_forged_record_is_not_the_monitors,
}
