//! Ways in which other recorders have missed or misreported things.

use hk_system_tests::Record;
use serde_json::json;

use crate::day::{DAY, step};
use crate::{record, records};

const ENOENT: i32 = -2;

fn program(name: &str) -> String {
    format!("/usr/local/bin/{name}")
}

#[test]
fn an_honest_boot_has_no_gap_and_nothing_suspect() {
    let is_flawed = |record: &&Record| {
        record["verified"] != true
            || record["time_suspect"] == true
            || matches!(record.text("kind"), "gap" | "violation")
            || (record["kind"] == "syscall" && !record["exe"].is_string())
    };
    assert_eq!(DAY.records.iter().find(is_flawed), None);
    for name in ["boot", "collector_started", "shutdown", "power_off"] {
        record!(DAY.records, "kind": "system", "event": name);
    }
}

#[test]
fn io_uring_operations_have_their_subjects_and_their_process() {
    let (_, log) = step("io_uring");
    let (exe, first, second) = (program("uring-files"), "/var/log/uring.log", "/var/log/uring.old");
    assert!(record!(log, "exe": exe, "op": "openat", "path": first).number("ret") > 2);
    record!(log, "exe": exe, "op": "write", "path": first, "ret": 17);
    record!(log, "exe": exe, "op": "renameat", "path": first, "path2": second, "ret": 0);
    record!(log, "exe": exe, "op": "unlinkat", "path": second, "ret": 0);
    record!(log, "exe": exe, "op": "connect", "remote": "127.0.0.1:7009", "ret": 0);
    record!(log, "exe": exe, "op": "send", "remote": "127.0.0.1:7009", "ret": 17);
    record!(log, "exe": exe, "kind": "app", "path": first, "message": "through io_uring\n");
}

#[test]
fn a_rewritten_argument_is_recorded_as_the_kernel_used_it() {
    let (used, log) = step("race");
    let opens = records!(log, "comm": "rewrite-race", "syscall": "openat");
    let opens = opens.iter().filter(|open| open.text("path").starts_with("/tmp/race-"));
    let connects = records!(log, "comm": "rewrite-race", "syscall": "connect");
    let recorded: Vec<_> = opens
        .zip(connects)
        .map(|(open, connect)| format!("{} {}", open.text("path"), connect.text("remote")))
        .collect();
    assert_eq!(recorded.len(), 200);
    assert_eq!(recorded, used.lines().collect::<Vec<_>>());
}

#[test]
fn a_string_in_an_untouched_page_is_recorded() {
    let (_, log) = step("untouched");
    record!(log, "kind": "app", "message": "an untouched line\n");
    record!(log, "syscall": "openat", "path": "/tmp/untouched/absent", "ret": ENOENT);
    record!(log, "path": "/usr/bin/true", "argv": ["true", "an untouched argument"], "ret": 0);
}

#[test]
fn a_child_of_any_thread_has_its_parent_and_program_from_its_first_record() {
    let (children, log) = step("children");
    let exec = record!(log, "argv": ["true", "from a thread"], "ret": 0, "exe": program("family"));
    assert_ne!(exec["tid"], exec["pid"]);
    assert_eq!(children.lines().count(), 3);
    for child in children.lines().map(|line| line.parse::<u32>().unwrap()) {
        record!(log, "tid": exec["tid"], "child": child, "ret": child);
        let first = record!(log, "pid": child);
        assert_eq!((&first["ppid"], first.text("exe")), (&exec["pid"], &*program("family")));
    }
    record!(log, "tid": exec["pid"], "exe": "/usr/bin/true", "syscall": "exit_group", "ret": null);
}

#[test]
fn arguments_are_whole_up_to_the_limit_and_marked_past_it() {
    let (_, log) = step("long_arguments");
    let argv = |program: &str, count| {
        let numbers = (10000..).take(count).map(|number: u32| number.to_string());
        json!(std::iter::once(program.to_owned()).chain(numbers).collect::<Vec<_>>())
    };
    record!(log, "argv": argv("/usr/bin/true", 22000), "truncated": null);
    let cut = record!(log, "syscall": "execve", "path": "/usr/bin/false", "truncated": true);
    let cut = cut["argv"].as_array().unwrap();
    assert!(json!(cut[..=27000]) == argv("/usr/bin/false", 27000));
}

#[test]
fn a_32_bit_programs_calls_have_their_own_names() {
    let (_, log) = step("old_abi");
    let calls = records!(log, "exe": "/opt/in/old-abi", "arch": "arm");
    let names: Vec<_> = calls.iter().map(|call| call.text("syscall")).collect();
    assert_eq!(names, ["getpid", "open", "exit_group"]);
    assert_eq!(calls[0]["ret"], calls[0]["pid"]);
    record!(log, "syscall": "open", "path": "/tmp/absent-32", "ret": ENOENT);
}

#[test]
fn a_container_has_host_ids_its_identity_and_paths_that_find_the_file() {
    let (_, log) = step("container");
    let id = format!("c0ffee{:058}", 0);
    record!(log, "comm": "cat", "syscall": "openat", "path": "/tmp/jail/chrooted", "container": id);
    let open = record!(log, "comm": "cat", "syscall": "openat", "path": "/tmp/jail/pivoted");
    record!(log, "comm": "unshare", "child": open["pid"], "pid": open["ppid"]);
    record!(log, "pid": open["pid"], "syscall": "getpid", "ret": 1, "container": id);
    assert_eq!(log[0].get("container"), None);
}

#[test]
fn relative_paths_are_absolute_on_failed_calls_too() {
    let (_, log) = step("relative");
    let path = |name: &str| (!name.is_empty()).then(|| format!("/tmp/here/{name}"));
    for (call, first, second, ret) in [
        ("mkdirat", "there", "", 0),
        ("write", "there/one", "", 1),
        ("renameat", "there/one", "two", 0),
        ("linkat", "two", "there/three", 0),
        ("symlinkat", "two", "there/four", 0),
        ("fchmodat", "there/three", "", 0),
        ("unlinkat", "there/three", "", 0),
        ("openat", "absent", "", ENOENT),
        ("unlinkat", "there/absent", "", ENOENT),
        ("newfstatat", "there/absent/below", "", ENOENT),
        ("execve", "absent", "", ENOENT),
    ] {
        let (first, second) = (path(first), path(second));
        record!(log, "syscall": call, "path": first, "path2": second, "ret": ret, "cwd": "/tmp/here");
    }
}

#[test]
fn a_program_that_runs_from_memory_or_a_deleted_file_is_marked() {
    let (_, log) = step("hidden");
    record!(log, "syscall": "execveat", "path": "/memfd:payload", "in_memory": true, "ret": 0);
    record!(log, "syscall": "exit_group", "exe": "/memfd:payload", "exe_in_memory": true);
    record!(log, "syscall": "execveat", "path": "/tmp/payload", "deleted": true, "in_memory": null);
    record!(log, "syscall": "exit_group", "exe": "/tmp/payload", "exe_deleted": true);
}

#[test]
fn logins_are_recorded_without_auditd_and_the_login_id_survives_su() {
    let (output, log) = step("logins");
    assert_eq!(output, "refused\nroot:");
    let attempts = records!(log, "kind": "auth", "event": "authenticate");
    let attempts: Vec<_> = attempts
        .iter()
        .map(|a| ["account", "address", "result"].map(|name| a.text(name)))
        .collect();
    let expected = [
        ["alice", "127.0.0.1", "failure"],
        ["alice", "127.0.0.1", "success"],
        ["root", "guest", "success"],
    ];
    assert_eq!(attempts, expected);
    record!(log, "event": "login", "account": "alice", "account_id": 1000, "result": "success");
    let open = record!(log, "comm": "head", "syscall": "openat", "path": "/etc/shadow");
    record!(std::slice::from_ref(open), "uid": 0, "user": "root", "auid": 1000, "login_user": "alice");
    record!(log, "event": "session_start", "account": "alice", "session": open["session"]);
}

#[test]
fn lines_are_recorded_however_a_service_logs_them() {
    let (_, log) = step("log_lines");
    let (live, long) = ("/var/log/service.log", "x".repeat(64 * 1024));
    let lines = records!(log, "kind": "app", "exe": program("log-lines"), "truncated": null);
    let mut lines: Vec<_> = lines.iter().map(|l| (l.text("path"), l.text("message"))).collect();
    let (path, syslog) = lines.remove(5);
    assert!(path == "/dev/log" && syslog.ends_with("log-lines: to syslog"), "{path} {syslog}");
    let expected = [
        (live, "by write\n"),
        (live, "by writev\n"),
        (live, "by pwrite\n"),
        (live, &long),
        ("/var/log/service.log.1", "after rotation\n"),
        ("/run/systemd/journal/socket", "PRIORITY=6\nMESSAGE=to the journal\n"),
    ];
    let short: Vec<_> = lines.iter().map(|(path, line)| format!("{path} {line:.80}")).collect();
    assert!(lines == expected, "{short:?}");
}

#[test]
fn connections_have_both_addresses_their_process_and_their_bytes() {
    let (_, log) = step("network");
    let events: Vec<_> = records!(log, "kind": "net", "exe": program("loopback-peers"));
    let events: Vec<_> = events.into_iter().cloned().collect();
    for host in ["127.0.0.1", "[::1]"] {
        let [server, client, resolver] = [7001, 7002, 53].map(|port| format!("{host}:{port}"));
        record!(events, "event": "bind", "proto": "tcp", "local": server);
        record!(events, "event": "listen", "proto": "tcp", "local": server);
        record!(events, "event": "connect", "proto": "tcp", "local": client, "remote": server);
        record!(events, "event": "accept", "proto": "tcp", "local": server, "remote": client);
        record!(events, "event": "close", "local": client, "remote": server, "sent": 5, "received": 3);
        record!(events, "event": "close", "local": server, "remote": client, "sent": 3, "received": 5);
        record!(events, "event": "bind", "proto": "udp", "local": resolver);
        record!(events, "event": "send", "proto": "udp", "local": client, "remote": resolver);
        record!(events, "event": "receive", "proto": "udp", "local": resolver, "remote": client);
        record!(events, "event": "dns", "remote": resolver, "question": "www.example.test");
        record!(log, "syscall": "write", "proto": "tcp", "local": client, "remote": server, "ret": 5);
    }
}

#[test]
fn root_cannot_stop_the_recording_and_its_attempts_are_recorded() {
    let (output, log) = step("tampering");
    let links = output.strip_prefix("refused\nrefused\nrefused\n").expect(output);
    assert!(links.trim().parse::<u32>().unwrap() > 0);
    for (action, comm) in [
        ("signal_agent", "bash"),
        ("trace_agent", "strace"),
        ("unload_module", "rmmod"),
        ("detach_probe", "detach-links"),
    ] {
        record!(log, "kind": "system", "event": "tamper", "action": action, "comm": comm);
    }
}

#[test]
fn a_clock_step_is_recorded_and_order_holds() {
    const YEAR_NANOS: i64 = 365 * 86_400 * 1_000_000_000;
    let (_, log) = step("clock_step");
    assert!(record!(log, "event": "clock_step", "comm": "date").number("step") < -YEAR_NANOS);
    assert!(log[log.len() - 1].text("time") < log[0].text("time"));
    assert!(DAY.records.is_sorted_by_key(|record| record.number("mono")));
}
