//! One PCI function, by its page of configuration space.

use core::iter::{from_fn, successors};
use core::ops::Deref;

use tock_registers::fields::FieldValue;

use super::*;
use crate::register::{AddressField, Frame, Readable, Register, RegisterLongName, Writeable};

/// A memory BAR.
#[derive(Clone, Copy, Debug)]
pub struct Bar {
    pub index: u64,
    pub is_64_bit: bool,
    /// In the bus's addresses.
    pub span: Span,
}

#[derive(Clone, Copy)]
pub struct Function<'a>(pub Frame<'a>);

impl<'a> Deref for Function<'a> {
    type Target = Frame<'a>;

    fn deref(&self) -> &Frame<'a> {
        &self.0
    }
}

impl Function<'_> {
    pub fn exists(self) -> bool {
        self.at(VENDOR_ID).get() != u16::MAX.into()
    }

    pub fn is_bridge(self) -> bool {
        self.at(HEADER_TYPE).matches_all(HEADER_TYPE::LAYOUT::Bridge)
    }

    pub fn is_host_bridge(self) -> bool {
        self.at(CLASS).matches_all(CLASS::CODE::HostBridge)
    }

    /// The offsets of its capabilities of one kind. The device supplies the list, so the walk is
    /// bounded.
    pub fn capabilities(
        self,
        kind: FieldValue<u64, CAPABILITY::Register>,
    ) -> impl Iterator<Item = u64> {
        let link = |dwords: u64| Some(4 * dwords).filter(|&offset| offset >= HEADER_END);
        let first = link(self.at(CAPABILITIES_POINTER).read(CAPABILITIES_POINTER::OFFSET));
        successors(first, move |&at| link(self.at(CAPABILITY.after(at)).read(CAPABILITY::NEXT)))
            .take(48)
            .filter(move |&at| self.at(CAPABILITY.after(at)).matches_all(kind))
    }

    /// Where its PCI Express capability starts.
    pub fn express(self) -> Option<u64> {
        self.capabilities(CAPABILITY::ID::Express).next()
    }

    /// Where each extended capability starts, and its header.
    pub fn extended_capabilities(self) -> impl Iterator<Item = (u64, u64)> {
        let entry = move |at: u64| {
            let header =
                (at >= EXTENDED_START).then(|| self.at(EXTENDED_CAPABILITY.after(at)).get());
            header.filter(|&header| header != u32::MAX.into()).map(|header| (at, header))
        };
        let next = move |&(_, header): &_| entry(4 * EXTENDED_CAPABILITY::NEXT.read(header));
        successors(entry(EXTENDED_START), next).take(64)
    }

    /// Its ACS control register, if the port can send all of its devices' requests up to the SMMU.
    fn access_control(self) -> Option<Register<ACS_CAPABILITY::Register>> {
        let is_acs = |header| EXTENDED_CAPABILITY::ID::AccessControl.matches_all(header);
        let (at, _) = self.extended_capabilities().find(|&(_, header)| is_acs(header))?;
        let capability = ACS_CAPABILITY.after(at);
        self.at(capability).matches_all(isolation()).then_some(capability.nth(1))
    }

    /// Whether it is a root port or a switch's downstream port, whose bus is a link to one device.
    pub fn is_port(self) -> bool {
        use EXPRESS_CAPABILITIES::PORT_TYPE::{DownstreamPort, RootPort};
        let is_port =
            |at| self.at(EXPRESS_CAPABILITIES.after(at)).matches_any(&[RootPort, DownstreamPort]);
        self.express().is_some_and(is_port)
    }

    /// Whether it is a port that can keep the devices below it from reaching their peers.
    pub fn can_isolate(self) -> bool {
        self.is_bridge() && self.access_control().is_some()
    }

    pub fn isolate(self) {
        if let Some(control) = self.access_control() {
            self.at(control).write(isolation() + ACS_CAPABILITY::TRANSLATION_BLOCKING::SET);
        }
    }

    /// Sizes the memory BARs. The function must not be decoding.
    pub fn bars(self) -> impl Iterator<Item = Bar> {
        let mut indices = 0..if self.is_bridge() { 2 } else { 6 };
        from_fn(move || {
            while let Some(index) = indices.next() {
                let (low, low_mask) = self.probe(BAR.nth(index));
                if BAR::IO_SPACE.is_set(low) {
                    continue;
                }
                let upper = BAR::TYPE::Wide.matches_all(low).then(|| indices.next()).flatten();
                let (high, high_mask) = upper.map_or((0, 0), |upper| self.probe(BAR.nth(upper)));
                let mask = wide(high_mask, BAR::ADDRESS.address(low_mask));
                if let Some(span) = decoded(wide(high, low), mask) {
                    return Some(Bar { index, is_64_bit: upper.is_some(), span });
                }
            }
            None
        })
    }

    pub fn rom(self) -> Register<ROM::Register> {
        if self.is_bridge() { BRIDGE_ROM } else { ROM }
    }

    /// Whether it would answer to, or forward, any of `spans`. It must not be decoding.
    pub fn claims(self, spans: &[Span]) -> bool {
        let (rom, rom_mask) = self.probe(self.rom());
        let rom = decoded(rom, ROM::ADDRESS.address(rom_mask)).filter(|_| ROM::ENABLE.is_set(rom));
        let windows = self.is_bridge().then(|| {
            let low = window(self.at(PREFETCHABLE_WINDOW).get());
            let start = wide(self.at(PREFETCHABLE_BASE_UPPER).get(), low.start);
            let last = wide(self.at(PREFETCHABLE_LIMIT_UPPER).get(), low.end - 1);
            [window(self.at(MEMORY_WINDOW).get()), Span { start, end: last.saturating_add(1) }]
        });
        let mut claimed =
            self.bars().map(|bar| bar.span).chain(rom).chain(windows.into_iter().flatten());
        claimed.any(|claimed| spans.iter().any(|span| span.overlaps(claimed)))
    }

    /// A register's value, and which of its bits can be set.
    pub fn probe<R: RegisterLongName>(self, register: Register<R>) -> (u64, u64) {
        let register = self.at(register);
        let value = register.get();
        register.set(u32::MAX.into());
        let mask = register.get();
        register.set(value);
        (value, mask)
    }
}

fn isolation() -> FieldValue<u64, ACS_CAPABILITY::Register> {
    ACS_CAPABILITY::SOURCE_VALIDATION::SET
        + ACS_CAPABILITY::P2P_REQUEST_REDIRECT::SET
        + ACS_CAPABILITY::P2P_COMPLETION_REDIRECT::SET
        + ACS_CAPABILITY::UPSTREAM_FORWARDING::SET
}

/// An address that two 32-bit registers hold.
fn wide(upper: u64, lower: u64) -> u64 {
    upper << u32::BITS | lower
}

fn decoded(value: u64, address_bits: u64) -> Option<Span> {
    (address_bits != 0).then(|| Span::new(value & address_bits, 1 << address_bits.trailing_zeros()))
}
