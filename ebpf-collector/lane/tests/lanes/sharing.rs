//! One account's flood, beside others who go about their work.

use std::collections::HashMap;

use hk_abi::linux::{Room, Space};
use hk_abi::locked::WhenFull;
use hk_lane::pressure::{Hold, hold_due};
use hk_lane::seal::on_deadline;
use hk_lane::{Account, Kernel};
use hk_record::{Body, SystemEvent};

use crate::fake::{Disk, Fake, LANE_BYTES, Process, boot, world};
use crate::{logged, message, query};

const CAPACITY: u64 = 6 << 20;
const ROOT: u32 = 7;
const FLOODER: u32 = 8;
const BYSTANDER: u32 = 9;
const NEWCOMER: u32 = 10;

/// Runs threads as Linux would: a thread that was given a hold sleeps until that is over.
#[derive(Default)]
struct Scheduler(HashMap<u32, Hold>);

impl Scheduler {
    /// Returns whether the thread ran.
    fn run(&mut self, tid: u32, act: impl FnOnce()) -> bool {
        world(|world| world.tid = tid);
        if self.0.get(&tid).is_some_and(|hold| !hold.is_over::<Fake>()) {
            return false;
        }
        self.0.remove(&tid);
        act();
        self.0.extend(world(|world| world.holds.pop()).map(|hold| (tid, hold)));
        true
    }
}

fn host(flooder: Account, when_full: WhenFull) -> Scheduler {
    boot(&[0, 1], &[], |_, locked| locked.when_full = when_full as u8);
    world(|world| {
        world.disk = Some(Disk { capacity: CAPACITY, used: 0 });
        let accounts = [flooder, Account::user(1001), Account::container(5)];
        for (tid, account) in [FLOODER, BYSTANDER, NEWCOMER].into_iter().zip(accounts) {
            world.processes.insert(tid, Process { account: Some(account), ..Process::default() });
        }
    });
    Fake::run_consumer(0);
    Scheduler::default()
}

/// Lets the flooder write on both CPUs for as long as it may.
fn flood(scheduler: &mut Scheduler, len: usize) -> usize {
    let mut written = 0;
    while written < 1 << 20 && scheduler.run(FLOODER, || _ = message(len)) {
        written += len;
        world(|world| world.cpu ^= 1);
    }
    (0..2).for_each(|cpu| _ = on_deadline::<Fake>(cpu));
    Fake::run_consumer(0);
    written
}

/// The same, after which a little under ten minutes pass.
fn flood_a_while(scheduler: &mut Scheduler, len: usize) -> usize {
    let written = flood(scheduler, len);
    world(|world| world.now += 590_000_000_000);
    written
}

fn lost() -> u64 {
    hk_lane::gaps::record::<Fake>();
    let lost = |record: &hk_record::Record<'_>| match record.body {
        Body::Gap { lost, .. } => Some(lost),
        _ => None,
    };
    logged(lost).iter().sum()
}

fn slowed() -> Vec<(u32, i64)> {
    let mut reports = logged(|record| match record.body {
        Body::System { event: SystemEvent::Slowed, value, .. } => Some((record.tid, value)),
        _ => None,
    });
    reports.dedup();
    reports
}

#[test]
fn a_flood_that_never_ends_is_slowed_alone_and_leaves_a_reserve() {
    for (account, uid, when_full, len) in [
        (Account::user(1000), 1000, WhenFull::Block, 100),
        (Account::user(1000), 1000, WhenFull::DropNew, 100_000),
        (Account::container(9), -1, WhenFull::Block, 100_000),
        (Account::container(9), -1, WhenFull::DropNew, 100),
    ] {
        let mut scheduler = host(account, when_full);
        // Under `block` this is a week.
        let rounds = if when_full == WhenFull::Block { 1000 } else { 20 };
        let written = Vec::from_iter((0..rounds).map(|_| {
            for tid in [ROOT, BYSTANDER] {
                assert!(scheduler.run(tid, || query(0)));
            }
            flood_a_while(&mut scheduler, len)
        }));
        assert!(written[0] > 200_000 && written.iter().skip(100).sum::<usize>() < 200_000);
        assert!(Fake::room().left > CAPACITY / 16, "{:?}", Fake::room());
        assert!((0..200).all(|_| scheduler.run(NEWCOMER, || assert!(message(1000)))));

        assert_eq!(slowed(), [(FLOODER, uid)]);
        let is_other = |record: &hk_record::Record<'_>| matches!(record.body, Body::Query { .. });
        assert_eq!(logged(|record| is_other(record).then_some(())).len(), 2 * rounds);
        assert_eq!(lost() == 0, when_full == WhenFull::Block);
    }
}

#[test]
fn the_same_flood_by_root_fills_the_disk() {
    let mut scheduler = host(Account::ROOT, WhenFull::Block);
    (0..100).for_each(|_| _ = flood_a_while(&mut scheduler, 10_000));
    assert_eq!((Fake::space(), slowed()), (Space::Block, vec![]));
}

#[test]
fn a_slowed_account_trickles_on_with_its_children_held_and_a_prune_frees_it() {
    let mut scheduler = host(Account::user(1000), WhenFull::Block);
    while slowed().is_empty() {
        flood_a_while(&mut scheduler, 10);
    }
    // The other lane learns of it within a few pages.
    let written = [(); 4].map(|()| flood_a_while(&mut scheduler, 10));
    assert!((1..1000).contains(&written[3]), "{written:?}");
    while scheduler.run(FLOODER, || query(0)) {}
    let childs_hold = hold_due::<Fake>().unwrap();
    assert!(!childs_hold.is_over::<Fake>());
    world(|world| world.disk = Some(Disk { capacity: CAPACITY, used: CAPACITY / 2 }));
    Fake::run_consumer(0);
    assert!(childs_hold.is_over::<Fake>());
    assert!(flood_a_while(&mut scheduler, 1000) > 200_000);
}

#[test]
fn under_drop_new_an_account_that_has_waited_ten_minutes_goes_on_and_loses_only_its_own() {
    let mut scheduler = host(Account::user(1000), WhenFull::DropNew);
    while slowed().is_empty() {
        flood(&mut scheduler, 1000);
    }
    flood_a_while(&mut scheduler, 1000);
    while scheduler.run(FLOODER, || query(0)) {}
    assert_eq!(lost(), 0);
    world(|world| (world.now, world.seals) = (world.now + 10_000_000_000, Vec::new()));
    for _ in 0..100 {
        assert!([FLOODER, BYSTANDER].iter().all(|&tid| scheduler.run(tid, || query(0))));
    }
    let callers = || logged(|it| matches!(it.body, Body::Query { .. }).then_some(it.tid));
    assert_eq!((callers(), lost()), (vec![BYSTANDER; 100], 100));

    world(|world| world.disk = Some(Disk { capacity: CAPACITY, used: CAPACITY / 2 }));
    Fake::run_consumer(0);
    assert!(scheduler.run(FLOODER, || query(0)));
    assert_eq!((callers().last(), lost()), (Some(&FLOODER), 100));
}

#[test]
fn what_the_daemon_has_yet_to_see_counts_against_the_room() {
    let mut scheduler = host(Account::user(1000), WhenFull::Block);
    world(|world| {
        world.disk = None;
        world.room = Room { left: CAPACITY / 2, capacity: CAPACITY };
    });
    let written: usize = (0..100).map(|_| flood_a_while(&mut scheduler, 10_000)).sum();
    assert!((CAPACITY / 4..CAPACITY * 2 / 5).contains(&(written as u64)), "{written}");
}

#[test]
fn a_crowded_lane_holds_the_one_who_filled_it_and_the_others_only_at_its_end() {
    let mut scheduler = host(Account::user(1000), WhenFull::Block);
    world(|world| world.consumer_works = false);
    while scheduler.run(FLOODER, || assert!(message(10_000))) {}
    assert!((0..1000).all(|_| scheduler.run(BYSTANDER, || query(0))));
    assert_eq!(hold_due::<Fake>(), None);

    // Many light accounts together can still not overrun the lane.
    let light = (100..).take_while(|&tid| {
        let process = Process { account: Some(Account::user(tid)), ..Process::default() };
        world(|world| world.processes.insert(tid, process));
        scheduler.run(tid, || assert!(message(10_000))) && scheduler.run(tid, || query(0))
    });
    assert!((LANE_BYTES / 8..LANE_BYTES / 4).contains(&(light.count() as u64 * 10_000)));
}
