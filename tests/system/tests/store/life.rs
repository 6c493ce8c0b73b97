//! The consumer's promises of time, space and orders.

use hk_abi::linux::Space;
use hk_abi::locked::{Locked, WhenFull};
use hk_evidence::keyfile;
use hk_store::ledger::Cause;
use hk_store::order::{Action, Order, Tombstone};
use hk_store::roster::{Member, Role};
use hk_store::{Codec, Denied, Error};
use hkd::engine::mailbox::Request;
use hkd::engine::{CompressionQueue, Refusal};

use crate::board::{Board, Platter};
use crate::rig::{Office, Rig, SECOND, commit, layout, noise};

fn with(name: &str, locked: Locked) -> Rig {
    let (office, platter) = Office::new(name, 256);
    Rig::start(&office, Board::new(platter), locked).unwrap()
}

#[test]
fn quiet_seals_are_durable_within_the_lag_and_share_blocks() {
    let mut rig = Rig::new("quiet", 256);
    for _ in 0..200 {
        rig.board().seal(b"one record");
        rig.wait(SECOND / 1000);
        let board = rig.board();
        let waiting = hk_abi::seal::Seals::new(&board.ring[board.released as usize..]).next();
        assert!(waiting.is_none_or(
            |seal| board.now - seal.header.sealed <= Locked::DEFAULT.durability_nanos / 2
        ));
    }
    assert!(commit(&rig.platter()).state.end.position < 8192);
    rig.wait(SECOND);
    let hour = rig.wait(SECOND).unwrap();
    assert!(hour > 3000 * SECOND && rig.read().unverified.is_empty());
    let operations = rig.board().journal.len();
    rig.wait(60 * SECOND);
    assert_eq!(rig.board().journal.len(), operations, "an idle store is not written");
    assert_eq!(rig.wait(hour), None);
    let log = rig.office.open(&rig.platter());
    assert_eq!(log.ledger().epochs.last().unwrap().cause, Cause::Limit);
}

#[test]
fn the_drain_before_linux_starts_is_no_stop() {
    let (office, platter) = Office::new("booting", 256);
    let mut board = Board::new(platter);
    board.draining = true;
    let mut rig = Rig::start(&office, board, Locked::DEFAULT).unwrap();
    rig.wait(0);
    assert!(!commit(&rig.platter()).state.stopped);
    rig.drain();
    assert!(commit(&rig.platter()).state.stopped);
}

#[test]
fn start_up_reads_no_more_of_a_long_log() {
    let mut rig = Rig::new("start", 1024).reboot();
    let short = rig.board().reads;
    (0..20).for_each(|_| rig.store(50_000));
    assert_eq!(rig.reboot().board().reads, short);
}

#[test]
fn a_crash_between_a_commit_and_its_release_stores_nothing_twice() {
    let mut rig = Rig::new("crash", 256);
    (0..3).for_each(|_| rig.store(100));
    rig.board().released = 0;
    rig.board().seal(b"not stored yet");
    let mut rig = rig.crash();
    assert_eq!((rig.read().seals, rig.board().boot), (vec![0, 1, 2, 3], Some(1)));
}

#[test]
fn a_full_store_warns_holds_and_goes_on_after_a_reboot_and_a_prune() {
    let mut rig = Rig::new("full", 128);
    while rig.board().space != Some(Space::Block) {
        rig.store(20_000);
    }
    rig.order(Action::WhenFull(WhenFull::DropNew)).unwrap();
    let mut rig = rig.reboot();
    assert_eq!(rig.board().space, Some(Space::DropNew));
    assert_eq!(rig.read().notes[..3], ["space_low", "space_full", "when_full_changed"]);

    // Past the reserve too, seals wait in the ring and nothing is overwritten.
    (0..20).for_each(|_| rig.store(20_000));
    let (sealed, stored) = (rig.board().sealed, rig.read());
    assert!(
        stored.faults.is_empty() && stored.seals[0] == 0 && (stored.seals.len() as u64) < sealed
    );
    rig.prune(true).unwrap();
    rig.wait(SECOND);
    let reading = rig.read();
    assert_eq!(reading.seals, (stored.seals.len() as u64 - 1..sealed).collect::<Vec<_>>());
    assert!(reading.pruned && reading.faults.is_empty());
    assert_eq!(rig.board().space, Some(Space::Enough));
}

#[test]
fn the_minimum_age_stops_a_prune_of_what_is_not_archived() {
    let mut rig = with("age", Locked { minimum_age_seconds: 100, ..Locked::DEFAULT });
    (0..3).for_each(|_| rig.store(100));
    assert_eq!(rig.prune(false), Err(Denied::TooYoung));
    rig.wait(60 * SECOND);
    let mut rig = rig.reboot();
    assert_eq!(rig.prune(false), Err(Denied::TooYoung));
    rig.store(100);
    rig.wait(100 * SECOND);
    assert_eq!(rig.prune(false), Ok(()));
    (0..2).for_each(|_| rig.store(100));
    assert_eq!(rig.prune(true), Ok(()));
}

#[test]
fn only_an_administrators_fresh_order_deletes() {
    let mut rig = Rig::new("orders", 256);
    let mut random = keyfile::random().unwrap();
    let [reader, revoked, stranger] = [(); 3].map(|()| random.key());
    for (name, role, key) in
        [("reader", Role::Reader, &reader), ("gone", Role::Administrator, &revoked)]
    {
        rig.order(Action::AddKey(Member { name: name.into(), role, key: key.public() })).unwrap();
    }
    rig.order(Action::RevokeKey("gone".into())).unwrap();
    assert_eq!(rig.order(Action::RevokeKey("admin".into())), Err(Denied::LastAdministrator));
    (0..3).for_each(|_| rig.store(100));
    rig.ask(Request::Sync, &[]).unwrap();

    let cut = rig.office.open(&rig.platter()).plan_prune(u64::MAX, i64::MAX).unwrap().unwrap();
    let tombstone = Tombstone { from: 0, until: cut.until, archived: true, reason: String::new() };
    let (host, admin) =
        (rig.office.root.fingerprint(), rig.office.admin.identity().unwrap().clone());
    let mut astray = tombstone.clone();
    astray.until.position += 1;
    assert_eq!(rig.order(Action::Prune(astray)), Err(Denied::BadCut));
    let mut prune = |host, key| {
        let order = Order::sign(host, 3, 0, Action::Prune(tombstone.clone()), key);
        rig.ask(Request::Order, &order.encode()).map(drop)
    };
    for key in [&reader, &revoked, &stranger] {
        assert_eq!(prune(host, key), Err(Denied::NotAdministrator));
    }
    assert_eq!(prune([7; 32], &admin), Err(Denied::BadSignature));
    assert_eq!(prune(host, &admin), Ok(()));
    assert_eq!(prune(host, &admin), Err(Denied::Stale));
    assert_eq!(rig.read().seals, [2]);
}

#[test]
fn a_disk_that_is_not_this_images_is_refused() {
    let mut rig = with("refused", Locked { image_version: 2, ..Locked::DEFAULT });
    assert_eq!(rig.order(Action::ConfirmImage(3)), Err(Denied::NotRunning));
    let (office, unconfirmed) = (rig.office.clone(), rig.platter());
    rig.order(Action::ConfirmImage(2)).unwrap();
    let refusal = |platter, locked| Rig::start(&office, Board::new(platter), locked).err();

    assert_eq!(refusal(unconfirmed.clone(), Locked::DEFAULT), None);
    assert_eq!(
        refusal(rig.platter(), Locked::DEFAULT),
        Some(Refusal::OldImage { running: 1, confirmed: 2 })
    );
    let foreign = Locked { host_id: [1; 32], ..Locked::DEFAULT };
    assert_eq!(refusal(unconfirmed.clone(), foreign), Some(Refusal::OtherHost));
    let mut other = Platter::default();
    other.write(0, &noise(0, 4096));
    assert_eq!(refusal(other, Locked::DEFAULT), Some(Refusal::Superblock(Error::Unrecognized)));
    let (mut newer, mut larger) = (unconfirmed.clone(), layout(&unconfirmed));
    newer.write(7, &[2]);
    assert_eq!(refusal(newer, Locked::DEFAULT), Some(Refusal::Superblock(Error::Newer(2))));
    let mut shrunk = unconfirmed;
    larger.entries.blocks = 1 << 20;
    shrunk.write(0, &larger.to_block());
    assert_eq!(refusal(shrunk, Locked::DEFAULT), Some(Refusal::Shrunk));
}

#[test]
fn the_log_is_the_same_however_much_other_cpus_have_compressed() {
    static QUEUES: [CompressionQueue; 3] = [const { CompressionQueue::new() }; 3];
    let cases = [(0, &QUEUES[0]), (1, &QUEUES[1]), (100, &QUEUES[2])];
    let outcomes = cases.map(|(compressing, compression_queue)| {
        let mut rig = Rig::new(&format!("compressing-{compressing}"), 1024);
        let board = rig.board();
        board.compression_queue = Some(compression_queue);
        board.compressing = compressing;
        // Some seals are longer than a slot, and some do not shrink.
        for (number, len) in (0..).zip([50_000, 9, 200_000, 70_000, 1000].repeat(8)) {
            board.generation += u32::from(number % 7 == 0);
            let pattern = noise(number, if number % 5 == 0 { len } else { 9 });
            board.seal(&Vec::from_iter(pattern.into_iter().cycle().take(len)));
        }
        rig.wait(SECOND);
        rig.drain();
        let log = rig.read();
        assert!(log.faults.is_empty() && log.unverified.is_empty());
        assert_eq!(log.seals, Vec::from_iter(0..40));
        (rig.board().compressed, commit(&rig.platter()).state.end.position)
    });
    assert!(outcomes.is_sorted_by(|slower, faster| slower.0 < faster.0), "{outcomes:?}");
    assert!(outcomes.iter().all(|it| it.1 == outcomes[0].1), "{outcomes:?}");
}
