//! Calls that seccomp or a tracer stopped, from `tests/guest/deny-calls.c`.

use serde_json::{Value, json};

use crate::{BOOT, matching};

const AT_FDCWD: u64 = -100i64 as u64;

/// The one try to remove the file by the child with this name.
fn removal(way: &str) -> &'static Value {
    let calls = matching(json!({ "comm": way, "syscall": "unlinkat" }));
    assert_eq!(calls.len(), 1, "{way}: {calls:?}");
    calls[0]
}

#[test]
fn a_stopped_call_has_its_arguments_and_no_success() {
    for (way, by, errno, fake_ret) in [
        ("trap", "seccomp", None, None),
        ("errno", "seccomp", Some("EACCES"), None),
        ("errno-zero", "seccomp", None, Some(0)),
        ("no-tracer", "seccomp", Some("ENOSYS"), None),
        ("kill-process", "seccomp", None, None),
        ("kill-thread", "seccomp", None, None),
        ("strict", "seccomp", None, None),
        ("notify", "seccomp", None, Some(0)),
        ("trace", "seccomp", None, None),
        ("skip", "ptrace", None, None),
        ("emulate", "ptrace", None, None),
    ] {
        let call = removal(way);
        let seen = json!([call["denied_by"], call["errno"], call["fake_ret"], call["args"][0]]);
        assert_eq!(seen, json!([by, errno, fake_ret, AT_FDCWD]), "{call}");
        assert_eq!(call["ret"].is_null(), errno.is_none(), "{call}");
        // These threads have lost their memory by the time that the call is known to be denied.
        if !matches!(way, "kill-thread" | "strict") {
            assert_eq!(call["path"], "/tmp/victim", "{call}");
        }
    }
}

#[test]
fn a_query_is_denied_even_as_a_threads_first_call() {
    let pattern = json!({ "comm": "first-call", "syscall": "getppid", "denied_by": "seccomp" });
    assert_eq!(matching(pattern)[0]["errno"], "EPERM");
}

#[test]
fn a_call_that_a_filter_lets_through_is_not_denied() {
    for way in ["continue", "log"] {
        assert_eq!(removal(way)["ret"], 0);
    }
    assert_eq!(BOOT.records.iter().filter(|record| !record["denied_by"].is_null()).count(), 13);
}

#[test]
fn searches_and_the_audit_format_call_it_a_failure() {
    let flags = ["--comm", "become-root", "--syscall", "setuid"];
    let count = |result| BOOT.host.count(&[&flags[..], &["--result", result]].concat());
    assert_eq!(["success", "failure"].map(count), [0, 1]);
    let audit = BOOT.host.hkctl(&["log", "--format", "audit"]).args(&flags).ok();
    assert!(
        audit.contains(" success=no a0=0 ") && audit.contains(" hk_denied_by=seccomp"),
        "{audit}"
    );
}
