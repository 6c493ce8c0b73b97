//! The one time base of a boot: nanoseconds since the monitor started.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

const NANOS_PER_SECOND: u64 = 1_000_000_000;

/// Turns readings of the virtual counter, whose offset is zero, into nanoseconds.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Clock {
    /// The counter when the monitor started.
    pub origin: u64,
    /// Nanoseconds a tick, with 32 fractional bits.
    pub scale: u64,
}

impl Clock {
    pub fn new(origin: u64, hertz: u64) -> Self {
        Self { origin, scale: (NANOS_PER_SECOND << 32) / hertz.max(1) }
    }

    #[inline]
    pub fn nanos(self, counter: u64) -> u64 {
        ((u128::from(counter.saturating_sub(self.origin)) * u128::from(self.scale)) >> 32) as u64
    }

    /// The length of `nanos` in ticks, for spans of up to four seconds.
    pub fn ticks(self, nanos: u32) -> u64 {
        (u64::from(nanos) << 32) / self.scale.max(1)
    }
}
