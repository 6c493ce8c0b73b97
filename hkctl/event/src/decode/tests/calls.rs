//! Fragments become whole calls.

use super::*;

#[test]
fn a_call_is_joined_across_lanes_whichever_is_sealed_first() {
    let mut log = Log::default();
    log.seal(
        1,
        &[(20, thread(7, "/bin/rm")), (21, exit("unlinkat", 0)), (22, enter("unlinkat", None))],
    );
    log.seal(2, &[(15, thread(7, "/bin/rm")), (15, file(0, "/tmp")), (16, name(1, Some(0), "a"))]);
    log.seal(
        0,
        &[(10, thread(7, "/bin/rm")), (11, enter("unlinkat", None)), (30, exit("unlinkat", -2))],
    );
    assert_eq!(
        log.summaries(),
        ["unlinkat(0, \"/tmp/a\", 0) = 0", "unlinkat(0, NULL, 0) = -ENOENT"]
    );
}

#[test]
fn a_blocked_call_keeps_its_place_and_its_first_descriptions() {
    let mut log = Log::default();
    log.seal(0, &[(1, thread(7, "/a")), (1, file(0, "/fifo")), (2, enter("read", Some(0)))]);
    log.seal(0, &[(3, thread(8, "/b")), (3, file(0, "/other")), (4, getpid(8))]);
    log.generation += 1;
    log.seal(0, &[(5, thread(7, "/c")), (6, exit("read", 1))]);
    assert_eq!(log.summaries(), ["read(0, NULL, 0) = 1 path=\"/fifo\"", "getpid() = 8"]);
    assert_eq!(log.in_time_order()[0].process.as_ref().unwrap().exe_path(), Some(&b"/a"[..]));
}

#[test]
fn the_kernels_copy_of_a_name_wins_and_a_link_is_followed() {
    let opened = Body::Exit { call: call("openat"), ret: 3, file: Some(1) };
    let mut log = Log::default();
    log.seal(
        0,
        &[
            (1, thread(7, "/a")),
            (2, enter("openat", None)),
            (3, name(1, None, "/tmp/link")),
            (4, name(1, None, "/decoy/../x")),
            (5, file(1, "/etc/shadow")),
            (6, opened),
        ],
    );
    assert_eq!(
        log.summaries(),
        ["openat(0, \"/tmp/link\", O_RDONLY, 0000) = 3 resolved=\"/etc/shadow\""]
    );
}

#[test]
fn calls_that_never_return_have_no_result() {
    let mut log = Log::default();
    log.seal(0, &[(1, thread(7, "/a")), (2, enter("fsync", None)), (3, Body::Ended { status: 9 })]);
    log.seal(0, &[(4, thread(8, "/a")), (5, enter("sync", None))]);
    log.boot += 1;
    log.seal(0, &[(1, thread(8, "/a")), (2, exit("sync", 0))]);
    assert_eq!(
        log.summaries(),
        ["fsync(0) = ?", "process_killed signal=\"SIGKILL\"", "sync() = ?", "sync() = 0"]
    );
}

#[test]
fn a_result_is_not_given_to_a_call_from_before_missing_seals() {
    let mut log = Log::default();
    log.seal(0, &[(1, thread(7, "/a")), (2, enter("fsync", None))]);
    (log.generation, log.sequence) = (5, 50);
    log.seal(0, &[(3, thread(7, "/a")), (4, exit("fsync", 0))]);
    assert_eq!(log.summaries(), ["fsync(0) = ?", "fsync() = 0"]);
}

#[test]
fn an_excluded_subject_takes_its_call_with_it() {
    let mut log = Log::default();
    log.seal(0, &[(1, thread(7, "/a")), (2, Body::Excluded), (3, getpid(1)), (4, getpid(2))]);
    assert_eq!(log.summaries(), ["getpid() = 2"]);
}

#[test]
fn a_denied_call_has_its_subjects_and_is_never_a_success() {
    let by = hk_record::Denier::Seccomp;
    let denied =
        |name, answer| Body::Denied { call: call(name), args: [0; 6], file: None, by, answer };
    let mut log = Log::default();
    log.seal(
        0,
        &[
            (1, thread(7, "/a")),
            (2, name(1, None, "/b")),
            (3, denied("unlinkat", Some(-1))),
            (4, denied("setuid", Some(0))),
            (5, denied("exit", None)),
        ],
    );
    assert_eq!(
        log.summaries(),
        [
            "unlinkat(0, \"/b\", 0) = -EPERM denied_by=\"seccomp\"",
            "setuid(0) = ? denied_by=\"seccomp\" fake_ret=0",
            "exit(0) = ? denied_by=\"seccomp\"",
        ]
    );
}
