//! The monitor's and the daemon's own records, and the limit on violations.

use hk_abi::Status;
use hk_abi::note::Value::Number;
use hk_abi::note::{self, Field};
use hk_abi::seal::{Kind, Method, Origin, SealHeader};
use hk_platform::Span;

use super::circle::Circle;
use super::ring::{Claimant, Ring};
use crate::hardware::Hardware;
use crate::violation::Violation;

/// So many notes of a kind are stored singly at once, and then one for each interval.
const BURST: u64 = 64;
const INTERVAL_NANOS: u64 = 1_000_000_000 / 16;

/// The limit on a kind of note that Linux can cause at will.
#[derive(Debug, Default)]
pub struct Ration {
    /// Counted, and not yet in the log.
    pub unstored: u64,
    /// When the stored ones will have been paid for.
    paid_until: u64,
}

#[derive(Debug, Default)]
pub struct Violations {
    pub total: u64,
    ration: Ration,
}

impl Violations {
    pub fn report(&mut self, hw: &impl Hardware, ring: &mut Ring, violation: Violation) {
        let mut store = |kind| {
            violation.describe(hw.cpu(), |event, fields| {
                ring.note(hw, Claimant::Violation, kind, event, fields)
            })
        };
        if let Violation::Unlisted { .. } = violation {
            store(Kind::System);
            return;
        }
        self.total += 1;
        let stored = self.ration.spend(hw.now()) && store(Kind::Violation);
        self.ration.unstored += u64::from(!stored);
    }

    /// Stores the count of violations that were not stored singly. Only the last report of a boot
    /// is free: Linux decides how often the others happen.
    pub fn report_storm(&mut self, hw: &impl Hardware, ring: &mut Ring, is_last: bool) {
        let count = [("count", Number(self.ration.unstored))];
        if self.ration.unstored > 0
            && (is_last || self.ration.spend(hw.now()))
            && ring.note(hw, Claimant::Violation, Kind::Violation, "storm", &count)
        {
            self.ration.unstored = 0;
        }
    }
}

impl Ration {
    pub fn spend(&mut self, now: u64) -> bool {
        let paid_until = self.paid_until.max(now).saturating_add(INTERVAL_NANOS);
        let allowed = paid_until - now <= BURST * INTERVAL_NANOS;
        if allowed {
            self.paid_until = paid_until;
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
        let fill = |ring: Circle, position| ring.copy_in(hw, position, bytes);
        let staged = self.stamp(hw, Claimant::Note, (origin, kind), bytes.len() as u32, fill);
        staged.then_some(()).ok_or(Status::Busy)
    }

    /// False if there is no room.
    pub(super) fn note(
        &mut self,
        hw: &impl Hardware,
        claimant: Claimant,
        kind: Kind,
        event: &str,
        fields: &[Field<'_>],
    ) -> bool {
        let mut len = 0;
        note::encode(kind, event, fields, |piece| len += piece.len() as u32);
        self.stamp(hw, claimant, (Origin::Monitor, kind), len, |ring, mut position| {
            note::encode(kind, event, fields, |piece| {
                ring.write(hw, position, piece);
                position += piece.len() as u64;
            });
        })
    }

    fn stamp(
        &mut self,
        hw: &impl Hardware,
        claimant: Claimant,
        (origin, kind): (Origin, Kind),
        len: u32,
        fill: impl FnOnce(Circle, u64),
    ) -> bool {
        let fits = self.has_room(claimant, len);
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
