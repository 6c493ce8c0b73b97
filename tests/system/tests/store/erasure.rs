//! Nothing of a pruned entry stays anywhere on the disk.

use std::collections::HashSet;

use hk_store::Stream;
use hk_store::entry::Entry;
use hkd::engine::StepResult;
use hkd::engine::mailbox::Request;

use crate::board::{Event, Platter};
use crate::power_cuts::cut_everywhere;
use crate::rig::{Rig, SECOND, commit, entries, stream};

const PIECE: usize = 16;

/// Pieces of the ciphertext of every segment that a prune of all would delete.
fn doomed(rig: &mut Rig) -> HashSet<[u8; PIECE]> {
    rig.ask(Request::Sync, &[]).unwrap();
    let platter = rig.platter();
    let cut = rig.office.open(&platter).plan_prune(u64::MAX, i64::MAX).unwrap().unwrap();
    let (bytes, mut pieces) = (stream(&platter, Stream::Entries), HashSet::new());
    for entry in entries(&bytes).into_iter().filter(|entry| entry.end() <= cut.until.position) {
        if let Entry::Segment(header) = entry {
            let body =
                &bytes[(header.body_position() - cut.from) as usize..][..header.body_len as usize];
            pieces.extend(body.as_chunks().0.iter().chain(body.last_chunk()));
        }
    }
    pieces
}

fn holds_any(platter: &Platter, pieces: &HashSet<[u8; PIECE]>) -> bool {
    let blocks = platter.0.values().filter(|block| ***block != [0; _]);
    blocks.flat_map(|block| block.array_windows()).any(|window| pieces.contains(window))
}

#[test]
fn pruned_entries_are_erased_from_blocks_and_slots_as_the_ring_wraps() {
    let mut rig = Rig::new("erased", 64);
    // The cut falls inside the tail, inside a whole block, and beyond a wrap.
    for sizes in [
        &[50, 60][..],
        &[5000, 3000, 9000],
        &[3900, 40],
        &[70_000; 2],
        &[60_000, 9000],
        &[50_000; 2],
    ] {
        sizes.iter().for_each(|&size| rig.store(size));
        let pieces = doomed(&mut rig);
        assert!(holds_any(&rig.platter(), &pieces));
        rig.prune(true).unwrap();
        rig.wait(0);
        rig.wait(SECOND);
        assert!(!holds_any(&rig.platter(), &pieces), "{sizes:?}");
        let last = rig.board().sealed - 1;
        let reading = rig.read();
        assert_eq!((reading.seals, reading.faults), (vec![last], vec![]));
        assert!(reading.notes.contains(&"erased".into()));
    }
}

#[test]
fn a_cut_anywhere_in_an_erasure_harms_nothing_and_the_next_boot_completes_it() {
    let mut rig = Rig::new("erase-cuts", 256);
    [5000, 3000, 9000].into_iter().for_each(|size| rig.store(size));
    let (pieces, before) = (doomed(&mut rig), rig.platter());
    rig.board().journal.clear();
    rig.prune(true).unwrap();
    let mut was_journaled = false;
    let journal = std::mem::take(&mut rig.board().journal);
    cut_everywhere(before, &journal, |platter, _, _| {
        was_journaled |= commit(platter).erasure.unwrap().journaled.is_some();
        assert_eq!(rig.office.verify(platter).unwrap().faults, []);
        let mut again = rig.boot(platter);
        again.wait(0);
        let reading = again.read();
        assert_eq!((reading.seals.last(), reading.faults), (Some(&2), vec![]));
        assert_eq!(holds_any(&again.platter(), &pieces), !reading.pruned);
    });
    assert!(was_journaled);
}

#[test]
fn a_disk_that_fails_during_an_erasure_completes_it_later() {
    for good in 0..24 {
        let mut rig = Rig::new("erase-failure", 256);
        [5000, 3000, 9000].into_iter().for_each(|size| rig.store(size));
        let pieces = doomed(&mut rig);
        // The order itself takes one read, and then writes and flushes both slots.
        rig.board().failures = (5 + good, 2);
        rig.prune(true).unwrap();
        (0..4).for_each(|_| _ = rig.wait(60 * SECOND));
        let reading = rig.read();
        assert_eq!((reading.seals, reading.faults), (vec![2], vec![]));
        assert!(!holds_any(&rig.platter(), &pieces), "{good}");
    }
}

#[test]
fn recording_goes_on_during_a_long_erasure() {
    let mut rig = Rig::new("erase-long", 1024);
    (0..12).for_each(|_| rig.store(200_000));
    rig.prune(true).unwrap();
    rig.board().seal(b"meanwhile");
    rig.board().now += SECOND / 10;
    rig.board().journal.clear();
    assert_eq!(rig.step(), StepResult::More);
    assert!(rig.board().journal.iter().any(|event| matches!(event, Event::Durable(13))));
    let erased = |rig: &Rig| {
        let commit = commit(&rig.platter());
        commit.erasure.unwrap().erased == commit.state.start
    };
    assert!(!erased(&rig));
    rig.wait(0);
    assert!(erased(&rig));
}
