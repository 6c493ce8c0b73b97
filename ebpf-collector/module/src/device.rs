//! The ioctls of `/dev/hitchhiker`: the agent's way to the start, and to the daemon's manager.

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use hk_abi::daemon::Context;
use hk_abi::linux::Outcome;
use hk_lane::worker::{self, HEARTBEAT_NANOS};
use hk_record::collector::setup::{Field, Setup, Start};
use hk_record::collector::{
    ANSWER, ATTACH, DIRECT, EXCHANGE, IS_STARTED, NEXT_QUESTION, PREPARE, RUN_MANAGER, Ran, START,
};

use crate::guard::{self, kernel_map, selftest};
use crate::hooks::{hashes, system};
use crate::linux::cell::Late;
use crate::linux::heap::{read_from_user, write_to_user};
use crate::linux::layout::Task;
use crate::linux::{EALREADY, EINTR, EINVAL, ENODEV, ENOTTY, EPERM, Linux, Result, check, sys};
use crate::threads::{self, Queue};
use crate::{agent, attest, link, monitor, users};

static SETUP: Late<Setup> = Late::zeroed();
static IS_PREPARED: AtomicBool = AtomicBool::new(false);
static HAS_STARTED: AtomicBool = AtomicBool::new(false);
/// Whether the consumer has run. It is cleared when the manager begins to run, or the agent to take
/// seals.
static CONSUMER_HAS_RUN: AtomicBool = AtomicBool::new(false);

/// The agent's setup. It does not change once any hook is attached.
#[inline(always)]
pub fn setup() -> &'static Setup {
    SETUP.get()
}

pub fn offset(field: Field) -> u32 {
    setup().offsets[field as usize]
}

#[unsafe(no_mangle)]
extern "C" fn hk_has_started() -> bool {
    HAS_STARTED.load(Acquire)
}

#[unsafe(no_mangle)]
extern "C" fn hk_consumer_has_run() -> bool {
    CONSUMER_HAS_RUN.load(Relaxed)
}

pub fn note_consumer_has_run() {
    CONSUMER_HAS_RUN.store(true, Relaxed);
    threads::wake(Queue::Consumer);
}

#[unsafe(no_mangle)]
extern "C" fn hk_control(command: u32, argument: u64) -> i64 {
    let done = |result: Result<()>| result.map(|()| 0);
    let result = match command {
        PREPARE => done(exclusively(|| prepare(argument))),
        START => exclusively(|| start(argument)),
        RUN_MANAGER => done(run_manager(argument)),
        IS_STARTED => Ok(hk_has_started().into()),
        ATTACH => done(exclusively(|| link::attach(argument))),
        DIRECT | NEXT_QUESTION | ANSWER | EXCHANGE if !agent::is_agent(Task::current()) => {
            Err(EPERM)
        }
        // The daemon has checked the administrator's signature, and only the agent brings its
        // directives.
        DIRECT if hk_has_started() => done(exclusively(|| attest::direct(argument))),
        NEXT_QUESTION => done(agent::next_question(argument)),
        ANSWER => done(agent::answer(argument)),
        EXCHANGE => {
            CONSUMER_HAS_RUN.store(false, Relaxed);
            selftest::test_this_call();
            done(link::exchange(argument))
        }
        _ => Err(ENOTTY),
    };
    result.map_or_else(|error| (-error).into(), i64::from)
}

fn exclusively<R>(act: impl FnOnce() -> R) -> R {
    sys::hk_lock_control();
    let result = act();
    // SAFETY: it was locked above.
    unsafe { sys::hk_unlock_control() };
    result
}

fn prepare(from: u64) -> Result<()> {
    if hk_has_started() {
        return Err(EALREADY);
    }
    if monitor::awaits_link() {
        sys::log(c"this host has no monitor and is not enrolled, so nothing is recorded");
        return Err(ENODEV);
    }
    // The hooks on system calls stay even if the start fails, so their tables must stay too.
    if !IS_PREPARED.load(Relaxed) {
        // SAFETY: no hook is attached yet, and any bytes are a valid setup.
        check(unsafe { sys::hk_copy_from_user(SETUP.as_ptr().cast(), from, size_of::<Setup>()) })?;
        check(sys::hk_attach_calls())?;
        IS_PREPARED.store(true, Relaxed);
    }
    agent::appoint_current();
    selftest::prepare();
    Ok(())
}

/// Starts recording. Returns a bit for each kind of hook that does not fire, and then nothing has
/// started.
fn start(from: u64) -> Result<u32> {
    if hk_has_started() {
        return Err(EALREADY);
    }
    let request: Start = read_from_user(from)?;
    let links = request.links.get(..request.link_count as usize).ok_or(EINVAL)?;
    if !agent::is_agent(Task::current()) {
        return Err(EPERM);
    }
    check(sys::hk_pin_ftrace())?;
    if let silent @ 1.. = selftest::run() {
        return Ok(silent);
    }
    guard::hold_links(links)?;
    sys::hk_pin_module();
    let is_unwatched = !monitor::is_absent() && kernel_map::hand_over(links).is_none();

    HAS_STARTED.store(true, Release);
    users::note_touched();
    users::refresh();
    hashes::start();
    system::start();
    guard::record_switches(request.found);
    if is_unwatched {
        guard::record_finding(b"kernel_unwatched");
    }
    sys::hk_start_watchdog(HEARTBEAT_NANOS);
    selftest::schedule();
    Ok(0)
}

fn run_manager(to: u64) -> Result<()> {
    if monitor::is_absent() {
        return Err(ENODEV);
    }
    selftest::test_this_call();
    CONSUMER_HAS_RUN.store(false, Relaxed);
    while sys::hk_yield() {
        let (outcome, nanos) = monitor::run_daemon(Context::Manager, 0);
        if outcome != Outcome::Interrupted {
            worker::wake::<Linux>(true);
            return write_to_user(to, &Ran { outcome: outcome as u64, nanos });
        }
    }
    Err(EINTR)
}
