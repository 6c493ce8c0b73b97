//! What a hostile kernel can and cannot do to a reader.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn snapshot(header: &mut SealHeader) {
    header.method = Method::Snapshot as u8;
}

#[test]
fn each_record_comes_once_wherever_snapshots_end() {
    let bytes = encode(&[(1, thread(7, "/a")), (2, getpid(1)), (3, getpid(2)), (4, getpid(3))]);
    for cut in 0..=bytes.len() {
        let mut log = Log::default();
        log.raw(0, &bytes[..cut / 2], snapshot).raw(0, &bytes[..cut], snapshot).raw(
            0,
            &bytes,
            |_| {},
        );
        assert_eq!(log.summaries(), ["getpid() = 1", "getpid() = 2", "getpid() = 3"], "{cut}");
    }
}

#[test]
fn a_seal_keeps_its_descriptions_when_a_snapshot_took_them_in_the_generation_before() {
    let records = [(1, thread(7, "/a")), (2, getpid(1)), (3, getpid(2))];
    let mut log = Log::default();
    log.raw(0, &encode(&records[..2]), snapshot).generation += 1;
    log.raw(0, &encode(&records), |_| {});
    assert_eq!(log.summaries(), ["getpid() = 1", "getpid() = 2"]);
    assert!(log.in_time_order().iter().all(|event| event.process.is_some()));
}

#[test]
fn a_wipe_after_a_snapshot_changes_nothing_and_is_reported() {
    let bytes = encode(&[(1, thread(7, "/a")), (2, getpid(1))]);
    let mut log = Log::default();
    log.raw(0, &bytes, snapshot).raw(0, &vec![0; bytes.len() + 5], |_| {});
    assert_eq!(log.summaries(), ["getpid() = 1", "unreadable bytes=5 cause=\"records are wiped\""]);
}

#[test]
fn a_time_outside_the_seals_window_is_flagged_and_held_to_it() {
    let bytes = encode(&[(1, thread(7, "/a")), (5, getpid(1)), (15, getpid(2)), (99, getpid(3))]);
    let mut log = Log::default();
    log.raw(0, &bytes, |header| (header.opened, header.sealed) = (10, 20));
    let times: Vec<_> = log.in_time_order().iter().map(|e| (e.mono, e.time_suspect)).collect();
    assert_eq!(times, [(10, true), (15, false), (20, true)]);
}

#[test]
fn doubt_reaches_back_to_its_moment_and_ends_with_the_boot() {
    let mut log = Log::default();
    log.seal(0, &[(1, thread(7, "/a")), (2, getpid(1)), (8, getpid(2))]);
    log.note(20, "doubt", &[("since", note::Value::Number(5))]);
    log.boot += 1;
    log.seal(0, &[(1, thread(7, "/a")), (30, getpid(3))]);
    let doubted: Vec<_> = log.in_time_order().iter().map(|event| event.in_doubt).collect();
    assert_eq!(doubted, [false, true, false, false]);
}

#[test]
fn a_notes_field_cannot_take_a_fixed_name() {
    let mut log = Log::default();
    log.note(1, "x", &[("verified", note::Value::Number(1)), ("a\"b", note::Value::Number(2))]);
    assert_eq!(log.summaries(), ["x note_verified=1 note_a_b=2"]);
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn damage_in_one_seal_hides_no_other(
        changes in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..8),
    ) {
        let mut bytes = encode(&[
            (100, thread(9, "/evil")),
            (101, file(0, "/tmp")),
            (102, enter("renameat", Some(0))),
            (103, name(1, Some(0), "a/../b")),
            (104, name(3, None, "/c")),
            (105, exit("renameat", 0)),
            (106, Body::Auth { message_type: 1100, text: b"acct=41 res=1" }),
            (107, Body::Submit { request: 1, opcode: 18, file: Some(0) }),
            (108, Body::Complete { request: 1, result: 0, more: true }),
        ]);
        for (index, byte) in changes {
            *index.get_mut(&mut bytes) = byte;
        }
        let mut log = Log::default();
        log.seal(0, &[(1, thread(7, "/a")), (2, getpid(1))]);
        log.raw(0, &bytes, |header| (header.opened, header.sealed) = (100, 200));
        log.seal(0, &[(300, thread(8, "/b")), (301, getpid(2))]);

        let events = log.in_time_order();
        let ends = [&events[0], &events[events.len() - 1]];
        prop_assert_eq!(ends.map(text::summary), ["getpid() = 1", "getpid() = 2"]);
        prop_assert_eq!(events[0].process.as_ref().unwrap().exe_path(), Some(&b"/a"[..]));
        let stored = log.in_store_order(None);
        prop_assert_eq!(stored.len(), events.len());
        prop_assert!(stored.is_sorted_by(|a, b| a.cursor < b.cursor));
    }
}
