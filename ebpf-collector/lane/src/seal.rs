//! When records leave Linux's reach: by the timer, and for a critical call.

use core::sync::atomic::AtomicU8;
use core::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};

use hk_abi::Status;
use hk_abi::linux::seal_flags::{COPY, MORE, TICK};
use hk_abi::locked::DeadlineOwner;

use crate::lane::{LaneGuard, State};
use crate::sync::Masked;
use crate::{Kernel, Lane, Summary, Task, worker};

/// Below this a copy is cheaper than a flip, and leaves the rest of its page in use.
const SMALL_BYTES: u64 = 16 * 1024;
/// A lane that has this much when its timer expires is likely to have more the next time.
const BUSY_BYTES: u64 = 128;
const RETRY_NANOS: u64 = 20_000;

/// The reasons, if any, for which each record is sealed as soon as it is written.
pub(crate) struct Urgency(AtomicU8);

impl Urgency {
    pub const POLICY: u8 = 1;
    pub const NEW_GENERATION: u8 = 2;
    pub const COARSE_TIMER: u8 = 4;

    pub const fn new() -> Self {
        Self(AtomicU8::new(0))
    }

    #[inline(always)]
    pub fn reasons(&self) -> u8 {
        self.0.load(Acquire)
    }

    pub fn set(&self, reason: u8) {
        self.0.fetch_or(reason, SeqCst);
    }

    pub fn clear(&self, reason: u8) {
        self.0.fetch_and(!reason, SeqCst);
    }
}

impl<K: Kernel> LaneGuard<K> {
    #[inline(always)]
    pub fn seal(&mut self, flags: u64) -> Result<(), Status> {
        let lane = self.lane;
        seal_now::<K>(lane, self.state(), flags)
    }

    pub fn seal_from_here(&mut self) -> Result<(), Status> {
        self.seal(self.method())
    }

    /// The flags that choose between a flip and a copy. Only the lane's own CPU can flip it.
    fn method(&self) -> u64 {
        let flips = self.lane.cpu() == K::cpu() && self.lane.unsealed() >= SMALL_BYTES;
        if flips { 0 } else { COPY }
    }

    /// Puts what was just written out of reach. Under the `sync` policy it gets no header of its
    /// own: the seal grows until the timer ends it, and only then does the lane count it as sealed.
    #[inline(always)]
    pub fn seal_at_once(&mut self) {
        let (lane, state) = (self.lane, self.state());
        let has_grown = state.urgency == Urgency::POLICY
            && K::seal(lane.number, lane.position.get(), MORE, summary::<K>(state)).is_ok();
        if !has_grown {
            // If it fails, the timer tries again.
            _ = self.seal(COPY);
        }
    }

    /// Starts the deadline's timer. One that is left from before an early seal only makes the next
    /// seal early too.
    pub fn arm_timer(&mut self) {
        if core::mem::replace(&mut self.state().timer_is_armed, true) {
            return;
        }
        // The monitor may be just about to tick, and takes what is unsealed half a deadline later.
        K::arm_timer(time_to_seal::<K>(4));
    }
}

/// The time until the next seal: this many tenths of the deadline if the monitor owns that, and
/// otherwise all of it.
fn time_to_seal<K: Kernel>(tenths: u64) -> u64 {
    let deadline = u64::from(K::locked().deadline_nanos);
    let is_watched = K::locked().deadline_owner == DeadlineOwner::Monitor as u8;
    if is_watched { deadline * tenths / 10 } else { deadline }
}

#[inline(always)]
fn summary<K: Kernel>(state: &State) -> Summary {
    let wall_offset = K::globals().wall_offset.load(Relaxed);
    Summary { kinds: state.kinds, pids: state.pids, wall_offset }
}

#[inline(never)]
fn seal_now<K: Kernel>(lane: &Lane, state: &mut State, flags: u64) -> Result<(), Status> {
    let (position, bytes) = (lane.position.get(), lane.unsealed());
    if bytes == 0 {
        return Ok(());
    }
    if !K::is_recording() {
        return Err(Status::BadState);
    }
    // This is read first: if no change is under way now, none can end before the seal is stamped.
    let may_end_generation = K::globals().urgency.reasons() & Urgency::NEW_GENERATION != 0;
    let next = K::seal(lane.number, position, flags, summary::<K>(state))?;

    // The rest of a flipped page is no part of the generation's size.
    let skipped = next.wrapping_sub(position);
    lane.generation_start.set(lane.generation_start.get().wrapping_add(skipped));
    lane.position.set(next);
    lane.sealed.set(next);
    (state.unchecked_end, state.fast_end) = (0, 0);
    (state.caller, state.kinds, state.pids) = (0, 0, 0);
    state.threads.forget_current();
    state.meters.charge_seal(position, next, lane.ring.mask);
    if may_end_generation {
        state.forget_descriptions();
    }

    // A copy fills the staging ring and not the lane, so both are watched.
    let quarter = lane.ring.mask / 4;
    state.unconsumed = state.unconsumed.saturating_add(bytes);
    let is_urgent = state.unconsumed > quarter || lane.room::<K>() < quarter * 3;
    if is_urgent {
        state.unconsumed = 0;
    }
    worker::wake::<K>(is_urgent);
    Ok(())
}

/// Called when a lane's timer expires. Returns after how many nanoseconds to call it again, if at all.
pub fn on_deadline<K: Kernel>(cpu: usize) -> Option<u64> {
    let _masked = Masked::<K>::begin();
    let mut guard = K::globals().lane(cpu)?.lock::<K>();
    // A busy lane's timer keeps running, in step with the monitor's, and so expires half as often.
    let goes_on = cpu == K::cpu() && guard.lane.unsealed() >= BUSY_BYTES;
    let again = match guard.seal(guard.method() | if goes_on { TICK } else { 0 }) {
        Ok(()) if goes_on => Some(time_to_seal::<K>(9)),
        Err(Status::Busy) => Some(RETRY_NANOS),
        _ => None,
    };
    guard.state().timer_is_armed = again.is_some();
    again
}

pub fn seal_lane<K: Kernel>(lane: &'static Lane) -> Result<(), Status> {
    let _masked = Masked::<K>::begin();
    lane.lock::<K>().seal_from_here()
}

/// Seals the current thread's records, on whichever CPUs they lie. The caller holds no lane, and
/// has interrupts on.
#[inline(never)]
pub fn seal_own<K: Kernel>() {
    let (globals, tid) = (K::globals(), K::current().tid());
    globals.cpu_masks.for_each(tid, |cpu| {
        let Some(lane) = globals.lane(cpu) else { return };
        let masked = Masked::<K>::begin();
        let mut guard = lane.lock::<K>();
        let has_records = guard.state().threads.has_recorded_since(tid, lane.sealed.get());
        let outcome = if has_records { guard.seal_from_here() } else { Ok(()) };
        if outcome.is_ok() && cpu != K::cpu() {
            globals.cpu_masks.clear(tid, cpu);
        }
        drop((guard, masked));
        if outcome == Err(Status::Busy) {
            K::seal_on(cpu);
        }
    });
}

/// Seals what is pending on every CPU. The caller holds no lane, and has interrupts on.
#[inline(never)]
pub fn seal_everything<K: Kernel>() {
    for lane in K::globals().lanes().filter(|lane| lane.unsealed() != 0) {
        // The staging ring has no room for a copy, so the lane's own CPU has to flip it.
        if seal_lane::<K>(lane) == Err(Status::Busy) {
            K::seal_on(lane.cpu());
        }
    }
}

/// Keeps this CPU's lane from touching the timer or the scheduler, whose locks a CPU that a panic
/// has stopped may hold. Returns whether the lane can still be written.
pub fn prepare_for_panic<K: Kernel>() -> bool {
    let _masked = Masked::<K>::begin();
    let Some(lane) = K::globals().lane(K::cpu()).filter(|lane| !lane.is_locked()) else {
        return false;
    };
    lane.lock::<K>().state().timer_is_armed = true;
    K::globals().wakeups.mute();
    true
}
