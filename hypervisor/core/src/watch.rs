//! The deadline when the monitor owns it.
//!
//! Each CPU's EL2 timer ticks twice a deadline. Bytes that one tick sees and Linux has not sealed by
//! the next are taken by snapshot, so none is exposed for longer than the deadline. An honest
//! kernel seals first, and the ticks only look.

use alloc::vec::Vec;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use hk_abi::daemon::Context;
use hk_abi::linux::{HEARTBEAT_MILLIS, Outcome};
use hk_abi::locked::DeadlineOwner;
use hk_abi::note::Value::{Number, Text};

use crate::Monitor;
use crate::daemon::Pause;
use crate::hardware::Hardware;
use crate::sync::{Guard, Lock};

/// Linux is doubted after leaving bytes unsealed, or making no heartbeat, for so long. Both are
/// summed over ticks, so time in which the CPU did not run at all is not held against it.
const LATE_NANOS: u64 = 1_000_000_000;
const SILENT_NANOS: u64 = 10 * HEARTBEAT_MILLIS as u64 * 1_000_000;

/// The tick of an idle CPU when nothing waits.
const RESTING_NANOS: u32 = 250_000_000;

const NEVER: u64 = u64::MAX;

pub struct Watch {
    last_heartbeat: AtomicU64,
    doubt_since: AtomicU64,
    /// When the consumer should run next, by its own word or because something was sealed.
    consumer_due: AtomicU64,
    lanes: Vec<Lock<LaneWatch>>,
}

#[derive(Debug, Default)]
struct LaneWatch {
    last_tick: u64,
    period: u32,
    /// Where the lane's bytes ended at the last tick.
    seen: u64,
    late_since: u64,
    late_for: u64,
    /// The last heartbeat that this CPU knows of.
    heard: u64,
    silent_for: u64,
}

impl Watch {
    pub fn new(lanes: usize) -> Self {
        Self {
            last_heartbeat: AtomicU64::new(0),
            doubt_since: AtomicU64::new(0),
            consumer_due: AtomicU64::new(NEVER),
            lanes: (0..lanes).map(|_| Lock::new(LaneWatch::default())).collect(),
        }
    }

    pub fn hear(&self, now: u64) {
        self.last_heartbeat.store(now, Relaxed);
    }

    pub fn last_heartbeat(&self) -> u64 {
        self.last_heartbeat.load(Relaxed)
    }

    pub fn doubt_since(&self) -> u64 {
        self.doubt_since.load(Relaxed)
    }

    /// Only `Idle` puts the next run off: Linux can have every other step cut short.
    pub fn consumer_paused(&self, now: u64, pause: Pause) {
        match pause {
            (Outcome::Dead, _) | (Outcome::Idle, 0) => self.consumer_due.store(NEVER, Relaxed),
            (Outcome::Idle, nanos) => self.consumer_due.store(now.saturating_add(nanos), Relaxed),
            _ => drop(self.consumer_due.fetch_min(now, Relaxed)),
        }
    }
}

impl LaneWatch {
    fn arm(&mut self, hw: &impl Hardware, period: u32) {
        (self.last_tick, self.period) = (hw.now(), period);
        hw.set_alarm(period);
    }

    /// Takes in one tick, and says since when and why Linux is in doubt.
    fn judge(&mut self, late: bool, heartbeat: u64) -> Option<(u64, &'static str)> {
        let period = u64::from(self.period);
        if self.late_for == 0 {
            self.late_since = self.last_tick;
        }
        self.late_for = if late { self.late_for + period } else { 0 };
        let silent = heartbeat != 0 && heartbeat == self.heard;
        self.silent_for = if silent { self.silent_for + period } else { 0 };
        self.heard = heartbeat;
        if self.late_for >= LATE_NANOS {
            Some((self.late_since, "late"))
        } else {
            (self.silent_for >= SILENT_NANOS).then_some((heartbeat, "silent"))
        }
    }
}

impl Monitor<'_> {
    pub fn owns_deadline(&self) -> bool {
        self.locked.deadline_owner == DeadlineOwner::Monitor as u8
    }

    fn lane_watch(&self, hw: &impl Hardware) -> Option<Guard<'_, LaneWatch>> {
        self.watch.lanes.get(hw.cpu()).filter(|_| self.owns_deadline()).map(Lock::lock)
    }

    fn tick_nanos(&self) -> u32 {
        self.locked.deadline_nanos / 2
    }

    pub(crate) fn start_watch(&self, hw: &impl Hardware) {
        let affinity = self.cpus.lock().affinity(hw.cpu());
        if let (Some(mut watch), Some(gic), Some(affinity)) =
            (self.lane_watch(hw), &self.gic, affinity)
        {
            gic.wake(hw, affinity);
            hw.start_interrupts();
            watch.arm(hw, self.tick_nanos());
        }
    }

    /// Any interrupt is a chance to tick, so a storm of Linux's cannot crowd the timer out.
    pub(crate) fn interrupt(&self, hw: &impl Hardware) {
        self.look_up(hw);
        hw.relay_interrupt();
    }

    /// Ticks if it is time. Whatever keeps a CPU in the monitor for long calls this.
    pub(crate) fn look_up(&self, hw: &impl Hardware) {
        let Some(mut watch) = self.lane_watch(hw) else { return };
        if hw.now() < watch.last_tick + u64::from(watch.period) {
            return;
        }
        let mut log = self.log.lock();
        let late = log.sealed(hw.cpu()) < watch.seen;
        if late {
            log.snapshot(hw, hw.cpu());
        }
        watch.seen = log.written(hw, hw.cpu());
        if let Some((since, cause)) = watch.judge(late, self.watch.last_heartbeat())
            && self.watch.doubt_since() == 0
        {
            self.watch.doubt_since.store(since, Relaxed);
            log.system_note(hw, "doubt", &[("since", Number(since)), ("cause", Text(cause))]);
        }
        if log.has_backlog() {
            self.watch.consumer_due.fetch_min(hw.now() + self.locked.durability_nanos / 4, Relaxed);
        }
        watch.arm(hw, self.tick_nanos());
    }

    /// Waits for a lock whose holder may be long in the daemon.
    pub(crate) fn lock_watchfully<'a, T>(
        &self,
        hw: &impl Hardware,
        lock: &'a Lock<T>,
    ) -> Guard<'a, T> {
        if !self.owns_deadline() {
            return lock.lock();
        }
        loop {
            match lock.try_lock() {
                Some(guard) => return guard,
                None => self.look_up(hw),
            }
        }
    }

    /// Runs the consumer for one step if Linux should have and has not.
    pub(crate) fn lend_time(&self, hw: &impl Hardware) {
        let grace = self.locked.durability_nanos / 8;
        if hw.now() >= self.watch.consumer_due.load(Relaxed).saturating_add(grace) {
            self.collect_violations(hw);
            self.run_for_linux(hw, Context::Consumer, true);
        }
    }

    /// Idles for Linux. A CPU with nothing unsealed writes no record until it wakes.
    pub(crate) fn rest(&self, hw: &impl Hardware) {
        let Some(mut watch) = self.lane_watch(hw) else { return hw.wait_for_interrupt() };
        let log = self.log.lock();
        let is_clean = log.written(hw, hw.cpu()) == log.sealed(hw.cpu());
        let is_quiet = !log.has_backlog() && self.watch.consumer_due.load(Relaxed) == NEVER;
        drop(log);
        if !is_clean {
            drop(watch);
            return hw.wait_for_interrupt();
        }
        let longest = if is_quiet { u64::MAX } else { self.locked.durability_nanos / 8 };
        let (nap, start) = (longest.min(RESTING_NANOS.into()) as u32, hw.now());
        hw.set_alarm(nap);
        hw.wait_for_interrupt();
        watch.silent_for += (hw.now() - start).min(nap.into());
        // Due at once, since a CPU that only naps would otherwise never tick.
        watch.last_tick = 0;
        drop(watch);
        self.look_up(hw);
        self.lend_time(hw);
    }
}
