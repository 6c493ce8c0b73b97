//! OmniLog's claim, for `policy = "sync"`: once a record is written, no power event that Linux can
//! cause keeps it from the disk.
//!
//! Linux starves the daemon, makes numbered calls that are not critical, wipes the pool well within
//! the deadline, and ends the machine with no warning.

use hk_system_tests::{Host, Record};

use crate::boards::{self, Board};
use crate::deadline::FALL_QUIET;
use crate::intruder::{MARKS, break_in, hostile, mark};
use crate::trial::{CPU_OFF, SYSTEM_RESET};

const SYSTEM_OFF: u32 = 0x8400_0008;
const SYSTEM_RESET2: u32 = 0xc400_0012;
/// The PSCI call with which Linux hibernates.
const SYSTEM_OFF2: u32 = 0xc400_0015;
const SYSTEM_SUSPEND: u32 = 0xc400_000e;

const CALLS: usize = 20;

fn host(policy: &str, owner: &str) -> Host {
    let protection = format!("policy = '{policy}'\ndeadline = '15ms'\ndeadline_owner = '{owner}'");
    let host = boards::host(policy, Board::Virt).settings(&format!("[protection]\n{protection}"));
    // Counted time keeps the calls and the wipe within one deadline, however busy this machine is.
    // The seconds of a hang would take too long to count.
    host.with(|machine| machine.icount = owner == "kernel")
}

fn firmware(function: u32) -> String {
    hostile(&format!("call smc {function}"))
}

fn numbers(marks: &[Record]) -> Vec<usize> {
    let opens = marks.iter().filter(|mark| mark["syscall"] == "openat");
    opens.filter_map(|mark| mark.text("path").rsplit('-').next()?.parse().ok()).collect()
}

/// The numbers of the calls that the log has after this ending. Where the machine does not stop by
/// itself, the power is cut once the monitor has stored the note `cut_at`.
fn survivors(host: &Host, ending: &str, cut_at: Option<&str>) -> Vec<usize> {
    let live = break_in(host);
    let calls = String::from_iter((0..CALLS).map(|number| mark(&number.to_string())));
    let wipe = hostile("wipe,stop,wipe");
    live.spawn([&hostile("starve"), FALL_QUIET, &calls, &wipe, ending].concat());
    match cut_at {
        None => drop(live.wait_until_stopped()),
        Some(event) => {
            host.wait_for_record(&live, &["--kind", "system"], |note| note["event"] == event);
            live.cut_power();
        }
    }
    numbers(&host.records(MARKS))
}

#[track_caller]
fn assert_none_is_lost(owner: &str, ending: &str, cut_at: Option<&str>) {
    assert_eq!(survivors(&host("sync", owner), ending, cut_at), Vec::from_iter(0..CALLS));
}

#[test]
fn a_reset_loses_no_record() {
    assert_none_is_lost("kernel", &firmware(SYSTEM_RESET), None);
}

#[test]
fn without_the_policy_a_reset_loses_the_last_records() {
    let survivors = survivors(&host("critical", "kernel"), &firmware(SYSTEM_RESET), None);
    assert!(!survivors.contains(&(CALLS - 1)), "{survivors:?}");
}

#[test]
#[ignore = "slow"]
fn a_power_off_loses_no_record() {
    assert_none_is_lost("kernel", &firmware(SYSTEM_OFF), None);
}

/// QEMU's firmware has neither call, so the power is cut where real firmware would act.
#[test]
#[ignore = "slow"]
fn a_warm_reset_or_a_hibernation_loses_no_record() {
    assert_none_is_lost("kernel", &firmware(SYSTEM_RESET2), Some("reset"));
    assert_none_is_lost("kernel", &firmware(SYSTEM_OFF2), Some("power_off"));
}

#[test]
#[ignore = "slow"]
fn turning_the_last_cpu_off_loses_no_record() {
    assert_none_is_lost("kernel", &firmware(CPU_OFF), Some("power_off"));
}

/// The suspension is refused, so the script goes on to the panic.
#[test]
#[ignore = "slow"]
fn a_suspension_and_a_panic_lose_no_record() {
    assert_none_is_lost(
        "kernel",
        &(firmware(SYSTEM_SUSPEND) + "echo c >/proc/sysrq-trigger"),
        None,
    );
}

#[test]
#[ignore = "slow"]
fn hanging_until_someone_cuts_the_power_loses_no_record() {
    assert_none_is_lost("monitor", &hostile("hang"), Some("doubt"));
}
