//! The kernel module's own cases: hashes, the `sync` policy, and descriptions that change.

mod denied;
mod meddling;

use std::sync::LazyLock;

use hk_system_tests::{Host, Record};
use serde_json::{Value, json};

const SETTINGS: &str = "
    protection.policy = 'sync'
    capture.exclude_paths = ['/tmp/work/private']";

struct Boot {
    host: Host,
    output: String,
    records: Vec<Record>,
}

static BOOT: LazyLock<Boot> = LazyLock::new(|| {
    let host = Host::new("collector").cpus(2).settings(SETTINGS);
    Boot { output: host.run(include_str!("work.sh")), records: host.records(&[]), host }
});

/// The records that [match](Record::matches) the pattern.
fn matching(pattern: Value) -> Vec<&'static Record> {
    BOOT.records.iter().filter(|record| record.matches(&pattern)).collect()
}

/// One field of each such record.
fn values(field: &str, pattern: Value) -> Vec<Value> {
    matching(pattern).iter().map(|record| record[field].clone()).collect()
}

/// What `sha256sum` said in the guest.
fn hash(label: &str) -> &'static str {
    let mut lines = BOOT.output.lines().map(|line| line.split(' '));
    lines
        .find_map(|mut words| words.next().filter(|&first| first == label).and(words.next()))
        .unwrap()
}

#[test]
fn a_program_is_hashed_again_however_it_changes() {
    let runs = values("sha256", json!({ "syscall": "execve", "path": "/tmp/work/memory/program" }));
    assert_eq!(runs, ["original", "poked", "appended"].map(hash));
    assert_ne!(hash("original"), hash("poked"));
}

#[test]
fn a_script_is_hashed_with_its_interpreter() {
    let exec = matching(json!({ "syscall": "execve", "path": "/tmp/work/script" }))[0];
    assert_eq!(
        [exec.text("sha256"), exec.text("interpreter_sha256")],
        ["script", "dash"].map(hash)
    );
}

#[test]
fn a_library_is_hashed_once_and_named_at_each_mapping() {
    let path = "/usr/lib/aarch64-linux-gnu/libc.so.6";
    assert_eq!(values("sha256", json!({ "event": "hash", "path": path })), [hash("libc")]);
    assert!(
        matching(json!({ "syscall": "mmap", "path": path, "sha256": hash("libc") })).len() > 10
    );
}

#[test]
fn data_that_becomes_code_is_hashed() {
    let hashes = values("sha256", json!({ "event": "hash", "path": "/tmp/work/late" }));
    assert_eq!(hashes, [hash("late")]);
    assert_eq!(matching(json!({ "kind": "syscall", "sha256": hash("late") })).len(), 0);
}

#[test]
fn code_that_an_overlay_has_since_copied_up_is_hashed_as_it_is_mapped() {
    let paths = values("path", json!({ "event": "hash", "sha256": hash("opened") }));
    assert_eq!(paths, ["/tmp/work/lower/code"]);
}

#[test]
fn a_module_is_named_and_hashed() {
    let loads =
        values("sha256", json!({ "syscall": "finit_module", "module": "hostile", "ret": 0 }));
    assert_eq!(loads, [hash("module")]);
}

#[test]
fn a_new_account_has_its_name_and_groups_at_once() {
    let exit = json!({ "exe": "/usr/bin/id", "syscall": "exit_group", "uid": 4321, "gid": 77 });
    assert_eq!(values("user", exit), ["newcomer"]);
    assert_eq!(values("groups", json!({ "comm": "setpriv", "syscall": "setgroups" }))[0], "5,6");
}

#[test]
fn only_a_sender_that_the_audit_trusts_can_claim_a_login() {
    let attempts = values("uid", json!({ "comm": "sly-code", "syscall": "write" }));
    assert_eq!(attempts, [4321, 0]);
    assert_eq!(values("uid", json!({ "kind": "auth", "account": "claimed" })), [0]);
}

#[test]
fn a_program_that_unlinks_itself_is_marked_from_then_on() {
    let calls = json!({ "exe": "/tmp/work/vanishing", "syscall": "getppid" });
    assert_eq!(values("exe_deleted", calls), [json!(null), json!(true)]);
}

#[test]
fn a_signal_in_a_pid_namespace_has_the_hosts_id_for_its_target() {
    let kill = matching(json!({ "comm": "dash", "syscall": "kill" }))[0];
    assert_eq!((&kill["args"][0], &kill["target_pid"]), (&json!(1), &kill["pid"]));
    assert_ne!(kill["pid"], 1);
}

#[test]
fn a_relative_name_is_excluded_like_its_absolute_one() {
    let opens = |path| matching(json!({ "syscall": "openat", "path": path })).len();
    assert_eq!(["/tmp/work/private/secret", "/tmp/work/private-not"].map(opens), [0, 1]);
}

#[test]
fn each_call_is_recorded_on_a_cpu_that_came_back() {
    let calls = matching(json!({ "comm": "repeat-call", "syscall": "getpid" }));
    assert_eq!(calls.len(), 100);
    assert_eq!(matching(json!({ "kind": "gap" })).len(), 0);
}

#[test]
fn a_list_of_groups_that_is_cut_says_so() {
    let calls = json!({ "comm": "setpriv", "syscall": "setgroups" });
    assert_eq!(values("truncated", calls), [json!(null), json!(true)]);
}

#[test]
fn a_power_off_drains_before_it_reaches_the_firmware() {
    let events = values("event", json!({ "origin": "monitor" }));
    assert!(events.ends_with(&[json!("drain"), json!("power_off")]), "{events:?}");
}
