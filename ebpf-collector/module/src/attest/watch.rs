//! Holds the watched programs to the administrator's policy. The verdict is `hkctl`'s, from the
//! log. All that is decided here is when to start a trace, which must be before the process goes on.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use hk_abi::directive::{self, Calls, Directive, MAX_PROGRAMS, Program};
use hk_record::{Call, SystemEvent};

use super::trace::{self, Terms};
use crate::Masked;
use crate::defer::{Work, defer};
use crate::hooks::hashes::{self, Hash};
use crate::hooks::system::{self, By};
use crate::linux::files::pair;
use crate::linux::heap::{Bytes, Published};
use crate::linux::layout::{File, Inode, Memory, Task};
use crate::linux::tasks;

pub static IS_WATCHING: AtomicBool = AtomicBool::new(false);
static POLICY: Published = Published::new();
/// Each program's inode. It is only compared, so a stale one starts a needless trace at worst.
static INODES: [AtomicU64; MAX_PROGRAMS] = [const { AtomicU64::new(0) }; _];
/// A thread, and its last ordered call. Where two threads share a slot, a pair goes unchecked
/// until the verdict.
static LAST_CALLS: [(AtomicU64, AtomicU32); 1024] =
    [const { (AtomicU64::new(0), AtomicU32::new(0)) }; _];

fn policy(_: &Masked) -> Option<(&Directive, &[Program])> {
    // SAFETY: the result lives no longer than the mask.
    directive::rules(unsafe { POLICY.get() })
}

/// Called with each program that is about to run.
pub fn note_program(file: File, hash: &Hash) {
    let (masked, inode) = (Masked::begin(), file.inode().address());
    let Some((_, programs)) = policy(&masked) else { return };
    for (program, watched) in programs.iter().zip(&INODES) {
        if hash.digest == Some(program.sha256) {
            watched.store(inode, Relaxed);
        } else if watched.load(Relaxed) == inode {
            watched.store(0, Relaxed);
        }
    }
}

fn is_allowed(directive: &Directive, program: &Program, number: u32) -> bool {
    let has = |calls: &Calls| {
        calls.get(number as usize / 64).is_some_and(|word| word >> (number % 64) & 1 != 0)
    };
    if !has(&program.calls) || !has(&directive.ordered) {
        return has(&program.calls);
    }
    let task = Task::current();
    let (owner, last) = &LAST_CALLS[task.id() as usize % LAST_CALLS.len()];
    // A new thread and a new program both start with no call before.
    let thread = pair(task.id(), task.start_time().wrapping_add(task.exec_count()) as u32);
    let (follows, step) = (owner.load(Relaxed) == thread, last.load(Relaxed) << 16 | number);
    owner.store(thread, Relaxed);
    last.store(number, Relaxed);
    let steps = program.steps.get(..program.step_count as usize).unwrap_or_default();
    !follows || steps.binary_search(&step).is_ok()
}

/// Whether this call of the current thread leaves the policy, if that watches its program.
fn departs(call: Call) -> Option<bool> {
    let (masked, task) = (Masked::begin(), Task::current());
    let (directive, programs) = policy(&masked)?;
    let inode =
        task.memory().and_then(Memory::program).and_then(File::inode_if_any).map(Inode::address)?;
    let (program, _) =
        programs.iter().zip(&INODES).find(|(_, watched)| watched.load(Relaxed) == inode)?;
    Some(!call.arm32 && !is_allowed(directive, program, call.number))
}

/// Called at each system call while a policy is installed.
pub fn check_call(call: Call) {
    if departs(call) == Some(true) && trace::note_departure() {
        _ = defer(Work::Departure);
    }
}

/// Starts or raises a trace of the current process, on the policy's terms. It sleeps.
pub fn on_departure() {
    let masked = Masked::begin();
    // SAFETY: the terms are copied under the mask.
    let terms = directive::terms(unsafe { POLICY.get() })
        .map(|(directive, scope)| Terms::of(&directive, scope));
    drop(masked);
    terms.iter().for_each(trace::on_departure);
}

/// Replaces the policy, and finds the watched programs that are running already. `whole` is the
/// directive with its programs. It sleeps.
pub fn install(directive: &Directive, whole: Bytes) {
    POLICY.replace(None);
    INODES.iter().for_each(|inode| inode.store(0, Relaxed));
    POLICY.replace(Some(whole));
    if directive.program_count != 0 {
        for program in tasks::processes(1).filter_map(|task| task.open_program()) {
            note_program(*program, &hashes::of_file_unrecorded(*program));
        }
    }
    IS_WATCHING.store(directive.program_count != 0, Relaxed);
    let digit = |nibble: u8| b"0123456789abcdef"[usize::from(nibble % 16)];
    let digest = directive.policy_sha256.map(|byte| [digit(byte >> 4), digit(byte)]);
    system::record(
        SystemEvent::PolicyInstalled,
        directive.program_count.into(),
        digest.as_flattened(),
        By::Nobody,
    );
}
