//! However Linux ends the machine, what was sealed reaches the disk first.
//!
//! In each test the daemon is starved, so that only the ending can have stored the last mark.

use hk_system_tests::machine::debian::Kernel;
use hk_system_tests::machine::{contents, qemu};
use hk_system_tests::{Host, must};

use crate::intruder::{
    LOAD, MARKS, ask, break_in, has_mark, has_note, hostile, is_mark, mark, range,
};
use crate::pool::{self, COPY, STRICT, Trial};
use crate::routes::SIEGE;

#[track_caller]
fn assert_drained(trial: &Trial, event: &str) {
    assert!(!has_mark(&trial.stored_while_starved, "starved"), "the daemon was not starved");
    assert!(has_mark(&trial.marks, "starved"));
    assert!(has_note(&trial.notes, event), "{:#?}", trial.notes);
}

#[test]
fn a_power_off_drains_first() {
    assert_drained(&SIEGE.pool, "power_off");
}

#[test]
fn a_reset_drains_first() {
    assert_drained(&STRICT, "reset");
}

#[test]
fn turning_the_last_cpu_off_drains_first() {
    assert_drained(&COPY, "power_off");
}

#[test]
#[ignore = "slow"]
fn a_panic_seals_and_stores_what_is_pending() {
    // The kernel then spins, so no reset comes to drain the log.
    let host =
        pool::host("panic", "flip").with(|machine| machine.kernel_arguments.push("panic=0".into()));
    let live = break_in(&host);
    live.spawn([&hostile("starve"), &mark("last"), "echo c >/proc/sysrq-trigger"].concat());
    host.wait_for_record(&live, &["--kind", "system"], |note| note["event"] == "drain");
    host.wait_for_record(&live, MARKS, |record| is_mark(record, "last"));
    host.wait_for_record(&live, &["--kind", "system"], |record| record["event"] == "panic");
    live.cut_power();
    assert!(has_mark(&host.records(MARKS), "last"));
}

#[test]
#[ignore = "slow"]
fn a_kernel_started_by_kexec_gains_nothing() {
    let kernel = must(Kernel::fetch());
    let mut host = Host::new("kexec");
    let initramfs = host.write("initramfs", must(contents::initramfs(&host, &kernel)));
    host.copies.extend([kernel.image(), initramfs]);
    let live = break_in(&host);
    let (image, arguments) = (kernel.image(), qemu::KERNEL_ARGUMENTS);
    let image = image.file_name().unwrap().display();
    live.sh(&format!(
        "kexec -c -l '/opt/in/{image}' --initrd /opt/in/initramfs --append '{arguments}'"
    ));
    live.spawn([&mark("before"), "kexec -e"].concat());
    must(live.wait_for_boots(2));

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
