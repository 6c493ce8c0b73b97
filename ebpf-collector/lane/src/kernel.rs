//! All that the lanes need of Linux and of the monitor.

use core::sync::atomic::AtomicU32;

use hk_abi::Status;
use hk_abi::clock::Clock;
use hk_abi::linux::{Outcome, Room, Space, Summary};
use hk_abi::locked::Locked;
use hk_record::collector::setup::Setup;
use hk_record::{GapCause, MAX_PATH_BYTES, Slot, Thread};

use crate::pressure::Hold;
use crate::{Account, Appender, Globals};

/// Room for one path.
pub type Buffer = [u8; MAX_PATH_BYTES];

/// Linux and the monitor, as the lanes see them. Unless a function says that it sleeps, it can be
/// called with interrupts masked.
pub trait Kernel: Sized {
    type Task: Task;

    fn globals() -> &'static Globals;
    fn setup() -> &'static Setup;
    fn locked() -> &'static Locked;
    fn clock() -> Clock;
    /// Whether recording is on. While it is not, nothing is written or sealed.
    fn is_recording() -> bool;

    /// Keeps interrupts, and so other threads, off this CPU. Returns the state to restore.
    fn mask_interrupts() -> u64;
    fn restore_interrupts(state: u64);
    fn cpu() -> usize;
    fn current() -> Self::Task;
    /// The counter that [`Kernel::clock`] reads. One with an erratum is read the slow way.
    fn counter(has_erratum: bool) -> u64;
    /// Nanoseconds since Linux started.
    fn uptime() -> u64;
    /// The counter and Unix time in nanoseconds, from one reading.
    fn wall_clock() -> (u64, i64);
    /// Describes what is behind a descriptor of the current thread, with [`Appender::slot_of`].
    fn slot_of_descriptor(appender: &mut Appender<Self>, descriptor: u32) -> Option<Slot>;
    /// Like `slot_of_descriptor`, but with [`Appender::known_slot`] and without calling any function. It
    /// may fail to tell.
    fn known_slot_of_descriptor(appender: &mut Appender<Self>, descriptor: u32) -> Option<Slot>;

    /// Has [`crate::seal::on_deadline`] called for this CPU's lane after so long.
    fn arm_timer(nanos: u64);
    /// Calls [`crate::seal::seal_lane`] on that CPU, and waits. Interrupts must be on.
    fn seal_on(cpu: usize);
    fn wake_worker();
    /// Sleeps until that uptime, or until a wake-up. It does not sleep unless `word` is `seen`.
    fn sleep_worker(word: &AtomicU32, seen: u32, until: u64);
    /// Has the current thread call [`crate::pressure::wait`] on its way back to user space.
    fn hold(hold: Hold);
    /// Sleeps until [`Hold::is_over`], or until the thread is killed.
    fn sleep_held(hold: Hold);
    fn wake_held();

    /// The position at which the monitor ends this lane's room.
    fn limit(lane: u32) -> u64;
    fn space() -> Space;
    fn room() -> Room;
    /// Why records are lost while there is no space.
    fn full_cause() -> GapCause {
        GapCause::DiskFull
    }
    /// Seals up to `position`, and returns the position at which to go on. Only a monitor takes
    /// the flag `MORE`; without one the answer to it is [`Status::Busy`].
    fn seal(lane: u32, position: u64, flags: u64, summary: Summary) -> Result<u64, Status>;
    /// Asks the monitor to start a generation, and returns whether it did.
    fn start_generation() -> bool;
    /// Runs a step of the consumer. Returns the outcome, and the nanoseconds after which an idle
    /// consumer is due again.
    fn run_consumer(flags: u64) -> (Outcome, u64);
    /// Sends a heartbeat, and returns whether the consumer has work.
    fn heartbeat() -> bool;
}

/// A thread that cannot go away while it is used. Interrupts are masked for these calls.
pub trait Task: Copy + PartialEq {
    fn tid(self) -> u32;
    fn pid(self) -> u32;
    /// How often it has moved to another CPU.
    fn migrations(self) -> u64;
    /// One of the four parts of its [`Identity`].
    fn identity_part(self, index: usize) -> [u64; 4];
    /// Whether the paths and names in its description are what they were in that revision.
    fn is_unmoved_since(self, _revision: u32) -> bool {
        false
    }
    /// Whether it has let go of its memory, and with that of its executable.
    fn is_exiting(self) -> bool;
    fn role(self) -> Role;
    fn account(self) -> Account;
    /// Notes that a part of its present call is lost. Returns whether that is the first.
    fn note_loss(self) -> bool;
    /// The real and the effective user.
    fn users(self) -> [u32; 2];
    /// The path of its executable, or nothing.
    fn program(self, buffer: &mut Buffer) -> &[u8];
    fn describe(self, buffers: &mut [Buffer; 4]) -> Thread<'_>;
    /// Whether it belongs to a service that the host needs before it can be reached.
    fn is_bringing_up_network(self) -> bool;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Ordinary,
    Init,
    /// The agent or a kernel thread, whose work is not recorded.
    Unrecorded,
}

/// All that a thread's description depends on besides its id, in whole words so that it compares
/// quickly. The first word is its start time, which with the id names one thread for the whole
/// boot. The low half of the second is a revision, which grows whenever any path or name may have
/// changed.
pub type Identity = [[u64; 4]; 4];

/// Compares words in memory with words in registers. Every call does this, and the compiler would
/// spend a comparison and a branch on each word.
#[cfg(target_arch = "aarch64")]
#[inline(always)]
pub(crate) fn same(known: &[u64; 4], now: [u64; 4]) -> bool {
    // SAFETY: it only compares registers.
    unsafe {
        core::arch::asm!(
            "cmp {}, {}",
            "ccmp {}, {}, #0, eq",
            "ccmp {}, {}, #0, eq",
            "ccmp {}, {}, #0, eq",
            "b.ne {}",
            in(reg) known[0], in(reg) now[0],
            in(reg) known[1], in(reg) now[1],
            in(reg) known[2], in(reg) now[2],
            in(reg) known[3], in(reg) now[3],
            label { return false },
            options(nomem, nostack),
        );
    }
    true
}

#[cfg(not(target_arch = "aarch64"))]
pub(crate) fn same(known: &[u64; 4], now: [u64; 4]) -> bool {
    *known == now
}
