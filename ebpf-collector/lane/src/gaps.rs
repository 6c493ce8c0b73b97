//! Counts what could not be recorded, and says so in the log.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use hk_abi::linux::Space;
use hk_abi::seal::Kind;
use hk_record::{Body, GapCause};

use crate::{Appender, Kernel, Request, space};

const FIRST_PAUSE_NANOS: u64 = 1_000_000_000;
const LONGEST_PAUSE_NANOS: u64 = 3600 * FIRST_PAUSE_NANOS;

/// When the next gap is due. While the disk is full or nearly so, each gap takes from its reserve,
/// so gaps come ever more seldom.
pub(crate) struct Pacing {
    last: AtomicU64,
    pause: AtomicU64,
}

impl Pacing {
    pub const fn new() -> Self {
        Self { last: AtomicU64::new(0), pause: AtomicU64::new(0) }
    }
}

pub fn count<K: Kernel>(cause: GapCause, lost: u64) {
    K::globals().lost[cause as usize].fetch_add(lost, Relaxed);
}

/// Records the losses so far, unless a filling disk calls for a pause.
pub fn record_if_due<K: Kernel>() {
    let Pacing { last, pause } = &K::globals().gaps;
    if space::<K>() < Space::Block && !K::room().is_short() {
        pause.store(0, Relaxed);
    }
    if K::uptime().saturating_sub(last.load(Relaxed)) >= pause.load(Relaxed) {
        record::<K>();
    }
}

/// Records the losses so far.
pub fn record<K: Kernel>() {
    let Pacing { last, pause } = &K::globals().gaps;
    let mut has_recorded = false;
    for (&cause, lost) in GapCause::ALL.iter().zip(&K::globals().lost) {
        if lost.load(Relaxed) != 0
            && let Some(mut appender) =
                Appender::<K>::open(Request::new(Kind::Gap).anonymous().vital())
        {
            if let lost @ 1.. = lost.swap(0, Relaxed) {
                appender.write(&Body::Gap { cause, lost });
            }
            appender.close();
            has_recorded = true;
        }
    }
    if has_recorded {
        last.store(K::uptime(), Relaxed);
        let longer = pause.load(Relaxed).saturating_mul(2);
        pause.store(longer.clamp(FIRST_PAUSE_NANOS, LONGEST_PAUSE_NANOS), Relaxed);
    }
}
