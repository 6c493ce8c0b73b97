//! strace and auditd watch the same programs, and see no call that the log lacks.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Component, Path, PathBuf};
use std::sync::LazyLock;

use hk_record::syscalls::{Abi, Arg};
use hk_system_tests::{Host, Record};

use crate::{record, records};

const EINTR: i64 = -4;

struct Recordings {
    records: Vec<Record>,
    /// Each line starts with its thread's id and a colon.
    strace: String,
    auditd: String,
}

static BOOT: LazyLock<Recordings> = LazyLock::new(|| {
    // On two emulated CPUs, each of strace's stops would wait for the build machine's scheduler.
    let host = Host::new("other-recorders").packages(crate::PACKAGES);
    let live = host.boot();
    live.sh(include_str!("other-recorders.sh"));
    let strace = live.sh("cd /tmp/seen; grep -H '' strace.*").replace("\nstrace.", "\n");
    let strace = strace.trim_start_matches("strace.").to_owned();
    let auditd = live.sh("grep -aE '^type=(SYSCALL|PATH|USER_START) ' /var/log/audit/audit.log");
    live.power_off();
    host.write("strace.txt", &strace);
    host.write("auditd.txt", &auditd);
    let mut records = Vec::new();
    // Most of the log is strace's own work.
    host.log_command(&[]).for_each_line(|line| {
        if !line.contains(r#""comm":"strace""#) || line.contains(r#""syscall":"execve""#) {
            records.push(Record::parse(line));
        }
    });
    Recordings { records, strace, auditd }
});

/// Whether the record has this file. The other recorders give a name as the caller spelled it, so
/// the record's path must end in that name's last plain components.
fn has_name(record: &Record, name: &str) -> bool {
    let steps: Vec<_> = Path::new(name).components().collect();
    let plain = steps.rsplit(|step| matches!(step, Component::CurDir | Component::ParentDir));
    let tail: PathBuf = plain.take(1).flatten().collect();
    ["path", "path2"].iter().any(|field| Path::new(record.text(field)).ends_with(&tail))
}

/// One line of strace's: `openat(AT_FDCWD, "a", O_RDONLY) = -1 ENOENT (No such file)`.
fn agrees_with_strace(record: &Record, line: &str) -> bool {
    let (name, rest) = line.split_once('(').expect(line);
    let (arguments, result) = rest.rsplit_once(" = ").expect(line);
    if record["syscall"] != name {
        return false;
    }
    let same_result = match result.split(' ').collect::<Vec<_>>()[..] {
        ["?"] | ["?", "<unavailable>"] => true,
        ["-1" | "?", error, ..] => record["errno"] == error,
        [number, ..] => {
            let radix = if number.starts_with("0x") {
                16
            } else if number.starts_with('0') {
                8
            } else {
                10
            };
            let number = i128::from_str_radix(number.trim_start_matches("0x"), radix).expect(line);
            record["ret"] == number as i64
        }
        [] => false,
    };
    let roles = hk_record::syscalls::by_name(Abi::Arm64, name).expect(line).1.args;
    // strace prints a path whole, and any other string as `""...`.
    let same_paths =
        arguments.split(", ").zip(roles).filter(|(_, role)| **role == Arg::Path).all(
            |(argument, _)| argument.split('"').nth(1).is_none_or(|name| has_name(record, name)),
        );
    same_result && same_paths
}

#[test]
fn strace_sees_no_call_that_the_log_lacks() {
    let mut threads: BTreeMap<i64, Vec<&str>> = BTreeMap::new();
    for line in BOOT.strace.lines() {
        let (tid, call) = line.split_once(':').expect(line);
        threads.entry(tid.parse().expect(line)).or_default().push(call);
    }
    let mut names = BTreeSet::new();
    for (tid, mut lines) in threads {
        // strace stops a thread before its call begins, and the thread may be killed right there.
        lines.pop_if(|line| !line.contains(" = ") || line.contains(" = ?"));
        let mut recorded = records!(BOOT.records, "kind": "syscall", "tid": tid).into_iter();
        for line in lines {
            let next = recorded.as_slice().first().copied();
            let found = recorded.find(|record| agrees_with_strace(record, line));
            let found = found.unwrap_or_else(|| panic!("{tid}: {line}\nnext recorded: {next:?}"));
            names.insert(found.text("syscall"));
        }
    }
    assert!(names.len() > 50, "{names:?}");
}

fn field<'a>(line: &'a str, name: &str) -> Option<&'a str> {
    line.split(' ').find_map(|word| word.strip_prefix(name)?.strip_prefix('='))
}

/// `lines` are an event's `SYSCALL` and then its `PATH`s.
fn agrees_with_auditd(record: &Record, lines: &[&str]) -> bool {
    let arguments = record["args"].as_array().unwrap().iter().zip(["a0", "a1", "a2", "a3"]);
    let same_arguments = arguments.into_iter().all(|(value, name)| {
        field(lines[0], name) == Some(&format!("{:x}", value.as_u64().unwrap()))
    });
    // auditd reports the kernel's restart codes as an interruption.
    let restarts = record.text("errno").starts_with("ERESTART");
    let ret = if restarts { Some(EINTR) } else { record["ret"].as_i64() };
    let same_result = field(lines[0], "exit").is_none_or(|exit| exit.parse().ok() == ret);
    // The last name of an exec is its loader's.
    let mut named = lines[1..].iter().filter(|line| field(line, "nametype") != Some("PARENT"));
    let name = named.find_map(|line| field(line, "name")?.strip_prefix('"')?.strip_suffix('"'));
    same_arguments && same_result && name.is_none_or(|name| has_name(record, name))
}

#[test]
fn auditd_sees_no_call_that_the_log_lacks() {
    let mut events: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for line in BOOT.auditd.lines() {
        events.entry(field(line, "msg").expect(line)).or_default().push(line);
    }
    events.retain(|_, lines| field(lines[0], "gid") == Some("4321"));
    assert!(events.len() > 1000, "{}", events.len());

    let mut recorded: HashMap<_, Vec<&Record>> = HashMap::new();
    for record in records!(BOOT.records, "kind": "syscall") {
        recorded.entry((record.number("pid"), record.text("syscall"))).or_default().push(record);
    }
    for lines in events.values() {
        let number = |name| field(lines[0], name).unwrap().parse::<u32>().unwrap();
        let name =
            hk_record::syscalls::by_number(Abi::Arm64, number("syscall")).expect(lines[0]).name;
        let candidates = recorded.entry((number("pid").into(), name)).or_default();
        match candidates.iter().position(|record| agrees_with_auditd(record, lines)) {
            Some(index) => candidates.remove(index),
            None => panic!("{lines:#?}\nfirst candidate: {:?}", candidates.first()),
        };
    }
}

#[test]
fn a_login_reaches_both_auditd_and_the_log() {
    let session = BOOT.auditd.lines().find(|line| line.starts_with("type=USER_START")).unwrap();
    let pid: u32 = field(session, "pid").unwrap().parse().unwrap();
    record!(BOOT.records, "event": "session_start", "pid": pid, "account": "alice", "result": "success");
}

#[test]
fn a_servers_log_is_recorded_and_auditds_is_not() {
    let lines = records!(BOOT.records, "kind": "app");
    assert_eq!(lines.iter().filter(|line| line["path"] == "/var/log/access.log").count(), 3);
    assert_eq!(lines.iter().find(|line| line.text("path").starts_with("/var/log/audit")), None);
}
