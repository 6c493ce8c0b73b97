//! Traces one process's control flow, by a uprobe on each call and return in its program. The
//! agent finds those instructions.

use core::ffi::c_void;
use core::ptr::null_mut;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64, AtomicUsize};

use hk_abi::seal::Kind;
use hk_lane::{Kernel, Request};
use hk_module::directive::Directive;
use hk_module::parsing::{Format, Jump, MAX_SITES, Site};
use hk_record::{Body, Edge, Place, TraceTurn};
use zerocopy::FromBytes;

use crate::defer::wait_for_room;
use crate::linux::files::{self, OwnedFile};
use crate::linux::layout::{Inode, Registers, Task};
use crate::linux::{Linux, sys};
use crate::threads::Job;
use crate::{Pen, agent};

pub const MAX_TRACES: u32 = 4;
const ATTEST: Request = Request::new(Kind::Attest).counted();
const NANOS_PER_MILLI: u64 = 1_000_000;

/// A trace ends at whichever comes first.
#[derive(Clone, Copy)]
pub struct Limits {
    seconds: u32,
    edges: u32,
}

impl Limits {
    pub fn of(directive: &Directive) -> Self {
        Self { seconds: directive.seconds, edges: directive.edges }
    }
}

struct Trace {
    is_taken: AtomicBool,
    /// It is null until every probe is in, since a call could be recorded without its return.
    probes: AtomicPtr<c_void>,
    pid: AtomicU32,
    edges: AtomicU32,
    most_edges: AtomicU32,
    /// The uptime at which it ends.
    until: AtomicU64,
}

static TRACES: [Trace; MAX_TRACES as usize] = [const {
    Trace {
        is_taken: AtomicBool::new(false),
        probes: AtomicPtr::new(null_mut()),
        pid: AtomicU32::new(0),
        edges: AtomicU32::new(0),
        most_edges: AtomicU32::new(0),
        until: AtomicU64::new(0),
    }
}; _];

/// The start times of the processes traced lately. One trace each bounds what a policy can cost.
static TRACED: [AtomicU64; 64] = [const { AtomicU64::new(0) }; _];

fn trace(number: u32) -> &'static Trace {
    &TRACES[(number % MAX_TRACES) as usize]
}

pub fn was_traced(task: Task) -> bool {
    TRACED.iter().any(|started| started.load(Relaxed) == task.leader().start_time())
}

pub fn record_turn(turn: TraceTurn, pid: u32, count: u32) {
    if let Some(mut pen) = Pen::open(ATTEST.anonymous()) {
        pen.write(&Body::Trace { turn, pid, count: count.into() });
        pen.close();
    }
}

pub fn start_by_policy(limits: Limits) {
    if !was_traced(Task::current()) {
        start(Task::current(), TraceTurn::ByPolicy, limits);
    }
}

/// It sleeps, and says in the log what came of it.
pub fn start(task: Task, cause: TraceTurn, limits: Limits) {
    static COUNT: AtomicUsize = AtomicUsize::new(0);
    TRACED[COUNT.fetch_add(1, Relaxed) % TRACED.len()].store(task.leader().start_time(), Relaxed);
    let pid = task.group_id();
    let Some(number) = (0..MAX_TRACES).find(|&number| !trace(number).is_taken.swap(true, Acquire))
    else {
        return record_turn(TraceTurn::Busy, pid, 0);
    };
    let trace = trace(number);
    trace.pid.store(pid, Relaxed);
    trace.edges.store(0, Relaxed);
    trace.most_edges.store(limits.edges, Relaxed);
    let (probes, count) = match set_probes(number, task) {
        Ok(set) => set,
        Err(turn) => {
            trace.is_taken.store(false, Release);
            return record_turn(turn, pid, 0);
        }
    };
    record_turn(cause, pid, count);
    trace
        .until
        .store(Linux::uptime() + u64::from(limits.seconds) * 1000 * NANOS_PER_MILLI, Relaxed);
    trace.probes.store(probes, Release);
    // The job finds out for itself when it is due.
    Job::EndTrace(number).schedule(0);
}

/// Returns the probes, and how many the kernel took.
fn set_probes(number: u32, task: Task) -> Result<(*mut c_void, u32), TraceTurn> {
    let program = task.open_program().ok_or(TraceTurn::Unsuitable)?;
    let answer = agent::parse(Format::Elf, *program).ok_or(TraceTurn::NoAgent)?;
    let sites = <[Site]>::ref_from_bytes(answer.as_ref()).unwrap_or_default();
    let mut count = if sites.len() <= MAX_SITES { sites.len() as u32 } else { 0 };
    // SAFETY: there are at least so many sites.
    let probes = unsafe { sys::hk_set_probes(number, task, *program, sites.as_ptr(), &mut count) };
    if probes.is_null() { Err(TraceTurn::Unsuitable) } else { Ok((probes, count)) }
}

/// The job that ends a trace, once it is due.
pub fn end(number: u32) {
    let trace = trace(number);
    let (probes, most) = (trace.probes.load(Acquire), trace.most_edges.load(Relaxed));
    if probes.is_null() {
        return;
    }
    let left = trace.until.load(Relaxed).saturating_sub(Linux::uptime()).div_ceil(NANOS_PER_MILLI);
    if left != 0 {
        Job::EndTrace(number).schedule(left as u32);
        // This comes second, or the line above could put off what the last edge has asked for.
        if hk_trace_has_room(number) {
            return;
        }
    }
    let edges = trace.edges.swap(most, AcqRel);
    let turn = if edges == most { TraceTurn::Volume } else { TraceTurn::Time };
    record_turn(turn, trace.pid.load(Relaxed), edges);
    // SAFETY: they came from `hk_set_probes`, and this job never runs beside itself.
    unsafe { sys::hk_remove_probes(probes) };
    trace.probes.store(null_mut(), Relaxed);
    trace.is_taken.store(false, Release);
}

#[unsafe(no_mangle)]
extern "C" fn hk_trace_has_room(number: u32) -> bool {
    trace(number).edges.load(Acquire) < trace(number).most_edges.load(Relaxed)
}

/// Called in the traced process, which may sleep. Returns whether the probe is to stay.
#[unsafe(no_mangle)]
extern "C" fn hk_on_site(number: u32, site: &Site, program: Inode, registers: Registers) -> bool {
    let trace = trace(number);
    if trace.probes.load(Acquire).is_null() {
        return true;
    }
    let most = trace.most_edges.load(Relaxed);
    let Ok(before) =
        trace.edges.fetch_update(AcqRel, Relaxed, |edges| (edges < most).then(|| edges + 1))
    else {
        return false;
    };
    let target = match Jump::from_code(site.jump) {
        Some(Jump::DirectCall) => registers.pc().wrapping_add_signed(site.operand.into()),
        _ => registers.general(site.operand as usize),
    };
    record_edge(site, program, target);
    if before + 1 == most {
        Job::EndTrace(number).schedule(0);
    }
    true
}

fn record_edge(site: &Site, program: Inode, mut to: u64) {
    let mut file = None;
    let has_offset = sys::hk_locate(&mut to, &mut file);
    // SAFETY: the function gives a reference.
    let file = unsafe { OwnedFile::adopt(file) };
    let (place, library) = match file.as_deref() {
        _ if !has_offset => (Place::Anonymous, None),
        Some(file) if file.inode() == program => (Place::Program, None),
        library => (Place::Library, library),
    };
    wait_for_room();
    if let Some(mut pen) = Pen::open(ATTEST.unfiltered()) {
        let file = library.and_then(|&library| files::slot_of(&mut pen, library));
        let is_return = site.jump == Jump::Return as u32;
        pen.write(&Body::Edge(Edge { is_return, place, file, from: site.offset.into(), to }));
        pen.close();
    }
}
