//! A kernel and a monitor for one test's thread. The monitor checks what the real one does.

use std::alloc::{Layout, alloc_zeroed};
use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use hk_abi::clock::Clock;
use hk_abi::linux::{Outcome, Room, Space, seal_flags};
use hk_abi::locked::{Locked, WhenFull};
use hk_abi::{PAGE_BYTES, Status, seal};
use hk_lane::pressure::Hold;
use hk_lane::{
    Account, Appender, Buffer, FileKey, Globals, Kernel, Lane, Object, Placement, Role, Summary,
    Task,
};
use hk_record::collector::setup::{Rule, Setup};
use hk_record::{Body, Parser, Record, Slot, Thread, UNSET};
use zerocopy::FromZeros;

pub const LANE_BYTES: u64 = 512 * 1024;

pub struct Seal {
    pub lane: u32,
    pub generation: u32,
    pub is_copy: bool,
    pub summary: Summary,
    pub bytes: Vec<u8>,
}

impl Seal {
    pub fn records(&self) -> Vec<Record<'_>> {
        let (mut parser, mut rest) = (Parser::default(), &self.bytes[..]);
        let records = Vec::from_iter(std::iter::from_fn(|| parser.parse(&mut rest).unwrap()));
        assert!(rest.is_empty() && records[0].body == Body::Start);
        records
    }
}

struct Pages {
    ring: *mut u8,
    sealed: u64,
    limit: u64,
    /// The bytes that are out of reach, and have no header yet.
    gathered: Vec<u8>,
}

#[derive(Clone, Default)]
pub struct Process {
    pub users: [u32; 2],
    pub program: &'static str,
    /// The host's root, if there is none.
    pub account: Option<Account>,
}

/// Nothing compresses on it.
#[derive(Clone, Copy)]
pub struct Disk {
    pub capacity: u64,
    pub used: u64,
}

pub struct World {
    globals: &'static Globals,
    setup: &'static Setup,
    locked: &'static Locked,
    lanes: HashMap<u32, Pages>,
    is_masked: bool,
    pub is_recording: bool,
    pub cpu: usize,
    pub tid: u32,
    pub migrations: u64,
    pub processes: HashMap<u32, Process>,
    /// By descriptor.
    pub files: HashMap<u32, File>,
    /// The counter, which is also the uptime.
    pub now: u64,
    pub unix_offset: i64,
    pub space: Space,
    pub room: Room,
    /// If there is one, each run of the consumer sets `space` and `room` by it.
    pub disk: Option<Disk>,
    /// The threads whose present call has lost a part.
    pub losers: HashSet<u32>,
    /// What other CPUs do just before the monitor starts a generation, and again just after.
    pub around_generation: fn(),
    /// Whether the staging ring takes copies, and whether the consumer gives pages back.
    pub takes_copies: bool,
    pub consumer_works: bool,
    pub generation: u32,
    pub seals: Vec<Seal>,
    pub timers: Vec<u64>,
    pub holds: Vec<Hold>,
    pub wakes: u32,
    pub consumer_runs: u32,
}

impl World {
    /// Whether Linux can still read or change any record.
    pub fn has_exposed_bytes(&self) -> bool {
        // SAFETY: the ring has this size, and no appender is writing.
        let ring =
            |pages: &Pages| unsafe { std::slice::from_raw_parts(pages.ring, LANE_BYTES as usize) };
        self.lanes.values().flat_map(ring).any(|&byte| byte != 0)
    }
}

thread_local!(static WORLD: RefCell<Option<World>> = const { RefCell::new(None) });

pub fn world<R>(act: impl FnOnce(&mut World) -> R) -> R {
    WORLD.with_borrow_mut(|world| act(world.as_mut().unwrap()))
}

/// Starts recording on these CPUs. Thread 7 runs on the first.
pub fn boot(cpus: &[usize], rules: &[(u16, &str)], change: impl FnOnce(&mut Setup, &mut Locked)) {
    let (mut setup, mut locked) = (Box::new(Setup::new_zeroed()), Locked::DEFAULT);
    for (rule, &(flags, path)) in setup.rules.iter_mut().zip(rules) {
        *rule = Rule { flags, len: path.len() as u16, ..*rule };
        rule.path[..path.len()].copy_from_slice(path.as_bytes());
    }
    setup.rule_count = rules.len() as u32;
    change(&mut setup, &mut locked);
    let globals: &Globals = Box::leak(Box::default());
    let add_lane = |&cpu: &usize| {
        let ring = vec![0; LANE_BYTES as usize].leak().as_mut_ptr();
        let number = cpu as u32;
        let placement = Placement {
            cpu,
            number,
            ring,
            ring_bytes: LANE_BYTES,
            position: 0,
            counter_has_erratum: false,
        };
        // SAFETY: both allocations are zeroed, and leaked for this lane.
        globals
            .add_lane(unsafe { Lane::init(alloc_zeroed(Layout::new::<Lane>()).cast(), placement) });
        (number, Pages { ring, sealed: 0, limit: LANE_BYTES, gathered: Vec::new() })
    };
    WORLD.set(Some(World {
        globals,
        setup: Box::leak(setup),
        locked: Box::leak(Box::new(locked)),
        lanes: cpus.iter().map(add_lane).collect(),
        is_masked: false,
        is_recording: true,
        cpu: cpus[0],
        tid: 7,
        migrations: 0,
        processes: HashMap::new(),
        files: HashMap::new(),
        now: 1000,
        unix_offset: 0,
        space: Space::Enough,
        room: Room::default(),
        disk: None,
        losers: HashSet::new(),
        around_generation: || {},
        takes_copies: true,
        consumer_works: true,
        generation: 0,
        seals: Vec::new(),
        timers: Vec::new(),
        holds: Vec::new(),
        wakes: 0,
        consumer_runs: 0,
    }));
}

#[derive(Clone, Copy, PartialEq)]
pub struct Tid(u32);

impl Tid {
    fn process(self) -> Process {
        world(|world| world.processes.get(&self.0).cloned().unwrap_or_default())
    }
}

impl Task for Tid {
    fn tid(self) -> u32 {
        self.0
    }

    fn pid(self) -> u32 {
        self.0
    }

    fn migrations(self) -> u64 {
        world(|world| world.migrations)
    }

    fn identity_part(self, index: usize) -> [u64; 4] {
        let Process { users: [real, effective], program, .. } = self.process();
        [
            [1, 0, 0, 0],
            [real.into(), 0, 0, 0],
            [0, 0, 0, program.len() as u64],
            [0, 0, 0, effective.into()],
        ][index]
    }

    fn is_exiting(self) -> bool {
        false
    }

    fn role(self) -> Role {
        if self.0 == 1 { Role::Init } else { Role::Ordinary }
    }

    fn account(self) -> Account {
        self.process().account.unwrap_or(Account::ROOT)
    }

    fn note_loss(self) -> bool {
        world(|world| world.losers.insert(self.0))
    }

    fn users(self) -> [u32; 2] {
        self.process().users
    }

    fn program(self, _: &mut Buffer) -> &[u8] {
        self.process().program.as_bytes()
    }

    fn describe(self, _: &mut [Buffer; 4]) -> Thread<'_> {
        let Process { users: [uid, euid], program, .. } = self.process();
        Thread {
            tid: self.0,
            pid: self.0,
            uid,
            euid,
            auid: UNSET,
            exe: program.as_bytes(),
            ..Thread::default()
        }
    }

    fn is_bringing_up_network(self) -> bool {
        false
    }
}

#[derive(Clone, Copy)]
pub struct File {
    pub inode: u64,
    pub path: &'static str,
}

thread_local! {
    /// Each new one stands for a change to the folder `/renamed`.
    pub static REVISION: std::cell::Cell<u64> = const { std::cell::Cell::new(0) };
}

impl Object for File {
    fn key(self) -> Option<(Slot, FileKey)> {
        Some((
            self.inode as Slot,
            [self.inode, self.path.as_ptr() as u64, 0, 0, 0, 0, REVISION.get()],
        ))
    }

    fn is_unmoved_since(self, _: u64) -> bool {
        !self.path.starts_with("/renamed/")
    }

    fn describe(self, slot: Slot, _: &mut Buffer) -> Option<Body<'_>> {
        let (inode, path) = (self.inode, self.path.as_bytes());
        Some(Body::File(hk_record::File { slot, inode, path, ..Default::default() }))
    }
}

pub struct Fake;

impl Kernel for Fake {
    type Task = Tid;

    fn globals() -> &'static Globals {
        world(|world| world.globals)
    }

    fn setup() -> &'static Setup {
        world(|world| world.setup)
    }

    fn locked() -> &'static Locked {
        world(|world| world.locked)
    }

    fn clock() -> Clock {
        Clock { origin: 0, scale: 1 << 32 }
    }

    fn is_recording() -> bool {
        world(|world| world.is_recording)
    }

    fn mask_interrupts() -> u64 {
        world(|world| std::mem::replace(&mut world.is_masked, true)).into()
    }

    fn restore_interrupts(state: u64) {
        world(|world| world.is_masked = state != 0);
    }

    fn cpu() -> usize {
        world(|world| world.cpu)
    }

    fn current() -> Tid {
        Tid(world(|world| world.tid))
    }

    fn counter(_: bool) -> u64 {
        Self::uptime()
    }

    fn uptime() -> u64 {
        world(|world| world.now)
    }

    fn wall_clock() -> (u64, i64) {
        world(|world| (world.now, world.now as i64 + world.unix_offset))
    }

    fn slot_of_descriptor(appender: &mut Appender<Self>, descriptor: u32) -> Option<Slot> {
        appender.slot_of(world(|world| world.files.get(&descriptor).copied())?)
    }

    fn known_slot_of_descriptor(appender: &mut Appender<Self>, descriptor: u32) -> Option<Slot> {
        appender.known_slot(world(|world| world.files.get(&descriptor).copied())?)
    }

    fn arm_timer(nanos: u64) {
        world(|world| world.timers.push(nanos));
    }

    fn seal_on(cpu: usize) {
        assert!(!world(|world| world.is_masked), "a CPU waits for another with interrupts masked");
        let caller = world(|world| std::mem::replace(&mut world.cpu, cpu));
        hk_lane::seal::seal_lane::<Self>(Self::globals().lane(cpu).unwrap()).unwrap();
        world(|world| world.cpu = caller);
    }

    fn wake_worker() {
        world(|world| world.wakes += 1);
    }

    fn sleep_worker(word: &AtomicU32, seen: u32, until: u64) {
        assert_eq!(word.load(Relaxed), seen);
        world(|world| world.now = until);
    }

    fn hold(hold: Hold) {
        world(|world| world.holds.push(hold));
    }

    fn sleep_held(_: Hold) {
        Self::run_consumer(0);
    }

    fn wake_held() {}

    fn limit(lane: u32) -> u64 {
        world(|world| world.lanes[&lane].limit)
    }

    fn space() -> Space {
        world(|world| world.space)
    }

    fn room() -> Room {
        world(|world| world.room)
    }

    fn seal(lane: u32, position: u64, flags: u64, summary: Summary) -> Result<u64, Status> {
        world(|world| {
            let (is_own, pages) = (lane as usize == world.cpu, world.lanes.get_mut(&lane).unwrap());
            assert!(world.is_masked && position <= pages.limit, "a lane was written past its room");
            assert!(position - pages.sealed <= seal::MAX_BYTES as u64);
            let may_flip = is_own && flags & seal_flags::MORE == 0;
            let is_copy = (flags & seal_flags::COPY != 0 || !may_flip) && world.takes_copies;
            if !is_copy && !may_flip {
                return Err(Status::Busy);
            }
            // SAFETY: the offset is inside the ring, and no appender is writing.
            let take = |at| unsafe { pages.ring.add((at % LANE_BYTES) as usize).replace(0) };
            pages.gathered.extend((pages.sealed..position).map(take));
            if flags & seal_flags::MORE != 0 {
                pages.sealed = position;
                return Ok(position);
            }
            let bytes = std::mem::take(&mut pages.gathered);
            if let Some(disk) = &mut world.disk {
                disk.used += seal::stored_bytes(bytes.len()) as u64;
            }
            world.seals.push(Seal { lane, generation: world.generation, is_copy, summary, bytes });
            pages.sealed =
                if is_copy { position } else { position.next_multiple_of(PAGE_BYTES as u64) };
            Ok(pages.sealed)
        })
    }

    fn start_generation() -> bool {
        let others = world(|world| world.around_generation);
        others();
        world(|world| world.generation += 1);
        others();
        true
    }

    fn run_consumer(_: u64) -> (Outcome, u64) {
        world(|world| {
            world.consumer_runs += 1;
            if world.consumer_works {
                world.lanes.values_mut().for_each(|pages| pages.limit = pages.sealed + LANE_BYTES);
            } else {
                world.now += 100_000_000;
            }
            if let Some(Disk { capacity, used }) = world.disk {
                let when_full = WhenFull::from_code(world.locked.when_full).unwrap();
                world.room = Room::new(capacity.saturating_sub(used), capacity, when_full);
                world.space = match when_full {
                    _ if used < capacity => Space::Enough,
                    WhenFull::Block => Space::Block,
                    WhenFull::DropNew => Space::DropNew,
                };
            }
            (Outcome::Idle, 0)
        })
    }

    fn heartbeat() -> bool {
        false
    }
}
