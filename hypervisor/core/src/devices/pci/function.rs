//! One PCI function's configuration space.

use hk_board::{Span, Window};

use crate::hardware::Bus;

pub const COMMAND: u64 = 0x04;
pub const BARS: u64 = 0x10;
pub const PRIMARY_BUS: u64 = 0x18;
pub const SECONDARY_BUS: u64 = 0x19;
/// Everything that makes a function answer to an address lies between `BARS` and here.
pub const DECODERS_END: u64 = 0x3c;
pub const HEADER_END: u64 = 0x40;

pub const DECODE_MEMORY: u64 = 1 << 1;
pub const BUS_MASTER: u64 = 1 << 2;

const CLASS: u64 = 0x0a;
const HEADER_TYPE: u64 = 0x0e;
const CAPABILITIES: u64 = 0x34;
const ABSENT: u64 = 0xffff;
const HOST_BRIDGE: u64 = 0x0600;

const VIRTIO: u64 = 0x1af4;
const FIRST_MODERN_VIRTIO: u64 = 0x1040;
/// The i6300ESB watchdog and the panic device, which end the machine with no drain.
const POWER_SWITCHES: [u64; 2] = [0x25ab_8086, 0x0011_1b36];

/// A memory BAR.
#[derive(Clone, Copy, Debug)]
pub struct Bar {
    pub index: u64,
    pub is_64_bit: bool,
    /// In the bus's addresses.
    pub span: Span,
}

pub struct Function<'a, B> {
    pub bus: &'a B,
    /// Of its page of configuration space.
    pub address: u64,
}

impl<B: Bus> Function<'_, B> {
    pub fn read(&self, offset: u64, width: u8) -> u64 {
        self.bus.load(self.address + offset, width)
    }

    pub fn write(&self, offset: u64, width: u8, value: u64) {
        self.bus.store(self.address + offset, width, value);
    }

    pub fn exists(&self) -> bool {
        self.read(0, 2) != ABSENT
    }

    fn header_type(&self) -> u64 {
        self.read(HEADER_TYPE, 1) & 0x7f
    }

    pub fn is_bridge(&self) -> bool {
        self.header_type() == 1
    }

    pub fn is_host_bridge(&self) -> bool {
        self.read(CLASS, 2) == HOST_BRIDGE
    }

    /// Whether Linux could use it to get past the drain or this filter.
    pub fn is_dangerous(&self) -> bool {
        POWER_SWITCHES.contains(&self.read(0, 4)) || self.header_type() > 1
    }

    /// Such a device ignores the SMMU, unless it says otherwise.
    pub fn is_virtio(&self) -> bool {
        self.read(0, 2) == VIRTIO
    }

    /// Whether it has `VIRTIO_F_ACCESS_PLATFORM` and no legacy interface. To ask, its registers
    /// go at the start of `window` for a moment, so no other function may be decoding.
    pub fn virtio_uses_smmu(&self, window: &Window) -> Option<bool> {
        const COMMON_CONFIGURATION: u64 = 1;
        const ACCESS_PLATFORM: u64 = 1 << 33;
        let common = self.virtio_capability(COMMON_CONFIGURATION)?;
        let bar = self.bars().find(|bar| bar.index == self.read(common + 4, 1))?;
        let offset = self.read(common + 8, 4);
        let fits =
            window.bus_address.is_multiple_of(bar.span.len()) && offset + 8 <= bar.span.len();
        let [selector, features] =
            fits.then(|| [0, 4].map(|register| window.span.start + offset + register))?;
        self.place(bar, window.bus_address);
        self.write(COMMAND, 2, DECODE_MEMORY);
        self.bus.store(selector, 4, 1);
        let offered = self.bus.load(features, 4) << 32;
        self.write(COMMAND, 2, 0);
        self.place(bar, 0);
        Some(offered & ACCESS_PLATFORM != 0 && self.read(2, 2) >= FIRST_MODERN_VIRTIO)
    }

    /// Moves a BAR to an address below 4 GiB.
    pub fn place(&self, bar: Bar, address: u64) {
        self.write(BARS + 4 * bar.index, 4, address);
        if bar.is_64_bit {
            self.write(BARS + 4 * bar.index + 4, 4, 0);
        }
    }

    fn virtio_capability(&self, kind: u64) -> Option<u64> {
        const VENDOR_SPECIFIC: u64 = 9;
        let link = |at: u64| Some(self.read(at, 1) & !3).filter(|&next| next >= HEADER_END);
        let mut list = core::iter::successors(link(CAPABILITIES), |&at| link(at + 1)).take(48);
        list.find(|&at| self.read(at, 1) == VENDOR_SPECIFIC && self.read(at + 3, 1) == kind)
    }

    /// Sizes the memory BARs. The function must not be decoding.
    pub fn bars(&self) -> impl Iterator<Item = Bar> {
        let count = if self.is_bridge() { 2 } else { 6 };
        let mut next = 0;
        core::iter::from_fn(move || {
            while next < count {
                let index = next;
                let (low, low_mask) = self.probe(BARS + 4 * index);
                let is_64_bit = low & 0b111 == 0b100 && index + 1 < count;
                next += 1 + u64::from(is_64_bit);
                let (high, high_mask) =
                    if is_64_bit { self.probe(BARS + 4 * index + 4) } else { (0, 0) };
                if let Some(span) = decoded(high << 32 | low, (high_mask << 32 | low_mask) & !0xf)
                    && low & 1 == 0
                {
                    return Some(Bar { index, is_64_bit, span });
                }
            }
            None
        })
    }

    /// Whether it would answer to, or forward, any of `span`. It must not be decoding.
    pub fn claims(&self, span: Span) -> bool {
        let (rom, rom_mask) = self.probe(if self.is_bridge() { 0x38 } else { 0x30 });
        let rom = decoded(rom, rom_mask & !0x7ff).filter(|_| rom & 1 != 0);
        let windows = self.is_bridge().then(|| {
            [self.window(0x20, 0, 0), self.window(0x24, self.read(0x28, 4), self.read(0x2c, 4))]
        });
        let mut claimed =
            self.bars().map(|bar| bar.span).chain(rom).chain(windows.into_iter().flatten());
        claimed.any(|claimed| claimed.overlaps(span))
    }

    fn window(&self, register: u64, upper_base: u64, upper_limit: u64) -> Span {
        let both = self.read(register, 4);
        let last = upper_limit << 32 | both & 0xfff0_0000 | 0xf_ffff;
        Span { start: upper_base << 32 | (both & 0xfff0) << 16, end: last.saturating_add(1) }
    }

    /// A register's value, and which of its bits can be set.
    fn probe(&self, offset: u64) -> (u64, u64) {
        let value = self.read(offset, 4);
        self.write(offset, 4, u32::MAX.into());
        let mask = self.read(offset, 4);
        self.write(offset, 4, value);
        (value, mask)
    }
}

fn decoded(value: u64, address_bits: u64) -> Option<Span> {
    (address_bits != 0).then(|| Span::new(value & address_bits, 1 << address_bits.trailing_zeros()))
}
