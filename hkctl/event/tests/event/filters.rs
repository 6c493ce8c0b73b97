use std::sync::Arc;

use hk_event::samples::{Story, daemon};
use hk_event::search::{Filter, PathPattern};
use hk_event::{Abi, Field, Process, Value};

use crate::flags;

/// The pid of each event that passes.
fn pids(story: &Story, typed: &str) -> Vec<u32> {
    let mut filter = Filter::new(flags(&typed.split(' ').collect::<Vec<_>>()).unwrap().filter);
    story.events.iter().filter(|event| filter.matches(event)).filter_map(|e| e.pid()).collect()
}

#[test]
fn each_flag_selects_its_records() {
    let story = Story::break_in();
    for (typed, expected) in [
        ("--kind NET,app", &[10, 100, 107][..]),
        ("--event connect", &[107]),
        ("--pid 50 --pid 106", &[106, 106, 50, 50, 50]),
        ("--user mallory --syscall execve", &[101, 102]),
        ("--user 1000 --call clone", &[101]),
        ("--login-user mallory --user root --syscall read", &[104, 105, 107]),
        ("--session 3 --kind auth", &[100]),
        ("--exe nc --syscall exit*", &[107]),
        ("--comm gzip --syscall execve", &[105]),
        ("--syscall rename", &[106]),
        ("--syscall open --path /etc/shadow", &[101, 104]),
        ("--comm cron --syscall write", &[50]),
        ("--result eacces", &[101]),
        ("--result -13", &[101]),
        ("--result failure", &[100, 101]),
        ("--path /etc/", &[101, 104, 104, 50]),
        ("--path /et", &[]),
        ("--path .loot", &[106, 107]),
        ("--path *.pid --result success", &[50, 50]),
        ("--address :4444", &[107]),
        ("--address 198.51.0.0/16", &[107]),
        ("--address [::ffff:10.0.0.5]:22", &[10]),
        ("--address 203.0.113.7", &[10, 100, 100, 100]),
        ("--address ::/0", &[]),
        ("--text ACCEPTED", &[100]),
        ("--regex nc.198", &[107]),
        ("--boot 2", &[]),
        ("--boot 1 --since 2026-03-01T12:00:01Z --until 2026-03-01T12:00:02Z", &[10, 100]),
        ("--subtree 102 --syscall read", &[104, 105, 107]),
    ] {
        assert_eq!(pids(&story, typed), expected, "{typed}");
    }
}

#[test]
fn containers_keys_and_other_kinds_of_call_are_found() {
    let mut story = Story::default();
    let container = Some(b"4f2a9c"[..].into());
    story.call(&Arc::new(Process { pid: 1, container, ..Process::default() }), "getpid", 1);
    story.call(&daemon(2, "/a"), "getpid", 1).push(Field::Key, Value::text("one,two"));
    story.call(&daemon(3, "/a"), "io_uring_enter", 1).op = Some("openat");
    // Number 20 is epoll_create1 on arm64.
    story.call(&daemon(4, "/a"), "epoll_create1", 1).call.as_mut().unwrap().abi = Abi::Arm32;
    assert_eq!(pids(&story, "--container 4f2"), [1]);
    assert_eq!(pids(&story, "-k two"), [2]);
    assert!(pids(&story, "-k tw").is_empty());
    assert_eq!(pids(&story, "--syscall openat"), [3]);
    assert_eq!(pids(&story, "--syscall getpid"), [1, 2, 4]);
}

#[test]
fn an_expression_joins_tests_of_any_field() {
    let mut story = Story::break_in();
    let exec = story.touch(&daemon(7, "/a"), "execve", "/link");
    exec.push(Field::Resolved, Value::text("/real"));
    exec.push(Field::Env, Value::Pairs([b"LD_PRELOAD=/x.so"[..].into()].into()));
    for (expression, expected) in [
        ("event = connect or kind == AUTH and result != success", &[100, 107][..]),
        ("(event = connect or kind = auth) and not result", &[107]),
        ("syscall in (rename, exit_group) && pid >= 107", &[107]),
        ("kind = net and pid not in (10, 11)", &[107]),
        ("argv contains 'MV /tmp' || argv = 4444", &[106, 107]),
        ("path = /run/* and flags = O_CREAT and created = true", &[50]),
        (r"path2 ~ '/\.\w+$'", &[106]),
        ("remote = 198.51.0.0/16 or local = :22", &[10, 107]),
        ("ret < 0 and errno = eacces and verified", &[101]),
        ("time <= 2026-03-01T12:00:01Z", &[10, 10]),
        ("path = /real and .path = /link and env.LD_PRELOAD endswith .so", &[7]),
    ] {
        let mut filter = Filter::new(flags(&["--where", expression]).unwrap().filter);
        let found = story.events.iter().filter(|event| filter.matches(event));
        assert_eq!(found.filter_map(|e| e.pid()).collect::<Vec<_>>(), expected, "{expression}");
    }
}

#[test]
fn a_program_is_found_by_its_link_and_by_its_hash() {
    let mut story = Story::default();
    let nc = Process { comm: b"nc"[..].into(), ..(*daemon(1, "/usr/bin/nc.openbsd")).clone() };
    story.call(&nc.into(), "getpid", 1);
    story
        .call(&daemon(2, "/tmp/nc"), "mmap", 0)
        .push(Field::Sha256, Value::Binary([0xab; 32].into()));
    assert_eq!(pids(&story, "--exe nc"), [1, 2]);
    for typed in ["--exe /usr/bin/nc", "--exe /bin/nc", "--exe nc.openbsd"] {
        assert_eq!(pids(&story, typed), [1], "{typed}");
    }
    for typed in ["--exe /tmp/nc", "--sha256 SHA256:ABABABABA", "--text abababab"] {
        assert_eq!(pids(&story, typed), [2], "{typed}");
    }
    assert!(pids(&story, "--sha256 abababac").is_empty());
}

#[test]
fn a_subtree_keeps_its_orphans_and_drops_a_reused_pid() {
    let mut story = Story::default();
    let child = story.fork(&daemon(10, "/bin/sh"), 11);
    let orphan = story.fork(&child, 12);
    story.call(&Arc::new(Process { ppid: 1, ..(*orphan).clone() }), "getpid", 12);
    let stranger = story.fork(&daemon(20, "/bin/sh"), 11);
    story.call(&stranger, "getpid", 11);
    assert_eq!(pids(&story, "--subtree 10"), [10, 11, 12]);
}

#[test]
fn a_path_need_not_be_text() {
    let pattern = PathPattern::new(b"/tmp/*\xff").unwrap();
    assert!(pattern.matches(b"/tmp/a\n\xff") && !pattern.matches(b"/tmp/a\xfe"));
}

#[test]
fn a_slip_is_refused_instead_of_finding_nothing() {
    for (typed, cause) in [
        (["--syscall", "exceve"], "did you mean \"execve\"?"),
        (["--result", "EACCESS"], "did you mean \"EACCES\"?"),
        (["--kind", "nett"], "net"),
        (["--address", "10.0.0.0/33"], "give an address"),
        (["--event", "logon"], "did you mean \"login\"?"),
        (["--event", "execve"], "for --syscall"),
        (["--sha256", "d41d8cd98f00b204e9800998ecf8427e"], "MD5"),
        (["--where", "exee = x"], "did you mean \"exe\"?"),
        (["--where", "event = logon"], "did you mean"),
        (["--where", "kind = nett"], "did you mean"),
        (["--where", "uid = root"], "not a number"),
        (["--where", "uid = 0 pid = 1"], "`and` or `or` is missing"),
        (["--where", "(uid = 0"], "parentheses"),
        (["--where", "uid ="], "a value is missing"),
        (["--where", "exe > a"], "needs a number"),
        (["--where", "exe = “a”"], "typographic"),
        (["--where", &"(".repeat(60_000)], "limit"),
        (["--boot", "0"], "0 is not in"),
    ] {
        let error = flags(&typed).err().unwrap();
        assert!(error.contains(cause), "{error}");
    }
}
