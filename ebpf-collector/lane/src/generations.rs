//! Decides when a generation starts, and takes the lanes into it one at a time.
//!
//! The monitor stamps each seal with the generation of that moment, and a generation must decode
//! without the one before. So during a change every record is sealed at once, with its own
//! descriptions. Whenever the monitor's number then moves, no seal after that needs one before it,
//! and no thread has an older record in the new generation than in the old.

use hk_abi::Status;

use crate::seal::Urgency;
use crate::sync::Masked;
use crate::{Kernel, Lane};

const LEAST_BYTES: u64 = 2 << 20;
/// The size of a generation, for each lane. Each lane describes everything again in each
/// generation.
const BYTES_A_LANE: u64 = 512 << 10;
/// The fewest generations that a disk should hold, since a prune takes whole ones.
const LEAST_ON_DISK: u64 = 16;
const LONGEST_NANOS: u64 = 60_000_000_000;

#[derive(Default)]
pub struct Generations {
    /// The uptime at which this one started.
    began: u64,
}

impl Generations {
    /// Starts a generation if one is due. Interrupts must be on.
    pub fn advance<K: Kernel>(&mut self) {
        let globals = K::globals();
        let (mut bytes, mut full) = (0_i64, 0);
        for lane in globals.lanes() {
            let size = lane.position.get().wrapping_sub(lane.generation_start.get());
            (bytes, full) = (bytes.wrapping_add_unsigned(size), full + BYTES_A_LANE);
        }
        let full = full.min(K::room().capacity / LEAST_ON_DISK).max(LEAST_BYTES);
        let is_old = K::uptime().wrapping_sub(self.began) > LONGEST_NANOS;
        if !(bytes >= full as i64 || (bytes > 0 && is_old)) {
            return;
        }
        globals.urgency.set(Urgency::NEW_GENERATION);
        if globals.lanes().all(start_afresh::<K>) && K::start_generation() {
            self.began = K::uptime();
        }
        globals.urgency.clear(Urgency::NEW_GENERATION);
    }
}

/// Seals the lane, and has it describe everything again. Returns whether it could.
fn start_afresh<K: Kernel>(lane: &'static Lane) -> bool {
    let attempt = || {
        let _masked = Masked::<K>::begin();
        let mut guard = lane.lock::<K>();
        guard.seal_from_here()?;
        guard.state().forget_descriptions();
        lane.generation_start.set(lane.position.get());
        Ok(())
    };
    match attempt() {
        Err(Status::Busy) => {
            K::seal_on(lane.cpu());
            attempt().is_ok()
        }
        outcome => outcome.is_ok(),
    }
}
