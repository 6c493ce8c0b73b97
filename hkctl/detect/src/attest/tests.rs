//! Level 1, from learning to findings, on made-up events.

use std::sync::Arc;

use hk_event::{Abi, Call, Event, Field, File, Kind, Origin, Process, Value};

use crate::attest::judge::{Judge, Memory};
use crate::attest::{Check, Learner, Policy};

const SERVER: &str = "/usr/sbin/server";

fn event(kind: Kind, origin: Origin, name: &'static str) -> Event {
    Event { origin, name: name.into(), ..Event::new(Arc::default(), kind) }
}

fn boot(kernel: u8) -> Event {
    let mut boot = event(Kind::System, Origin::Monitor, "boot");
    for name in [
        "daemon_sha256",
        "settings_sha256",
        "initramfs_sha256",
        "command_line_sha256",
        "device_tree_sha256",
    ] {
        boot.push(Field::from_name(name).unwrap(), Value::Binary([0; 32].into()));
    }
    boot.push(Field::KernelSha256, Value::Binary([kernel; 32].into()));
    boot
}

fn call(exe: &str, name: &str) -> Event {
    let (number, _) = hk_record::syscalls::by_name(Abi::Arm64, name).unwrap();
    let process = Process { pid: 7, exe: Some(File::named(exe.as_bytes())), ..Process::default() };
    let call = Call { abi: Abi::Arm64, number, ret: Some(0), id: number.into(), ..Call::default() };
    Event {
        process: Some(process.into()),
        tid: 7,
        call: Some(call),
        ..event(Kind::Syscall, Origin::Linux, "")
    }
}

fn exec(by: &str, program: &str, content: u8) -> Event {
    let mut exec = Event { file: Some(File::named(program.as_bytes())), ..call(by, "execve") };
    exec.push(Field::Sha256, Value::Binary([content; 32].into()));
    exec
}

/// A boot, the server's start at `path`, and these calls of its.
fn run(path: &str, calls: &str) -> Vec<Event> {
    let start = [boot(1), exec("/sbin/init", "/bin/sh", 2), exec("/bin/sh", path, 3)];
    start.into_iter().chain(calls.split(' ').map(|name| call(path, name))).collect()
}

fn policy() -> Policy {
    let mut learner = Learner::new(Policy::default(), &[SERVER.into()]);
    run(SERVER, "socket bind listen read write").iter().for_each(|event| learner.observe(event));
    Policy::parse(&learner.finish().unwrap().to_toml().unwrap()).unwrap()
}

/// Stops and resumes after every event, as if each came with a verdict of its own.
fn checks(events: &[Event]) -> Vec<Check> {
    let policy = policy();
    let memory = events.iter().fold(Memory::default(), |memory, event| {
        let mut judge = Judge::new(&policy, None, memory);
        judge.observe(event);
        serde_json::from_slice(&serde_json::to_vec(&judge.memory).unwrap()).unwrap()
    });
    memory.findings.iter().map(|finding| finding.check).collect()
}

#[test]
fn reads_and_writes_may_come_in_any_order() {
    assert_eq!(checks(&run(SERVER, "write socket read futex bind write write listen")), []);
}

#[test]
fn a_new_call_or_order_is_found_in_a_copy_too() {
    for path in [SERVER, "/tmp/copy"] {
        assert_eq!(checks(&run(path, "socket listen")), [Check::Sequence]);
        assert_eq!(checks(&run(path, "socket ptrace")), [Check::Call]);
    }
}

#[test]
fn a_call_that_was_denied_did_not_run() {
    let mut start = exec(SERVER, "/tmp/unlisted", 9);
    start.call.as_mut().unwrap().ret = None;
    let after_a_good_run =
        |event: &Event| checks(&[run(SERVER, "read"), vec![event.clone()]].concat());
    assert_eq!(after_a_good_run(&start), [Check::UnlistedCode, Check::Call]);
    start.push(Field::DeniedBy, Value::text("seccomp"));
    assert_eq!(after_a_good_run(&start), []);
}

#[test]
fn nothing_doubtful_passes() {
    let unhashed = Event { fields: Vec::new(), ..exec("/bin/sh", SERVER, 3) };
    for (event, found) in [
        (event(Kind::Gap, Origin::Linux, "disk_full"), &[Check::Gap][..]),
        (event(Kind::Violation, Origin::Monitor, "dma"), &[Check::Violation]),
        (event(Kind::System, Origin::Monitor, "doubt"), &[Check::Silence]),
        (Event { verified: false, ..call(SERVER, "read") }, &[Check::Evidence]),
        (Event { boot: 2, ..call(SERVER, "read") }, &[Check::Evidence]),
        (Event { boot: 2, ..boot(9) }, &[Check::Boot]),
        (unhashed, &[Check::UnhashedCode]),
        (exec("/bin/sh", SERVER, 4), &[Check::UnlistedCode]),
        (exec(SERVER, "/bin/sh", 2), &[Check::Call, Check::Child]),
    ] {
        assert_eq!(
            checks(&[run(SERVER, "read"), vec![event.clone()]].concat()),
            found,
            "{event:?}"
        );
    }
    assert_eq!(checks(&[boot(1), Event { boot: 2, ..boot(1) }]), [Check::Silence]);
}

#[test]
fn a_root_gives_its_programs_and_scripts_and_nothing_else() {
    let root = tempfile::tempdir().unwrap();
    std::fs::create_dir_all(root.path().join("proc")).unwrap();
    for (name, content) in
        [("elf", "\x7fELF"), ("script", "#!/bin/sh"), ("text", "hello"), ("proc/elf", "\x7fELF")]
    {
        std::fs::write(root.path().join(name), content).unwrap();
    }
    let mut learner = Learner::new(Policy::default(), &[]);
    learner.scan(root.path()).unwrap();
    let code = learner.finish().unwrap().code;
    assert_eq!(code.keys().collect::<Vec<_>>(), ["/elf", "/script"]);
    assert!(
        code["/script"]
            .contains("3af71adb278ad4af33c144b78fa1ae708da03b773d98324ae991a7daedb53ca2")
    );
}

#[test]
fn a_mistake_in_a_policy_is_named() {
    for (text, words) in [
        ("version = 2\nnew = 1", "version 2"),
        ("version = 1\n[boot]\nkernal = []", "kernel"),
        ("version = 1\n[code]\n'/a' = ['12']", "is no SHA-256"),
        ("version = 1\n[programs.'/a']\ncalls = ['opennat']", "openat"),
        ("version = 1\n[tracing]\nseconds = 601", "1 to 600"),
        ("version = 1\n[tracing]\ngranularity = 'branchs'", "branches"),
        ("version = 1\n[tracing]\ngranularity = 'branches'\nfinest = 'calls'", "coarser"),
        ("version = 1\n[tracing]\nlibraries = ['/lib/libc.so.6']", "no start of a library"),
        ("version = 1\n[tracing]\nlibraries = ['libssl, libz']", "several names"),
        ("version = 1\n[cod]", "line 2"),
        ("version =\u{a0}1", "no-break space"),
        (&"[".repeat(40_000_000), "over 4000000 tokens"),
        (&"a.b.c = 1\n".repeat(60_000), "over 100000 tables"),
    ] {
        let error = format!("{:#}", Policy::parse(text).unwrap_err());
        assert!(error.contains(words), "{error}");
    }
}

#[test]
fn a_saved_policy_replaces_the_old_one() {
    let file = tempfile::NamedTempFile::new().unwrap();
    policy().save(file.path()).unwrap();
    assert_eq!(Policy::load(file.path()).unwrap(), policy());
}

#[test]
fn the_host_takes_what_a_policy_compiles_to() {
    use hk_abi::directive::{Purpose, Scope, purpose};
    let order = policy().watch_order().unwrap();
    assert_eq!(purpose(&order), Some(Purpose::Watch));
    assert_eq!(purpose(&order[..order.len() - 1]), None);

    // A ledger may hold a policy of the first version, which has no scope.
    let mut first = order[..order.len() - size_of::<Scope>()].to_vec();
    first[0] = 1;
    assert_eq!(purpose(&first), Some(Purpose::Watch));
}
