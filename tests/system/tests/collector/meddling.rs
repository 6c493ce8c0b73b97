//! Root tries to stop or starve the collector with the kernel's own switches.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use hk_event::Cursor;
use hk_system_tests::{Host, Live, Mode, Part, Record, must};

const TAMPER: &[&str] = &["--event", "tamper"];

/// A host on which the test starts the collector itself.
fn late_host(name: &str) -> Host {
    Host::new(name).with(|machine| {
        machine.mode = Mode::MonitorOnly;
        machine.copies = [Part::Module, Part::Probes, Part::Agent]
            .map(|p| must(p.get_for(machine.kernel)))
            .into();
    })
}

fn script(command: &str) -> String {
    format!("{}\n{command}", include_str!("meddling.sh"))
}

struct Boot {
    unguarded: String,
    guarded: String,
    listed: String,
    /// The worker's context switches, before and after a record reached the disk without it.
    switches: [String; 2],
    records: Vec<Record>,
}

static BOOT: LazyLock<Boot> = LazyLock::new(|| {
    // A monitor that owns the deadline would run the daemon itself when the worker is starved.
    let host = late_host("meddling").cpus(2).settings("protection.deadline_owner = 'kernel'");
    let live = host.boot();
    let sh = |command| live.sh(&script(command));
    let await_alarm =
        |action| host.wait_for_record(&live, TAMPER, |alarm| alarm["action"] == action);

    let unguarded = sh("before_recording");
    sh("start_recording");
    sh("administer");
    let listed = sh("load-bpf list");
    let guarded = sh("touch /tmp/meddling; meddle $worker; /usr/bin/true meddled");
    sh("echo code >/tmp/unread; load-bpf deny-reads /tmp/unread");

    sh("use_old_freezer FROZEN");
    let frozen = await_alarm("agent_frozen");
    sh("use_old_freezer THAWED");

    sh("hog");
    await_alarm("worker_starved");
    let before = sh("worker_switches; touch /tmp/starved");
    host.wait_for_record(&live, &["--path", "/tmp/starved"], |_| true);
    let switches = [before, sh("worker_switches; end_hogs")];

    sh("freeze_agent");
    host.wait_for_record(&live, TAMPER, |alarm| {
        alarm["action"] == "agent_frozen" && alarm["mono"] != frozen["mono"]
    });
    sh("kill_agent");
    await_alarm("agent_killed");

    sh("touch /tmp/deafening; insmod /opt/hitchhiker/hostile.ko");
    sh("deafen hk_on_release hk_on_connect hk_on_signal hk_on_exit");
    await_silence(&host, &live, &["fentry", "fexit", "lsm", "sys_exit"]);
    sh("deafen hk_on_fork");
    await_silence(&host, &live, &["raw_tracepoint"]);

    live.spawn("echo b >/proc/sysrq-trigger");
    live.wait_until_stopped();
    Boot { unguarded, guarded, listed, switches, records: host.records(&[]) }
});

fn await_silence(host: &Host, live: &Live, hooks: &[&str]) {
    // The hooks on system calls are tested in a fork.
    let forks = "until [ -e /tmp/heard ]; do sleep 1; done; rm /tmp/heard";
    let forking = live.spawn(forks);
    for hook in hooks {
        host.wait_for_record(live, TAMPER, |alarm| alarm["hook"] == *hook);
    }
    live.sh("touch /tmp/heard");
    forking.finish();
}

fn alarms(records: &[Record]) -> Vec<&Record> {
    records.iter().filter(|record| record["event"] == "tamper").collect()
}

fn actions(records: &[Record]) -> Vec<&str> {
    alarms(records).iter().map(|alarm| alarm.text("action")).collect()
}

fn position_of(path: &str) -> usize {
    BOOT.records.iter().position(|record| record["path"] == path).expect(path)
}

/// The arguments of each `/usr/bin/true` whose exec has its path and hash.
fn recorded_execs() -> Vec<&'static str> {
    let runs = BOOT.records.iter().filter(|run| run["path"] == "/usr/bin/true");
    runs.filter(|run| run["sha256"].is_string()).filter_map(|run| run["argv"][1].as_str()).collect()
}

#[test]
fn each_switch_is_refused_and_is_an_alarm() {
    assert_eq!(BOOT.unguarded, "worked\n".repeat(7));
    assert_eq!(BOOT.guarded, "refused\n".repeat(7));
    let alarms = alarms(&BOOT.records[position_of("/tmp/meddling")..]);
    let blamed = alarms.iter().map(|alarm| (alarm.text("action"), alarm.text("comm")));
    let mut blamed = Vec::from_iter(blamed.filter(|(_, comm)| !comm.is_empty()));
    // A tool may try again in another way.
    blamed.dedup();
    let expected = [
        ("disable_ftrace", "sysctl"),
        ("reschedule_worker", "chrt"),
        ("confine_worker", "taskset"),
        ("confine_worker", "bash"),
        ("signal_worker", "bash"),
        ("override_guard", "load-bpf"),
        ("write_user_memory", "load-bpf"),
        ("hash_failed", "load-bpf"),
    ];
    assert_eq!(blamed, expected);
    assert!(recorded_execs().contains(&"meddled"));
}

#[test]
fn ordinary_administration_stops_nothing_and_is_no_alarm() {
    // The control left the function tracer off.
    assert_eq!(actions(&BOOT.records[..position_of("/tmp/meddling")]), ["ftrace_was_off"]);
    assert_eq!(recorded_execs().len(), 16 + 1, "{:#?}", recorded_execs());
    position_of("/tmp/crowded");
    assert_eq!(BOOT.records.iter().find(|record| record["kind"] == "gap"), None);
}

#[test]
fn of_all_bpf_programs_only_the_probes_cannot_be_opened() {
    let (programs, opened) = BOOT.listed.trim().split_once(' ').unwrap();
    let [programs, opened] = [programs, opened].map(|count| count.parse::<u32>().unwrap());
    assert!(programs > 30 && opened == 1, "{}", BOOT.listed);
}

#[test]
fn records_reach_the_disk_while_real_time_tasks_starve_the_worker() {
    assert_eq!(BOOT.switches[0], BOOT.switches[1]);
}

#[test]
fn a_hook_that_falls_silent_is_one_alarm() {
    let (before, after) = BOOT.records.split_at(position_of("/tmp/deafening"));
    assert!(!actions(before).contains(&"hook_silent"));
    let hooks = Vec::from_iter(alarms(after).iter().map(|alarm| alarm.text("hook")));
    let expected = BTreeSet::from(["fentry", "fexit", "lsm", "raw_tracepoint", "sys_exit"]);
    assert_eq!((hooks.len(), BTreeSet::from_iter(hooks)), (expected.len(), expected));
}

#[test]
fn an_emergency_restart_drains_before_it_reaches_the_firmware() {
    let notes = BOOT.records.iter().filter(|record| record["origin"] == "monitor");
    let events = Vec::from_iter(notes.map(|note| note.text("event")));
    assert!(events.ends_with(&["drain", "reset"]), "{events:?}");
}

#[test]
#[ignore = "slow"]
fn what_the_command_line_switches_off_is_an_alarm() {
    let mut host = Host::new("switched-off").settings("protection.deadline_owner = 'kernel'");
    host.kernel_arguments.push("audit=0 highres=off sysctl.kernel.ftrace_enabled=0".into());
    let live = host.boot();
    live.sh("/usr/bin/true recorded; repeat-call getpid 10; insmod /opt/hitchhiker/hostile.ko");
    live.sh(&script("deafen hk_on_entry"));
    await_silence(&host, &live, &["sys_enter"]);
    live.power_off();
    let records = host.records(&[]);
    assert_eq!(actions(&records), ["ftrace_was_off", "audit_off", "coarse_timers", "hook_silent"]);
    assert!(records.iter().any(|record| record["argv"][1] == "recorded"));
    let calls = records.iter().filter(|r| r["comm"] == "repeat-call" && r["syscall"] == "getpid");
    let seals = calls.map(|call| call.text("cursor").parse::<Cursor>().unwrap().sequence);
    assert_eq!(seals.collect::<BTreeSet<_>>().len(), 10);
}

#[test]
#[ignore = "slow"]
fn a_command_line_that_prevents_recording_is_named_and_logged() {
    for (name, argument, cause) in [
        ("no-bpf-lsm", "lsm=landlock,yama", "add bpf to the kernel's lsm= list"),
        ("no-module", "module_blacklist=hitchhiker", "Operation not permitted"),
        ("no-initcall", "initcall_blacklist=hk_init", "Operation not permitted"),
    ] {
        let host = late_host(name).with(|machine| machine.kernel_arguments.push(argument.into()));
        let live = host.boot();
        let said = live.sh("install -D /opt/in/probes.o /usr/lib/hitchhiker/probes.o
             ! { insmod /opt/in/hitchhiker.ko && /opt/in/hk-agent start; } >/tmp/said 2>&1
             cat /tmp/said");
        assert!(said.contains(cause), "{argument}: {said}");
        live.power_off();
        assert_eq!(host.count(&["--event", "recording_never_started"]), 1, "{argument}");
    }
}
