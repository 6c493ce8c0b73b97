//! The monitor's and the daemon's own records, and the limit on violations.

use hk_abi::Status;
use hk_abi::note::Value::{Address, Number, Text};
use hk_abi::note::{self, Field};
use hk_abi::seal::{Kind, Method, Origin, SealHeader};
use hk_board::Span;

use super::Log;
use super::circle::Circle;
use super::ring::Claimant;
use crate::hardware::{Hardware, Ipa};

/// So many violations are stored singly at once, and then one for each interval.
const BURST: u64 = 64;
const INTERVAL_NANOS: u64 = 1_000_000_000 / 16;

/// Something that Linux tried, and that was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Violation {
    Memory { access: &'static str, address: Ipa, pc: u64 },
    Dma { access: &'static str, address: Ipa, stream: u32 },
    PciConfig { requester: u16, offset: u16 },
    Gic { address: Ipa },
    FirmwareCall { function: u32 },
    Hypercall { function: u32, status: Status },
    Trap { syndrome: u64, pc: u64 },
}

#[derive(Debug, Default)]
pub struct Allowance {
    pub total: u64,
    /// Counted, and not yet in the log.
    unstored: u64,
    /// When the stored ones will have been paid for.
    paid_until: u64,
}

impl Allowance {
    fn spend(&mut self, now: u64) -> bool {
        let paid_until = self.paid_until.max(now) + INTERVAL_NANOS;
        let allowed = paid_until <= now + BURST * INTERVAL_NANOS;
        if allowed {
            self.paid_until = paid_until;
        }
        allowed
    }
}

impl Log {
    pub fn system_note(&mut self, hw: &impl Hardware, event: &str, fields: &[Field<'_>]) {
        if !self.note(hw, Claimant::Note, Kind::System, event, fields) {
            hw.print(format_args!("the staging ring is full, so `{event}` is not in the log"));
        }
    }

    pub fn violation(&mut self, hw: &impl Hardware, violation: Violation) {
        let cpu = ("cpu", Number(hw.cpu() as u64));
        let (event, fields): (_, &[Field<'_>]) = match violation {
            Violation::Memory { access, address, pc } => (
                "memory_access",
                &[
                    ("access", Text(access)),
                    ("address", Address(address.0)),
                    ("pc", Address(pc)),
                    cpu,
                ],
            ),
            Violation::Dma { access, address, stream } => (
                "dma",
                &[
                    ("access", Text(access)),
                    ("address", Address(address.0)),
                    ("device", Address(stream.into())),
                ],
            ),
            Violation::PciConfig { requester, offset } => (
                "pci_config",
                &[("device", Address(requester.into())), ("offset", Address(offset.into())), cpu],
            ),
            Violation::Gic { address } => ("gic", &[("address", Address(address.0)), cpu]),
            Violation::FirmwareCall { function } => {
                ("firmware_call", &[("function", Address(function.into())), cpu])
            }
            Violation::Hypercall { function, status } => (
                "hypercall",
                &[("function", Address(function.into())), ("status", Text(status.name())), cpu],
            ),
            Violation::Trap { syndrome, pc } => {
                ("trap", &[("syndrome", Address(syndrome)), ("pc", Address(pc)), cpu])
            }
        };
        self.violations.total += 1;
        let stored = self.violations.spend(hw.now())
            && self.note(hw, Claimant::Violation, Kind::Violation, event, fields);
        self.violations.unstored += u64::from(!stored);
    }

    /// Stores the count of violations that were not stored singly. Only the last report of a boot
    /// is free: Linux decides how often the others happen.
    pub fn report_storm(&mut self, hw: &impl Hardware) {
        let count = self.violations.unstored;
        if count > 0
            && (self.closed || self.violations.spend(hw.now()))
            && self.note(
                hw,
                Claimant::Violation,
                Kind::Violation,
                "storm",
                &[("count", Number(count))],
            )
        {
            self.violations.unstored = 0;
        }
    }

    /// A note that Linux can cause at will, and so one that may be left out of a flood.
    pub fn rationed_note(&mut self, hw: &impl Hardware, event: &str) {
        self.note(hw, Claimant::Violation, Kind::System, event, &[]);
    }

    /// Stages a note that the daemon has encoded.
    pub fn daemon_note(&mut self, hw: &impl Hardware, bytes: Span) -> Result<(), Status> {
        let mut start = [0; 2];
        if !(start.len()..=note::MAX_BYTES).contains(&(bytes.len() as usize)) {
            return Err(Status::BadArgument);
        }
        hw.read(bytes.start, &mut start);
        let kind = Kind::from_code(start[1]).ok_or(Status::BadArgument)?;
        let fill = |ring: Circle, position| ring.copy_in(hw, position, bytes);
        let staged =
            self.stamp(hw, Claimant::Note, (Origin::Daemon, kind), bytes.len() as u32, fill);
        staged.then_some(()).ok_or(Status::Busy)
    }

    fn note(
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
        let fits = self.ring.has_room(claimant, len);
        if fits {
            let now = hw.now();
            let header = SealHeader {
                len,
                origin: origin as u8,
                method: Method::Copy as u8,
                sealed: now,
                opened: now,
                // Not the current one: flipped seals of an older one may still come after it.
                generation: self.ring.last.generation,
                kinds: kind.bit(),
                wall_offset: self.wall_offset,
                ..SealHeader::default()
            };
            self.ring.push(hw, header, fill);
        }
        fits
    }
}
