//! Keeps root from stopping the recording by ordinary means, and records each attempt.
//!
//! A function that returns an errno refuses with it.

pub mod kernel_map;
pub mod selftest;

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU64};

use hk_lane::{Kernel, gaps};
use hk_record::collector::setup::{MAX_PROBES, Special, found_flags};
use hk_record::{GapCause, Hook, SystemEvent};

use crate::agent::{self, is_agent};
use crate::hooks::system::{self, By};
use crate::hooks::{calls, record_target};
use crate::linux::files::{Descriptor, OwnedFile};
use crate::linux::layout::{File, Program, Task, constant};
use crate::linux::{EBADF, ENOENT, EPERM, Linux, Result, is_recording, sys};
use crate::{Masked, monitor};

/// The probes' programs, up to the first zero. The module holds their links for good.
static PROBES: [AtomicU64; MAX_PROBES] = [const { AtomicU64::new(0) }; _];
/// Whether PID 1 has signalled the agent, as it does at shutdown.
static AGENT_MAY_END: AtomicBool = AtomicBool::new(false);

/// Takes a reference to each of the probes' links, which keeps them attached.
pub fn hold_links(descriptors: &[i32]) -> Result<()> {
    let mut links = [const { None }; MAX_PROBES];
    for (link, &descriptor) in links.iter_mut().zip(descriptors) {
        let file = OwnedFile::of_descriptor(descriptor as u32).ok_or(EBADF)?;
        *link = Some((sys::hk_link_program(*file).ok_or(EBADF)?, file));
    }
    for (probe, (program, file)) in PROBES.iter().zip(links.iter_mut().map_while(Option::take)) {
        probe.store(program.address(), Release);
        file.leak();
    }
    Ok(())
}

fn probes() -> impl Iterator<Item = Program> {
    // SAFETY: a link keeps its program.
    PROBES.iter().map_while(|probe| unsafe { Program::at(probe.load(Acquire)) })
}

pub fn record_tamper(action: &[u8]) {
    system::record(SystemEvent::Tamper, 0, action, By::CurrentThread);
}

/// Records tampering that is known by its effect, so that no thread is blamed for it.
pub fn record_finding(action: &[u8]) {
    system::record(SystemEvent::Tamper, 0, action, By::Nobody);
}

fn refuse(action: &[u8]) -> Option<i32> {
    record_tamper(action);
    Some(EPERM)
}

/// Records what was switched off before recording began.
pub fn record_switches(found: u32) {
    if found & found_flags::FTRACE_OFF != 0 {
        record_finding(b"ftrace_was_off");
    }
    if found & found_flags::AUDIT_OFF != 0 {
        record_finding(b"audit_off");
    }
    // With `highres=off` the seal timer fires only at a tick, which is later than the deadline.
    if sys::hrtimer_resolution.load(Relaxed) > monitor::locked().deadline_nanos {
        Linux::globals().do_without_timer();
        record_finding(b"coarse_timers");
    }
}

/// Records the agent's end. It is called as each thread exits, since the OOM killer, `cgroup.kill`,
/// sysrq and BPF pass no security hook.
pub fn check_agent_killed() {
    let task = Task::current();
    let is_killed = task.exit_code() & 0x7f != 0;
    if is_killed && is_agent(task) && task.leader() == task && !AGENT_MAY_END.load(Relaxed) {
        record_finding(b"agent_killed");
    }
}

pub fn check_agent_frozen() {
    static WAS_FROZEN: AtomicBool = AtomicBool::new(false);
    let is_frozen = agent::state() == agent::State::Frozen;
    if !WAS_FROZEN.swap(is_frozen, Relaxed) && is_frozen {
        record_finding(b"agent_frozen");
    }
}

/// Records a gap for probes that BPF skipped because they would nest within themselves.
pub fn count_skipped_probes() {
    static COUNTED: AtomicU64 = AtomicU64::new(0);
    let skipped =
        probes().fold(0, |sum: u64, probe| sum.wrapping_add(sys::hk_program_misses(probe)));
    gaps::count::<Linux>(
        GapCause::ProbeSkipped,
        skipped.saturating_sub(COUNTED.fetch_max(skipped, Relaxed)),
    );
}

fn is_attack_on_agent(target: Task) -> bool {
    is_agent(target) && !is_agent(Task::current())
}

/// Checks a signal, and returns whether to refuse it.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn hk_on_signal(target: Task, signal: i32) -> bool {
    selftest::note_fired(Hook::Lsm);
    if !is_recording() {
        return false;
    }
    record_target(target);
    let is_worker = sys::hk_is_worker(target);
    if signal == 0 || !(is_worker || is_attack_on_agent(target)) {
        return false;
    }
    // PID 1 must be able to end all processes at shutdown. The worker ignores every signal.
    if Task::current().is_init() {
        AGENT_MAY_END.fetch_or(!is_worker, Relaxed);
        return false;
    }
    record_tamper(if is_worker { b"signal_worker" } else { b"signal_agent" });
    true
}

/// Refuses to trace the agent. Its calls are not recorded, so nobody may make it run their code.
pub fn on_trace(target: Task, attaches: bool) -> Option<i32> {
    if calls::current().is_some_and(|call| call.recipe.is(Special::Trace)) {
        record_target(target);
    }
    if attaches && is_attack_on_agent(target) { refuse(b"trace_agent") } else { None }
}

pub fn on_unlink(descriptor: u32) -> Option<i32> {
    // One link can be behind many files, so it is known by its program.
    let program = sys::hk_link_program(*Descriptor::get(descriptor)?)?;
    if probes().any(|probe| probe == program) { refuse(b"detach_probe") } else { None }
}

pub fn on_open_program(program: Program) -> Option<i32> {
    // With a probe's descriptor, root could replace its code or run it with any arguments. Tools
    // that list programs ask for each one, and pass over this error quietly.
    if probes().any(|probe| probe == program) {
        return Some(ENOENT);
    }
    // By returning a positive number, such a program would skip these guards yet allow the call.
    const GUARDED: &[u8] = b"security_bpf";
    let overrides = program.program_type() == constant!(BPF_PROG_TYPE_TRACING)
        && program.attach_type() == constant!(BPF_MODIFY_RETURN)
        // SAFETY: such a program keeps the name of its target.
        && unsafe { sys::string(program.extra().target_name(), GUARDED.len()) } == GUARDED;
    if overrides { refuse(b"override_guard") } else { None }
}

/// Refuses `bpf_probe_write_user`, with which a program could make the unrecorded agent run its
/// code.
pub fn on_lockdown(reason: u32) -> Option<i32> {
    if reason == constant!(LOCKDOWN_BPF_WRITE_USER) { refuse(b"write_user_memory") } else { None }
}

pub fn on_reschedule(target: Task) -> Option<i32> {
    if sys::hk_is_worker(target) { refuse(b"reschedule_worker") } else { None }
}

/// The kernel refuses this itself, before any security hook.
pub fn on_confine(tid: i32) {
    if sys::hk_names_worker(tid) {
        record_tamper(b"confine_worker");
    }
}

/// The kernel keeps the function tracer on, because the module is a permanent user of it.
pub fn on_switch_refused(file: File) {
    let masked = Masked::begin();
    let is_ftrace = file.entry().text() == b"ftrace_enabled";
    drop(masked);
    if is_ftrace {
        record_tamper(b"disable_ftrace");
    }
}
