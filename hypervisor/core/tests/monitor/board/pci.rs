//! A PCI hierarchy, in which bridges route by their bus numbers.
//!
//! It spells every register as a plain number, so that it checks the monitor's definitions too.

use std::vec;
use std::vec::Vec;

use hk_board::Span;

pub const BAR_BYTES: u64 = 1 << 16;
pub const COMMAND: u64 = 0x04;
pub const BAR: u64 = 0x10;
pub const BUS_NUMBERS: u64 = 0x18;
pub const MEMORY_WINDOW: u64 = 0x20;
pub const PREFETCHABLE_WINDOW: u64 = 0x24;
pub const BRIDGE_CONTROL: u64 = 0x3e;
pub const POWER_MANAGEMENT: u64 = 0x40;
pub const EXPRESS: u64 = 0x50;
pub const AER: u64 = 0x100;
/// A port has ACS here, and an endpoint SR-IOV.
pub const ACS_OR_SRIOV: u64 = 0x140;
pub const SERIAL_NUMBER: u64 = 0x180;

pub const DECODE_MEMORY: u64 = 2;
pub const BUS_MASTER: u64 = 4;

pub type Bus = Vec<Function>;

#[derive(Clone, PartialEq)]
pub struct Function {
    pub devfn: u64,
    space: Vec<u8>,
    pub below: Option<Bus>,
}

impl Function {
    pub fn endpoint(slot: u64) -> Self {
        Self { devfn: slot << 3, space: vec![0; 4096], below: None }
            .with(0, 4, 0x5678_1234)
            .with(0x34, 1, POWER_MANAGEMENT)
            .with(POWER_MANAGEMENT, 2, EXPRESS << 8 | 0x01)
            .with(EXPRESS, 2, 0x10)
            .with(AER, 4, ACS_OR_SRIOV << 20 | 1 << 16 | 0x01)
            .with(ACS_OR_SRIOV, 4, SERIAL_NUMBER << 20 | 1 << 16 | 0x10)
            .with(SERIAL_NUMBER, 4, 1 << 16 | 0x03)
    }

    /// A switch's upstream port, which has no ACS.
    pub fn switch(below: Bus) -> Self {
        Self { below: Some(below), ..Self::endpoint(0) }.with(0x0e, 1, 1).with(
            EXPRESS + 2,
            2,
            5 << 4,
        )
    }

    /// A root port or a downstream port, with a slot and ACS.
    pub fn port(slot: u64, below: Bus) -> Self {
        Self { devfn: slot << 3, ..Self::switch(below) }
            .with(EXPRESS + 2, 2, 1 << 8 | 6 << 4)
            .with(ACS_OR_SRIOV, 2, 0x0d)
            .with(ACS_OR_SRIOV + 4, 2, 0x1f)
    }

    pub fn without_acs(self) -> Self {
        self.with(ACS_OR_SRIOV + 4, 2, 0)
    }

    /// One of several functions of its device.
    pub fn numbered(mut self, function: u64) -> Self {
        self.devfn += function;
        self.space[0x0e] |= 0x80;
        self
    }

    pub fn with(mut self, offset: u64, width: u8, value: u64) -> Self {
        self.set(offset, width, value);
        self
    }

    pub fn set(&mut self, offset: u64, width: u8, value: u64) {
        self.space[offset as usize..][..width.into()]
            .copy_from_slice(&value.to_le_bytes()[..width.into()]);
    }

    pub fn get(&self, offset: u64, width: u8) -> u64 {
        self.space[offset as usize..][..width.into()]
            .iter()
            .rfold(0, |word, &byte| word << 8 | u64::from(byte))
    }

    /// A write from the CPU. Its only decoder, a bridge's windows apart, is the first BAR.
    pub fn write(&mut self, offset: u64, width: u8, value: u64) {
        for (at, byte) in (offset..).zip(&value.to_le_bytes()[..width.into()]) {
            let is_writable = match at {
                0x04..0x06 | 0x12..0x14 | 0x3c => true,
                0x18..0x34 | 0x3e..0x40 => self.below.is_some(),
                0x44..0x46 | 0x58..0x8c | 0x104..0x140 | 0x146..0x180 => true,
                _ => false,
            };
            if is_writable {
                self.space[at as usize] = *byte;
            }
        }
    }

    /// The buses below it.
    pub fn buses(&self) -> Span {
        let [first, last] = [1, 2].map(|byte| self.get(BUS_NUMBERS + byte, 1));
        if self.below.is_some() {
            Span { start: first, end: last.max(first) + 1 }
        } else {
            Span::default()
        }
    }

    /// What it answers to or forwards.
    pub fn decoded(&self) -> Vec<Span> {
        let window = |offset, upper_base: u64, upper_limit: u64| Span {
            start: upper_base << 32 | (self.get(offset, 2) & !0xf) << 16,
            end: (upper_limit << 32 | self.get(offset + 2, 2) << 16 | 0xf_ffff).saturating_add(1),
        };
        let mut spans = vec![Span::new(self.get(BAR, 4), BAR_BYTES)];
        if self.below.is_some() {
            spans.extend([
                window(MEMORY_WINDOW, 0, 0),
                window(PREFETCHABLE_WINDOW, self.get(0x28, 4), self.get(0x2c, 4)),
            ]);
        }
        spans.retain(|span| !span.is_empty() && self.get(COMMAND, 2) & DECODE_MEMORY != 0);
        spans
    }
}

/// The function that a configuration access reaches from `bus`, whose number is `number`.
pub fn route(bus: &mut Bus, number: u64, requester: u64) -> Option<&mut Function> {
    if requester >> 8 == number {
        return bus.iter_mut().find(|function| function.devfn == requester & 0xff);
    }
    let bridge = bus.iter_mut().find(|bridge| bridge.buses().contains(requester >> 8))?;
    let secondary = bridge.buses().start;
    route(bridge.below.as_mut()?, secondary, requester)
}

/// Every function, with the requester id that it has by the bridges above it.
pub fn all(bus: &Bus, number: u64) -> Vec<(u64, Function)> {
    let with_those_below = |function: &Function| {
        let below = function.below.iter().flat_map(|bus| all(bus, function.buses().start));
        [(
            number << 8 | function.devfn,
            Function { below: function.below.as_ref().map(|_| Vec::new()), ..function.clone() },
        )]
        .into_iter()
        .chain(below)
        .collect::<Vec<_>>()
    };
    bus.iter().flat_map(with_those_below).collect()
}
