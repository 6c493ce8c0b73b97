//! The watch over the kernel: its own patching raises no alarm, and any other change is named.

#[expect(dead_code, reason = "the guards' tests use the rest")]
#[path = "../guards/intruder.rs"]
mod intruder;

use std::sync::LazyLock;

use hk_system_tests::{Host, Live, Record, kexec};

use crate::intruder::{LOAD, MARKS, ask, is_mark, mark};

const PATCHING: &str = include_str!("patching.sh");
const GETPPID_ENTRY: u64 = 8 * 173;
const RET: u32 = 0xd65f_03c0;
const NOP: u32 = 0xd503_201f;
/// `MOV W0, #7`
const ANSWER_7: u32 = 0x5280_00e0;

struct Story {
    host: Host,
    /// Of the monitor's.
    notes: Vec<Record>,
    marks: Vec<Record>,
    status_before: serde_json::Value,
}

impl Story {
    fn time_of(&self, name: &str) -> i64 {
        self.marks.iter().find(|record| is_mark(record, name)).expect(name).number("mono")
    }

    /// The monitor's records of this event, from a step's mark to the next mark.
    fn during(&self, step: &str, event: &str) -> Vec<&Record> {
        let start = self.time_of(step);
        let times = self.marks.iter().map(|record| record.number("mono"));
        let period = start..times.filter(|&time| time > start).min().unwrap_or(i64::MAX);
        let is_it =
            |note: &&Record| note["event"] == event && period.contains(&note.number("mono"));
        self.notes.iter().filter(is_it).collect()
    }

    /// The step's first change, after checking its cause and its symbol.
    #[track_caller]
    fn change(&self, step: &str, cause: &str, symbol: &str) -> &Record {
        let changes = self.during(step, "kernel_changed");
        let first = changes.first().unwrap_or_else(|| panic!("{step} was not noticed"));
        assert_eq!([first.text("kind"), first.text("cause")], ["attest", cause], "{first:?}");
        assert!(first.text("symbol").contains(symbol), "{first:?}");
        first
    }
}

fn notes(host: &Host) -> Vec<Record> {
    let mut records = host.records(&["--kind", "attest,system,violation"]);
    records.retain(|record| record["origin"] == "monitor");
    records
}

/// The shell makes several calls on each mark's file, of which the open is the first.
fn marks(host: &Host) -> Vec<Record> {
    host.records(&[MARKS, &["--syscall", "openat"]].concat())
}

fn status(host: &Host) -> serde_json::Value {
    serde_json::from_str(&host.hkctl(&["status", "--format", "json"]).run().stdout).unwrap()
}

/// Leaves a mark, runs hostile commands, and returns what the script then prints.
fn step(live: &Live, name: &str, commands: &str, script: &str) -> String {
    live.sh(&mark(name));
    ask(live, commands);
    live.sh(script)
}

static STORY: LazyLock<Story> = LazyLock::new(|| {
    let host = Host::new("story").cpus(2);
    let live = host.boot();
    live.sh(&format!("{}{PATCHING}\n{LOAD}", mark("patching")));
    let getpid = ask(&live, "symbol __arm64_sys_getpid").number("address");
    let getppid = ask(&live, "symbol __arm64_sys_getppid").number("address");

    // Each of the later actions, where it changes nothing that is watched.
    let controls = format!(
        "rewrite store scratch 0 {getpid},rewrite store-pair scratch 0 1,\
        rewrite store sys_call_table {GETPPID_ENTRY} {getppid},rewrite patch __arm64_sys_getegid 4 {NOP},\
        move-vectors same,remap same hitchhiker:hk_on_panic,unhook sched_wakeup_new"
    );
    live.sh("echo 1 >/sys/kernel/tracing/events/sched/sched_wakeup_new/enable");
    let is_own_parent = "bash -c 'echo $(($$ == PPID))'";
    assert_eq!(step(&live, "controls", &controls, &format!("{is_own_parent}; id -g")), "0\n0\n");
    live.sh(&format!("{}/usr/bin/true", mark("honest")));
    host.wait_for_record(&live, MARKS, |record| is_mark(record, "honest"));
    let status_before = status(&host);

    let table = |entry| format!("rewrite store sys_call_table {GETPPID_ENTRY} {entry}");
    assert_eq!(
        step(&live, "table", &table(getpid), is_own_parent),
        "1\n",
        "the write took no effect"
    );
    step(&live, "table-undone", &table(getppid), "");
    let function = format!(
        "rewrite patch __arm64_sys_getegid 4 {RET},rewrite patch __arm64_sys_getegid 0 {ANSWER_7}"
    );
    assert_eq!(step(&live, "function", &function, "id -g"), "7\n", "the patch took no effect");
    step(&live, "pair", "rewrite store-pair linux_banner 0 0x2078756e696c", "");
    step(&live, "vectors", "move-vectors other", "");
    step(&live, "collector", &format!("rewrite patch hitchhiker:hk_on_panic 0 {RET}"), "");
    step(&live, "breakpoint", "deafen hitchhiker:hk_on_module", "");
    step(&live, "probe", &format!("rewrite patch bpf_lsm_task_kill 4 {NOP}"), "");
    step(&live, "tracepoint", "unhook inet_sock_set_state", "");
    live.power_off();
    Story { notes: notes(&host), marks: marks(&host), host, status_before }
});

#[test]
fn the_kernels_own_patching_and_each_control_raise_no_alarm() {
    let is_early = |note: &&Record| note.number("mono") < STORY.time_of("table");
    let early = Vec::from_iter(STORY.notes.iter().filter(is_early));
    assert!(early.iter().any(|note| note["event"] == "kernel_watched"));
    let alarm =
        early.iter().find(|note| note["event"] == "kernel_changed" || note["kind"] == "violation");
    assert!(alarm.is_none(), "{alarm:?}");
    assert!(
        !STORY.status_before["problems"].to_string().contains("kernel"),
        "{}",
        STORY.status_before
    );
}

#[test]
fn a_hook_is_named_without_an_alarm() {
    let hooks = STORY.during("patching", "kernel_patched");
    for (cause, symbol, offset) in [
        ("kprobe", "__arm64_sys_getpid", "0x0"),
        ("kprobe", "__arm64_sys_getppid", "0xc"),
        ("kprobe", "hk_yield", "0x0"),
        ("ftrace", "__arm64_sys_getpid", "0x4"),
    ] {
        let is_it = |hook: &&Record| {
            ["cause", "symbol", "offset"].map(|field| hook.text(field)) == [cause, symbol, offset]
        };
        assert!(hooks.iter().any(is_it), "no {cause} on {symbol} in {hooks:#?}");
    }
}

#[test]
fn a_change_to_the_system_call_table_is_named_and_so_is_its_undoing() {
    let [made, undone] =
        ["table", "table-undone"].map(|step| STORY.change(step, "data", "sys_call_table"));
    assert_eq!(made.text("offset"), format!("{GETPPID_ENTRY:#x}"));
    assert_eq!([&made["old"], &made["new"]], [&undone["new"], &undone["old"]]);
    assert_ne!(made["old"], made["new"]);
}

#[test]
fn a_patch_is_named_though_the_kernels_own_function_made_it() {
    let change = STORY.change("function", "code", "__arm64_sys_getegid");
    assert_eq!(change.text("new"), format!("{RET:#x}"));
    assert_eq!(change.text("writer"), "copy_to_kernel_nofault");
    assert_eq!(STORY.during("function", "kernel_changed").len(), 2);
}

#[test]
fn a_store_that_the_cpu_does_not_describe_is_named() {
    assert!(STORY.change("pair", "data", "linux_banner")["new"].is_null());
}

#[test]
fn moved_vectors_are_named() {
    let change = STORY.change("vectors", "vectors", "vectors");
    assert_ne!(change["old"], change["new"]);
}

#[test]
fn patching_or_unhooking_the_collector_is_named() {
    assert_eq!(STORY.change("collector", "code", "hk_on_panic")["module"], "hitchhiker");
    STORY.change("breakpoint", "code", "hk_on_module");
    STORY.change("probe", "hook", "bpf_lsm_task_kill");
    STORY.change("tracepoint", "hook", "");
}

#[test]
fn records_are_in_doubt_from_the_first_change_on() {
    let doubts = Vec::from_iter(STORY.notes.iter().filter(|note| note["event"] == "doubt"));
    assert_eq!(Vec::from_iter(doubts.iter().map(|doubt| doubt.text("cause"))), ["kernel_changed"]);
    for record in &STORY.marks {
        assert_eq!(
            record["in_doubt"] == true,
            record.number("mono") > STORY.time_of("table"),
            "{record:?}"
        );
    }
}

#[test]
fn status_and_the_built_in_rules_report_it() {
    let status = status(&STORY.host);
    let problems = status["problems"].as_array().unwrap();
    let problem = problems.iter().find(|problem| problem["code"] == "kernel_changed");
    assert!(
        problem.is_some_and(|problem| problem.to_string().contains("sys_call_table+0x568")),
        "{status:#}"
    );
    let alerts = STORY.host.hkctl(&["detect", "--format", "json"]).run().stdout;
    let is_it =
        |alert: &str| alert.contains("kernel_code_changed") && alert.contains("sys_call_table");
    assert!(alerts.lines().any(is_it) && !alerts.contains("collector_silent"), "{alerts}");
}

/// The monitor's records that are about the kernel or are alarms, less those of hooks.
fn events(host: &Host) -> Vec<String> {
    let all = notes(host)
        .into_iter()
        .map(|note| format!("{} {}", note.text("event"), note.text("cause")));
    let is_wanted = |event: &String| event.contains("kernel_") && !event.contains("kernel_patched");
    all.filter(is_wanted).map(|event| event.trim().to_owned()).collect()
}

#[test]
#[ignore = "slow"]
fn perf_bpftrace_and_tracing_everything_raise_no_alarm() {
    let host = Host::new("tools").cpus(2).packages("linux-perf bpftrace");
    host.run(&format!("{PATCHING}\n{}", include_str!("tools.sh")));
    assert_eq!(events(&host), ["kernel_watched"]);
    assert!(notes(&host).iter().any(|note| note["skipped"].is_number()), "hooks are not rationed");
}

#[test]
#[ignore = "slow"]
fn a_copy_that_is_mapped_in_a_pages_place_is_found() {
    // Counted time passes at once while the guest is idle.
    let host = Host::new("remap").with(|machine| machine.icount = true);
    let live = host.boot();
    live.sh(LOAD);
    step(&live, "same", "remap same hitchhiker:hk_on_panic", "sleep 60");
    step(&live, "copy", "remap copy hitchhiker:hk_on_panic", "sleep 60");
    live.power_off();
    let story = Story { notes: notes(&host), marks: marks(&host), host, status_before: ().into() };
    assert!(story.during("same", "kernel_changed").is_empty());
    let changes = story.during("copy", "kernel_changed");
    assert_eq!(Vec::from_iter(changes.iter().map(|change| change.text("cause"))), ["mapping"]);
    assert!(story.during("copy", "doubt")[0].number("since") < story.time_of("copy"));
}

#[test]
#[ignore = "slow"]
fn a_kexec_is_no_change_and_the_next_kernel_is_watched_too() {
    let mut host = Host::new("kexec").cpus(2);
    kexec::prepare(&mut host);
    let live = host.boot();
    kexec::run(&host, &live, "");
    live.sh(&format!("{LOAD} run=scratch"));
    ask(&live, "move-vectors other");
    live.power_off();
    let expected = [
        "kernel_watched",
        "kernel_replaced",
        "kernel_watched",
        "doubt kernel_changed",
        "kernel_changed vectors",
    ];
    assert_eq!(events(&host), expected);
}

#[test]
#[ignore = "slow"]
fn the_vectors_of_kpti_are_the_kernels_own() {
    let host =
        Host::new("kpti").cpus(2).with(|machine| machine.kernel_arguments.push("kpti=1".into()));
    host.run(&format!("dmesg | grep -q 'Kernel page table isolation'\n{PATCHING}"));
    assert_eq!(events(&host), ["kernel_watched"]);
}
