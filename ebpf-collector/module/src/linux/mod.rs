//! Linux, as the rest of the module sees it.

pub mod areas;
pub mod cell;
pub mod cgroups;
pub mod files;
pub mod heap;
pub mod layout;
pub mod mounts;
pub mod moves;
pub mod paths;
pub mod sockets;
pub mod sys;
pub mod tasks;

use core::arch::asm;
use core::sync::atomic::Ordering::{Acquire, Relaxed};
use core::sync::atomic::{AtomicBool, AtomicU32};

use hk_abi::Status;
use hk_abi::clock::Clock;
use hk_abi::daemon::Context;
use hk_abi::linux::{Outcome, Room, Space};
use hk_abi::locked::Locked;
use hk_lane::pressure::Hold;
use hk_lane::{Globals, Kernel, Summary};
use hk_record::collector::setup::Setup;
use hk_record::{GapCause, Slot};

use self::files::Descriptor;
use self::layout::Task;
use crate::defer::{Work, defer};
use crate::threads::{self, Queue, Sleep};
use crate::{Appender, device, monitor};

pub const EPERM: i32 = 1;
pub const ENOENT: i32 = 2;
pub const EINTR: i32 = 4;
pub const EIO: i32 = 5;
pub const E2BIG: i32 = 7;
pub const EBADF: i32 = 9;
pub const ENOMEM: i32 = 12;
pub const EBUSY: i32 = 16;
pub const ENODEV: i32 = 19;
pub const EINVAL: i32 = 22;
pub const ENOTTY: i32 = 25;
pub const EPROTO: i32 = 71;
pub const EALREADY: i32 = 114;

/// A result whose error is a positive errno.
pub type Result<T> = core::result::Result<T, i32>;

/// Turns the kernel's zero or negative errno into a result.
pub fn check(status: i32) -> Result<()> {
    if status < 0 { Err(-status) } else { Ok(()) }
}

/// Whether recording is on. The tests of a stopped collector clear this by its name.
#[unsafe(export_name = "hk_recording")]
pub static RECORDING: AtomicBool = AtomicBool::new(false);

/// Whether recording is on. If it is, the setup and all else that the start has prepared can be
/// read.
pub fn is_recording() -> bool {
    RECORDING.load(Acquire)
}

pub struct Linux;

impl Kernel for Linux {
    type Task = Task;

    #[inline(always)]
    fn globals() -> &'static Globals {
        static GLOBALS: Globals = Globals::new();
        &GLOBALS
    }

    #[inline(always)]
    fn setup() -> &'static Setup {
        device::setup()
    }

    fn locked() -> &'static Locked {
        monitor::locked()
    }

    fn clock() -> Clock {
        monitor::clock()
    }

    #[inline(always)]
    fn is_recording() -> bool {
        RECORDING.load(Relaxed)
    }

    #[inline(always)]
    fn mask_interrupts() -> u64 {
        let state;
        // SAFETY: this is `local_irq_save`. The module does not load where that goes by priority.
        unsafe {
            asm!("mrs {}, daif", "msr daifset, #3", out(reg) state, options(nostack, preserves_flags))
        };
        state
    }

    #[inline(always)]
    fn restore_interrupts(state: u64) {
        // SAFETY: this is `local_irq_restore`.
        unsafe { asm!("msr daif, {}", in(reg) state, options(nostack, preserves_flags)) };
    }

    #[inline(always)]
    fn cpu() -> usize {
        Task::current().cpu() as usize
    }

    #[inline(always)]
    fn current() -> Task {
        Task::current()
    }

    #[inline(always)]
    fn counter(has_erratum: bool) -> u64 {
        if has_erratum {
            core::hint::cold_path();
            return sys::hk_stable_counter();
        }
        let counter;
        // SAFETY: reading the counter has no effect.
        unsafe {
            asm!("isb", "mrs {}, cntvct_el0", out(reg) counter, options(nomem, nostack, preserves_flags))
        };
        counter
    }

    fn uptime() -> u64 {
        sys::ktime_get_mono_fast_ns()
    }

    fn wall_clock() -> (u64, i64) {
        let mut counter = 0;
        let unix = sys::hk_wall_clock(&mut counter);
        (counter, unix)
    }

    #[inline(never)]
    fn slot_of_descriptor(appender: &mut Appender, descriptor: u32) -> Option<Slot> {
        files::slot_of(appender, *Descriptor::get(descriptor)?)
    }

    #[inline(always)]
    fn known_slot_of_descriptor(appender: &mut Appender, descriptor: u32) -> Option<Slot> {
        files::known_slot_of(appender, descriptor)
    }

    fn arm_timer(nanos: u64) {
        sys::hk_arm_timer(nanos);
    }

    fn seal_on(cpu: usize) {
        sys::hk_seal_on(cpu as u32);
    }

    fn wake_worker() {
        sys::hk_wake_worker();
    }

    fn sleep_worker(word: &AtomicU32, seen: u32, until: u64) {
        sys::hk_sleep_worker(word, seen, until);
    }

    fn hold(hold: Hold) {
        // If this fails, the thread is held at its next call.
        _ = defer(Work::Hold(hold));
    }

    fn sleep_held(hold: Hold) {
        threads::wait(Queue::Room, Sleep::Killable, None, || hold.is_over::<Self>());
    }

    fn wake_held() {
        threads::wake(Queue::Room);
    }

    fn limit(lane: u32) -> u64 {
        monitor::limit(lane)
    }

    fn space() -> Space {
        monitor::space()
    }

    fn room() -> Room {
        monitor::room()
    }

    #[inline(always)]
    fn seal(
        lane: u32,
        position: u64,
        flags: u64,
        summary: Summary,
    ) -> core::result::Result<u64, Status> {
        monitor::seal(lane, position, flags, summary)
    }

    fn start_generation() -> bool {
        monitor::start_generation()
    }

    fn run_consumer(flags: u64) -> (Outcome, u64) {
        let ran = monitor::run_daemon(Context::Consumer, flags);
        if ran.0 == Outcome::Dead && !monitor::is_absent() {
            Self::globals().note_dead_daemon();
        }
        ran
    }

    fn full_cause() -> GapCause {
        crate::link::full_cause()
    }

    fn heartbeat() -> bool {
        monitor::heartbeat()
    }
}
