//! When records leave Linux's reach: by the timer, for a critical call, and between generations.

use core::hint::spin_loop;
use core::sync::atomic::Ordering::Relaxed;

use hk_abi::linux::seal_flags::COPY;
use hk_abi::locked::DeadlineOwner;
use hk_abi::{MAX_CPUS, Status};

use crate::lane::Held;
use crate::sync::Masked;
use crate::{Kernel, Lane, Summary, worker};

/// Below this a copy is cheaper than a flip, and leaves the rest of its page in use.
const SMALL_BYTES: u64 = 16 * 1024;
/// The timer flips far sooner, but a few records are not worth a page and every CPU's TLB.
const TINY_BYTES: u64 = 1024;
const RETRY_NANOS: u64 = 20_000;

const GENERATION_BYTES: i64 = 2 << 20;
const GENERATION_NANOS: u64 = 60_000_000_000;
const LOCK_TRIES: u32 = 2000;

impl<K: Kernel> Held<K> {
    #[inline(always)]
    pub fn seal(&mut self, flags: u64) -> Result<(), Status> {
        let lane = self.lane;
        seal_now::<K>(lane, self.state(), flags)
    }

    /// Only the lane's own CPU can flip it.
    fn seal_from_here(&mut self) -> Result<(), Status> {
        let flips = self.lane.cpu() == K::cpu() && self.lane.unsealed() >= SMALL_BYTES;
        self.seal(if flips { 0 } else { COPY })
    }

    /// A timer that is left from before an early seal only makes the next seal early too.
    pub fn arm_timer(&mut self) {
        if core::mem::replace(&mut self.state().timer_is_armed, true) {
            return;
        }
        let deadline = u64::from(K::locked().deadline_nanos);
        // The monitor's own timer then finds nothing left to take, while Linux is well.
        let is_watched = K::locked().deadline_owner == DeadlineOwner::Monitor as u8;
        K::arm_timer(if is_watched { deadline * 2 / 5 } else { deadline });
    }
}

#[inline(never)]
fn seal_now<K: Kernel>(
    lane: &Lane,
    state: &mut crate::lane::State,
    flags: u64,
) -> Result<(), Status> {
    let (position, bytes) = (lane.position.get(), lane.unsealed());
    if bytes == 0 {
        return Ok(());
    }
    if !K::is_recording() {
        return Err(Status::BadState);
    }
    let wall_offset = K::recorder().wall_offset.load(Relaxed);
    let summary = Summary { kinds: state.kinds, pids: state.pids, wall_offset };
    let next = K::seal(lane.number, position, flags, summary)?;

    // The rest of a flipped page is no part of the generation's size.
    let skipped = next.wrapping_sub(position);
    lane.generation_start.set(lane.generation_start.get().wrapping_add(skipped));
    lane.position.set(next);
    lane.sealed.set(next);
    (state.unchecked_end, state.kinds, state.pids) = (0, 0, 0);
    state.threads.forget_current();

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

/// Called when a lane's timer expires. Returns after how many nanoseconds to try again, if at all.
pub fn on_deadline<K: Kernel>(cpu: usize) -> Option<u64> {
    let _masked = Masked::<K>::begin();
    let mut held = K::recorder().lane(cpu)?.lock::<K>();
    let flags = if held.lane.unsealed() < TINY_BYTES { COPY } else { 0 };
    let is_busy = held.seal(flags) == Err(Status::Busy);
    held.state().timer_is_armed = is_busy;
    is_busy.then_some(RETRY_NANOS)
}

pub fn seal_lane<K: Kernel>(lane: &'static Lane) -> Result<(), Status> {
    let _masked = Masked::<K>::begin();
    lane.lock::<K>().seal_from_here()
}

/// Seals what is pending on every CPU. The caller holds no lane, and has interrupts on.
#[inline(never)]
pub fn seal_everything<K: Kernel>() {
    for lane in K::recorder().lanes().filter(|lane| lane.unsealed() != 0) {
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
    let Some(lane) = K::recorder().lane(K::cpu()).filter(|lane| !lane.is_locked()) else {
        return false;
    };
    lane.lock::<K>().state().timer_is_armed = true;
    K::recorder().news.mute();
    true
}

/// Decides when a generation starts. It starts in all lanes at once.
#[derive(Default)]
pub struct Generations {
    /// The uptime at which this one started.
    began: u64,
}

impl Generations {
    /// Starts one if it is due and no lane is in the way. The worker asks again soon.
    pub fn advance<K: Kernel>(&mut self) {
        let size = |lane: &Lane| lane.position.get().wrapping_sub(lane.generation_start.get());
        let bytes = K::recorder().lanes().map(size).fold(0, u64::wrapping_add) as i64;
        let is_old = K::uptime().wrapping_sub(self.began) > GENERATION_NANOS;
        if !(bytes >= GENERATION_BYTES || (bytes > 0 && is_old)) {
            return;
        }
        let _masked = Masked::<K>::begin();
        let mut all = AllLanes::<K>::new();
        let mut is_ready = K::recorder().lanes().all(|lane| all.take(lane));
        all.for_each(|held| is_ready = is_ready && held.seal_from_here().is_ok());
        // A CPU may have come on line meanwhile.
        if is_ready && K::recorder().lanes().all(|lane| all.has(lane)) && K::start_generation() {
            all.for_each(|held| {
                held.state().generation = held.state().generation.wrapping_add(1).max(1);
                held.lane.generation_start.set(held.lane.position.get());
            });
            self.began = K::uptime();
        }
    }
}

/// The locks of many lanes, as a bit for each CPU.
struct AllLanes<K: Kernel>([u64; MAX_CPUS.div_ceil(64)], core::marker::PhantomData<K>);

impl<K: Kernel> AllLanes<K> {
    fn new() -> Self {
        Self([0; MAX_CPUS.div_ceil(64)], core::marker::PhantomData)
    }

    fn has(&self, lane: &Lane) -> bool {
        self.0.get(lane.cpu() / 64).is_some_and(|word| word >> (lane.cpu() % 64) & 1 != 0)
    }

    /// One who holds a lane must not wait long for another: that lane's holder may be waiting for
    /// a lock whose owner the first lane's timer has interrupted.
    fn take(&mut self, lane: &'static Lane) -> bool {
        let Some(word) = self.0.get_mut(lane.cpu() / 64) else { return false };
        for _ in 0..LOCK_TRIES {
            if let Some(held) = lane.try_lock::<K>() {
                core::mem::forget(held);
                *word |= 1 << (lane.cpu() % 64);
                return true;
            }
            spin_loop();
        }
        false
    }

    fn for_each(&mut self, mut act: impl FnMut(&mut Held<K>)) {
        for lane in K::recorder().lanes().filter(|lane| self.has(lane)) {
            // SAFETY: `take` locked it, and the lock is kept.
            act(&mut core::mem::ManuallyDrop::new(unsafe { lane.still_held() }));
        }
    }
}

impl<K: Kernel> Drop for AllLanes<K> {
    fn drop(&mut self) {
        for lane in K::recorder().lanes().filter(|lane| self.has(lane)) {
            // SAFETY: `take` locked it.
            drop(unsafe { lane.still_held::<K>() });
        }
    }
}
