//! The check of each ITS command, and the devices' interrupt translation tables (ITTs).
//!
//! The ITS itself is never relied on to find an id out of range.

use alloc::sync::Arc;
use alloc::vec::Vec;

use hk_platform::gic::{FIRST_LPI, GITS_TYPER, LPI_BITS};
use hk_platform::register::AddressField;
use hk_platform::setup::{self, MAX_ITS_DEVICES};
use hk_platform::{Platform, Span};
use tock_registers::register_bitfields;

use crate::filter::{Gic, Report};
use crate::violation::Violation;

pub type Command = [u64; 4];
pub const COMMAND_BYTES: u64 = size_of::<Command>() as u64;

const ITT_ALIGNMENT: u64 = 256;

register_bitfields![u64,
    DW0 [
        Opcode OFFSET(0) NUMBITS(8) [
            MOVI = 0x01,
            INT = 0x03,
            // Arm calls this `CLEAR`, a name that `tock-registers` gives to every field.
            CLEAR_PENDING = 0x04,
            SYNC = 0x05,
            MAPD = 0x08,
            MAPC = 0x09,
            MAPTI = 0x0a,
            MAPI = 0x0b,
            INV = 0x0c,
            INVALL = 0x0d,
            MOVALL = 0x0e,
            DISCARD = 0x0f,
        ],
        DeviceID OFFSET(32) NUMBITS(32) [],
    ],
    DW1 [
        Size OFFSET(0) NUMBITS(5) [],
        EventID OFFSET(0) NUMBITS(32) [],
        pINTID OFFSET(32) NUMBITS(32) [],
    ],
    /// `MOVALL` has a second `RDbase` in the same place of the last word.
    DW2 [
        ICID OFFSET(0) NUMBITS(16) [],
        ITT_addr OFFSET(8) NUMBITS(44) [],
        RDbase OFFSET(16) NUMBITS(36) [],
        V OFFSET(63) NUMBITS(1) [],
    ]
];

/// A command for the real queue.
pub struct Checked {
    pub command: Command,
    /// If the command makes the GIC read the LPI configuration table, the highest LPI that it is
    /// known to read.
    pub reads_lpi: Option<u64>,
    /// Whether the command frees an ITT, which must not be reused until the ITS has carried the
    /// command out.
    pub ends_batch: bool,
}

struct Itt {
    device: u64,
    events: u64,
    span: Span,
}

pub struct Checker {
    its: setup::Its,
    typer: u64,
    gic: Arc<Gic>,
    /// Sorted by address.
    itts: Vec<Itt>,
    has_run_out: bool,
}

impl Checker {
    pub fn new(its: setup::Its, typer: u64, gic: Arc<Gic>) -> Self {
        Self { its, typer, gic, itts: Vec::with_capacity(MAX_ITS_DEVICES), has_run_out: false }
    }

    /// Checks one of Linux's commands and rebuilds it, or returns `None` to drop it. A forbidden
    /// address or opcode is also reported as a violation. A mere error is not.
    pub fn check(
        &mut self,
        hw: &dyn Platform,
        [dw0, dw1, dw2, dw3]: Command,
        report: Report<'_>,
    ) -> Option<Checked> {
        use DW0::Opcode::Value as Op;

        let opcode = DW0::Opcode.read(dw0);
        let refuse = || {
            report(Violation::ItsCommand { command: opcode });
            None
        };
        let (device, event) = (DW0::DeviceID.read(dw0), DW1::EventID.read(dw1));
        let of_device = (DW0::Opcode.val(opcode) + DW0::DeviceID.val(device)).value;
        let has_event = || self.itts.iter().any(|itt| itt.device == device && event < itt.events);
        let collection = Some(DW2::ICID.read(dw2)).filter(|&id| id < self.its.collections);
        let [target, second_target] = [dw2, dw3].map(|word| self.redistributor(word));
        let mut checked =
            Checked { command: Command::default(), reads_lpi: None, ends_batch: false };
        checked.command = match DW0::Opcode.read_as_enum(dw0) {
            Some(Op::MAPD)
                if DW2::V.is_set(dw2)
                    && !self.gic.linux_ram.holds(DW2::ITT_addr.address(dw2), 1) =>
            {
                return refuse();
            }
            Some(Op::MAPD) if device < self.its.devices => {
                checked.ends_batch = true;
                self.itts.retain(|itt| itt.device != device);
                let size = DW1::Size.read(dw1);
                let itt = DW2::V.is_set(dw2).then(|| self.allocate(hw, device, size)).flatten();
                let table =
                    itt.map_or(0, |itt| (DW2::ITT_addr.pointing_at(itt) + DW2::V::SET).value);
                [of_device, if itt.is_some() { size } else { 0 }, table, 0]
            }
            Some(op @ (Op::MAPTI | Op::MAPI)) if has_event() => {
                let lpi = if op == Op::MAPI { event } else { DW1::pINTID.read(dw1) };
                checked.reads_lpi = Some(self.is_lpi(lpi).then_some(lpi)?);
                let mapping = DW0::Opcode::MAPTI.modify(of_device);
                [mapping, (DW1::EventID.val(event) + DW1::pINTID.val(lpi)).value, collection?, 0]
            }
            Some(Op::MOVI) if has_event() => [of_device, event, collection?, 0],
            Some(Op::INT | Op::CLEAR_PENDING | Op::DISCARD) if has_event() => {
                [of_device, event, 0, 0]
            }
            Some(Op::INV) if has_event() => {
                checked.reads_lpi = Some(0);
                [of_device, event, 0, 0]
            }
            Some(Op::INVALL) => {
                checked.reads_lpi = Some(0);
                [opcode, 0, collection?, 0]
            }
            Some(Op::MAPC) if !DW2::V.is_set(dw2) => [opcode, 0, collection?, 0],
            Some(op @ (Op::MAPC | Op::SYNC | Op::MOVALL)) => match (op, target, second_target) {
                (Op::MAPC, Some(target), _) => {
                    [opcode, 0, DW2::V::SET.modify(target + collection?), 0]
                }
                (Op::SYNC, Some(target), _) => [opcode, 0, target, 0],
                (Op::MOVALL, Some(from), Some(to)) => [opcode, 0, from, to],
                _ => return refuse(),
            },
            Some(_) => return None,
            // The commands for virtual LPIs are among these, and carry addresses of tables.
            None => return refuse(),
        };
        Some(checked)
    }

    fn id_bits(&self) -> u64 {
        (GITS_TYPER::ID_bits.read(self.typer) + 1).min(LPI_BITS)
    }

    fn is_lpi(&self, id: u64) -> bool {
        (FIRST_LPI..2u64.pow(LPI_BITS as u32)).contains(&id)
    }

    /// Returns the word's `RDbase` field, if that names a redistributor. Some ITSs take it as an
    /// address, and would write there.
    fn redistributor(&self, word: u64) -> Option<u64> {
        let is_named = |one: &setup::Redistributor| match GITS_TYPER::PTA.is_set(self.typer) {
            true => DW2::RDbase.address(word) == one.frames.start,
            false => DW2::RDbase.read(word) == one.processor_number,
        };
        self.gic.redistributors().any(is_named).then(|| DW2::RDbase.address(word))
    }

    /// Gives a device a zeroed ITT for `2^(size + 1)` events, in the first gap that is large enough.
    fn allocate(&mut self, hw: &dyn Platform, device: u64, size: u64) -> Option<u64> {
        let events = (size < self.id_bits()).then(|| 2u64.pow(size as u32 + 1))?;
        let len = (events * (GITS_TYPER::ITT_entry_size.read(self.typer) + 1))
            .next_multiple_of(ITT_ALIGNMENT);
        let room = self.its.itts;
        let starts = core::iter::once(room.start).chain(self.itts.iter().map(|itt| itt.span.end));
        let ends = self.itts.iter().map(|itt| itt.span.start).chain([room.end]);
        let gap = starts.zip(ends).enumerate().find(|(_, (start, end))| end - start >= len);
        let Some((index, (start, _))) = gap.filter(|_| self.itts.len() < MAX_ITS_DEVICES) else {
            if !core::mem::replace(&mut self.has_run_out, true) {
                hw.print(format_args!(
                    "the ITS has no room for device {device:#x}, whose messages are lost"
                ));
            }
            return None;
        };
        let span = Span::new(start, len);
        hw.zero(span);
        hw.clean_and_invalidate(span);
        self.itts.insert(index, Itt { device, events, span });
        Some(start)
    }
}
