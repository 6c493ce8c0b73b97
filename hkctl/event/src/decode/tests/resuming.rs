//! The store's order, cursors and following.

use super::*;

const SECOND: u64 = 1_000_000_000;

#[test]
fn reading_resumes_behind_any_cursor() {
    let mut log = Log::default();
    log.seal(1, &[(5, thread(8, "/b")), (6, getpid(8)), (7, enter("sync", None))]);
    log.seal(0, &[(1, thread(7, "/a")), (2, getpid(7)), (3, enter("fsync", None))]);
    log.generation += 1;
    log.note(10, "drain", &[]).seal(1, &[(11, thread(7, "/a")), (12, exit("fsync", 0))]);
    log.boot += 1;
    log.seal(0, &[(1, thread(7, "/a")), (2, getpid(9))]);

    let all = log.in_store_order(None);
    assert_eq!(
        all.iter().map(text::summary).collect::<Vec<_>>(),
        ["getpid() = 8", "getpid() = 7", "drain", "fsync(0) = 0", "sync() = ?", "getpid() = 9"]
    );
    for (index, event) in all.iter().enumerate() {
        assert_eq!(log.in_store_order(Some(event.cursor)), all[index + 1..]);
    }
}

#[test]
fn a_follower_sees_a_blocked_call_twice_and_a_quick_one_once() {
    let mut log = Log::default();
    log.seal(0, &[(1, thread(7, "/a")), (2, enter("sync", None))]);
    log.seal(0, &[(SECOND, Body::Switch { tid: 7 }), (SECOND + 1, exit("sync", 0))]);
    // The result's lane is sealed before the entry's.
    log.seal(0, &[(2 * SECOND + 5, Body::Switch { tid: 7 }), (2 * SECOND + 6, exit("fsync", 0))]);
    log.seal(1, &[(2 * SECOND, thread(7, "/a")), (2 * SECOND + 1, enter("fsync", None))]);
    log.note(2 * SECOND + 10, "drain", &[]);

    let mut order = StoreOrder::new(Default::default(), None, true);
    let events = collect(|mut out| {
        for (index, batch) in log.batches().enumerate() {
            order.push(batch, &mut out)?;
            order.catch_up(false, &mut out)?;
            if matches!(index, 0 | 4) {
                order.catch_up(true, &mut out)?;
            }
        }
        Ok(())
    });
    assert_eq!(
        events.iter().map(text::summary).collect::<Vec<_>>(),
        ["sync() = pending", "sync() = 0", "fsync(0) = 0", "drain"]
    );
    let [pending, returned] = [0, 1].map(|index| events[index].call.clone().unwrap());
    assert_eq!(pending.id, returned.id);
    assert!(events.is_sorted_by(|a, b| a.cursor < b.cursor));
}
