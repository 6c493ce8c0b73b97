//! Work that waits until the current thread leaves the kernel, where it holds no lock and may sleep.

use core::cell::UnsafeCell;
use core::mem::MaybeUninit;
use core::ops::Range;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use hk_lane::pressure::{self, Hold};

use crate::attest::{trace, watch};
use crate::guard::selftest;
use crate::hooks::code;
use crate::hooks::messages::LateMessage;
use crate::linux::files::OwnedFile;
use crate::linux::layout::Task;
use crate::linux::{Linux, sys};

pub enum Work {
    Hold(Hold),
    /// A file, and the part of it that is mapped.
    Library(OwnedFile, Range<u64>),
    /// A file of an overlay has been mapped as code.
    OverlayMapping,
    Message(LateMessage),
    Surroundings,
    /// A watched program has left its policy.
    Departure,
    /// A traced process has mapped code.
    Follow,
    TestExit,
    Acknowledgement,
}

#[repr(C)]
struct Deferred {
    /// The kernel's `callback_head`.
    head: [usize; 2],
    work: Work,
    spare: Option<&'static Spare>,
}

/// Memory for when none can be allocated, as with interrupts masked on a real-time kernel. A spare
/// is free again before its work begins, so threads that sleep use none.
struct Spare {
    is_taken: AtomicBool,
    memory: UnsafeCell<MaybeUninit<Deferred>>,
}

// SAFETY: only the one who set `is_taken` uses the memory.
unsafe impl Sync for Spare {}

static SPARES: [Spare; 1024] = [const {
    Spare { is_taken: AtomicBool::new(false), memory: UnsafeCell::new(MaybeUninit::uninit()) }
}; _];

fn take_spare() -> Option<&'static Spare> {
    let first = Task::current().id() as usize;
    let mut spares = (0..SPARES.len()).map(|index| &SPARES[(first + index) % SPARES.len()]);
    spares.find(|spare| !spare.is_taken.load(Relaxed) && !spare.is_taken.swap(true, Acquire))
}

/// Queues work for the current thread. It gives the work back if there is no memory, or the thread
/// has left the kernel for the last time.
pub fn defer(work: Work) -> Result<(), Work> {
    defer_for(Task::current(), work)
}

/// Holds a new thread before its first instruction if its parent is due a hold. Otherwise each in
/// a chain of children could make the one call that starts the next.
pub fn hold_child(child: Task) {
    // With an external recorder it is the agent's threads that make room.
    if let Some(hold) =
        pressure::hold_due::<Linux>().filter(|_| !crate::agent::is_agent(Task::current()))
    {
        _ = defer_for(child, Work::Hold(hold));
    }
}

fn defer_for(task: Task, work: Work) -> Result<(), Work> {
    let (mut place, mut spare) =
        (sys::hk_allocate(size_of::<Deferred>(), false).cast::<Deferred>(), None);
    if place.is_null() {
        let Some(taken) = take_spare() else { return Err(work) };
        (place, spare) = (taken.memory.get().cast(), Some(taken));
    }
    // SAFETY: the memory is this function's, until the kernel takes it.
    unsafe {
        place.write(Deferred { head: [0; 2], work, spare });
        if sys::hk_add_task_work(task, place.cast()) == 0 { Ok(()) } else { Err(take(place)) }
    }
}

/// # Safety
/// [`defer`] filled the place, and nobody uses it again.
unsafe fn take(place: *mut Deferred) -> Work {
    // SAFETY: the caller's promise.
    let Deferred { work, spare, .. } = unsafe { place.read() };
    match spare {
        Some(spare) => spare.is_taken.store(false, Release),
        // SAFETY: it came from `hk_allocate`.
        None => unsafe { sys::kvfree(place.cast()) },
    }
    work
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hk_run_deferred(place: *mut Deferred) {
    // SAFETY: the kernel calls this once for each place that `defer` gave it.
    match unsafe { take(place) } {
        Work::Hold(_) if Task::current().is_ending() => {}
        Work::Hold(hold) => pressure::wait::<Linux>(hold),
        Work::Library(file, part) => code::record_library(*file, part, true),
        Work::OverlayMapping => code::check_overlay_mapping(),
        Work::Message(message) => message.record(),
        Work::Surroundings => crate::enrichment::learn(false),
        Work::Departure => watch::on_departure(),
        Work::Follow => trace::follow(),
        Work::Acknowledgement => crate::link::wait(),
        Work::TestExit => selftest::test_exit(),
    }
}

/// Waits until a long record would fit. The caller must be able to sleep.
pub fn wait_for_room() {
    if let Some(hold) = pressure::hold_due::<Linux>()
        && !crate::agent::is_agent(Task::current())
    {
        pressure::wait::<Linux>(hold);
    }
}
