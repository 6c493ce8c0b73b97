//! Enforces the deadline, when the monitor owns it, and records doubts.
//!
//! Each CPU's EL2 timer ticks twice a deadline. Bytes that one tick sees and Linux has not sealed
//! by the next are taken by snapshot, so none is exposed for longer than the deadline. An honest
//! kernel seals first, and the ticks only look.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU64};

use hk_abi::linux::{HEARTBEAT_MILLIS, Outcome};
use hk_abi::locked::{DeadlineOwner, Locked};
use hk_abi::note::Value::{Number, Text};

use crate::hardware::Hardware;
use crate::sealer::{Fill, Sealer};
use crate::sync::{Guard, Lock, PerCpu};

/// Linux is doubted after leaving bytes unsealed, or making no heartbeat, for so long. Both are
/// summed over ticks, so time in which the CPU did not run at all is not held against it.
const LATE_NANOS: u64 = 1_000_000_000;
const SILENT_NANOS: u64 = 10 * HEARTBEAT_MILLIS as u64 * 1_000_000;

/// The tick of an idle CPU when nothing waits.
const IDLE_TICK_NANOS: u32 = 250_000_000;

const NEVER: u64 = u64::MAX;

/// The CPUs' timers, and what they have seen of Linux.
pub struct Deadline {
    sealer: Arc<Sealer>,
    tick_nanos: u32,
    durability_nanos: u64,
    /// One for each CPU, or none if Linux owns the deadline.
    timers: Vec<PerCpu<Lock<Timer>>>,
    last_heartbeat: AtomicU64,
    /// The earliest moment that is in doubt, or [`NEVER`].
    doubt_since: AtomicU64,
    /// Whether each doubt is recorded. A boot has at most one for the deadline, and one for the
    /// kernel's code.
    doubts_deadline: AtomicBool,
    doubts_kernel: AtomicBool,
    /// When the consumer should run next, because it asked to or because something was sealed.
    consumer_due: AtomicU64,
}

/// One CPU's ticks, and what they have seen of its lane.
#[derive(Debug, Default)]
struct Timer {
    last_tick: u64,
    /// Where the lane's bytes ended at the last tick.
    seen: u64,
    late_since: u64,
    late_for: u64,
    /// The last heartbeat that this CPU knows of.
    last_heartbeat: u64,
    silent_for: u64,
}

impl Timer {
    /// Accounts for one tick. Returns since when and why Linux is in doubt, if it is.
    fn count_tick(
        &mut self,
        period: u64,
        late: bool,
        heartbeat: u64,
    ) -> Option<(u64, &'static str)> {
        if self.late_for == 0 {
            self.late_since = self.last_tick;
        }
        self.late_for = if late { self.late_for + period } else { 0 };
        let silent = heartbeat != 0 && heartbeat == self.last_heartbeat;
        self.silent_for = if silent { self.silent_for + period } else { 0 };
        self.last_heartbeat = heartbeat;
        if self.late_for >= LATE_NANOS {
            Some((self.late_since, "late"))
        } else {
            (self.silent_for >= SILENT_NANOS).then_some((heartbeat, "silent"))
        }
    }
}

impl Deadline {
    pub fn new(sealer: Arc<Sealer>, locked: &Locked, cpus: usize) -> Self {
        let timers = if locked.deadline_owner == DeadlineOwner::Monitor as u8 { cpus } else { 0 };
        Self {
            sealer,
            tick_nanos: locked.deadline_nanos / 2,
            durability_nanos: locked.durability_nanos,
            timers: (0..timers).map(|_| PerCpu(Lock::new(Timer::default()))).collect(),
            last_heartbeat: AtomicU64::new(0),
            doubt_since: AtomicU64::new(NEVER),
            doubts_deadline: AtomicBool::new(false),
            doubts_kernel: AtomicBool::new(false),
            consumer_due: AtomicU64::new(NEVER),
        }
    }

    pub fn is_enforced(&self) -> bool {
        !self.timers.is_empty()
    }

    fn timer(&self, hw: &impl Hardware) -> Option<Guard<'_, Timer>> {
        self.timers.get(hw.cpu()).map(|timer| timer.0.lock())
    }

    pub fn on_heartbeat(&self, now: u64) {
        self.last_heartbeat.store(now, Relaxed);
    }

    pub fn last_heartbeat(&self) -> u64 {
        self.last_heartbeat.load(Relaxed)
    }

    /// The time from which Linux's records are in doubt, or zero.
    pub fn doubt_since(&self) -> u64 {
        self.doubt_since.load(Relaxed) % NEVER
    }

    /// Records a doubt because the kernel's code has changed. Returns whether it is the first.
    pub fn doubt_kernel(&self, hw: &impl Hardware, since: u64) -> bool {
        self.doubt(hw, &self.doubts_kernel, since, "kernel_changed")
    }

    fn doubt(&self, hw: &impl Hardware, is_noted: &AtomicBool, since: u64, cause: &str) -> bool {
        let is_first = !is_noted.swap(true, Relaxed);
        if is_first {
            self.doubt_since.fetch_min(since, Relaxed);
            let fields = [("since", Number(since)), ("cause", Text(cause))];
            self.sealer.system_note(hw, "doubt", &fields);
        }
        is_first
    }

    /// Sets when the consumer is next due, from how its step ended. Only `Idle` puts that off,
    /// since Linux can cut any other step short.
    pub fn consumer_stepped(&self, now: u64, ending: (Outcome, u64)) {
        match ending {
            (Outcome::Dead, _) | (Outcome::Idle, 0) => self.consumer_due.store(NEVER, Relaxed),
            (Outcome::Idle, nanos) => self.consumer_due.store(now.saturating_add(nanos), Relaxed),
            _ => self.want_consumer_by(now),
        }
    }

    fn want_consumer_by(&self, time: u64) {
        // Every CPU's tick comes here, so the shared word is written only if it must change.
        if time < self.consumer_due.load(Relaxed) {
            self.consumer_due.fetch_min(time, Relaxed);
        }
    }

    /// Whether Linux should have run the consumer by now, and has not.
    pub fn consumer_is_overdue(&self, hw: &impl Hardware) -> bool {
        let latest = self.consumer_due.load(Relaxed).saturating_add(self.durability_nanos / 8);
        self.is_enforced() && hw.now() >= latest
    }

    /// Ticks at once, for a CPU that has just started or woken. It could otherwise put its next tick
    /// off for ever, by sleeping again each time before that is due.
    pub fn resume(&self, hw: &impl Hardware) {
        if let Some(mut timer) = self.timer(hw) {
            self.tick(hw, &mut timer, hw.now(), IDLE_TICK_NANOS);
        }
    }

    /// Ticks early. That only shortens the time that Linux has for what it has written already.
    pub fn tick_now(&self, hw: &impl Hardware) {
        if let Some(mut timer) = self.timer(hw) {
            self.tick(hw, &mut timer, hw.now(), self.tick_nanos);
        }
    }

    /// Handles an interrupt. Any interrupt is a chance to tick, so a storm of Linux's cannot crowd
    /// the timer out.
    pub fn interrupt(&self, hw: &impl Hardware) {
        self.tick_if_due(hw);
        hw.forward_interrupt();
    }

    /// Ticks if it is time to. Whatever keeps a CPU in the monitor for long calls this.
    pub fn tick_if_due(&self, hw: &impl Hardware) {
        let Some(mut timer) = self.timer(hw) else { return };
        let now = hw.now();
        // If the counter has stepped back, the alarm is far off and must be set again.
        if now.checked_sub(timer.last_tick).is_none_or(|passed| passed >= self.tick_nanos.into()) {
            self.tick(hw, &mut timer, now, self.tick_nanos);
        }
    }

    /// Checks this CPU's lane and sets the next alarm. Linux is charged with the time since the
    /// last tick, up to `alarm_nanos`.
    fn tick(&self, hw: &impl Hardware, timer: &mut Timer, now: u64, alarm_nanos: u32) {
        let period = now.saturating_sub(timer.last_tick).min(alarm_nanos.into());
        let Fill { sealed, written } = self.sealer.fill(hw, hw.cpu());
        let late = sealed < timer.seen;
        if late {
            self.sealer.snapshot(hw, hw.cpu());
        }
        if let Some((since, cause)) = timer.count_tick(period, late, self.last_heartbeat()) {
            self.doubt(hw, &self.doubts_deadline, since, cause);
        }
        if self.sealer.has_backlog() {
            self.want_consumer_by(now.saturating_add(self.durability_nanos / 4));
        }
        (timer.seen, timer.last_tick) = (written, hw.now());
        hw.set_alarm(self.tick_nanos);
    }

    /// Takes a lock, and goes on ticking meanwhile, since its holder may be long in the daemon.
    pub fn lock_ticking<'a, T>(&self, hw: &impl Hardware, lock: &'a Lock<T>) -> Guard<'a, T> {
        if !self.is_enforced() {
            return lock.lock();
        }
        loop {
            match lock.try_lock() {
                Some(guard) => return guard,
                None => self.tick_if_due(hw),
            }
        }
    }

    /// Whether this CPU's lane is sealed to its end. It then stays so until the CPU next runs Linux.
    pub fn is_lane_sealed(&self, hw: &impl Hardware) -> bool {
        let Fill { sealed, written } = self.sealer.fill(hw, hw.cpu());
        sealed == written
    }

    /// Puts the next tick off, for a CPU that is about to idle with its lane sealed. Returns for
    /// how long.
    pub fn slow_down(&self, hw: &impl Hardware) -> u32 {
        // The consumer is nearly always due at some time, if only for the epoch's end.
        let due = if self.sealer.has_backlog() { 0 } else { self.consumer_due.load(Relaxed) };
        let longest = due.saturating_sub(hw.now()).max(self.durability_nanos / 8);
        let nanos = longest.min(IDLE_TICK_NANOS.into()) as u32;
        if self.is_enforced() {
            hw.set_alarm(nanos);
        }
        nanos
    }

    /// Waits for an interrupt on Linux's behalf.
    pub fn idle(&self, hw: &impl Hardware) {
        let Some(mut timer) = self.timer(hw).filter(|_| self.is_lane_sealed(hw)) else {
            return hw.wait_for_interrupt();
        };
        let alarm_nanos = self.slow_down(hw);
        hw.wait_for_interrupt();
        // A CPU that only idles would otherwise never tick.
        self.tick(hw, &mut timer, hw.now(), alarm_nanos);
    }
}
