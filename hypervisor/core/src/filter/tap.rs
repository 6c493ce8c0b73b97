//! The filter of the recording build, which traces Linux's disk drivers and protects nothing.
//!
//! Linux keeps the log controller, but each access to its registers traps and is reported on the
//! console. The tracer at the other end may read Linux's memory before it lets the access complete.
//! Only the tracer knows about controllers: `hk_drivers::record` has the protocol.

use alloc::sync::Arc;
use alloc::vec::Vec;

use hk_platform::pci::BAR;
use hk_platform::register::AddressField;
use hk_platform::setup::{Console, Setup, Tap};
use hk_platform::{Bus, Platform, Span};

use super::{Access, Filter, LinuxRam, Report};

/// The size of Linux's mapping is unknown here, and no class has more registers than this.
const PCI_REGISTER_BYTES: u64 = 0x4000;

pub struct Taps {
    taps: Vec<Tap>,
    console: Console,
    linux_ram: Arc<LinuxRam>,
}

impl Filter for Taps {
    fn access(&self, hw: &dyn Platform, access: Access, _: Report<'_>) -> Option<u64> {
        let (address, width) = (access.bytes.start, access.bytes.len() as u8);
        let tap = self.taps.iter().find(|tap| tap.span.pages().contains(address))?;
        let offset = tap.span.offset_of(address).and_then(|offset| match tap.bar {
            0 => Some(offset),
            // Linux chooses the registers' place.
            bar => Span::new(BAR::ADDRESS.address(hw.load(bar, 4)), PCI_REGISTER_BYTES)
                .offset_of(tap.bus_address + offset),
        });
        let verb = if access.value.is_some() { "write" } else { "read" };
        let mut word = access.value.unwrap_or_else(|| hw.load(address, width));
        if let Some(offset) = offset {
            hw.print(format_args!("@{verb} {offset:#x} {width} {word:#x}"));
            word = self.answer_commands(hw);
        }
        if access.value.is_some() {
            hw.store(address, width, word);
        }
        Some(word)
    }
}

impl Taps {
    pub fn new(bus: &dyn Bus, setup: &Setup, linux_ram: Arc<LinuxRam>) -> Self {
        Self { taps: setup.taps.read(bus), console: setup.console, linux_ram }
    }

    /// Answers the tracer's commands, until it gives the value with which to go on.
    fn answer_commands(&self, hw: &dyn Platform) -> u64 {
        loop {
            let mut buffer = [0; 32];
            let line = self.read_line(hw, &mut buffer);
            let order = line.split_once(" 0x");
            match order.and_then(|(verb, hex)| Some((verb, u64::from_str_radix(hex, 16).ok()?))) {
                Some(("go", value)) => return value,
                Some(("peek", address))
                    if address.is_multiple_of(4) && self.linux_ram.holds(address, 4) =>
                {
                    // Linux may have written it uncached, and the controller past the caches.
                    hw.clean_and_invalidate(Span::new(address, 4));
                    hw.print(format_args!("@word {:#x}", hw.load(address, 4)));
                }
                _ => hw.print(format_args!("@refused {line}")),
            }
        }
    }

    fn read_line<'a>(&self, bus: &dyn Bus, buffer: &'a mut [u8]) -> &'a str {
        let bytes = core::iter::repeat_with(|| self.console.receive(bus)).flatten();
        let bytes = bytes.take_while(|&byte| byte != b'\n');
        let len = buffer.iter_mut().zip(bytes).map(|(slot, byte)| *slot = byte).count();
        str::from_utf8(buffer[..len].trim_ascii()).unwrap_or_default()
    }
}
