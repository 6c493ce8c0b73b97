//! The thread that runs the daemon's consumer, and the timer that stands in for it.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU32};

use hk_abi::linux::{HEARTBEAT_MILLIS, Outcome, run_flags};

use crate::generations::Generations;
use crate::{Kernel, gaps};

pub const HEARTBEAT_NANOS: u64 = HEARTBEAT_MILLIS as u64 * 1_000_000;
const FIRST_POLL_NANOS: u64 = 100_000;
const LONGEST_POLL_NANOS: u64 = 2_000_000;

/// How long the worker may be starved. It runs at least once a heartbeat, so one period without it
/// can be chance.
const STAND_IN_AFTER_NANOS: u64 = 2 * HEARTBEAT_NANOS;
const STAND_IN_NANOS: u64 = 5_000_000;
const ALARM_AFTER_NANOS: u64 = 5 * HEARTBEAT_NANOS;

const SEALED: u32 = 1;
const URGENT: u32 = 2;

/// What the worker and the other threads tell each other. It has a cache line to itself.
#[repr(align(64))]
pub(crate) struct Wakeups {
    bits: AtomicU32,
    worker_has_run: AtomicBool,
}

impl Wakeups {
    pub const fn new() -> Self {
        Self { bits: AtomicU32::new(0), worker_has_run: AtomicBool::new(false) }
    }

    /// Keeps [`wake`] from calling the scheduler from now on.
    pub fn mute(&self) {
        self.bits.store(SEALED | URGENT, Relaxed);
    }
}

/// Has the consumer run at once, or else in good time for the durability lag.
pub fn wake<K: Kernel>(is_urgent: bool) {
    let (bits, bit) = (&K::globals().wakeups.bits, if is_urgent { URGENT } else { SEALED });
    if bits.load(Relaxed) & bit == 0 && bits.fetch_or(bit, SeqCst) & bit == 0 {
        K::wake_worker();
    }
}

/// The worker's state. All times are uptimes.
pub struct Worker {
    next_run: u64,
    next_beat: u64,
    poll_nanos: u64,
    generations: Generations,
}

impl Default for Worker {
    fn default() -> Self {
        Self { next_run: u64::MAX, next_beat: 0, poll_nanos: 0, generations: Default::default() }
    }
}

impl Worker {
    /// Runs the consumer and returns its outcome, or else sleeps. `beat` is called once a second.
    pub fn step<K: Kernel>(&mut self, beat: impl FnOnce()) -> Option<Outcome> {
        let wakeups = &K::globals().wakeups;
        let (seen, now) = (wakeups.bits.load(SeqCst), K::uptime());
        wakeups.worker_has_run.store(true, Relaxed);
        if now >= self.next_beat {
            self.next_beat = now.saturating_add(HEARTBEAT_NANOS);
            if K::is_recording() {
                beat();
                gaps::record_if_due::<K>();
                if K::heartbeat() {
                    self.next_run = now;
                }
            }
            K::wake_held();
        }
        if seen & URGENT != 0 {
            self.next_run = now;
        } else if seen & SEALED != 0 {
            // Each entry to the daemon has a price, so seals are batched.
            self.next_run = self.next_run.min(now.saturating_add(K::locked().durability_nanos / 4));
        }
        if now < self.next_run {
            K::sleep_worker(&wakeups.bits, seen, self.next_run.min(self.next_beat));
            return None;
        }
        wakeups.bits.swap(0, SeqCst);
        Some(self.consume::<K>())
    }

    fn consume<K: Kernel>(&mut self) -> Outcome {
        let (outcome, idle_nanos) = K::run_consumer(0);
        self.generations.advance::<K>();
        K::wake_held();
        let longer_poll =
            (self.poll_nanos.saturating_mul(3) / 2).clamp(FIRST_POLL_NANOS, LONGEST_POLL_NANOS);
        let pause;
        (pause, self.poll_nanos) = match outcome {
            Outcome::More => (0, 0),
            Outcome::Interrupted => (0, self.poll_nanos),
            Outcome::Waiting | Outcome::Busy => (longer_poll, longer_poll),
            Outcome::Idle if idle_nanos != 0 => (idle_nanos, 0),
            Outcome::Idle | Outcome::Dead => (u64::MAX, 0),
        };
        self.next_run = K::uptime().saturating_add(pause);
        outcome
    }
}

/// A timer that does what cannot wait, if real-time tasks leave the worker no CPU.
pub struct Watchdog {
    /// Periods are summed, so a pause of the whole machine does not count as starvation.
    starved_nanos: u64,
    period: u64,
}

impl Watchdog {
    pub const fn new() -> Self {
        Self { starved_nanos: 0, period: 0 }
    }

    /// Checks on the worker, and returns the nanoseconds until the next tick. `alarm` is called
    /// once in a long starvation.
    pub fn tick<K: Kernel>(&mut self, alarm: impl FnOnce()) -> u64 {
        let is_well =
            K::globals().wakeups.worker_has_run.swap(false, Relaxed) || !K::is_recording();
        self.starved_nanos =
            if is_well { 0 } else { self.starved_nanos.saturating_add(self.period) };
        if self.starved_nanos == ALARM_AFTER_NANOS {
            alarm();
        }
        self.period = HEARTBEAT_NANOS;
        if self.starved_nanos >= STAND_IN_AFTER_NANOS {
            self.period = STAND_IN_NANOS;
            gaps::record_if_due::<K>();
            K::heartbeat();
            K::run_consumer(run_flags::ATOMIC);
            K::wake_held();
        }
        self.period
    }
}

impl Default for Watchdog {
    fn default() -> Self {
        Self::new()
    }
}
