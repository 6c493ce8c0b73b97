//! Making everything durable now: at boot, in a panic, and before the power goes.

use core::sync::atomic::Ordering::Relaxed;

use hk_abi::linux::Outcome;

use super::{Daemon, Life};
use crate::hardware::{DaemonCpu, Hardware};

/// A daemon that makes nothing durable for this long is stuck, and must not keep the machine on.
const PATIENCE_NANOS: u64 = 300_000_000_000;

impl Daemon {
    /// Takes what Linux left unsealed, adds `event` as the last record, and stores it all.
    pub fn drain(&self, hw: &impl Hardware, event: &str) {
        self.drains.fetch_add(1, Relaxed);
        // This comes first, because until then another CPU can still wipe the lanes.
        self.recorder.snapshot_all(hw);
        let consumer = &mut *self.watch.lock_ticking(hw, &self.consumer);
        // A snapshot that had to wait for room is made by the first packing, and packed by the next.
        for _ in 0..2 {
            if !self.recorder.pack_all(hw) {
                self.settle(hw, consumer);
            }
        }
        self.dma_faults.collect(hw, &self.recorder);
        if !self.recorder.is_closed() {
            self.recorder.rationed_note(hw, event);
        } else {
            // The module may have registered, and its probes then failed to load.
            if self.recorder.last_seal().0 == 0 {
                self.recorder.system_note(hw, "recording_never_started", &[]);
            }
            self.recorder.system_note(hw, event, &[]);
        }
        self.settle(hw, consumer);
        self.drains.fetch_sub(1, Relaxed);
    }

    /// Has the daemon open the log and store the boot's record, and says whether it did.
    pub fn open_log(&self, hw: &impl Hardware) -> bool {
        if !self.image.is_empty() && self.disk.is_some() {
            self.drains.fetch_add(1, Relaxed);
            self.settle(hw, &mut self.consumer.lock());
            self.drains.fetch_sub(1, Relaxed);
        }
        self.has_log() && self.life() != Life::Dead
    }

    /// Runs the consumer until what is sealed now is durable, or it can do no more.
    fn settle(&self, hw: &impl Hardware, consumer: &mut DaemonCpu) {
        let mark = self.recorder.mark();
        let mut goal = None;
        let (mut stored, mut progressed) = (0, hw.now());
        while hw.now().saturating_sub(progressed) < PATIENCE_NANOS {
            let (outcome, _) = self.run_consumer(hw, consumer, true);
            if self.life() == Life::Dead {
                return self.dump(hw);
            }
            let is_packed = self.recorder.has_packed(mark);
            let (released, staged) = self.recorder.with_ring(|ring| (ring.released, ring.staged));
            let advanced = released > stored;
            if advanced {
                (stored, progressed) = (released, hw.now());
            }
            if is_packed {
                goal.get_or_insert(staged);
            }
            // Other CPUs may go on sealing, unless the power is about to go.
            let overtaken = !self.recorder.is_closed() && goal.is_some_and(|goal| stored > goal);
            if overtaken || outcome == Outcome::Idle && !(advanced && self.recorder.has_backlog()) {
                return;
            }
        }
        hw.print(format_args!("the daemon stores nothing, so the drain is given up"));
    }

    /// The last resort, when the daemon is dead.
    pub(super) fn dump(&self, hw: &impl Hardware) {
        if self.has_log() && self.with_disk(|disk| disk.dump(hw, &self.recorder)).is_err() {
            hw.print(format_args!("the emergency dump failed"));
        }
    }
}
