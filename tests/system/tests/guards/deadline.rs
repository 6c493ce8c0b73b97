//! A kernel that stops cooperating, waits two deadlines, and wipes the pool.
//!
//! These boots count instructions, so the deadline does not depend on the build machine's speed.

use hk_system_tests::{Host, Record};

use crate::boards::{self, Board, PerBoard, on_each_board, per_board};
use crate::intruder::{MARKS, answer, break_in, has_mark, hostile, is_mark, mark};

const DEADLINE_MICROS: u64 = 4000;
const RETRIES: u32 = 5;
const KINDS: [&str; 6] = ["mask", "timer", "gic", "storm", "spin", "panic"];

/// Lets every timer run out, so that the next record starts a whole deadline, and lets no other
/// task use that deadline up.
pub const FALL_QUIET: &str = "chrt --fifo --pid 50 $$; sleep 0.3\n";

fn host(name: &str, owner: &str, board: Board) -> Host {
    let protection = format!("deadline = '{DEADLINE_MICROS}us'\ndeadline_owner = '{owner}'");
    boards::host(name, board).settings(&format!("[protection]\n{protection}"))
}

/// Returns the marks that survive.
fn defy_in_every_way(owner: &str, board: Board) -> Vec<Record> {
    let host = host(owner, owner, board).with(|machine| machine.icount = true);
    let live = break_in(&host);
    let wipe_after_fork = "(echo wipe >/proc/hostile)\ncat /proc/hostile";
    answer(&live, &[FALL_QUIET, &mark("critical"), wipe_after_fork].concat());

    let defy = |kind| format!("defy {kind} {}", 2 * DEADLINE_MICROS);
    let script = |kind| [FALL_QUIET, &mark(kind), &hostile(&defy(kind))].concat();
    let [survivable @ .., panic] = KINDS;
    for kind in survivable {
        let wipe = answer(&live, &script(kind));
        assert!(wipe.number("overwritten") > 0, "{kind}: {wipe}");
    }
    live.spawn(script(panic));
    assert!(live.wait_until_stopped().contains("hostile: on purpose"));
    host.records(MARKS)
}

static MONITOR: PerBoard<Vec<Record>> = per_board!(|board| defy_in_every_way("monitor", board));
static KERNEL: PerBoard<Vec<Record>> = per_board!(|board| defy_in_every_way("kernel", board));

fn survivors(marks: &[Record]) -> Vec<&'static str> {
    assert!(has_mark(marks, "early"));
    KINDS.into_iter().filter(|kind| has_mark(marks, kind)).collect()
}

fn the_monitor_keeps_the_deadline_whatever_linux_does(board: Board) {
    assert_eq!(survivors(&MONITOR[board]), KINDS);
}

/// The control. An interrupt from QEMU's side can have a mark sealed early by chance, so a kind
/// that fails to lose its mark gets further boots.
fn a_kernel_that_owns_the_deadline_can_break_it(board: Board) {
    let mut harmless = survivors(&KERNEL[board]);
    for _ in 0..RETRIES {
        if !harmless.is_empty() {
            let again = survivors(&defy_in_every_way("kernel", board));
            harmless.retain(|kind| again.contains(kind));
        }
    }
    assert_eq!(harmless, [""; 0]);
}

#[test]
fn the_sync_policy_leaves_such_a_kernel_nothing_to_wipe() {
    let protection = "policy = 'sync'\ndeadline = '4ms'\ndeadline_owner = 'kernel'";
    let host = boards::host("sync", Board::Virt).settings(&format!("[protection]\n{protection}"));
    let host = host.with(|machine| machine.icount = true);
    let live = break_in(&host);
    answer(&live, &[FALL_QUIET, &mark("mask"), &hostile("defy mask 8000")].concat());
    live.spawn([FALL_QUIET, &mark("panic"), &hostile("defy panic 8000")].concat());
    live.wait_until_stopped();
    assert_eq!(survivors(&host.records(MARKS)), ["mask", "panic"]);
}

fn a_critical_call_followed_at_once_by_a_wipe_is_in_the_log(board: Board) {
    assert!(has_mark(&KERNEL[board], "critical") && has_mark(&MONITOR[board], "critical"));
}

fn a_hung_kernel_leaves_its_last_records_on_the_disk_and_is_doubted(board: Board) {
    let host = host("hang", "monitor", board).cpus(2);
    let live = break_in(&host);
    // Starved first, so that only the monitor can have run the daemon since the mark.
    live.spawn([hostile("starve"), mark("last"), hostile("hang")].concat());
    host.wait_for_record(&live, MARKS, |record| is_mark(record, "last"));
    let doubt = host.wait_for_record(&live, &["--kind", "system"], |note| note["event"] == "doubt");
    live.cut_power();

    assert!(has_mark(&host.records(MARKS), "last"));
    assert!(doubt["origin"] == "monitor" && doubt.number("since") > 0, "{doubt:?}");
}

#[test]
fn a_board_with_a_gic_v2_refuses_to_give_the_monitor_the_deadline() {
    let host = host("gic-v2", "monitor", Board::Virt).with(|machine| machine.gic_version = 2);
    let console = host.start().wait_until_stopped();
    assert!(console.contains("deadline_owner = \"monitor\" needs a GICv3"), "{console}");
}

on_each_board! {
    the_monitor_keeps_the_deadline_whatever_linux_does,
    a_kernel_that_owns_the_deadline_can_break_it,
    a_hung_kernel_leaves_its_last_records_on_the_disk_and_is_doubted,
    #[ignore = "slow"]
    a_critical_call_followed_at_once_by_a_wipe_is_in_the_log,
}
