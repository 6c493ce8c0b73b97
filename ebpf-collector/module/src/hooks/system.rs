//! The machine's own events: the start, clock steps, shutdown and panic.

use core::sync::atomic::Ordering::Release;

use hk_abi::seal::Kind;
use hk_lane::seal::{prepare_for_panic, seal_everything};
use hk_lane::{Request, clock, gaps};
use hk_record::{Body, SystemEvent};

use super::logs;
use crate::linux::layout::Task;
use crate::linux::{Linux, RECORDING, is_recording, sys, tasks};
use crate::{Appender, guard, monitor};

const MAX_TEXT_BYTES: usize = 1024;
const SYSTEM: Request = Request::new(Kind::System).counted();

/// Whose doing an event is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum By {
    CurrentThread,
    Nobody,
}

#[inline(never)]
pub fn record(event: SystemEvent, value: i64, text: &[u8], by: By) {
    let mut request = if by == By::Nobody { SYSTEM.anonymous() } else { SYSTEM.unfiltered() };
    if matches!(event, SystemEvent::CollectorStarted | SystemEvent::Shutdown | SystemEvent::Panic) {
        request = request.vital();
    }
    let Some(mut appender) = Appender::open(request) else { return };
    // Without this, the reader would blame the thread that recorded last on this CPU.
    if by == By::Nobody {
        appender.disown();
    }
    appender.write(&Body::System { event, value, text });
    appender.close();
}

/// Follows the wall clock, and records a step.
#[inline(never)]
pub fn check_clock(by_current: bool) {
    if let Some(step) = clock::follow::<Linux>() {
        record(
            SystemEvent::ClockStep,
            step,
            b"",
            if by_current { By::CurrentThread } else { By::Nobody },
        );
    }
}

/// Begins recording.
pub fn start() {
    clock::start::<Linux>();
    logs::start();
    sys::hk_attach_notifiers();
    RECORDING.store(true, Release);
    // SAFETY: it is the kernel's own string.
    let release = unsafe { sys::string(sys::hk_kernel_release(), MAX_TEXT_BYTES) };
    record(SystemEvent::CollectorStarted, 0, release, By::Nobody);
    tasks::processes(1).for_each(|task| sys::hk_with_task_locked(*task, record_found));
}

/// Records a process that was there before the collector. With its lock held and an address space,
/// a task keeps all that its description reads.
extern "C" fn record_found(task: Task) {
    if let Some(mut appender) = task.memory().and_then(|_| Appender::open_for(task, SYSTEM)) {
        appender.write(&Body::System { event: SystemEvent::ProcessFound, value: 0, text: b"" });
        appender.close();
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hk_on_shutdown(how: *const u8) {
    if is_recording() {
        logs::stop();
        guard::count_skipped_probes();
        gaps::record::<Linux>();
        // SAFETY: it is a constant.
        record(
            SystemEvent::Shutdown,
            0,
            unsafe { sys::string(how, MAX_TEXT_BYTES) },
            By::CurrentThread,
        );
        seal_everything::<Linux>();
        // The monitor sees no halt or kexec, nor a power-off or reset that goes through a PMIC.
        monitor::drain();
        crate::link::finish();
    }
}

/// Records a panic, and drains. The other CPUs have stopped wherever they were, so the monitor
/// takes their lanes itself.
#[unsafe(no_mangle)]
unsafe extern "C" fn hk_on_panic(message: *const u8) {
    if is_recording() && prepare_for_panic::<Linux>() {
        logs::record_kernel_log(false);
        gaps::record::<Linux>();
        // SAFETY: it is the panic's message.
        record(SystemEvent::Panic, 0, unsafe { sys::string(message, MAX_TEXT_BYTES) }, By::Nobody);
    }
    hk_drain();
}

#[unsafe(no_mangle)]
extern "C" fn hk_drain() {
    if is_recording() {
        monitor::drain();
    }
}
