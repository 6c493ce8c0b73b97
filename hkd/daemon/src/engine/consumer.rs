//! The consumer's loop: decides when to store, sign and change keys, and tells Linux how much room
//! is left.

use hk_abi::daemon::{BootInfo, STAGING_BYTES};
use hk_abi::linux::{Outcome, Room, Space};
use hk_abi::locked::{Locked, WhenFull};
use hk_abi::note::Value::{Number, Text};
use hk_abi::seal::Seals;
use hk_store::compress::compress;
use hk_store::ledger::{Cause, MAX_EPOCH_SEGMENTS};
use hk_store::{Status, Stream, Synced};
use zeroize::Zeroize;

use crate::engine::disk::DiskFailed;
use crate::engine::mailbox::Mailbox;
use crate::engine::maintenance::Maintenance;
use crate::engine::monitor::Ring;
use crate::engine::notes::Notes;
use crate::engine::writer::{EPOCH_BYTES, Source, Writer};
use crate::engine::{BATCH_BYTES, Monitor, Refusal, SECOND, open};

/// The consumer stores at once when the staging ring holds this much, since waiting would gain
/// nothing.
pub const EAGER_BYTES: u64 = STAGING_BYTES as u64 / 4;
/// The room that a full log keeps, beyond one whole drain, for gaps, notes and several boots.
const SPARE_BYTES: u64 = 1024 * 1024;
const LOW_PERCENT: u64 = 80;
/// How often a failed disk is tried again, and a full one is checked.
const RETRY_NANOS: u64 = SECOND;
/// The most epochs that drains begin. Linux can ask for any number of drains, and must not fill the
/// ledger that way.
const MAX_STOP_EPOCHS: u8 = 4;

/// How a step of the consumer ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StepResult {
    More,
    /// Nothing is due until something is sealed or asked, or until this many nanoseconds have
    /// passed.
    Idle(Option<u64>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Fullness {
    Enough,
    Low,
    Full,
}

/// Stores the staging ring's seals on the log disk, one bounded step at a time.
pub struct Consumer<M> {
    pub monitor: M,
    pub(crate) locked: Locked,
    pub(crate) writer: Writer,
    pub(crate) notes: Notes,
    maintenance: Maintenance,
    /// The bytes of entries that fit before `when_full` applies.
    capacity: u64,
    /// The ring's position up to which seals are appended to the store.
    appended: u64,
    /// The ring's position up to which segments have been offered to the compressors.
    offered: u64,
    /// When a failed disk is next tried.
    retry_at: Option<u64>,
    fullness: Fullness,
    space: Space,
    /// Whether the drain in progress is the monitor's first, before Linux starts. That one is not a
    /// stop.
    booting: bool,
    stop_epochs: u8,
}

impl<M: Monitor> Consumer<M> {
    /// Opens the log, and stores what the ring already holds.
    pub fn open(mut monitor: M, boot_info: &BootInfo) -> Result<Self, Refusal> {
        let mut notes = Notes::default();
        let writer = open::open(&mut monitor, boot_info, &mut notes)?;
        let maintenance = Maintenance::new(&mut monitor, &writer.store)?;
        let pool = u64::from(boot_info.lanes) * u64::from(boot_info.locked.lane_bytes);
        let bytes = writer.store.layout.entries.bytes();
        let capacity = bytes - (STAGING_BYTES as u64 + pool + SPARE_BYTES).min(bytes / 2);
        let ring = monitor.ring();
        let mut consumer = Self {
            monitor,
            locked: boot_info.locked,
            writer,
            notes,
            maintenance,
            capacity,
            appended: ring.released,
            offered: 0,
            retry_at: None,
            fullness: Fullness::Enough,
            space: Space::Enough,
            booting: ring.draining && boot_info.restarts == 0,
            stop_epochs: 0,
        };
        consumer.commit()?;
        consumer.maintenance.start(
            &mut consumer.monitor,
            &mut consumer.writer,
            &mut consumer.notes,
        )?;
        consumer.update_space();
        consumer.sync();
        Ok(consumer)
    }

    /// Does what is due, and answers the manager.
    pub fn step(&mut self, mailbox: &Mailbox) -> StepResult {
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
                stuck = !self.append(ring.staged);
            }
            if is_due(self.epoch_due()) {
                // A full ledger leaves the epoch as it is, and `update_space` has warned of that.
                self.writer.begin_epoch(Cause::Limit, now).ok();
            } else if is_due(self.writer.signature_due()) {
                self.writer.sign();
            }
            self.maintenance.migrate_if_proven(&mut self.writer, self.monitor.now(), false);
            // Under overload, the ring comes first.
            let has_time = stuck || ring.staged - self.appended < EAGER_BYTES;
            if self.commit().is_ok()
                && has_time
                && is_due(self.maintenance.erasing_due(&self.writer.store))
            {
                self.maintenance.erase(&mut self.monitor, &mut self.writer.store, &mut self.notes);
            }
        }
        self.update_space();

        let (ring, now) = (self.monitor.ring(), self.monitor.now());
        let storing = self.storing_due(ring).filter(|_| !stuck);
        let work = [
            storing,
            self.epoch_due(),
            self.writer.signature_due(),
            self.maintenance.erasing_due(&self.writer.store),
        ]
        .into_iter()
        .flatten()
        .min();
        let recheck = (stuck || self.space != Space::Enough).then_some(now + RETRY_NANOS);
        match self.retry_at.or(work).into_iter().chain(recheck).min() {
            Some(time) if time <= now => StepResult::More,
            time => StepResult::Idle(time.map(|time| time - now)),
        }
    }

    /// When the oldest waiting seal must be stored. Half the allowed lag is left for the disk, and
    /// for Linux's delay in running the consumer.
    fn storing_due(&self, ring: Ring) -> Option<u64> {
        let oldest = Seals::new(self.monitor.staged(self.appended..ring.staged)).next()?;
        let oldest = self.monitor.staged_at(&oldest.header);
        let eager = ring.staged - self.appended >= EAGER_BYTES;
        Some(if eager { 0 } else { oldest.saturating_add(self.locked.durability_nanos / 2) })
    }

    fn epoch_due(&self) -> Option<u64> {
        let (segments, bytes) = self.writer.epoch_size();
        let age = self.locked.epoch_seconds.saturating_mul(SECOND);
        let room = self.writer.store.room(Stream::Ledger) >= EPOCH_BYTES;
        match segments {
            0 => None,
            MAX_EPOCH_SEGMENTS.. if room => Some(0),
            _ if self.writer.ledger_is_low() => None,
            _ if bytes >= self.locked.epoch_bytes => Some(0),
            _ => Some(self.writer.epoch_began.saturating_add(age)),
        }
    }

    /// Appends seals up to `until`, or a batch of them. Returns false if the store has no room.
    fn append(&mut self, until: u64) -> bool {
        let Self { monitor, writer, notes, maintenance, .. } = self;
        if !maintenance.clear_dump_area(monitor, writer, notes).unwrap_or(false) {
            return false;
        }
        while self.appended < until && self.writer.store.buffered() < BATCH_BYTES {
            let run = self.monitor.staged(self.appended..until);
            let queue = self.monitor.compression_queue();
            let compress = |plain: &[u8], out: &mut [u8]| {
                let ready = queue.and_then(|queue| queue.take(self.appended, plain.len(), out));
                ready.unwrap_or_else(|| compress(plain, out))
            };
            match self.writer.append(run, Source::Ring, self.monitor.now(), compress) {
                0 => return false,
                taken => self.appended += taken as u64,
            }
            if self.appended < until {
                if let Some(queue) = queue {
                    let start = self.offered.clamp(self.appended, until);
                    let run = self.monitor.staged(start..until);
                    self.offered = queue.offer(run, start, self.appended);
                }
                self.monitor.pause(Outcome::More);
            }
        }
        true
    }

    /// Makes all that is appended durable, and only then frees its place in the ring.
    pub(crate) fn commit(&mut self) -> Result<(), DiskFailed> {
        let outcome = self.writer.store.commit(&mut self.monitor);
        let retry_at = outcome.is_err().then(|| self.monitor.now() + RETRY_NANOS);
        match (core::mem::replace(&mut self.retry_at, retry_at), retry_at) {
            (None, Some(_)) => self.notes.add("disk_failed", &[]),
            (Some(_), None) => self.notes.add("disk_recovered", &[]),
            _ => {}
        }
        outcome?;
        if let Some(key) = &mut self.writer.dump_key {
            self.monitor.set_dump_key(key);
            key.secret.zeroize();
            self.writer.dump_key = None;
        }
        if self.monitor.ring().released < self.appended {
            self.monitor.release(self.appended);
        }
        Ok(())
    }

    /// Stores and signs all that is sealed, as far as the disk allows.
    pub fn sync(&mut self) {
        self.notes.stage(&mut self.monitor);
        let until = self.monitor.ring().staged;
        while !self.disk_failed() {
            let done = !self.append(until) || self.appended >= until;
            if done {
                self.writer.sign();
            }
            if self.commit().is_err() || done {
                break;
            }
        }
        self.update_space();
    }

    fn drain(&mut self, ring: Ring) -> StepResult {
        if core::mem::take(&mut self.booting) {
            self.sync();
            return StepResult::Idle(Some(RETRY_NANOS));
        }
        let room = self.append(ring.staged);
        if !self.commit_for_drain() {
            return StepResult::Idle(Some(RETRY_NANOS));
        }
        // What was released makes room for more of the pool.
        if self.monitor.ring().released > ring.released {
            return StepResult::More;
        }
        self.writer.sign();
        // Whoever takes the disk of a stopped machine then finds no key that has signed anything.
        if self.writer.epoch_size().0 > 0
            && self.stop_epochs < MAX_STOP_EPOCHS
            && !self.writer.ledger_is_low()
        {
            self.stop_epochs += 1;
            self.writer.begin_epoch(Cause::Stop, self.monitor.now()).ok();
        }
        self.maintenance.migrate_if_proven(&mut self.writer, self.monitor.now(), true);
        if room && !core::mem::replace(&mut self.writer.store.state.stopped, true) {
            self.writer.store.mark_both_dirty();
        }
        StepResult::Idle((!self.commit_for_drain()).then_some(RETRY_NANOS))
    }

    /// Commits, with up to three tries: a drain cannot try later, and one fault can fail a write
    /// and then a flush.
    fn commit_for_drain(&mut self) -> bool {
        (0..3).any(|_| self.commit().is_ok())
    }

    pub(crate) fn disk_failed(&self) -> bool {
        self.retry_at.is_some()
    }

    fn when_full(&self) -> WhenFull {
        let locked = WhenFull::from_code(self.locked.when_full).unwrap_or(WhenFull::Block);
        self.writer.store.state.when_full.unwrap_or(locked)
    }

    pub(crate) fn update_space(&mut self) {
        let (used, when_full) = (self.writer.store.used(Stream::Entries), self.when_full());
        let fullness = if used >= self.capacity || self.maintenance.dump_waits() {
            Fullness::Full
        } else if used >= self.capacity / 100 * LOW_PERCENT || self.writer.ledger_is_low() {
            Fullness::Low
        } else {
            Fullness::Enough
        };
        let events: &[&str] = match (core::mem::replace(&mut self.fullness, fullness), fullness) {
            (before, _) if before == fullness => &[],
            // One batch can go from enough to full. The warning comes first all the same.
            (Fullness::Enough, Fullness::Full) => &["space_low", "space_full"],
            (_, Fullness::Full) => &["space_full"],
            (_, Fullness::Low) => &["space_low"],
            (_, Fullness::Enough) => &["space_enough"],
        };
        for event in events {
            let fields = [
                ("used", Number(used)),
                ("capacity", Number(self.capacity)),
                ("ledger_room", Number(self.writer.store.room(Stream::Ledger))),
                ("when_full", Text(when_full.name())),
            ];
            self.notes.add(event, &fields);
        }
        self.notes.stage(&mut self.monitor);

        // The ring rides out a short failure, so that it costs no record under either policy.
        let ring = self.monitor.ring();
        let is_dead = self.disk_failed() && ring.staged - ring.released >= EAGER_BYTES;
        let space = match (if is_dead { Fullness::Full } else { fullness }, when_full) {
            (Fullness::Enough, _) => Space::Enough,
            (Fullness::Low, _) => Space::Low,
            (Fullness::Full, WhenFull::Block) => Space::Block,
            (Fullness::Full, WhenFull::DropNew) => Space::DropNew,
        };
        self.space = space;
        let left = self.capacity.saturating_sub(used + (ring.staged - self.appended));
        self.monitor.publish(space, Room::new(left, self.capacity, when_full));
    }

    pub(crate) fn status(&mut self) -> Synced {
        let (ring, now) = (self.monitor.ring(), self.monitor.now());
        let oldest = Seals::new(self.monitor.staged(ring.released..ring.staged)).next();
        let store = &self.writer.store;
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
            runtime: self.writer.runtime(now),
            space: self.space,
            when_full: self.when_full(),
            disk_failed: self.disk_failed(),
            pending: ring.staged - ring.released,
            lag: oldest.map_or(0, |seal| now.saturating_sub(self.monitor.staged_at(&seal.header))),
            gaps: self.writer.gaps.0,
            last_gap: self.writer.gaps.1,
            image_version: self.locked.image_version,
            confirmed_image: store.state.confirmed_image,
        };
        Synced { status, ledger_start: ledger.start }
    }
}
