//! Decides when to store, sign and change keys, and tells Linux how much room is left.

use hk_abi::daemon::{Brief, STAGING_BYTES};
use hk_abi::linux::{Outcome, Room, Space};
use hk_abi::locked::{Locked, WhenFull};
use hk_abi::note::Value::{Number, Text};
use hk_abi::seal::Seals;
use hk_store::ledger::{Cause, MAX_EPOCH_SEGMENTS};
use hk_store::{Status, Stream, Synced};
use zeroize::Zeroize;

use crate::engine::disk::DiskFailed;
use crate::engine::mailbox::Mailbox;
use crate::engine::monitor::Ring;
use crate::engine::notes::Notes;
use crate::engine::open::{self, Refusal};
use crate::engine::sealer::{EPOCH_BYTES, Sealer, Source};
use crate::engine::upkeep::Upkeep;
use crate::engine::{BATCH_BYTES, Monitor, SECOND};

/// With this much in the ring, waiting longer would gain nothing.
pub const EAGER_BYTES: u64 = STAGING_BYTES as u64 / 4;
/// Kept beyond one full drain, for gaps, notes and several boots.
const SPARE_BYTES: u64 = 1024 * 1024;
const LOW_PERCENT: u64 = 80;
/// How often a failed disk is tried, and a full one looked at.
const RETRY_NANOS: u64 = SECOND;
/// Linux can ask for any number of drains, and must not fill the ledger so.
const MAX_STOP_EPOCHS: u8 = 4;

/// How a step ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rest {
    More,
    /// Until there is news, or for so many nanoseconds.
    Idle(Option<u64>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Fill {
    Enough,
    Low,
    Full,
}

pub struct Consumer<M> {
    pub monitor: M,
    pub(crate) locked: Locked,
    pub(crate) sealer: Sealer,
    pub(crate) notes: Notes,
    pub(crate) upkeep: Upkeep,
    /// The bytes of entries that fit before `when_full` applies.
    capacity: u64,
    /// The ring's position up to which seals are appended to the store.
    packed: u64,
    /// And that up to which segments have been offered to the compressors.
    offered: u64,
    /// When a failed disk is next tried.
    retry_at: Option<u64>,
    fill: Fill,
    space: Space,
    /// The monitor drains once before Linux starts, and that is no stop.
    booting: bool,
    stop_epochs: u8,
}

impl<M: Monitor> Consumer<M> {
    pub fn open(mut monitor: M, brief: &Brief) -> Result<Self, Refusal> {
        let mut notes = Notes::default();
        let sealer = open::open(&mut monitor, brief, &mut notes)?;
        let upkeep = Upkeep::new(&mut monitor, &sealer.store)?;
        let pool = u64::from(brief.lanes) * u64::from(brief.locked.lane_bytes);
        let bytes = sealer.store.layout.entries.bytes();
        let capacity = bytes - (STAGING_BYTES as u64 + pool + SPARE_BYTES).min(bytes / 2);
        let ring = monitor.ring();
        let mut consumer = Self {
            monitor,
            locked: brief.locked,
            sealer,
            notes,
            upkeep,
            capacity,
            packed: ring.released,
            offered: 0,
            retry_at: None,
            fill: Fill::Enough,
            space: Space::Enough,
            booting: ring.draining && brief.restarts == 0,
            stop_epochs: 0,
        };
        consumer.commit()?;
        consumer.start_upkeep()?;
        consumer.watch_space();
        consumer.sync();
        Ok(consumer)
    }

    /// Does what is due, and answers the manager.
    pub fn step(&mut self, mailbox: &Mailbox) -> Rest {
        if let Some((request, payload)) = mailbox.pending() {
            mailbox.reply(self.serve(request, &payload));
        }
        self.notes.stage(&mut self.monitor);
        let (ring, now) = (self.monitor.ring(), self.monitor.now());
        if ring.draining {
            return self.drain(ring);
        }
        let is_due = |time: Option<u64>| time.is_some_and(|time| time <= now);
        let mut stuck = false;
        if self.retry_at.is_none() || is_due(self.retry_at) {
            if is_due(self.storing_due(ring)) {
                stuck = !self.pack(ring.staged);
            }
            if is_due(self.epoch_due()) {
                // A full ledger leaves the epoch as it is, and `watch_space` has warned of that.
                self.sealer.begin_epoch(Cause::Limit, now).ok();
            } else if is_due(self.sealer.signature_due()) {
                self.sealer.sign();
            }
            self.migrate_if_proven(false);
            // Under overload, the ring comes first.
            let has_time = stuck || ring.staged - self.packed < EAGER_BYTES;
            if self.commit().is_ok() && has_time && is_due(self.erasing_due()) {
                self.erase();
            }
        }
        self.watch_space();

        let (ring, now) = (self.monitor.ring(), self.monitor.now());
        let storing = self.storing_due(ring).filter(|_| !stuck);
        let work = [storing, self.epoch_due(), self.sealer.signature_due(), self.erasing_due()]
            .into_iter()
            .flatten()
            .min();
        let look = (stuck || self.space != Space::Enough).then_some(now + RETRY_NANOS);
        match self.retry_at.or(work).into_iter().chain(look).min() {
            Some(time) if time <= now => Rest::More,
            time => Rest::Idle(time.map(|time| time - now)),
        }
    }

    /// Half the lag allowed is left for the disk, and for Linux's delay in running the consumer.
    fn storing_due(&self, ring: Ring) -> Option<u64> {
        let oldest = Seals::new(self.monitor.staged(self.packed..ring.staged)).next()?;
        let oldest = self.monitor.staged_at(&oldest.header);
        let eager = ring.staged - self.packed >= EAGER_BYTES;
        Some(if eager { 0 } else { oldest.saturating_add(self.locked.durability_nanos / 2) })
    }

    fn epoch_due(&self) -> Option<u64> {
        let (segments, bytes) = self.sealer.epoch_size();
        let age = self.locked.epoch_seconds.saturating_mul(SECOND);
        let room = self.sealer.store.room(Stream::Ledger) >= EPOCH_BYTES;
        match segments {
            0 => None,
            MAX_EPOCH_SEGMENTS.. if room => Some(0),
            _ if self.sealer.ledger_is_low() => None,
            _ if bytes >= self.locked.epoch_bytes => Some(0),
            _ => Some(self.sealer.epoch_began.saturating_add(age)),
        }
    }

    /// Appends seals up to `until`, or a batch of them. Returns false if the store has no room.
    fn pack(&mut self, until: u64) -> bool {
        if !self.clear_dump_area().unwrap_or(false) {
            return false;
        }
        while self.packed < until && self.sealer.store.buffered() < BATCH_BYTES {
            let run = self.monitor.staged(self.packed..until);
            let workbench = self.monitor.workbench();
            let source = Source::Ring { position: self.packed, workbench };
            match self.sealer.pack(run, source, self.monitor.now()) {
                0 => return false,
                taken => self.packed += taken as u64,
            }
            if self.packed < until {
                if let Some(workbench) = workbench {
                    let start = self.offered.clamp(self.packed, until);
                    let run = self.monitor.staged(start..until);
                    self.offered = workbench.offer(run, start, self.packed);
                }
                self.monitor.pause(Outcome::More);
            }
        }
        true
    }

    /// Makes all that is appended durable, and only then frees its place in the ring.
    pub(crate) fn commit(&mut self) -> Result<(), DiskFailed> {
        let outcome = self.sealer.store.commit(&mut self.monitor);
        let retry_at = outcome.is_err().then(|| self.monitor.now() + RETRY_NANOS);
        match (core::mem::replace(&mut self.retry_at, retry_at), retry_at) {
            (None, Some(_)) => self.notes.add("disk_failed", &[]),
            (Some(_), None) => self.notes.add("disk_recovered", &[]),
            _ => {}
        }
        outcome?;
        if let Some(key) = &mut self.sealer.dump_key {
            self.monitor.set_dump_key(key);
            key.secret.zeroize();
            self.sealer.dump_key = None;
        }
        if self.monitor.ring().released < self.packed {
            self.monitor.release(self.packed);
        }
        Ok(())
    }

    /// Stores and signs all that is sealed, as far as the disk allows.
    pub fn sync(&mut self) {
        self.notes.stage(&mut self.monitor);
        let until = self.monitor.ring().staged;
        while !self.disk_failed() {
            let done = !self.pack(until) || self.packed >= until;
            if done {
                self.sealer.sign();
            }
            if self.commit().is_err() || done {
                break;
            }
        }
        self.watch_space();
    }

    fn drain(&mut self, ring: Ring) -> Rest {
        if core::mem::take(&mut self.booting) {
            self.sync();
            return Rest::Idle(Some(RETRY_NANOS));
        }
        let room = self.pack(ring.staged);
        if !self.commit_for_drain() {
            return Rest::Idle(Some(RETRY_NANOS));
        }
        // What was released makes room for more of the pool.
        if self.monitor.ring().released > ring.released {
            return Rest::More;
        }
        self.sealer.sign();
        // Whoever takes the disk of a stopped machine then finds no key that has signed anything.
        if self.sealer.epoch_size().0 > 0
            && self.stop_epochs < MAX_STOP_EPOCHS
            && !self.sealer.ledger_is_low()
        {
            self.stop_epochs += 1;
            self.sealer.begin_epoch(Cause::Stop, self.monitor.now()).ok();
        }
        self.migrate_if_proven(true);
        if room && !core::mem::replace(&mut self.sealer.store.state.stopped, true) {
            self.sealer.store.touch_both();
        }
        Rest::Idle((!self.commit_for_drain()).then_some(RETRY_NANOS))
    }

    /// A drain has no later in which to retry. One fault can fail a write and then a flush.
    fn commit_for_drain(&mut self) -> bool {
        (0..3).any(|_| self.commit().is_ok())
    }

    pub(crate) fn disk_failed(&self) -> bool {
        self.retry_at.is_some()
    }

    fn when_full(&self) -> WhenFull {
        let locked = WhenFull::from_code(self.locked.when_full).unwrap_or(WhenFull::Block);
        self.sealer.store.state.when_full.unwrap_or(locked)
    }

    pub(crate) fn watch_space(&mut self) {
        let (used, when_full) = (self.sealer.store.used(Stream::Entries), self.when_full());
        let fill = if used >= self.capacity || self.upkeep.dump_waits() {
            Fill::Full
        } else if used >= self.capacity / 100 * LOW_PERCENT || self.sealer.ledger_is_low() {
            Fill::Low
        } else {
            Fill::Enough
        };
        let events: &[&str] = match (core::mem::replace(&mut self.fill, fill), fill) {
            (before, _) if before == fill => &[],
            // One batch can go from enough to full. The warning comes first all the same.
            (Fill::Enough, Fill::Full) => &["space_low", "space_full"],
            (_, Fill::Full) => &["space_full"],
            (_, Fill::Low) => &["space_low"],
            (_, Fill::Enough) => &["space_enough"],
        };
        for event in events {
            let fields = [
                ("used", Number(used)),
                ("capacity", Number(self.capacity)),
                ("ledger_room", Number(self.sealer.store.room(Stream::Ledger))),
                ("when_full", Text(when_full.name())),
            ];
            self.notes.add(event, &fields);
        }
        self.notes.stage(&mut self.monitor);

        // The ring rides out a short failure, so that it costs no record under either policy.
        let ring = self.monitor.ring();
        let is_dead = self.disk_failed() && ring.staged - ring.released >= EAGER_BYTES;
        let space = match (if is_dead { Fill::Full } else { fill }, when_full) {
            (Fill::Enough, _) => Space::Enough,
            (Fill::Low, _) => Space::Low,
            (Fill::Full, WhenFull::Block) => Space::Block,
            (Fill::Full, WhenFull::DropNew) => Space::DropNew,
        };
        self.space = space;
        let left = self.capacity.saturating_sub(used + (ring.staged - self.packed));
        self.monitor.publish(space, Room::new(left, self.capacity, when_full));
    }

    pub(crate) fn status(&mut self) -> Synced {
        let (ring, now) = (self.monitor.ring(), self.monitor.now());
        let oldest = Seals::new(self.monitor.staged(ring.released..ring.staged)).next();
        let store = &self.sealer.store;
        let [ledger, entries] = [Stream::Ledger, Stream::Entries].map(|it| store.durable.held(it));
        let status = Status {
            host: store.layout.host,
            boot: store.state.boot,
            epoch: store.state.epoch,
            now,
            ledger_len: ledger.end - ledger.start,
            ledger_capacity: store.layout.ledger.bytes(),
            start: entries.start,
            signed: store.durable.signed,
            end: entries.end,
            capacity: self.capacity,
            written: entries.end - store.layout.origin,
            runtime: self.sealer.runtime(now),
            space: self.space,
            when_full: self.when_full(),
            disk_failed: self.disk_failed(),
            pending: ring.staged - ring.released,
            lag: oldest.map_or(0, |seal| now.saturating_sub(self.monitor.staged_at(&seal.header))),
            gaps: self.sealer.gaps.0,
            last_gap: self.sealer.gaps.1,
            image_version: self.locked.image_version,
            confirmed_image: store.state.confirmed_image,
        };
        Synced { status, ledger_start: ledger.start }
    }
}
