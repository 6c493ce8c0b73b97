//! What the kernel module decides: where a record goes, what is described before it, when it is
//! sealed, and who waits when room runs short.
//!
//! Each CPU writes its own *lane* of the pool, through an [`Appender`]. This crate reaches Linux
//! and the monitor only through [`Kernel`], so its tests run on the build machine against a fake
//! one.
//!
//! The invariant: each record is either written whole, after the descriptions that it needs, or
//! counted in a gap.
//!
//! Nothing here may panic. The module's panic handler names a symbol that does not exist, so a path
//! to a panic fails the link.

#![no_std]

mod appender;
pub mod calls;
pub mod clock;
mod cpu_masks;
pub mod fast_path;
mod files;
pub mod gaps;
pub mod generations;
mod kernel;
mod lane;
pub mod pressure;
mod ring;
pub mod seal;
mod shares;
pub mod sync;
mod threads;
pub mod worker;

use core::ptr::null_mut;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicI64, AtomicPtr, AtomicU32, AtomicU64};

pub use appender::{Appender, Request};
pub use files::{FileKey, Object, rules_for};
use hk_abi::MAX_CPUS;
use hk_abi::linux::Space;
pub use hk_abi::linux::Summary;
use hk_abi::locked::WhenFull;
use hk_record::GapCause;
pub use kernel::{Buffer, Identity, Kernel, Role, Task};
pub use lane::{Lane, Placement};
pub use shares::Account;

/// What all lanes share. An ordinary call writes none of it.
#[repr(C)]
pub struct Globals {
    /// The lanes by CPU. A lane is never freed once recording can begin.
    lanes: [AtomicPtr<Lane>; MAX_CPUS],
    /// One more than the highest CPU that has a lane.
    cpus: AtomicU32,
    urgency: seal::Urgency,
    daemon_is_dead: AtomicBool,
    /// Unix time less the monitor's, in nanoseconds.
    wall_offset: AtomicI64,
    lost: [AtomicU64; GapCause::ALL.len()],
    gaps: gaps::Pacing,
    wakeups: worker::Wakeups,
    shares: shares::Shares,
    cpu_masks: cpu_masks::CpuMasks,
}

impl Globals {
    pub const fn new() -> Self {
        Self {
            lanes: [const { AtomicPtr::new(null_mut()) }; MAX_CPUS],
            cpus: AtomicU32::new(0),
            urgency: seal::Urgency::new(),
            daemon_is_dead: AtomicBool::new(false),
            wall_offset: AtomicI64::new(0),
            lost: [const { AtomicU64::new(0) }; GapCause::ALL.len()],
            gaps: gaps::Pacing::new(),
            wakeups: worker::Wakeups::new(),
            shares: shares::Shares::new(),
            cpu_masks: cpu_masks::CpuMasks::new(),
        }
    }

    /// Gives the lane to its CPU. This must come before any task runs there.
    pub fn add_lane(&self, lane: &'static Lane) {
        if let Some(place) = self.lanes.get(lane.cpu()) {
            place.store(core::ptr::from_ref(lane).cast_mut(), Release);
            self.cpus.fetch_max(lane.cpu() as u32 + 1, Release);
        }
    }

    #[inline(always)]
    pub fn lane(&self, cpu: usize) -> Option<&'static Lane> {
        // SAFETY: each pointer is null, or came from a reference that lives for ever.
        unsafe { self.lanes[cpu % MAX_CPUS].load(Acquire).as_ref() }
    }

    /// The lane of the CPU that this runs on, which added it itself and so needs no barrier.
    #[inline(always)]
    pub(crate) fn own_lane(&self, cpu: usize) -> Option<&'static Lane> {
        // SAFETY: as above.
        unsafe { self.lanes[cpu % MAX_CPUS].load(Relaxed).as_ref() }
    }

    pub fn cpus(&self) -> u32 {
        self.cpus.load(Acquire)
    }

    pub fn lanes(&self) -> impl Iterator<Item = &'static Lane> {
        (0..self.cpus() as usize).filter_map(|cpu| self.lane(cpu))
    }

    /// From now on each record is sealed as soon as it is written.
    pub fn seal_each_record(&self) {
        self.urgency.set(seal::Urgency::POLICY);
    }

    /// Like [`Self::seal_each_record`], and each seal gets its header at once too, since the timer
    /// would be late with that.
    pub fn do_without_timer(&self) {
        self.urgency.set(seal::Urgency::COARSE_TIMER);
    }

    pub fn note_dead_daemon(&self) {
        self.daemon_is_dead.store(true, Relaxed);
    }
}

impl Default for Globals {
    fn default() -> Self {
        Self::new()
    }
}

/// What the store can take. A dead daemon counts as a full disk.
fn space<K: Kernel>() -> Space {
    match K::space() {
        Space::Enough | Space::Low if K::globals().daemon_is_dead.load(Relaxed) => {
            let blocks = K::locked().when_full == WhenFull::Block as u8;
            if blocks { Space::Block } else { Space::DropNew }
        }
        space => space,
    }
}
