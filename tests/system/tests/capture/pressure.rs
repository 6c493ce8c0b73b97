//! Overload slows the producers and loses nothing.

use std::collections::HashSet;
use std::sync::LazyLock;

use hk_system_tests::{Host, Record};

use crate::{record, records};

const CALLS_A_CPU: u64 = 30_000;
/// So many lines of 64 KiB that do not compress are more than the pool and the staging ring hold
/// together.
const LINES: u64 = 128;

struct Overloaded {
    host: Host,
    kernel_log: String,
    hops: usize,
}

static BOOT: LazyLock<Overloaded> = LazyLock::new(|| {
    let slow = "throttling.bps-write=2000000";
    let host = Host::new("pressure").cpus(2).with(|machine| machine.log_options.push(slow.into()));
    let live = host.boot();
    let kernel_log = live.sh(&format!(
        "{{ tr -d '\\0' </dev/urandom |
            dd of=/var/log/noise bs=64K count={LINES} iflag=fullblock status=none
            touch /tmp/done; }} &
         hop-cpus /tmp/done >/tmp/hops &
         for cpu in 0 1; do taskset -c $cpu repeat-call getpid {CALLS_A_CPU} & done
         chmod u+s /usr/bin/env
         wait
         dmesg"
    ));
    let hops = live.sh("cat /tmp/hops").trim().parse().unwrap();
    live.power_off();
    Overloaded { host, kernel_log, hops }
});

#[test]
fn a_flood_on_every_cpu_is_counted_exactly_and_hides_nothing() {
    assert_eq!(BOOT.host.count(&["--comm", "repeat-call", "--syscall", "getpid"]), 2 * CALLS_A_CPU);
    let calls = BOOT.host.records(&["--comm", "chmod"]);
    record!(calls, "syscall": "fchmodat", "path": "/usr/bin/env", "ret": 0);
}

#[test]
fn calls_that_cross_cpus_stay_whole_while_generations_change() {
    let calls = BOOT.host.records(&["--comm", "hop-cpus", "--syscall", "sched_setaffinity,openat"]);
    assert!(calls.iter().all(|call| call["args"][0].is_number() && call["ret"].is_number()));
    assert_eq!(records!(calls, "syscall": "sched_setaffinity").len(), BOOT.hops);
    assert_eq!(records!(calls, "path": "/tmp/done").len(), BOOT.hops);
    // A cursor ends in the position of its generation.
    let generation = |call: &Record| call.text("cursor").rsplit('-').next().map(String::from);
    assert!(HashSet::<_>::from_iter(calls.iter().map(generation)).len() >= 3);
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
    // The child was held on its way back from one more call.
    assert_eq!(crate::records!(records, "pid": child, "syscall": "getppid").len(), finished + 1);
}
