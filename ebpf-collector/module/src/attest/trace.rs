//! Traces the control flow of a process and its children, by a uprobe on each branch that the
//! granularity takes in. The agent finds those instructions.
//!
//! Each file has a set of probes for each granularity. A trace rises by adding the next sets, and
//! falls by removing them. A *departure* is a call that the policy does not allow, and a *space* is
//! a process's address space.

use core::cell::UnsafeCell;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};

use hk_abi::directive::{Directive, Scope};
use hk_abi::seal::Kind;
use hk_lane::{Kernel, Request};
use hk_record::collector::branch::Branch;
use hk_record::collector::parsing::{Format, Site};
use hk_record::{Body, Granularity, TraceTurn};
use zerocopy::FromBytes;

use super::edges;
use super::probes::{Probe, Probes, Spaces};
use crate::defer::{Work, defer};
use crate::linux::areas::Area;
use crate::linux::heap::Bytes;
use crate::linux::layout::{Exec, Inode, Memory, Registers, Task};
use crate::linux::{Linux, sys};
use crate::threads::{self, Job, Queue, Sleep};
use crate::{Appender, Masked, agent};

pub const MAX_TRACES: u32 = 4;
const MAX_FILES: usize = 16;
const MAX_PROBES: usize = 262_144;
const MAX_PROBES_A_SET: usize = 65_536;
const STEPS: usize = Granularity::ALL.len();

pub const ATTEST: Request = Request::new(Kind::Attest).counted();
const NANOS_PER_SECOND: u64 = 1_000_000_000;
/// How often a trace is checked for being due to fall or to end.
const CHECK_MILLIS: u32 = 100;
/// After a trace starts, the policy starts no other of that process for this many times the trace's
/// length. That bounds what tracing costs.
const COOLDOWN_FACTOR: u64 = 60;

/// What a directive asks of a trace.
#[derive(Clone, Copy)]
pub struct Terms {
    seconds: u32,
    edges: u32,
    scope: Scope,
}

impl Terms {
    pub fn of(directive: &Directive, scope: Scope) -> Self {
        Self { seconds: directive.seconds, edges: directive.edges, scope }
    }
}

/// One of the slots for a trace. A probe's handler reads only the atomics, and so takes no lock.
struct Trace {
    is_taken: AtomicBool,
    spaces: Spaces,
    /// A bit for each set whose probes are all in. Until then a call could be recorded without
    /// its return.
    live_sets: AtomicU64,
    /// The bits of the sets that the trace starts with, and never falls below.
    base_sets: AtomicU64,
    edges: AtomicU32,
    most_edges: AtomicU32,
    /// The uptime at which a process of the trace last left the policy.
    last_departure: AtomicU64,
    may_rise: AtomicBool,
    follows_children: AtomicBool,
    follows_libraries: AtomicBool,
    /// A lock on `state`, which is held while its holder sleeps.
    is_locked: AtomicBool,
    state: UnsafeCell<Option<State>>,
}

// SAFETY: only the one who set `is_locked` uses `state`.
unsafe impl Sync for Trace {}

struct State {
    number: u32,
    pid: u32,
    scope: Scope,
    granularity: u8,
    /// The uptime at which the trace ends.
    until: u64,
    files: [Option<Code>; MAX_FILES],
}

/// A file that is traced. The probes come first, so that they are dropped while it is held.
struct Code {
    sets: [Option<Probes>; STEPS],
    sites: Bytes,
    inode: Inode,
    _area: Area,
}

static TRACES: [Trace; MAX_TRACES as usize] = [const {
    Trace {
        is_taken: AtomicBool::new(false),
        spaces: Spaces::new(),
        live_sets: AtomicU64::new(0),
        base_sets: AtomicU64::new(0),
        edges: AtomicU32::new(0),
        most_edges: AtomicU32::new(0),
        last_departure: AtomicU64::new(0),
        may_rise: AtomicBool::new(false),
        follows_children: AtomicBool::new(false),
        follows_libraries: AtomicBool::new(false),
        is_locked: AtomicBool::new(false),
        state: UnsafeCell::new(None),
    }
}; _];

/// For each process that was traced lately: its start time, which identifies it, and the uptime at
/// which the policy may trace it again.
static COOLDOWNS: [[AtomicU64; 2]; 64] = [const { [AtomicU64::new(0), AtomicU64::new(0)] }; _];

fn trace(number: u32) -> &'static Trace {
    &TRACES[(number % MAX_TRACES) as usize]
}

/// The traces that the current process is in.
fn current() -> impl Iterator<Item = &'static Trace> {
    let space = Task::current().memory();
    TRACES.iter().filter(move |trace| {
        trace.is_taken.load(Relaxed) && space.is_some_and(|space| trace.spaces.has(space))
    })
}

/// The bits of all the sets up to this granularity.
fn sets_up_to(granularity: u8) -> u64 {
    u64::MAX >> (64 - MAX_FILES * (usize::from(granularity) % STEPS + 1))
}

impl Trace {
    fn has_edges_left(&self) -> bool {
        self.edges.load(Acquire) < self.most_edges.load(Relaxed)
    }

    /// Half of the edges are kept for the first granularity, so that one loop cannot take them all.
    fn is_half_spent(&self) -> bool {
        self.edges.load(Acquire) > self.most_edges.load(Relaxed) / 2
    }

    /// Acts on the state under its lock. It sleeps, and gives up after `millis` or if the thread is
    /// killed.
    fn with_lock<R>(
        &self,
        millis: Option<u32>,
        act: impl FnOnce(&mut Option<State>) -> R,
    ) -> Option<R> {
        let take = || !self.is_locked.swap(true, Acquire);
        threads::wait(Queue::Questions, Sleep::Killable, millis, take).then_some(())?;
        // SAFETY: this thread has the lock.
        let result = act(unsafe { &mut *self.state.get() });
        self.is_locked.store(false, Release);
        threads::wake(Queue::Questions);
        Some(result)
    }

    fn end(&self, state: &mut Option<State>) {
        self.live_sets.store(0, Release);
        self.may_rise.store(false, Relaxed);
        *state = None;
        self.spaces.release(true);
        self.is_taken.store(false, Release);
    }

    /// Acts on the trace if it still has the current process.
    fn as_member(&self, act: impl FnOnce(&mut State, Memory)) {
        self.with_lock(None, |state| {
            let space = Task::current().memory().filter(|&space| self.spaces.has(space));
            state
                .as_mut()
                .zip(space)
                .filter(|_| self.has_edges_left())
                .map(|(state, space)| act(state, space))
        });
    }
}

impl State {
    fn probe_count(&self) -> usize {
        self.files
            .iter()
            .flatten()
            .flat_map(|code| code.sets.iter().flatten())
            .map(|set| set.count)
            .sum()
    }

    /// Takes in the space's program, and those of its libraries that the scope names. Returns
    /// whether any was new.
    fn add_files(&mut self, space: Memory, pid: u32) -> bool {
        let (mut address, mut is_any_new) = (0, false);
        while let Some(area) = Area::after(space, address) {
            address = area.end;
            let Some((inode, path)) = area.inode().zip(area.path()) else { continue };
            let is_named = |_: Masked| self.scope.names(path.entry.text());
            if !area.is_code
                || !(area.is_program_of(space) || is_named(Masked::begin()))
                || self.files.iter().flatten().any(|code| code.inode == inode)
            {
                continue;
            }
            let Some(free) = self.files.iter_mut().find(|code| code.is_none()) else {
                record_turn(TraceTurn::Busy, pid, 0);
                break;
            };
            let Some(sites) = area.open().and_then(|file| agent::parse(Format::Elf, *file)) else {
                record_turn(TraceTurn::NoAgent, pid, 0);
                continue;
            };
            *free = Some(Code { sets: Default::default(), sites, inode, _area: area });
            is_any_new = true;
        }
        is_any_new
    }

    /// Adds and removes probes until each file has those of the granularity. Returns how many
    /// there are then.
    fn set_probes(&mut self, pid: u32) -> u32 {
        let (number, trace) = (self.number, trace(self.number));
        trace.live_sets.fetch_and(sets_up_to(self.granularity), Release);
        let (mut room, mut live_sets) = (MAX_PROBES.saturating_sub(self.probe_count()), 0);
        for step in 0..STEPS {
            for (index, code) in self.files.iter_mut().enumerate() {
                let Some(Code { sets, sites, inode, .. }) = code else { continue };
                let (probes, set) = (&mut sets[step], (step * MAX_FILES + index) as u32);
                if step > self.granularity.into() {
                    *probes = None;
                } else if probes.is_none() {
                    let sites = <[Site]>::ref_from_bytes(sites.as_ref()).unwrap_or_default();
                    let sites =
                        sites.iter().copied().filter(|site| granularity_of(site) as usize == step);
                    let wanted = sites.clone().count();
                    let most = if wanted <= room.min(MAX_PROBES_A_SET) { wanted } else { 0 };
                    *probes = Probes::register(number, set, *inode, sites, most);
                    let count = probes.as_ref().map_or(0, |probes| probes.count);
                    if count == 0 && (wanted != 0 || step == 0) {
                        record_turn(TraceTurn::Unsuitable, pid, 0);
                    }
                    (room, live_sets) = (room.saturating_sub(count), live_sets | 1 << (set % 64));
                }
            }
        }
        trace.live_sets.fetch_or(live_sets, Release);
        trace.may_rise.store(self.granularity < self.scope.finest, Relaxed);
        self.probe_count() as u32
    }

    fn change(&mut self, granularity: u8, cause: TraceTurn) {
        self.granularity = granularity;
        let count = self.set_probes(self.pid);
        // Adding probes takes long, and that time must not count towards the next fall.
        trace(self.number).last_departure.store(Linux::uptime(), Relaxed);
        let granularity = Granularity::from_code(granularity).unwrap_or(Granularity::Branches);
        record(&Body::Granularity { granularity, cause, pid: self.pid, count: count.into() });
    }

    /// Lets the trace fall if that is due, and says why it ends if it does.
    fn check(&mut self) -> Option<TraceTurn> {
        let (trace, now) = (trace(self.number), Linux::uptime());
        let calm = now.saturating_sub(trace.last_departure.load(Relaxed)) / NANOS_PER_SECOND;
        match () {
            () if !trace.has_edges_left() => return Some(TraceTurn::Volume),
            () if now >= self.until => return Some(TraceTurn::Time),
            () if !trace.spaces.release(false) => return Some(TraceTurn::Exit),
            () if self.granularity <= self.scope.first => {}
            () if trace.is_half_spent() => self.change(self.scope.first, TraceTurn::Volume),
            () if calm >= self.scope.calm_seconds.into() => {
                self.change(self.granularity - 1, TraceTurn::Calm)
            }
            () => {}
        }
        None
    }
}

fn granularity_of(site: &Site) -> Granularity {
    match Branch::decode(site.word) {
        Some(Branch::Call { .. } | Branch::IndirectCall { .. } | Branch::Return { .. }) => {
            Granularity::Calls
        }
        Some(Branch::IndirectJump { .. }) => Granularity::Indirect,
        _ => Granularity::Branches,
    }
}

fn record(body: &Body<'_>) {
    if let Some(mut appender) = Appender::open(ATTEST.anonymous()) {
        appender.write(body);
        appender.close();
    }
}

pub fn record_turn(turn: TraceTurn, pid: u32, count: u32) {
    record(&Body::Trace { turn, pid, count: count.into() });
}

fn is_cooling_down(task: Task) -> bool {
    let (started, now) = (task.leader().start_time(), Linux::uptime());
    COOLDOWNS
        .iter()
        .any(|[whose, until]| whose.load(Relaxed) == started && now < until.load(Relaxed))
}

/// The current thread has left the policy. Returns whether that calls for [`on_departure`].
pub fn note_departure() -> bool {
    let Some(trace) = current().next() else { return !is_cooling_down(Task::current()) };
    trace.last_departure.store(Linux::uptime(), Relaxed);
    trace.may_rise.load(Relaxed) && !trace.is_half_spent()
}

/// Starts a trace of the current process, or raises the one that it is in. It sleeps.
pub fn on_departure(terms: &Terms) {
    match current().next() {
        Some(trace) => trace.as_member(|state, _| {
            if state.granularity < state.scope.finest && !trace.is_half_spent() {
                state.change(state.granularity + 1, TraceTurn::Departure);
            }
        }),
        None if is_cooling_down(Task::current()) => {}
        None => start(Task::current(), TraceTurn::ByPolicy, terms),
    }
}

/// Starts a trace of the task's process, and logs that or why it could not. It sleeps.
pub fn start(task: Task, cause: TraceTurn, terms: &Terms) {
    static COUNT: AtomicUsize = AtomicUsize::new(0);
    let (pid, length) = (task.group_id(), u64::from(terms.seconds) * NANOS_PER_SECOND);
    let [whose, until] = &COOLDOWNS[COUNT.fetch_add(1, Relaxed) % COOLDOWNS.len()];
    whose.store(task.leader().start_time(), Relaxed);
    until.store(Linux::uptime() + COOLDOWN_FACTOR * length, Relaxed);
    let Some(space) = sys::get_task_mm(task) else {
        return record_turn(TraceTurn::Unsuitable, pid, 0);
    };
    match (0..MAX_TRACES).find(|&number| !trace(number).is_taken.swap(true, Acquire)) {
        Some(number) => {
            let began = trace(number).with_lock(None, |place| {
                let (scope, files) = (terms.scope, Default::default());
                let state = place.insert(State {
                    number,
                    pid,
                    scope,
                    granularity: scope.first,
                    until: 0,
                    files,
                });
                if begin(state, space, cause, terms.edges) {
                    state.until = Linux::uptime() + length;
                    Job::CheckTrace(number).schedule(0);
                } else {
                    trace(number).end(place);
                }
            });
            if began.is_none() {
                trace(number).is_taken.store(false, Release);
            }
        }
        None => record_turn(TraceTurn::Busy, pid, 0),
    }
    // SAFETY: `get_task_mm` gave a reference.
    unsafe { sys::mmput(space) };
}

/// Returns whether there is anything to trace. If not, the log says why.
fn begin(state: &mut State, space: Memory, cause: TraceTurn, edges: u32) -> bool {
    let (trace, scope) = (trace(state.number), state.scope);
    trace.edges.store(0, Relaxed);
    trace.most_edges.store(edges, Relaxed);
    trace.base_sets.store(sets_up_to(scope.first), Relaxed);
    trace.follows_children.store(scope.children != 0, Relaxed);
    trace.follows_libraries.store(scope.library_count != 0, Relaxed);
    trace.spaces.add(space, None);
    state.add_files(space, state.pid);
    let count = state.set_probes(state.pid);
    if count != 0 {
        record_turn(cause, state.pid, count);
        if scope.first != Granularity::Calls as u8 {
            state.change(scope.first, cause);
        }
    }
    count != 0
}

/// The periodic job that lowers a trace's granularity or ends it, when either is due.
pub fn check(number: u32) {
    let trace = trace(number);
    let goes_on = trace.with_lock(Some(CHECK_MILLIS), |place| {
        let Some(state) = place else { return false };
        let Some(turn) = state.check() else { return true };
        record_turn(turn, state.pid, trace.edges.swap(trace.most_edges.load(Relaxed), AcqRel));
        trace.end(place);
        false
    });
    if goes_on != Some(false) {
        Job::CheckTrace(number).schedule(CHECK_MILLIS);
    }
}

/// Adds a new space to each trace of the current process that follows children. Returns whether
/// any took it.
fn follow_into(space: Option<Memory>, pid: u32) -> bool {
    let mut follows = false;
    for trace in current().filter(|trace| trace.follows_children.load(Relaxed)) {
        match space.is_some_and(|space| trace.spaces.add(space, Task::current().memory())) {
            true => follows = true,
            false => record_turn(TraceTurn::Busy, pid, 0),
        }
    }
    follows
}

/// Takes a new child into its parent's traces. It has inherited the breakpoints already.
pub fn note_fork(child: Task) {
    if child.group_id() == child.id() && follow_into(child.memory(), child.id()) {
        record_turn(TraceTurn::Child, child.id(), 0);
    }
}

/// The new space joins before it maps anything, so the kernel puts the known files' probes in it.
pub fn note_exec(exec: Exec) {
    if follow_into(exec.memory(), Task::current().group_id()) {
        _ = defer(Work::Follow);
    }
}

pub fn note_library() {
    if current().any(|trace| trace.follows_libraries.load(Relaxed)) {
        _ = defer(Work::Follow);
    }
}

/// Puts probes in what the current process has newly mapped. It sleeps.
pub fn follow() {
    let pid = Task::current().group_id();
    for trace in current() {
        trace.as_member(|state, space| {
            if state.add_files(space, pid) {
                record_turn(TraceTurn::Mapped, pid, state.set_probes(pid));
            }
        });
    }
}

/// The kernel asks this before it puts a probe's breakpoint into a process.
pub extern "C" fn is_wanted(probe: &Probe, space: Memory) -> bool {
    trace(probe.trace).has_edges_left() && trace(probe.trace).spaces.has(space)
}

/// Called in the thread that met the probe, which may sleep. Returns 1 to have it taken out of
/// that process.
pub extern "C" fn on_hit(probe: &Probe, registers: Registers) -> i32 {
    let trace = trace(probe.trace);
    let Some(space) = Task::current().memory().filter(|&space| trace.spaces.has(space)) else {
        return 1;
    };
    if trace.live_sets.load(Acquire) >> (probe.set % 64) & 1 == 0 {
        return 0;
    }
    let most = trace.most_edges.load(Relaxed);
    let next = |edges| (edges < most).then(|| edges + 1);
    let Ok(before) = trace.edges.fetch_update(AcqRel, Relaxed, next) else { return 1 };
    edges::record(space, probe.site, registers);
    if before == most / 2 {
        trace.live_sets.fetch_and(trace.base_sets.load(Relaxed), Release);
    }
    if before == most / 2 || before + 1 == most {
        Job::CheckTrace(probe.trace).schedule(0);
    }
    0
}
