//! The lanes against a fake kernel. What they write is read back by the real parser.

mod fake;
mod many_cpus;
mod sharing;

use std::collections::HashMap;

use fake::{Fake, File, LANE_BYTES, Process, Seal, boot, world};
use hk_abi::linux::Space;
use hk_abi::locked::{DeadlineOwner, WhenFull};
use hk_abi::seal::{Kind, pid_bit};
use hk_lane::calls::{Arguments, SystemCall, record_exit};
use hk_lane::pressure::{self, Hold};
use hk_lane::seal::{on_deadline, seal_everything};
use hk_lane::worker::{HEARTBEAT_NANOS, Watchdog, Worker};
use hk_lane::{Account, Appender, Kernel, Request, clock, fast_path, gaps, rules_for};
use hk_record::collector::setup::rule_flags::{
    APP_LOG, EXCLUDE_PATH, EXCLUDE_PROGRAM, NOT_APP_LOG,
};
use hk_record::collector::setup::{NO_ARG, Recipe};
use hk_record::{Body, Call, GapCause, MAX_MESSAGE_BYTES, Record, Text};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

static PLAIN: Recipe =
    Recipe { flags: 0, special: 0, arg_count: 3, paths: 0, texts: 0, fds: [NO_ARG; 2], folders: 0 };
static ON_FILE: Recipe = Recipe { fds: [0, NO_ARG], ..PLAIN };

#[derive(Clone, Copy)]
struct Registers([u64; 6]);

impl Arguments for Registers {
    fn get(self, index: usize) -> u64 {
        self.0[index]
    }
}

/// Begins a call of the current thread.
fn call(recipe: &'static Recipe, number: u32, args: [u64; 6]) -> SystemCall<Registers> {
    world(|world| world.losers.remove(&world.tid));
    SystemCall { call: Call { number, arm32: false }, recipe, arguments: Registers(args) }
}

fn query(ret: i64) {
    record_query(call(&PLAIN, 172, [0; 6]), ret);
}

/// As the module does it.
fn record_query(made: SystemCall<Registers>, ret: i64) {
    if !made.try_fast_query::<Fake>(ret) {
        made.record_query::<Fake>(ret);
    }
}

/// As the module does it. Returns whether both records took the fast path.
fn record_change(made: SystemCall<Registers>, meanwhile: impl FnOnce(), ret: i64) -> bool {
    let is_quick = made.try_fast_entry::<Fake>(|_| {});
    if !is_quick {
        made.record_entry::<Fake>();
    }
    meanwhile();
    let is_quick = is_quick && fast_path::record_return::<Fake>(ret);
    if !is_quick {
        record_exit::<Fake>(made.call, ret, false);
    }
    is_quick
}

fn query_file(descriptor: u64) {
    record_query(call(&ON_FILE, 80, [descriptor, 0, 0, 0, 0, 0]), 0);
}

/// Returns whether it was written.
fn message(len: usize) -> bool {
    let Some(mut appender) =
        Appender::<Fake>::open(Request::new(Kind::App).counted().with_text(len))
    else {
        return false;
    };
    appender.write_from_buffer(|buffer| {
        buffer.fill(len as u8);
        Some(Body::Message { file: 0, text: Text { pieces: buffer[..len].into(), flags: 0 } })
    });
    appender.hold_if_crowded();
    appender.close();
    true
}

fn simple() {
    boot(&[0], &[], |_, _| {});
}

/// Seals all, and returns what `pick` takes from the records.
fn logged<T>(pick: impl FnMut(&Record<'_>) -> Option<T>) -> Vec<T> {
    logged_in(|_| true, pick)
}

fn logged_in<T>(
    is_read: impl Fn(&Seal) -> bool,
    mut pick: impl FnMut(&Record<'_>) -> Option<T>,
) -> Vec<T> {
    seal_everything::<Fake>();
    world(|world| {
        world
            .seals
            .iter()
            .filter(|seal| is_read(seal))
            .flat_map(|seal| seal.records())
            .filter_map(|record| pick(&record))
            .collect()
    })
}

fn story() -> String {
    story_of(|_| true)
}

/// A word for each record.
fn story_of(is_read: impl Fn(&Seal) -> bool) -> String {
    let word = |record: &Record<'_>| {
        Some(match record.body {
            Body::Start => "|".into(),
            Body::Thread(thread) => format!("thread{}:{}", thread.tid, thread.euid),
            Body::Switch { tid } => format!("switch{tid}"),
            Body::File(file) => String::from_utf8_lossy(file.path).into(),
            Body::Gap { cause, lost } => format!("{}:{lost}", cause.name()),
            Body::Query { .. } => "query".into(),
            Body::Enter { .. } => "enter".into(),
            Body::Excluded => "excluded".into(),
            _ => "other".into(),
        })
    };
    logged_in(is_read, word).join(" ")
}

#[test]
fn a_thread_is_described_once_and_again_when_it_changes() {
    simple();
    for (tid, euid) in [(7, 5), (7, 5), (8, 5), (7, 5), (7, 0)] {
        world(|world| {
            world.tid = tid;
            world.processes.insert(tid, Process { users: [5, euid], ..Process::default() });
        });
        query(0);
    }
    on_deadline::<Fake>(0);
    query(0);
    assert_eq!(
        story(),
        "| thread7:5 query query thread8:5 query switch7 query thread7:0 query | switch7 query"
    );
}

#[test]
fn a_file_is_described_again_when_it_moves_or_loses_its_slot() {
    simple();
    let [first, moved, rival] =
        [(3, "/a"), (3, "/b"), (259, "/c")].map(|(inode, path)| File { inode, path });
    for file in [first, first, moved, rival, moved] {
        world(|world| world.files.insert(4, file));
        query_file(4);
    }
    assert_eq!(story(), "| thread7:0 /a query query /b query /c query /b query");
}

#[test]
fn a_rename_makes_only_the_files_below_it_stale() {
    simple();
    for revision in [0, 1, 1] {
        fake::REVISION.set(revision);
        for (inode, path) in [(1, "/renamed/a"), (2, "/b")] {
            world(|world| world.files.insert(4, File { inode, path }));
            query_file(4);
        }
    }
    assert_eq!(story(), "| thread7:0 /renamed/a query /b query /renamed/a query query query query");
}

#[test]
fn a_record_keeps_its_time_after_an_opening_that_wrote_nothing() {
    boot(&[0], &[(EXCLUDE_PATH, "/noise")], |_, _| {});
    world(|world| world.files.insert(4, File { inode: 1, path: "/noise/file" }));
    for now in [2000, 3000] {
        world(|world| world.now = now);
        query_file(4);
    }
    world(|world| world.now = 4000);
    query(0);
    assert_eq!(
        logged(|record| matches!(record.body, Body::Query { .. }).then_some(record.mono)),
        [4000]
    );
}

#[test]
fn an_exit_has_a_time_of_its_own_unless_the_whole_call_is_in_one_seal() {
    let nothing = || {};
    let seal = || _ = on_deadline::<Fake>(0);
    let switch = || {
        world(|world| world.tid = 8);
        query(0);
        world(|world| world.tid = 7);
    };
    // The thread may have written a path on the other CPU, and that must come before its exit.
    let leave_and_return = || world(|world| world.migrations += 2);
    for (meanwhile, time) in
        [(nothing as fn(), 1000), (seal, 2000), (switch, 2000), (leave_and_return, 2000)]
    {
        for returns_descriptor in [false, true] {
            simple();
            world(|world| world.files.insert(4, File { inode: 1, path: "/a" }));
            let made = call(&PLAIN, 56, [0; 6]);
            made.record_entry::<Fake>();
            meanwhile();
            world(|world| world.now = 2000);
            record_exit::<Fake>(made.call, 4, returns_descriptor);
            world(|world| world.now = 3000);
            query(0);
            let exit =
                Body::Exit { call: made.call, ret: 4, file: returns_descriptor.then_some(1) };
            assert_eq!(
                logged(|record| (record.body == exit).then_some((record.tid, record.mono))),
                [(7, time)]
            );
            assert_eq!(logged(|record| Some(record.mono)).last(), Some(&3000));
        }
    }
}

#[test]
fn a_call_takes_the_quick_way_only_while_nothing_needs_telling() {
    let change_user = || {
        world(|world| world.processes.insert(7, Process { users: [0, 5], ..Process::default() }));
    };
    let change_file = || _ = world(|world| world.files.insert(4, File { inode: 1, path: "/b" }));
    let seal = || _ = on_deadline::<Fake>(0);
    let migrate = || world(|world| world.migrations += 2);
    for (before, meanwhile, is_quick, told) in [
        ((|| {}) as fn(), (|| {}) as fn(), true, "enter other"),
        (change_user, || {}, false, "thread7:5 enter other"),
        (change_file, || {}, false, "/b enter other"),
        (seal, || {}, false, "| switch7 enter other"),
        (|| {}, seal, false, "enter | switch7 other"),
        (|| {}, migrate, false, "enter other"),
    ] {
        simple();
        world(|world| world.files.insert(4, File { inode: 1, path: "/a" }));
        query_file(4);
        before();
        assert_eq!(record_change(call(&ON_FILE, 64, [4; 6]), meanwhile, 0), is_quick, "{told}");
        assert_eq!(story(), format!("| thread7:0 /a query {told}"));
    }
}

#[test]
fn a_flood_of_quick_calls_goes_round_the_ring() {
    simple();
    let count = LANE_BYTES / 20;
    let args =
        |index: u64| [index.reverse_bits(), index.swap_bytes(), !index.reverse_bits(), 0, 0, 0];
    for index in 0..count {
        record_change(call(&PLAIN, 64, args(index)), || {}, index as i64);
        Fake::run_consumer(0);
    }
    let entered = logged(|record| match record.body {
        Body::Enter { args, .. } => Some(args),
        _ => None,
    });
    assert!(entered.into_iter().eq((0..count).map(args)));
    assert!(
        world(|world| world.seals.iter().map(|seal| seal.bytes.len() as u64).sum::<u64>())
            > LANE_BYTES
    );
}

#[test]
fn settings_exclude_a_program_a_path_and_a_user_who_is_not_set_user_id() {
    boot(&[0], &[(EXCLUDE_PROGRAM, "/bin/tac"), (EXCLUDE_PATH, "/noise")], |setup, _| {
        (setup.excluded_users[0], setup.excluded_user_count) = (9, 1);
    });
    for (tid, users, program) in
        [(2, [5, 5], "/bin/tac"), (3, [9, 9], ""), (4, [9, 0], "/bin/tack")]
    {
        world(|world| {
            world.tid = tid;
            world.processes.insert(tid, Process { users, program, account: None });
        });
        query(0);
    }
    world(|world| world.files.insert(4, File { inode: 1, path: "/noise" }));
    call(&ON_FILE, 64, [4, 0, 0, 0, 0, 0]).record_entry::<Fake>();
    assert_eq!(story(), "| thread4:0 query /noise enter excluded");
}

#[test]
fn a_rule_covers_whole_names_and_an_exception_wins() {
    boot(&[0], &[(APP_LOG, "/var/log"), (NOT_APP_LOG, "/var/log/journal")], |_, _| {});
    let is_log = |path: &str| rules_for(Fake::setup(), path.as_bytes()) & APP_LOG != 0;
    assert_eq!(
        ["/var/log/a", "/var/log", "/var/logs", "/var/log/journal/b"].map(is_log),
        [true, true, false, false]
    );
    let mut appender = Appender::<Fake>::open(Request::new(Kind::Syscall)).unwrap();
    for (folder, name) in
        [("/", "/var/log/a"), ("/var", "./log/a"), ("/var/log", &"a".repeat(4000))]
    {
        assert_eq!(
            appender.rules_of_name(File { inode: 1, path: folder }, name.as_bytes()),
            APP_LOG
        );
    }
}

#[test]
fn the_first_unsealed_record_arms_the_timer_which_copies_few_bytes_and_flips_many() {
    boot(&[0], &[], |_, locked| locked.deadline_owner = DeadlineOwner::Kernel as u8);
    for (count, again) in [(2, None), (4000, Some(1_000_000))] {
        (0..count).for_each(query);
        assert_eq!(on_deadline::<Fake>(0), again);
    }
    world(|world| {
        assert_eq!(world.timers, [1_000_000; 2]);
        assert_eq!(Vec::from_iter(world.seals.iter().map(|seal| seal.is_copy)), [true, false]);
        let summary = world.seals[1].summary;
        assert_eq!((summary.kinds, summary.pids), (Kind::Syscall.bit(), pid_bit(7)));
    });
}

#[test]
fn linux_seals_well_before_a_monitor_that_owns_the_deadline_would() {
    boot(&[0], &[], |_, locked| locked.deadline_owner = DeadlineOwner::Monitor as u8);
    query(0);
    assert_eq!(world(|world| world.timers.clone()), [400_000]);
    // The timer keeps running for as long as the lane is busy.
    for (count, again) in [(100, Some(900_000)), (100, Some(900_000)), (0, None)] {
        (0..count).for_each(query);
        assert_eq!(on_deadline::<Fake>(0), again);
    }
    query(0);
    assert_eq!(world(|world| world.timers.clone()), [400_000; 2]);
}

#[test]
fn the_sync_policy_puts_each_record_out_of_reach_at_once() {
    for (is_sync, takes_copies, seals) in [(false, true, 1), (true, true, 1), (true, false, 4)] {
        simple();
        world(|world| world.takes_copies = takes_copies);
        if is_sync {
            Fake::globals().seal_each_record();
        }
        let check = || assert_eq!(world(|world| world.has_exposed_bytes()), !is_sync);
        for _ in 0..2 {
            record_change(call(&PLAIN, 64, [0; 6]), check, 0);
            check();
        }
        assert_eq!(story().matches("enter").count(), 2);
        assert_eq!(world(|world| world.seals.len()), seals);
    }
}

#[test]
fn a_critical_call_seals_other_cpus_even_when_no_copy_fits() {
    boot(&[0, 70, 511], &[], |_, _| {});
    for cpu in [511, 70, 0] {
        world(|world| world.cpu = cpu);
        query(0);
    }
    world(|world| world.takes_copies = false);
    seal_everything::<Fake>();
    assert_eq!(
        world(|world| Vec::from_iter(world.seals.iter().map(|seal| seal.lane))),
        [0, 70, 511]
    );
}

#[test]
fn a_half_full_lane_holds_its_producer_until_the_consumer_has_run() {
    simple();
    let mut written = 0;
    while world(|world| world.holds.is_empty()) {
        assert!(message(10_000));
        written += 10_000;
    }
    assert!((LANE_BYTES * 2 / 5..LANE_BYTES * 3 / 5).contains(&written), "{written}");
    let hold = world(|world| world.holds[0]);
    assert!(!hold.is_over::<Fake>() && world(|world| world.wakes) > 0);
    pressure::wait::<Fake>(hold);
    assert!(hold.is_over::<Fake>());
}

#[test]
fn a_full_lane_waits_once_for_a_stuck_consumer_and_counts_every_loss() {
    simple();
    world(|world| world.consumer_works = false);
    let lost = (0..100).filter(|_| !message(10_000)).count();
    assert!(lost > 50 && world(|world| world.consumer_runs) < 25);
    world(|world| world.consumer_works = true);
    Fake::run_consumer(0);
    gaps::record::<Fake>();
    assert!(story().ends_with(&format!("pool_full:{lost}")));
    assert_eq!(
        logged(|record| matches!(record.body, Body::Message { .. }).then_some(())).len(),
        100 - lost
    );
}

#[test]
fn a_full_disk_holds_all_but_init_whose_records_are_a_gap() {
    simple();
    world(|world| world.space = Space::Block);
    query(0);
    world(|world| world.tid = 1);
    (0..3).for_each(query);
    gaps::record::<Fake>();
    assert_eq!(story(), "| thread7:0 query disk_full:3");
    assert_eq!(
        world(|world| world.holds.clone()),
        [Hold { cpu: 0, account: Account::ROOT, for_disk: true }]
    );
}

#[test]
fn a_call_that_loses_any_of_its_parts_counts_once() {
    // Each bit says whether the entry, one of two paths, or the exit finds the disk full.
    for losses in 0..16 {
        simple();
        let fill = |part: u32| {
            let is_full = losses >> part & 1 != 0;
            world(|world| world.space = if is_full { Space::DropNew } else { Space::Enough });
            // The module learns of a full disk at its next seal.
            on_deadline::<Fake>(0);
        };
        for _ in 0..3 {
            let made = call(&PLAIN, 38, [0; 6]);
            fill(0);
            made.record_entry::<Fake>();
            for arg in [1, 2] {
                fill(arg.into());
                if let Some(mut appender) =
                    Appender::<Fake>::open(Request::new(Kind::Syscall).fragment())
                {
                    appender.write(&Body::Name { arg, base: None, name: b"/a" });
                }
            }
            fill(3);
            record_exit::<Fake>(made.call, 0, false);
        }
        gaps::record::<Fake>();
        assert_eq!(story().ends_with("disk_full:3"), losses != 0, "{losses:04b}: {}", story());
    }
}

#[test]
fn a_dead_daemon_drops_under_drop_new_and_gaps_come_ever_more_seldom() {
    boot(&[0], &[], |_, locked| locked.when_full = WhenFull::DropNew as u8);
    Fake::globals().note_dead_daemon();
    for _ in 0..16 {
        query(0);
        gaps::record_if_due::<Fake>();
        world(|world| world.now += HEARTBEAT_NANOS);
    }
    let gap = |record: &Record<'_>| match record.body {
        Body::Gap { cause: GapCause::DiskFull, lost } => Some(lost),
        _ => None,
    };
    assert_eq!(logged(gap), [1, 1, 2, 4, 8]);
    assert_eq!(world(|world| world.holds.len()), 0);
}

#[test]
fn nothing_is_written_once_recording_has_stopped() {
    simple();
    query(0);
    world(|world| world.is_recording = false);
    query(0);
    world(|world| world.is_recording = true);
    assert_eq!(story(), "| thread7:0 query");
}

#[test]
fn what_is_pending_at_a_clock_step_is_sealed_by_the_old_clock() {
    simple();
    world(|world| world.unix_offset = 5_000_000);
    clock::start::<Fake>();
    query(0);
    assert_eq!(clock::follow::<Fake>(), None);
    world(|world| world.unix_offset = 1_000_000);
    assert_eq!(clock::follow::<Fake>(), Some(-4_000_000));
    query(0);
    seal_everything::<Fake>();
    let offsets =
        world(|world| Vec::from_iter(world.seals.iter().map(|seal| seal.summary.wall_offset)));
    assert_eq!(offsets, [5_000_000, 1_000_000]);
}

#[test]
fn the_worker_runs_the_consumer_well_within_the_durability_lag() {
    simple();
    let mut worker = Worker::default();
    query(0);
    on_deadline::<Fake>(0);
    while worker.step::<Fake>(|| {}).is_none() {}
    assert_eq!(world(|world| world.now) - 1000, Fake::locked().durability_nanos / 4);
}

#[test]
fn the_watchdog_stands_in_for_a_starved_worker_and_raises_one_alarm() {
    simple();
    let (mut watchdog, mut alarms, mut nanos) = (Watchdog::new(), Vec::new(), 0);
    while nanos < 8 * HEARTBEAT_NANOS {
        assert_eq!(world(|world| world.consumer_runs) == 0, nanos <= 2 * HEARTBEAT_NANOS);
        let now = nanos;
        nanos += watchdog.tick::<Fake>(|| alarms.push(now));
    }
    assert_eq!(alarms, [5 * HEARTBEAT_NANOS]);
    Worker::default().step::<Fake>(|| {});
    assert_eq!(watchdog.tick::<Fake>(|| unreachable!()), HEARTBEAT_NANOS);
}

#[derive(Clone, Debug)]
enum Step {
    Call { number: u32, args: [u64; 6], ret: i64, is_query: bool },
    Message(usize),
    Move { cpu: usize, tid: u32 },
    Deadline,
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let word = || prop_oneof![0..3u64, any::<u64>()];
    let call = (
        prop_oneof![0..3u32, 126..131u32],
        proptest::array::uniform6(word()),
        any::<i64>(),
        any::<bool>(),
    );
    let step = prop_oneof![
        30 => call.prop_map(|(number, args, ret, is_query)| Step::Call { number, args, ret, is_query }),
        2 => prop_oneof![0..5000usize, 0..=MAX_MESSAGE_BYTES].prop_map(Step::Message),
        2 => (0..2usize, prop_oneof![Just(7), Just(8), Just(263)]).prop_map(|(cpu, tid)| Step::Move { cpu, tid }),
        1 => Just(Step::Deadline),
    ];
    proptest::collection::vec(step, 500..1000)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 12, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn all_that_is_written_round_the_rings_comes_back_with_its_thread_and_time(steps in steps()) {
        boot(&[0, 1], &[], |_, _| {});
        let mut expected = HashMap::new();
        for step in steps {
            let (now, tid, cpu) = world(|world| {
                world.now += 1 + world.now % 1000;
                (world.now, world.tid, world.cpu)
            });
            let mut expect = |body: String| expected.entry(now).or_insert_with(Vec::new).push((tid, body));
            match step {
                Step::Call { number, args, ret, is_query } => {
                    let (made, file) = (call(&PLAIN, number, args), None);
                    let (call, args) = (made.call, [args[0], args[1], args[2], 0, 0, 0]);
                    if is_query {
                        record_query(made, ret);
                        expect(format!("{:?}", Body::Query { call, args, file, ret }));
                    } else {
                        record_change(made, || {}, ret);
                        expect(format!("{:?}", Body::Enter { call, args, file }));
                        expect(format!("{:?}", Body::Exit { call, ret, file }));
                    }
                }
                Step::Message(len) => {
                    prop_assert!(message(len));
                    expect(len.to_string());
                }
                Step::Move { cpu, tid } => world(|world| (world.cpu, world.tid) = (cpu, tid)),
                Step::Deadline => _ = on_deadline::<Fake>(cpu),
            }
        }
        let mut found = HashMap::new();
        for (mono, tid, body) in logged(|record| Some((record.mono, record.tid, match record.body {
            Body::Start | Body::Thread(_) | Body::Switch { .. } => return None,
            Body::Message { text, .. } => {
                let bytes = text.pieces.collect::<Vec<_>>().concat();
                assert!(bytes == vec![bytes.len() as u8; bytes.len()]);
                bytes.len().to_string()
            }
            other => format!("{other:?}"),
        }))) {
            found.entry(mono).or_insert_with(Vec::new).push((tid, body));
        }
        prop_assert!(found == expected);
    }
}
