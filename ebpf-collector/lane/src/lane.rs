//! One CPU's lane: its place in the pool, and what its reader has been told.

use core::cell::UnsafeCell;
use core::marker::PhantomData;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use hk_record::{Body, MAX_MESSAGE_BYTES, Writer};

use crate::files::Files;
use crate::ring::Ring;
use crate::shares::Meters;
use crate::sync::RawLock;
use crate::threads::Threads;
use crate::{Account, Buffer, Kernel};

/// Where a CPU writes, as the monitor told it.
#[derive(Clone, Copy)]
pub struct Placement {
    pub cpu: usize,
    /// The monitor's number for the lane.
    pub number: u32,
    pub ring: *mut u8,
    /// The ring's size, which is a power of two.
    pub ring_bytes: u64,
    pub position: u64,
    pub counter_has_erratum: bool,
}

/// One CPU's lane. It is too large for a kernel stack, so [`Lane::init`] makes one in place.
#[repr(C, align(64))]
pub struct Lane {
    /// Other CPUs take it only for critical calls and generations, so its cache line stays here.
    lock: RawLock,
    pub(crate) counter_has_erratum: bool,
    pub(crate) number: u32,
    cpu: usize,
    pub(crate) ring: Ring,
    pub(crate) position: Position,
    pub(crate) sealed: Position,
    pub(crate) generation_start: Position,
    state: UnsafeCell<State>,
}

// SAFETY: the state and the ring are reached only through `LaneGuard`, which has the lock.
unsafe impl Sync for Lane {}

/// A count of the lane's bytes. Only the lock's holder changes it, but anyone may look.
pub(crate) struct Position(AtomicU64);

impl Position {
    #[inline(always)]
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    #[inline(always)]
    pub fn set(&self, position: u64) {
        self.0.store(position, Relaxed);
    }
}

/// What a lane's lock protects. Every field is valid when it is all zeros.
#[repr(C)]
pub(crate) struct State {
    /// Below this position a record needs no check of room, start or timer. A seal clears it.
    pub unchecked_end: u64,
    /// Below this position a call's record can take the [fast path](crate::fast_path).
    pub fast_end: u64,
    /// The address of position zero, if the ring had not wrapped before `fast_end`.
    pub fast_origin: *mut u8,
    /// The counter when the lane was last opened, and the ticks that the next record must account
    /// for.
    pub counter: u64,
    pub elapsed: u64,
    /// The thread that made the latest call entry, as [`crate::threads::residency`] names it. It is
    /// zero once the lane is sealed, or has turned to another thread.
    pub caller: u64,
    /// The summary of what is unsealed.
    pub pids: u64,
    pub kinds: u16,
    /// Whether room is short for the thread that recorded last, which is then held.
    pub is_crowded: bool,
    /// The [reasons](crate::seal::Urgency), if any, to seal what is written as soon as that is done.
    pub urgency: u8,
    pub timer_is_armed: bool,
    /// Whether running the daemon made no room. Nobody then waits for it again until there is some.
    pub gave_up_waiting: bool,
    /// The lane's generation. It counts from 1, so that an unused slot is never current.
    pub generation: u32,
    /// The bytes that were sealed since this lane last hurried the worker.
    pub unconsumed: u64,
    pub meters: Meters,
    pub writer: Writer,
    pub threads: Threads,
    pub files: Files,
    pub paths: [Buffer; 4],
    pub text: [u8; MAX_MESSAGE_BYTES],
}

impl State {
    /// Makes the next records need none that came before. Nothing may be unsealed.
    pub fn forget_descriptions(&mut self) {
        self.generation = self.generation.wrapping_add(1).max(1);
    }
}

impl Lane {
    /// # Safety
    /// `memory` is zeroed, aligned and never used otherwise. So is the placement's ring.
    pub unsafe fn init(memory: *mut Self, placement: Placement) -> &'static Self {
        // SAFETY: zeros are a valid lane, and the caller gives it up.
        let lane = unsafe { &mut *memory };
        lane.counter_has_erratum = placement.counter_has_erratum;
        (lane.number, lane.cpu) = (placement.number, placement.cpu);
        lane.ring = Ring { start: placement.ring, mask: placement.ring_bytes.wrapping_sub(1) };
        for position in [&lane.position, &lane.sealed, &lane.generation_start] {
            position.set(placement.position);
        }
        let state = lane.state.get_mut();
        (state.generation, state.meters.charged) = (1, placement.position);
        lane
    }

    pub fn cpu(&self) -> usize {
        self.cpu
    }

    pub(crate) fn is_locked(&self) -> bool {
        self.lock.is_locked()
    }

    pub(crate) fn unsealed(&self) -> u64 {
        self.position.get().wrapping_sub(self.sealed.get())
    }

    /// The bytes that the monitor lets this lane write.
    pub(crate) fn room<K: Kernel>(&self) -> u64 {
        K::limit(self.number).saturating_sub(self.position.get())
    }

    pub(crate) fn is_half_full<K: Kernel>(&self) -> bool {
        self.room::<K>() < self.ring.mask / 2
    }

    /// Takes the lane's lock. Interrupts must be masked until the result is dropped.
    #[inline(always)]
    pub(crate) fn lock<K>(&'static self) -> LaneGuard<K> {
        self.lock.lock();
        LaneGuard { lane: self, kernel: PhantomData }
    }
}

/// A lane whose lock is held.
pub(crate) struct LaneGuard<K> {
    pub lane: &'static Lane,
    kernel: PhantomData<*const K>,
}

impl<K> LaneGuard<K> {
    #[inline(always)]
    pub fn state(&mut self) -> &mut State {
        // SAFETY: there is one `LaneGuard` for each holder of the lock, and it is borrowed exclusively.
        unsafe { &mut *self.lane.state.get() }
    }
}

impl<K: Kernel> LaneGuard<K> {
    /// Whether the account must be held. From half full, the lane holds those who filled it. In the
    /// last quarter it holds everyone.
    pub fn is_crowded_for(&mut self, account: Account) -> bool {
        let (room, size) = (self.lane.room::<K>(), self.lane.ring.mask);
        room < size / 2 && (room < size / 4 || self.state().meters.is_heavy(account, size))
    }
}

impl<K> Drop for LaneGuard<K> {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: a `LaneGuard` exists only while it has the lock.
        unsafe { self.lane.lock.unlock() };
    }
}

/// Appends any record. The caller has made room for it. Inlined, it keeps only the code for its
/// caller's type of record.
#[inline(always)]
pub(crate) fn append(lane: &Lane, writer: &mut Writer, elapsed: &mut u64, body: &Body<'_>) {
    append_call(lane, writer, elapsed, body, hk_record::MAX_ARGS);
}

/// Appends a record in which only the first `arg_count` arguments can be other than zero.
#[inline(always)]
pub(crate) fn append_call(
    lane: &Lane,
    writer: &mut Writer,
    elapsed: &mut u64,
    body: &Body<'_>,
    arg_count: usize,
) {
    let (start, elapsed) = (lane.position.get(), core::mem::take(elapsed));
    // SAFETY: the record is no longer than that.
    if let Some(mut sink) = unsafe { lane.ring.straight(start, body.most_bytes()) } {
        let tag = writer.write(&mut sink, body, arg_count, elapsed);
        return lane.position.set(start.wrapping_add(sink.commit(tag)));
    }
    core::hint::cold_path();
    // This path gets a copy, so that the body can stay in registers on the usual one.
    append_wrapping(lane, writer, elapsed, &body.rebuilt(), arg_count);
}

#[inline(never)]
fn append_wrapping(
    lane: &Lane,
    writer: &mut Writer,
    elapsed: u64,
    body: &Body<'_>,
    arg_count: usize,
) {
    let start = lane.position.get();
    let mut sink = lane.ring.wrapping(start);
    let tag = writer.write(&mut sink, body, arg_count, elapsed);
    lane.position.set(sink.commit(start, tag));
}
