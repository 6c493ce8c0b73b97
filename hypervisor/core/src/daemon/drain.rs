//! A drain makes all records durable at once: at boot, in a panic, and before a power-off.

use core::sync::atomic::Ordering::Relaxed;

use hk_abi::linux::Outcome;

use super::{Daemon, State};
use crate::hardware::{DaemonCpu, Hardware};

/// A daemon that makes nothing durable for this long is stuck, and must not keep the machine on.
const TIMEOUT_NANOS: u64 = 300_000_000_000;

impl Daemon {
    /// Snapshots what Linux left unsealed, adds `event` as the last record, and stores it all.
    pub fn drain(&self, hw: &impl Hardware, event: &str) {
        self.drains.fetch_add(1, Relaxed);
        // This comes first, because until then another CPU can still wipe the lanes.
        self.sealer.snapshot_all(hw);
        let consumer = &mut *self.deadline.lock_ticking(hw, &self.consumer);
        // A snapshot that had to wait for room is made by the first packing, and packed by the next.
        for _ in 0..2 {
            if !self.sealer.pack_all(hw) {
                self.run_until_durable(hw, consumer);
            }
        }
        self.dma_faults.collect(hw, &self.sealer);
        if !self.sealer.is_closed() {
            self.sealer.droppable_note(hw, event);
        } else {
            // The module may have registered, and its probes then failed to load.
            if self.sealer.last_seal().0 == 0 {
                self.sealer.system_note(hw, "recording_never_started", &[]);
            }
            self.sealer.system_note(hw, event, &[]);
        }
        self.run_until_durable(hw, consumer);
        self.drains.fetch_sub(1, Relaxed);
    }

    /// Has the daemon open the log and store the boot's record, and says whether it did.
    pub fn open_log(&self, hw: &impl Hardware) -> bool {
        if !self.image.is_empty() && self.disk.is_some() {
            self.drains.fetch_add(1, Relaxed);
            self.run_until_durable(hw, &mut self.consumer.lock());
            self.drains.fetch_sub(1, Relaxed);
        }
        self.has_log() && self.state() != State::Dead
    }

    /// Runs the consumer until what is sealed now is durable, or it can do no more.
    fn run_until_durable(&self, hw: &impl Hardware, consumer: &mut DaemonCpu) {
        let mark = self.sealer.mark();
        let mut goal = None;
        let (mut stored, mut progressed) = (0, hw.now());
        while hw.now().saturating_sub(progressed) < TIMEOUT_NANOS {
            let (outcome, _) = self.run_consumer(hw, consumer, true);
            if self.state() == State::Dead {
                return self.dump(hw);
            }
            let is_packed = self.sealer.has_packed(mark);
            let (released, staged) = self.sealer.with_ring(|ring| (ring.released, ring.staged));
            let advanced = released > stored;
            if advanced {
                (stored, progressed) = (released, hw.now());
            }
            if is_packed {
                goal.get_or_insert(staged);
            }
            // Other CPUs may go on sealing, unless the power is about to go.
            let overtaken = !self.sealer.is_closed() && goal.is_some_and(|goal| stored > goal);
            if overtaken || outcome == Outcome::Idle && !(advanced && self.sealer.has_backlog()) {
                return;
            }
        }
        hw.print(format_args!("the daemon stores nothing, so the drain is given up"));
    }

    /// Writes the staging ring straight to the disk. This is the last resort, when the daemon is
    /// dead.
    pub(super) fn dump(&self, hw: &impl Hardware) {
        if self.has_log() && self.with_disk(|disk| disk.dump(hw, &self.sealer)).is_err() {
            hw.print(format_args!("the emergency dump failed"));
        }
    }
}
