//! Proves that each kind of hook fires, at the start and at intervals. A probe can be attached and
//! still never run, as when the BPF LSM is off.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU32};

use hk_record::{Hook, SystemEvent};

use crate::defer::{Work, defer};
use crate::hooks::calls::Stage;
use crate::hooks::system::{self, By};
use crate::linux::layout::Task;
use crate::linux::{is_recording, sys};
use crate::threads::Job;

const PERIOD_MILLIS: u32 = 10_000;

/// Each kind of probe, and something harmless that has such a hook. That returns false if it could
/// not be done.
const PROBES: [(Hook, extern "C" fn() -> bool); 4] = [
    (Hook::RawTracepoint, sys::hk_provoke_tracepoint),
    (Hook::Fentry, sys::hk_provoke_fentry),
    (Hook::Fexit, sys::hk_provoke_fexit),
    (Hook::Lsm, sys::hk_provoke_lsm),
];

static HAS_FIRED: [AtomicBool; Hook::ALL.len()] = [const { AtomicBool::new(false) }; _];
/// A bit for each kind of hook that failed its last test.
static SILENT: AtomicU32 = AtomicU32::new(0);
static CALLS_ARE_DUE: AtomicBool = AtomicBool::new(false);

/// Notes that a kind of hook has fired. It reads first, so that CPUs can share the cache line.
pub fn note_fired(hook: Hook) {
    if !HAS_FIRED[hook as usize].load(Relaxed) {
        HAS_FIRED[hook as usize].store(true, Relaxed);
    }
}

fn bit(hook: Hook) -> u32 {
    1 << hook as u8
}

fn judge(hook: Hook, fires: bool) {
    if fires {
        SILENT.fetch_and(!bit(hook), Relaxed);
    } else if SILENT.fetch_or(bit(hook), Relaxed) & bit(hook) == 0 {
        system::record(SystemEvent::Tamper, hook as i64 + 1, b"hook_silent", By::Nobody);
    }
}

fn test_probes() {
    for (hook, provoke) in PROBES {
        let has_fired = &HAS_FIRED[hook as usize];
        if has_fired.load(Relaxed) || provoke() {
            judge(hook, has_fired.swap(false, Relaxed));
        }
    }
}

fn test_entry() {
    judge(Hook::SysEnter, Task::current().registers().is_at(Stage::InCall));
}

pub fn test_exit() {
    let task = Task::current();
    let fires = !task.registers().is_at(Stage::InCall);
    // A thread that is traced or dying may run this before its call has ended.
    if fires || !(task.ptrace() != 0 || task.is_ending()) {
        judge(Hook::SysExit, fires);
    }
}

/// Tests the hooks on a system call that is under way, since the kernel cannot make one itself.
pub fn test_this_call() {
    if CALLS_ARE_DUE.load(Relaxed) && CALLS_ARE_DUE.swap(false, Relaxed) {
        test_entry();
        _ = defer(Work::TestExit);
    }
}

/// Called in one of the agent's calls before the one that starts the recording.
pub fn prepare() {
    SILENT.fetch_or(bit(Hook::SysExit), Relaxed);
    _ = defer(Work::TestExit);
}

/// Runs the test, and returns a bit for each kind of hook that is not proved to fire.
pub fn run() -> u32 {
    for (hook, _) in PROBES {
        HAS_FIRED[hook as usize].store(false, Relaxed);
        SILENT.fetch_or(bit(hook), Relaxed);
    }
    test_entry();
    test_probes();
    SILENT.load(Relaxed)
}

pub fn schedule() {
    Job::Selftest.schedule(PERIOD_MILLIS);
}

pub fn repeat() {
    if is_recording() {
        test_probes();
        CALLS_ARE_DUE.store(true, Relaxed);
    }
    schedule();
}
