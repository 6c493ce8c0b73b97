//! The module's own thread, timers and jobs, and the ways to wait.

use core::ffi::c_void;

use hk_abi::daemon::Context;
use hk_abi::linux::Outcome;
use hk_lane::worker::{Watchdog, Worker};
use hk_lane::{Kernel, seal};

use crate::attest::trace;
use crate::guard::{self, selftest};
use crate::hooks::{logs, system};
use crate::linux::cell::Shared;
use crate::linux::layout::constant;
use crate::linux::{Linux, sys};
use crate::{device, monitor, users};

/// What a thread can wait for. `HK_QUEUES` in `hitchhiker.h` is their number.
#[derive(Clone, Copy)]
pub enum Queue {
    /// The device's pollers wait here, for a run of the consumer.
    Consumer = 0,
    Room,
    Questions,
    Acknowledged,
}

#[derive(Clone, Copy)]
pub enum Sleep {
    Killable,
    Interruptible,
}

/// Sleeps until the condition holds, a signal comes or the time is up. Returns whether it holds.
pub fn wait<F: FnMut() -> bool>(
    queue: Queue,
    sleep: Sleep,
    millis: Option<u32>,
    mut is_over: F,
) -> bool {
    unsafe extern "C" fn call<F: FnMut() -> bool>(condition: *mut c_void) -> bool {
        // SAFETY: this is the closure below, which outlives the wait.
        unsafe { (*condition.cast::<F>())() }
    }
    let state = constant!(TASK_FREEZABLE)
        | match sleep {
            Sleep::Killable => constant!(TASK_KILLABLE),
            Sleep::Interruptible => constant!(TASK_INTERRUPTIBLE),
        };
    // SAFETY: the queue exists, and the function takes this argument.
    unsafe {
        sys::hk_wait(queue as u32, state, millis.unwrap_or(0), call::<F>, (&raw mut is_over).cast())
    }
}

pub fn wake(queue: Queue) {
    // SAFETY: the queue exists.
    unsafe { sys::hk_wake(queue as u32) };
}

/// Work for one of the kernel's own threads, which have the host's root and nobody's confinement.
#[derive(Clone, Copy)]
pub enum Job {
    ReloadUsers,
    Selftest,
    KernelLog,
    /// Runs one of the daemon's compressors.
    Compress(u32),
    CheckTrace(u32),
}

const RELOAD_USERS: u32 = 0;
const SELFTEST: u32 = RELOAD_USERS + 1;
const KERNEL_LOG: u32 = SELFTEST + 1;
const FIRST_COMPRESS: u32 = KERNEL_LOG + 1;
const FIRST_CHECK_TRACE: u32 = FIRST_COMPRESS + Context::COMPRESSORS.len() as u32;

/// How many jobs there are. The module does not load unless the C half has room for them.
#[unsafe(no_mangle)]
extern "C" fn hk_job_count() -> u32 {
    FIRST_CHECK_TRACE + trace::MAX_TRACES
}

impl Job {
    /// Its index among the C half's work items.
    fn number(self) -> u32 {
        match self {
            Self::ReloadUsers => RELOAD_USERS,
            Self::Selftest => SELFTEST,
            Self::KernelLog => KERNEL_LOG,
            Self::Compress(index) => FIRST_COMPRESS + index % Context::COMPRESSORS.len() as u32,
            Self::CheckTrace(trace) => FIRST_CHECK_TRACE + trace % trace::MAX_TRACES,
        }
    }

    /// Runs it after so long, in place of any time that was set before.
    pub fn schedule(self, millis: u32) {
        // SAFETY: the job exists.
        unsafe { sys::hk_schedule_job(self.number(), millis) };
    }

    /// Waits until it has run, if it is scheduled.
    pub fn finish(self) {
        // SAFETY: the job exists.
        unsafe { sys::hk_finish_job(self.number()) };
    }
}

#[unsafe(no_mangle)]
extern "C" fn hk_run_job(job: u32) {
    match job {
        RELOAD_USERS => users::reload(),
        SELFTEST => selftest::repeat(),
        KERNEL_LOG => logs::record_kernel_log(true),
        FIRST_COMPRESS..FIRST_CHECK_TRACE => {
            compress(Context::COMPRESSORS[(job - FIRST_COMPRESS) as usize]);
        }
        _ => trace::check(job - FIRST_CHECK_TRACE),
    }
}

fn compress(context: Context) {
    while let (Outcome::More | Outcome::Interrupted, _) = monitor::run_daemon(context, 0) {
        sys::hk_yield();
    }
}

/// The worker, which never ends.
#[unsafe(no_mangle)]
extern "C" fn hk_work() -> ! {
    let mut worker = Worker::default();
    loop {
        let outcome = worker.step::<Linux>(|| {
            system::check_clock(false);
            guard::count_skipped_probes();
            guard::check_agent_frozen();
            Job::ReloadUsers.schedule(0);
        });
        // The consumer is between two segments, and has offered those that follow.
        if outcome == Some(Outcome::More) {
            let compressors = Context::compressors(Linux::globals().cpus());
            compressors.zip(0..).for_each(|(_, index)| Job::Compress(index).schedule(0));
        }
        if outcome.is_some_and(|outcome| outcome != Outcome::Interrupted) {
            device::note_consumer_has_run();
        }
        sys::hk_yield();
    }
}

/// The watchdog's timer. Returns the nanoseconds after which to call it again.
#[unsafe(no_mangle)]
extern "C" fn hk_on_watchdog() -> u64 {
    static WATCHDOG: Shared<Watchdog> = Shared::new(Watchdog::new());
    WATCHDOG.with(|watchdog| watchdog.tick::<Linux>(|| guard::record_finding(b"worker_starved")))
}

/// A lane's timer. Returns the nanoseconds after which to call it again, or zero.
#[unsafe(no_mangle)]
extern "C" fn hk_on_deadline(cpu: u32) -> u64 {
    seal::on_deadline::<Linux>(cpu as usize).unwrap_or(0)
}

#[unsafe(no_mangle)]
extern "C" fn hk_seal_own_lane(_: *mut c_void) {
    if let Some(lane) = Linux::globals().lane(Linux::cpu()) {
        // A CPU can always flip its own lane.
        _ = seal::seal_lane::<Linux>(lane);
    }
}
