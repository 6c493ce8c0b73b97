//! Making everything durable now: at boot, in a panic, and before the power goes.

use core::sync::atomic::Ordering::Relaxed;

use hk_abi::linux::Outcome;

use crate::Monitor;
use crate::daemon::Life;
use crate::hardware::{DaemonCpu, Hardware};

/// A daemon that makes nothing durable for this long is stuck, and must not keep the machine on.
const PATIENCE_NANOS: u64 = 300_000_000_000;

impl Monitor<'_> {
    /// Takes what Linux left unsealed, adds `event` as the last record, and stores it all.
    pub(crate) fn drain(&self, hw: &impl Hardware, event: &str) {
        self.daemon.drains.fetch_add(1, Relaxed);
        // First of all: until then, another CPU can still wipe them.
        let missed = (0..self.lanes).filter(|&lane| !self.log.lock().snapshot(hw, lane)).count();
        let consumer = &mut *self.lock_watchfully(hw, &self.daemon.consumer);
        for lane in (0..self.lanes).filter(|_| missed > 0) {
            self.settle(hw, consumer);
            self.log.lock().snapshot(hw, lane);
        }
        self.collect_violations(hw);
        {
            let mut log = self.log.lock();
            if !log.closed {
                log.rationed_note(hw, event);
            } else {
                // The module may have registered, and its probes then failed to load.
                if log.last_seal == 0 {
                    log.system_note(hw, "recording_never_started", &[]);
                }
                log.system_note(hw, event, &[]);
            }
        }
        self.settle(hw, consumer);
        self.daemon.drains.fetch_sub(1, Relaxed);
    }

    /// Has the daemon open the log and store the boot record, before Linux runs.
    pub(crate) fn open_log(&self, hw: &impl Hardware) {
        self.daemon.drains.fetch_add(1, Relaxed);
        self.settle(hw, &mut self.daemon.consumer.lock());
        self.daemon.drains.fetch_sub(1, Relaxed);
    }

    /// Runs the consumer until what is sealed now is durable, or it can do no more.
    fn settle(&self, hw: &impl Hardware, consumer: &mut DaemonCpu) {
        let flips = self.log.lock().flips();
        let mut goal = None;
        let (mut released, mut progressed) = (0, hw.now());
        while hw.now() - progressed < PATIENCE_NANOS {
            let (outcome, _) = self.run_consumer(hw, consumer, true);
            if self.daemon.life() == Life::Dead {
                return self.dump(hw);
            }
            let log = self.log.lock();
            let advanced = log.ring.released > released;
            if advanced {
                (released, progressed) = (log.ring.released, hw.now());
            }
            if log.has_packed(flips) {
                goal.get_or_insert(log.ring.staged);
            }
            // Other CPUs may go on sealing, unless the power is about to go.
            let overtaken = !log.closed && goal.is_some_and(|goal| released > goal);
            if overtaken || outcome == Outcome::Idle && !(advanced && log.has_backlog()) {
                return;
            }
        }
        hw.print(format_args!("the daemon stores nothing, so the drain is given up"));
    }

    /// The last resort, when the daemon is dead.
    pub(crate) fn dump(&self, hw: &impl Hardware) {
        if self.has_log() && self.with_disk(|disk| disk.dump(hw, &self.log)).is_err() {
            hw.print(format_args!("the emergency dump failed"));
        }
    }
}
