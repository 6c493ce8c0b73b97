//! The way from the pool to the staging ring.
//!
//! A seal takes bytes out of Linux's reach and notes them in its lane's outbox. It holds that lane's
//! lock alone, so its cost does not depend on what other CPUs have sealed. Whoever is about to run
//! the daemon then *packs* the outboxes into the ring, oldest seal first.
//!
//! Every accepted seal reaches the ring exactly once, after its lane's earlier seals and after all
//! seals of earlier generations.

mod circle;
mod lane;
mod notes;
mod ring;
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
pub use self::notes::Ration;
use self::ring::Claimant;
pub use self::ring::Ring;
use self::staging::Staging;
use crate::hardware::{Hardware, Va};
use crate::sync::{Lock, PerCpu};
use crate::violation::Violation;

pub struct Recorder {
    common: Common,
    lanes: Vec<PerCpu<Lane>>,
    staging: Lock<Staging>,
    /// Whether the staging ring holds, or has yet to take, something that is not durable.
    is_staging: AtomicBool,
    /// Held while the pool is being registered.
    registration: Lock<()>,
    is_registered: AtomicBool,
}

/// What every seal reads, and hardly any writes.
struct Common {
    mode: SealMode,
    pool: Span,
    generation: AtomicU32,
    /// Set for a power-off: what was sealed after its drain would be lost.
    is_closed: AtomicBool,
    /// Whether an outbox may hold a seal that packing has not seen.
    has_news: AtomicBool,
}

impl Recorder {
    pub fn new(hw: &impl Hardware, setup: &Setup, lanes: usize) -> Self {
        Self {
            common: Common {
                mode: SealMode::from_code(setup.locked.seal).unwrap_or(SealMode::FlipStrict),
                pool: setup.layout.pool,
                generation: AtomicU32::new(0),
                is_closed: AtomicBool::new(false),
                has_news: AtomicBool::new(false),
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
        // Packing clears `has_news` before it has staged anything, so this must be up meanwhile.
        self.is_staging.store(true, Relaxed);
        let result = action(staging);
        self.is_staging.store(staging.has_backlog(), Relaxed);
        result
    }

    pub fn is_registered(&self) -> bool {
        self.is_registered.load(Acquire)
    }

    /// Takes Linux's word for where it has mapped the pool. Only the first kernel is believed.
    pub fn register(&self, hw: &impl Hardware, address: Va) -> Result<(), Status> {
        if !address.0.is_multiple_of(PAGE)
            || address.0.checked_add(self.common.pool.len()).is_none()
        {
            return Err(Status::BadArgument);
        }
        let _one_at_a_time = self.registration.lock();
        if !self.is_registered() {
            self.lanes().for_each(|lane| lane.open(address));
            self.is_registered.store(true, Release);
            self.rationed_note(hw, "recording_started");
            return Ok(());
        }
        if !(0..self.lanes.len()).all(|lane| self.snapshot(hw, lane)) {
            return Err(Status::Busy);
        }
        self.lanes().for_each(|lane| lane.hand_to_next_kernel(hw));
        self.next_generation()?;
        self.rationed_note(hw, "registered_again");
        Ok(())
    }

    pub fn next_generation(&self) -> Result<u32, Status> {
        let next = |last: u32| last.checked_add(1).filter(|_| self.is_registered());
        let last = self.common.generation.fetch_update(Release, Relaxed, next);
        last.map(|last| last + 1).map_err(|_| Status::BadState)
    }

    /// Returns the position at which Linux goes on writing.
    pub fn seal(&self, hw: &impl Hardware, request: SealRequest) -> Result<u64, Status> {
        self.lane(request.lane).ok_or(Status::BadArgument)?.seal(hw, &self.common, request)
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
        self.common.pool.contains(address) && self.lanes().any(|lane| lane.is_mapped(hw, address))
    }

    /// Copies what Linux has written in a lane and not sealed. False if there is no room yet; the
    /// copy is then made as soon as there is.
    pub fn snapshot(&self, hw: &impl Hardware, lane: usize) -> bool {
        let attempt = || self.lane(lane).is_none_or(|lane| lane.snapshot(hw, &self.common));
        attempt() || {
            self.pack_all(hw);
            attempt()
        }
    }

    /// Takes a snapshot of every lane, with no packing to delay the later ones.
    pub fn snapshot_all(&self, hw: &impl Hardware) {
        self.lanes().for_each(|lane| _ = lane.snapshot(hw, &self.common));
    }

    /// Moves the oldest seal into the ring, if there is one and room for it.
    pub fn pack_one(&self, hw: &impl Hardware) -> bool {
        self.with_staging(|staging| staging.pack_one(hw, &self.common, &self.lanes))
    }

    /// Packs until nothing is left, which it reports, or until the ring is full.
    pub fn pack_all(&self, hw: &impl Hardware) -> bool {
        let mark = self.mark();
        while self.pack_one(hw) && !self.has_packed(mark) {}
        self.has_packed(mark)
    }

    /// Names all that is sealed now, for [`Self::has_packed`].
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
        self.common.has_news.load(Acquire) || self.is_staging.load(Relaxed)
    }

    /// When Linux last sealed, and what it then said of its wall clock.
    pub fn last_seal(&self) -> (u64, i64) {
        self.lanes().map(Lane::last_seal).max().unwrap_or_default()
    }

    pub fn is_closed(&self) -> bool {
        self.common.is_closed.load(Relaxed)
    }

    /// A seal that has its lane's lock already is still accepted, and the next snapshot waits for it.
    pub fn set_closed(&self, is_closed: bool) {
        self.common.is_closed.store(is_closed, Relaxed);
    }

    pub fn system_note(&self, hw: &impl Hardware, event: &str, fields: &[Field<'_>]) {
        if !self.with_ring(|ring| ring.note(hw, Claimant::Note, Kind::System, event, fields)) {
            hw.print(format_args!("the staging ring is full, so `{event}` is not in the log"));
        }
    }

    /// A note that Linux can cause at will, and so one that may be left out of a flood.
    pub fn rationed_note(&self, hw: &impl Hardware, event: &str) {
        self.with_ring(|ring| ring.note(hw, Claimant::Violation, Kind::System, event, &[]));
    }

    /// A note about the kernel's code. False if there is no room, of which a vital one has more.
    pub fn attest_note(
        &self,
        hw: &impl Hardware,
        is_vital: bool,
        event: &str,
        fields: &[Field<'_>],
    ) -> bool {
        let claimant = if is_vital { Claimant::Note } else { Claimant::Violation };
        self.with_ring(|ring| ring.note(hw, claimant, Kind::Attest, event, fields))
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
