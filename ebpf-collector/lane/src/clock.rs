//! Follows the wall clock, which each seal's header relates to the monitor's time.

use core::sync::atomic::Ordering::Relaxed;

use crate::Kernel;
use crate::seal::seal_everything;

/// The smallest change that counts as a step. Less is the slewing of a second or two.
const STEP_NANOS: u64 = 2_000_000;
/// The smallest change that is followed. Less is rounding, and following it could turn the order of
/// two records' times.
const DRIFT_NANOS: u64 = 20_000;

fn measure<K: Kernel>() -> i64 {
    let (counter, unix) = K::wall_clock();
    unix.wrapping_sub_unsigned(K::clock().nanos(counter))
}

pub fn start<K: Kernel>() {
    K::globals().wall_offset.store(measure::<K>(), Relaxed);
}

/// Follows the wall clock. Returns the step in nanoseconds, if it has made one since the last call.
pub fn follow<K: Kernel>() -> Option<i64> {
    let offset = &K::globals().wall_offset;
    let (old, new) = (offset.load(Relaxed), measure::<K>());
    if new.abs_diff(old) < DRIFT_NANOS || !K::is_recording() {
        return None;
    }
    let has_stepped = new.abs_diff(old) >= STEP_NANOS;
    // What is pending happened by the old clock.
    if has_stepped {
        seal_everything::<K>();
    }
    let is_first = offset.compare_exchange(old, new, Relaxed, Relaxed).is_ok();
    (is_first && has_stepped).then_some(new.wrapping_sub(old))
}
