//! Notes, which are the monitor's and the daemon's own records, and the rate limit on violations.

use hk_abi::Status;
use hk_abi::note::Value::Number;
use hk_abi::note::{self, Field};
use hk_abi::seal::{Kind, Method, Origin, SealHeader};
use hk_platform::Span;

use super::ring::{Priority, Ring};
use super::ring_buffer::RingBuffer;
use crate::hardware::Hardware;
use crate::violation::Violation;

/// A rate limit allows a burst of this many notes, and then one for each interval.
const BURST: u64 = 64;
const INTERVAL_NANOS: u64 = 1_000_000_000 / 16;

/// A token bucket for a kind of note that Linux can cause at will.
#[derive(Debug, Default)]
pub struct RateLimit {
    /// How many notes were counted and are not yet in the log.
    pub unstored: u64,
    /// When the bucket will be full again.
    full_at: u64,
}

#[derive(Debug, Default)]
pub struct Violations {
    pub total: u64,
    limit: RateLimit,
}

impl Violations {
    pub fn report(&mut self, hw: &impl Hardware, ring: &mut Ring, violation: Violation) {
        let mut store = |kind| {
            violation.describe(hw.cpu(), |event, fields| {
                ring.note(hw, Priority::Violation, kind, event, fields)
            })
        };
        if let Violation::Unlisted { .. } = violation {
            store(Kind::System);
            return;
        }
        self.total += 1;
        let stored = self.limit.try_take(hw.now()) && store(Kind::Violation);
        self.limit.unstored += u64::from(!stored);
    }

    /// Stores the count of violations that were not stored singly. Only a boot's last report
    /// escapes the rate limit, since Linux decides how often the others happen.
    pub fn report_storm(&mut self, hw: &impl Hardware, ring: &mut Ring, is_last: bool) {
        let count = [("count", Number(self.limit.unstored))];
        if self.limit.unstored > 0
            && (is_last || self.limit.try_take(hw.now()))
            && ring.note(hw, Priority::Violation, Kind::Violation, "storm", &count)
        {
            self.limit.unstored = 0;
        }
    }
}

impl RateLimit {
    /// Takes a token, and returns whether there was one.
    pub fn try_take(&mut self, now: u64) -> bool {
        let full_at = self.full_at.max(now).saturating_add(INTERVAL_NANOS);
        let allowed = full_at - now <= BURST * INTERVAL_NANOS;
        if allowed {
            self.full_at = full_at;
        }
        allowed
    }
}

impl Ring {
    pub(super) fn encoded_note(
        &mut self,
        hw: &impl Hardware,
        origin: Origin,
        bytes: Span,
    ) -> Result<(), Status> {
        let mut start = [0; 2];
        let longest =
            if origin == Origin::Daemon { note::MAX_BYTES } else { hk_abi::seal::MAX_BYTES };
        if !(start.len()..=longest).contains(&(bytes.len() as usize)) {
            return Err(Status::BadArgument);
        }
        hw.read(bytes.start, &mut start);
        let kind = Kind::from_code(start[1]).ok_or(Status::BadArgument)?;
        let fill = |ring: RingBuffer, position| ring.copy_in(hw, position, bytes);
        let staged = self.stamp(hw, Priority::Note, (origin, kind), bytes.len() as u32, fill);
        staged.then_some(()).ok_or(Status::Busy)
    }

    /// Stages one of the monitor's notes, and returns whether there was room.
    pub(super) fn note(
        &mut self,
        hw: &impl Hardware,
        priority: Priority,
        kind: Kind,
        event: &str,
        fields: &[Field<'_>],
    ) -> bool {
        let mut len = 0;
        note::encode(kind, event, fields, |piece| len += piece.len() as u32);
        self.stamp(hw, priority, (Origin::Monitor, kind), len, |ring, mut position| {
            note::encode(kind, event, fields, |piece| {
                ring.write(hw, position, piece);
                position += piece.len() as u64;
            });
        })
    }

    fn stamp(
        &mut self,
        hw: &impl Hardware,
        priority: Priority,
        (origin, kind): (Origin, Kind),
        len: u32,
        fill: impl FnOnce(RingBuffer, u64),
    ) -> bool {
        let fits = self.has_room(priority, len);
        if fits {
            let now = hw.now();
            let header = SealHeader {
                len,
                origin: origin as u8,
                method: Method::Copy as u8,
                sealed: now,
                opened: now,
                // Seals of this generation may still come after it, even if a newer one has begun.
                generation: self.last.generation,
                // Readers look for alarms only in seals that declare a system record.
                kinds: kind.bit() | if kind == Kind::Attest { Kind::System.bit() } else { 0 },
                wall_offset: self.last.wall_offset,
                ..SealHeader::default()
            };
            self.push(hw, header, fill);
        }
        fits
    }
}
