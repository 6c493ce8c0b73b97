//! Overload slows the producers and loses nothing.

use std::sync::LazyLock;

use hk_system_tests::Host;

use crate::record;

const CALLS_A_CPU: u64 = 30_000;
/// Of 64 KiB each that do not compress: more than the pool and the staging ring hold together.
const LINES: u64 = 128;

struct Overloaded {
    host: Host,
    kernel_log: String,
}

static BOOT: LazyLock<Overloaded> = LazyLock::new(|| {
    let slow = "throttling.bps-write=2000000";
    let host = Host::new("pressure").cpus(2).with(|machine| machine.log_options.push(slow.into()));
    let live = host.boot();
    let kernel_log = live.sh(&format!(
        "dd if=/dev/urandom of=/var/log/noise bs=64K count={LINES} iflag=fullblock status=none &
         for cpu in 0 1; do taskset -c $cpu repeat-call getpid {CALLS_A_CPU} & done
         chmod u+s /usr/bin/env
         wait
         dmesg"
    ));
    live.power_off();
    Overloaded { host, kernel_log }
});

#[test]
fn a_flood_on_every_cpu_is_counted_exactly_and_hides_nothing() {
    assert_eq!(BOOT.host.count(&["--comm", "repeat-call", "--syscall", "getpid"]), 2 * CALLS_A_CPU);
    let calls = BOOT.host.records(&["--comm", "chmod"]);
    record!(calls, "syscall": "fchmodat", "path": "/usr/bin/env", "ret": 0);
}

#[test]
fn a_slow_disk_loses_nothing_and_locks_nothing_up() {
    assert_eq!(BOOT.host.count(&["--kind", "app", "--path", "/var/log/noise"]), LINES);
    assert_eq!(BOOT.host.records(&["--kind", "gap"]), []);
    assert!(!BOOT.kernel_log.contains("soft lockup"), "{}", BOOT.kernel_log);
}

#[test]
fn a_held_task_can_be_killed_and_keeps_its_records() {
    // With its own deadline the monitor would run the starved daemon, and no task would be held.
    let host = Host::new("held").cpus(2).settings("protection.deadline_owner = 'kernel'");
    let live = host.boot();
    live.sh("insmod /opt/hitchhiker/hostile.ko");
    live.spawn("exec kill-held");
    live.wait_until_stopped();
    let records = host.records(&["--comm", "kill-held"]);
    let finished: usize = record!(records, "kind": "app").text("message").parse().unwrap();
    let child = &record!(records, "event": "process_killed", "signal": "SIGKILL")["pid"];
    // It was held on the way back from one more.
    assert_eq!(crate::records!(records, "pid": child, "syscall": "getppid").len(), finished + 1);
}
