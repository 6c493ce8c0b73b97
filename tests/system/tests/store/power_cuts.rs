//! A power cut at every write and flush of a recorded run.

use std::collections::HashMap;
use std::thread;

use hk_abi::linux::Space;
use hk_abi::locked::Locked;
use hk_store::keys::PublicKey;
use hk_store::layout::BLOCK;
use hk_store::order::Action;
use hk_store::roster::{Member, Role};
use hk_store::{Stream, sha256};
use hkd::engine::mailbox::Request;

use crate::board::{Board, Event, Platter};
use crate::rig::{Office, Rig, SECOND, commit, noise, read, stream};

const SECTOR: usize = 512;

/// Calls `visit` with what the disk may hold after a cut at each write and flush, with the events
/// up to there, and with the number of seals that were reported durable. Returns how many
/// operations there were.
pub fn cut_everywhere(
    mut platter: Platter,
    journal: &[Event],
    mut visit: impl FnMut(&Platter, &[Event], u64),
) -> usize {
    let (mut cached, mut durable, mut operations) = (Vec::new(), 0, 0);
    for (place, event) in journal.iter().enumerate() {
        match event {
            Event::Durable(count) => durable = *count,
            Event::Write(offset, bytes) => cached.push((*offset, bytes)),
            Event::Flush => {
                cached.drain(..).for_each(|(offset, bytes)| platter.write(offset, bytes))
            }
        }
        operations += usize::from(!matches!(event, Event::Durable(_)));
        // Of the unflushed writes: only the last lands; all land; and twice, each sector lands,
        // is lost or is garbled by chance.
        for pattern in 0..if cached.is_empty() { 1 } else { 4 } {
            let mut torn = platter.clone();
            for (number, (offset, bytes)) in cached.iter().enumerate() {
                let luck = noise((place * 64 + number) as u64 * 4 + pattern, bytes.len() / SECTOR);
                for (index, sector) in bytes.chunks(SECTOR).enumerate() {
                    let offset = offset + (index * SECTOR) as u64;
                    match (pattern, luck[index]) {
                        (0, _) if number + 1 < cached.len() => {}
                        (0 | 1, _) | (_, 64..) => torn.write(offset, sector),
                        (_, 32..) => torn.write(offset, &[0xA5; SECTOR]),
                        _ => {}
                    }
                }
            }
            visit(&torn, &journal[..=place], durable);
        }
    }
    operations
}

struct Recovery {
    /// How many seals the log reaches.
    seals: u64,
    /// The key of the epoch that the next boot began.
    key: PublicKey,
}

/// Checks the disk as the cut left it, and again after a boot has stored one more seal.
fn recover(office: &Office, platter: &Platter) -> Recovery {
    assert_eq!(office.verify(platter).unwrap().faults, []);
    let mut rig = Rig::start(office, Board::new(platter.clone()), Locked::DEFAULT).unwrap();
    rig.board().sealed = u64::MAX - 1;
    rig.store(10);
    rig.ask(Request::Sync, &[]).unwrap();
    let log = office.open(&rig.platter());
    let key = log.ledger().epochs.last().unwrap().key;
    let mut reading = read(log);
    assert_eq!(reading.faults, []);
    assert_eq!(reading.seals.pop(), Some(u64::MAX - 1));
    assert!(reading.seals.windows(2).all(|pair| pair[0] + 1 == pair[1]), "{:?}", reading.seals);
    assert!(reading.pruned || reading.seals.first().is_none_or(|&first| first == 0));
    Recovery { seals: reading.seals.last().map_or(0, |last| last + 1), key }
}

fn was_written(key: &PublicKey, journal: &[Event]) -> bool {
    // Either end, since a key can straddle two writes.
    let ends = [&key.point[..16], &key.point[49..]];
    journal.iter().any(|event| {
        matches!(event, Event::Write(_, bytes) if bytes.windows(16).any(|window| ends.contains(&window)))
    })
}

/// Records a run that wraps the ring and is interrupted by `midway`, and cuts it everywhere.
fn cut_a_run(midway: fn(Rig) -> Rig) -> usize {
    const RING_BLOCKS: u64 = 56;
    let (office, start) = Office::new("cuts", RING_BLOCKS);
    let mut rig = Rig::start(&office, Board::new(start.clone()), Locked::DEFAULT).unwrap();
    for round in 0..64 {
        rig.store([5000, 4200, 40, 9000, 4500][round % 5]);
        match round {
            20 | 40 => rig.prune(true).unwrap(),
            50 => rig = midway(rig),
            _ => {}
        }
    }
    rig.drain();
    assert!(commit(&rig.platter()).state.end.position > RING_BLOCKS * BLOCK);
    let keys: Vec<_> =
        office.open(&rig.platter()).ledger().epochs.iter().map(|epoch| epoch.key).collect();
    let mut views = HashMap::new();
    cut_everywhere(start, &rig.board().journal, |platter, before, durable| {
        // The daemon and the verifier see only this much, so each view is checked once.
        let state = commit(platter).state.to_slot([&[], &[]], commit(platter).erasure);
        let view =
            sha256(&[&state, &stream(platter, Stream::Ledger), &stream(platter, Stream::Entries)]);
        let recovery = views.entry(view).or_insert_with(|| recover(&office, platter));
        assert!(
            recovery.seals >= durable,
            "{durable} were durable, and {} are left",
            recovery.seals
        );
        assert!(!(keys.contains(&recovery.key) && was_written(&recovery.key, before)));
    })
}

#[test]
fn a_cut_anywhere_keeps_what_was_durable_and_reuses_no_key() {
    let add_reader = |mut rig: Rig| {
        let key = hk_evidence::keyfile::random().unwrap().key().public();
        rig.order(Action::AddKey(Member { name: "reader".into(), role: Role::Reader, key }))
            .unwrap();
        rig
    };
    let end_epoch = |mut rig: Rig| {
        rig.wait(Locked::DEFAULT.epoch_seconds * SECOND);
        rig
    };
    let runs = [Rig::crash, Rig::reboot, add_reader, end_epoch]
        .map(|midway| thread::spawn(move || cut_a_run(midway)));
    let operations: usize = runs.into_iter().map(|run| run.join().unwrap()).sum();
    assert!(operations >= 1000, "{operations}");
    println!("cut at {operations} writes and flushes");
}

#[test]
fn a_disk_that_fails_at_any_operation_loses_nothing() {
    let mut rig = Rig::new("failures", 512);
    for good in 0..5 {
        let released = rig.board().released;
        rig.board().failures = (good, 2);
        rig.store(100_000);
        assert_eq!(rig.board().released, released);
        assert_eq!(rig.board().space, Some(Space::Enough));
        while let Some(nanos) = rig.wait(0).filter(|&nanos| nanos <= SECOND) {
            rig.wait(nanos);
        }
        assert_eq!(rig.board().space, Some(Space::Enough));
    }
    let reading = rig.read();
    assert_eq!((reading.seals, reading.faults), (vec![0, 1, 2, 3, 4], vec![]));
    assert_eq!(reading.notes, ["disk_failed", "disk_recovered"].repeat(5));
}

#[test]
fn a_failed_disk_counts_as_full_once_a_mebibyte_waits_for_it() {
    let mut rig = Rig::new("dead", 1024);
    rig.board().failures = (0, 1000);
    for space in [Space::Enough; 5].into_iter().chain([Space::Block]) {
        rig.store(200_000);
        assert_eq!(rig.board().space, Some(space));
    }
    rig.board().failures = (0, 0);
    rig.wait(SECOND);
    assert_eq!(rig.board().space, Some(Space::Enough));
    assert_eq!(rig.read().seals, [0, 1, 2, 3, 4, 5]);
}

#[test]
fn a_drain_outlasts_a_short_failure() {
    for good in 0..5 {
        let mut rig = Rig::new("drain-failure", 512);
        rig.board().seal(&[7; 10_000]);
        rig.board().failures = (good, 2);
        rig.drain();
        assert_eq!(rig.board().failures, (0, 0));
        let reading = rig.read();
        assert_eq!((reading.seals, reading.unverified), (vec![0], vec![]));
    }
}
