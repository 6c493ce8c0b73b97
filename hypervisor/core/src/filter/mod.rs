//! The devices that Linux needs, and through which it could reach past stage 2.
//!
//! Their registers are not in stage 2, so each access traps, and a [`Filter`] carries it out,
//! changes it, or drops it as a violation.

mod gic;
mod guards;
mod its;
mod pci;
#[cfg(feature = "record")]
mod tap;
mod unlisted;

use alloc::vec::Vec;

use hk_platform::register::{Frame, Register};
use hk_platform::{Platform, Span};

pub use self::gic::Gic;
pub use self::guards::Guards;
pub use self::its::Its;
pub use self::pci::{DesignWare, Pci};
#[cfg(feature = "record")]
pub use self::tap::Taps;
pub use self::unlisted::Unlisted;
use crate::violation::Violation;

pub type Report<'a> = &'a dyn Fn(Violation);

pub trait Filter: Send + Sync {
    /// Emulates one access, and returns the value of a load. Returns `None` if the address is not
    /// this filter's, or if no driver would make the access. Linux then takes a fault.
    fn access(&self, hw: &dyn Platform, access: Access, report: Report<'_>) -> Option<u64>;
}

/// One load or store of 1, 2, 4 or 8 bytes, aligned to its size.
#[derive(Clone, Copy, Debug)]
pub struct Access {
    /// The bytes accessed: physical addresses at first, and offsets after [`Self::within`].
    pub bytes: Span,
    /// The value of a store, or `None` for a load.
    pub value: Option<u64>,
}

impl Access {
    fn within(self, device: Span) -> Option<Self> {
        Some(Self {
            bytes: Span::new(device.offset_of(self.bytes.start)?, self.bytes.len()),
            ..self
        })
    }

    /// Whether the access lies wholly within this register.
    fn is_to<R>(self, register: Register<R>) -> bool {
        register.bytes().covers(self.bytes)
    }

    /// The value that a register which holds `old` would hold after this access.
    fn stored<R>(self, register: Register<R>, old: u64) -> u64 {
        self.value.map_or(old, |value| overlay((self.bytes, value), (register.bytes(), old)))
    }

    /// Returns the loaded `word`, with `value` in place of the bytes that come from `register`.
    fn showing<R>(self, word: u64, register: Register<R>, value: u64) -> u64 {
        overlay((register.bytes(), value), (self.bytes, word))
    }

    /// Makes the access to the real device.
    fn pass(self, device: Frame<'_>) -> u64 {
        let (address, width) = (device.base + self.bytes.start, self.bytes.len() as u8);
        let Some(value) = self.value else { return device.bus.load(address, width) };
        device.bus.store(address, width, value);
        0
    }
}

/// Returns the second word, with the first word's bytes wherever their spans overlap.
fn overlay((top_place, top): (Span, u64), (place, word): (Span, u64)) -> u64 {
    let mut bytes = word.to_le_bytes();
    for (at, byte) in (top_place.start..top_place.end).zip(top.to_le_bytes()) {
        if let Some(slot) = place.offset_of(at).and_then(|index| bytes.get_mut(index as usize)) {
            *slot = byte;
        }
    }
    u64::from_le_bytes(bytes)
}

/// Linux's own RAM: the only memory that the monitor touches at an address which Linux gives.
pub struct LinuxRam(pub Vec<Span>);

impl LinuxRam {
    pub fn holds(&self, address: u64, len: u64) -> bool {
        self.0.iter().any(|ram| ram.contains(address) && ram.covers(Span::new(address, len)))
    }
}
