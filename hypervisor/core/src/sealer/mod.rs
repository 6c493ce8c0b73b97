//! Seals the pool's bytes, and moves them to the staging ring.
//!
//! A seal takes bytes out of Linux's reach and notes them in its lane's outbox. It holds that
//! lane's lock alone, so its cost does not depend on what other CPUs have sealed. Whoever is about
//! to run the daemon then *packs* the outboxes into the ring, oldest seal first.
//!
//! Every accepted seal reaches the ring exactly once, after its lane's earlier seals and after all
//! seals of earlier generations.

mod lane;
mod notes;
mod ring;
mod ring_buffer;
mod shared;
mod staging;

use alloc::vec::Vec;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU32};

use hk_abi::Status;
use hk_abi::locked::SealMode;
use hk_abi::note::Field;
use hk_abi::seal::{Kind, Origin};
use hk_platform::setup::Setup;
use hk_platform::{PAGE, Span};

use self::lane::Lane;
pub use self::lane::{Fill, SealRequest};
pub use self::notes::RateLimit;
use self::ring::Priority;
pub use self::ring::Ring;
use self::shared::Shared;
use self::staging::Staging;
use crate::hardware::{Hardware, Va};
use crate::sync::{Lock, PerCpu};
use crate::violation::Violation;

/// All lanes, and the staging ring.
pub struct Sealer {
    shared: Shared,
    lanes: Vec<PerCpu<Lane>>,
    staging: Lock<Staging>,
    /// Whether the staging ring holds, or has yet to take, something that is not durable.
    is_staging: AtomicBool,
    /// Held while the pool is being registered.
    registration: Lock<()>,
    is_registered: AtomicBool,
}

impl Sealer {
    pub fn new(hw: &impl Hardware, setup: &Setup, lanes: usize) -> Self {
        Self {
            shared: Shared {
                mode: SealMode::from_code(setup.locked.seal).unwrap_or(SealMode::FlipStrict),
                pool: setup.layout.pool,
                generation: AtomicU32::new(0),
                is_closed: AtomicBool::new(false),
                has_new_seals: AtomicBool::new(false),
            },
            lanes: (0..lanes).map(|index| PerCpu(Lane::new(hw, setup, index))).collect(),
            staging: Lock::new(Staging::new(setup.layout.staging, lanes)),
            is_staging: AtomicBool::new(false),
            registration: Lock::new(()),
            is_registered: AtomicBool::new(false),
        }
    }

    fn lane(&self, index: usize) -> Option<&Lane> {
        self.lanes.get(index).map(|lane| &lane.0)
    }

    fn lanes(&self) -> impl Iterator<Item = &Lane> {
        self.lanes.iter().map(|lane| &lane.0)
    }

    fn with_staging<T>(&self, action: impl FnOnce(&mut Staging) -> T) -> T {
        let staging = &mut *self.staging.lock();
        // Packing clears `has_new_seals` before it has staged anything, so this flag must be set
        // meanwhile.
        self.is_staging.store(true, Relaxed);
        let result = action(staging);
        self.is_staging.store(staging.has_backlog(), Relaxed);
        result
    }

    pub fn is_registered(&self) -> bool {
        self.is_registered.load(Acquire)
    }

    /// Opens the lanes for a kernel that has mapped the pool at `address`. Only the first kernel's
    /// address is trusted.
    pub fn register(&self, hw: &impl Hardware, address: Va) -> Result<(), Status> {
        if !address.0.is_multiple_of(PAGE)
            || address.0.checked_add(self.shared.pool.len()).is_none()
        {
            return Err(Status::BadArgument);
        }
        let _one_at_a_time = self.registration.lock();
        if !self.is_registered() {
            self.lanes().for_each(|lane| lane.open(address));
            self.is_registered.store(true, Release);
            self.droppable_note(hw, "recording_started");
            return Ok(());
        }
        if !(0..self.lanes.len()).all(|lane| self.snapshot(hw, lane)) {
            return Err(Status::Busy);
        }
        self.lanes().for_each(|lane| lane.hand_to_next_kernel(hw));
        self.next_generation()?;
        self.droppable_note(hw, "registered_again");
        Ok(())
    }

    pub fn next_generation(&self) -> Result<u32, Status> {
        let next = |last: u32| last.checked_add(1).filter(|_| self.is_registered());
        let last = self.shared.generation.fetch_update(Release, Relaxed, next);
        last.map(|last| last + 1).map_err(|_| Status::BadState)
    }

    /// Seals a lane's new bytes, and returns the position at which Linux goes on writing.
    pub fn seal(&self, hw: &impl Hardware, request: SealRequest) -> Result<u64, Status> {
        self.lane(request.lane).ok_or(Status::BadArgument)?.seal(hw, &self.shared, request)
    }

    /// The position up to which a lane is sealed.
    pub fn sealed(&self, lane: usize) -> u64 {
        self.lane(lane).map_or(0, Lane::sealed)
    }

    pub fn fill(&self, hw: &impl Hardware, lane: usize) -> Fill {
        self.lane(lane).map(|lane| lane.fill(hw)).unwrap_or_default()
    }

    /// Whether `address` is in a page of the pool that stage 2 has now.
    pub fn is_mapped(&self, hw: &impl Hardware, address: u64) -> bool {
        self.shared.pool.contains(address) && self.lanes().any(|lane| lane.is_mapped(hw, address))
    }

    /// Copies what Linux has written in a lane and not sealed. Returns false if there is no room
    /// yet; the copy is then made as soon as there is.
    pub fn snapshot(&self, hw: &impl Hardware, lane: usize) -> bool {
        let attempt = || self.lane(lane).is_none_or(|lane| lane.snapshot(hw, &self.shared));
        attempt() || {
            self.pack_all(hw);
            attempt()
        }
    }

    /// Takes a snapshot of every lane, with no packing to delay the later ones.
    pub fn snapshot_all(&self, hw: &impl Hardware) {
        self.lanes().for_each(|lane| _ = lane.snapshot(hw, &self.shared));
    }

    /// Moves the oldest seal into the ring, if there is one and room for it.
    pub fn pack_one(&self, hw: &impl Hardware) -> bool {
        self.with_staging(|staging| staging.pack_one(hw, &self.shared, &self.lanes))
    }

    /// Packs all that is sealed now. Returns false if the ring fills up first.
    pub fn pack_all(&self, hw: &impl Hardware) -> bool {
        let mark = self.mark();
        while self.pack_one(hw) && !self.has_packed(mark) {}
        self.has_packed(mark)
    }

    /// Returns a mark for all that is sealed now, to give to [`Self::has_packed`].
    pub fn mark(&self) -> u64 {
        self.staging.lock().next_round()
    }

    pub fn has_packed(&self, mark: u64) -> bool {
        self.staging.lock().has_finished(mark)
    }

    pub fn with_ring<T>(&self, action: impl FnOnce(&mut Ring) -> T) -> T {
        self.with_staging(|staging| action(&mut staging.ring))
    }

    /// Whether anything sealed may not be durable yet.
    pub fn has_backlog(&self) -> bool {
        self.shared.has_new_seals.load(Acquire) || self.is_staging.load(Relaxed)
    }

    /// When Linux last sealed, and what it then said of its wall clock.
    pub fn last_seal(&self) -> (u64, i64) {
        self.lanes().map(Lane::last_seal).max().unwrap_or_default()
    }

    pub fn is_closed(&self) -> bool {
        self.shared.is_closed.load(Relaxed)
    }

    /// Starts or stops refusing seals. One that holds its lane's lock already is still accepted,
    /// and the next snapshot waits for it.
    pub fn set_closed(&self, is_closed: bool) {
        self.shared.is_closed.store(is_closed, Relaxed);
    }

    pub fn system_note(&self, hw: &impl Hardware, event: &str, fields: &[Field<'_>]) {
        if !self.with_ring(|ring| ring.note(hw, Priority::Note, Kind::System, event, fields)) {
            hw.print(format_args!("the staging ring is full, so `{event}` is not in the log"));
        }
    }

    /// Stages a note that Linux can cause at will. It is dropped if the ring is nearly full.
    pub fn droppable_note(&self, hw: &impl Hardware, event: &str) {
        self.with_ring(|ring| ring.note(hw, Priority::Violation, Kind::System, event, &[]));
    }

    /// Stages a note about the kernel's code, and returns whether there was room. A vital note may
    /// use the ring's last reserve.
    pub fn attest_note(
        &self,
        hw: &impl Hardware,
        is_vital: bool,
        event: &str,
        fields: &[Field<'_>],
    ) -> bool {
        let priority = if is_vital { Priority::Note } else { Priority::Violation };
        self.with_ring(|ring| ring.note(hw, priority, Kind::Attest, event, fields))
    }

    /// Stages a note that the loader or the daemon has encoded.
    pub fn encoded_note(
        &self,
        hw: &impl Hardware,
        origin: Origin,
        bytes: Span,
    ) -> Result<(), Status> {
        self.with_ring(|ring| ring.encoded_note(hw, origin, bytes))
    }

    pub fn violation(&self, hw: &impl Hardware, violation: Violation) {
        self.with_staging(|staging| staging.violations.report(hw, &mut staging.ring, violation));
    }

    pub fn report_storm(&self, hw: &impl Hardware) {
        let is_last = self.is_closed();
        self.with_staging(|staging| {
            staging.violations.report_storm(hw, &mut staging.ring, is_last)
        });
    }

    pub fn violation_count(&self) -> u64 {
        self.staging.lock().violations.total
    }
}
