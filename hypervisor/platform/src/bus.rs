//! The traits through which the loader and the monitor reach memory, devices and the firmware.

use core::fmt;

use crate::Span;

/// Physical memory and device registers. Callers pass only addresses from the monitor's own
/// layout or from the trusted firmware, never one that Linux chose and nobody checked.
pub trait Bus {
    fn read(&self, address: u64, into: &mut [u8]);
    fn write(&self, address: u64, bytes: &[u8]);
    /// An aligned access of 1, 2, 4 or 8 bytes that other CPUs and devices see whole and in order.
    fn load(&self, address: u64, width: u8) -> u64;
    fn store(&self, address: u64, width: u8, value: u64);
    fn copy(&self, from: Span, to: u64);
    fn zero(&self, span: Span);
    /// The address after the last byte that is not zero.
    fn end_of_data(&self, span: Span) -> Option<u64>;
    /// Cleans and invalidates to the point of coherency, so that every observer agrees on the
    /// bytes, whatever cache attributes it uses.
    fn clean_and_invalidate(&self, span: Span);
}

/// The bus, and the clock, console and firmware that come with it.
pub trait Platform: Bus {
    /// Nanoseconds since the loader started. A faulty counter can make it step back.
    fn now(&self) -> u64;
    fn print(&self, line: fmt::Arguments<'_>);
    /// Makes an SMC.
    fn firmware(&self, arguments: [u64; 8]) -> [u64; 4];

    /// Waits up to a second for a device to be `ready`, and says whether it is.
    fn wait_until(&self, ready: &dyn Fn() -> bool) -> bool {
        let limit = self.now().saturating_add(1_000_000_000);
        loop {
            // The time comes first, so that a CPU which stalled still gets a last look.
            let expired = self.now() > limit;
            if ready() {
                return true;
            }
            if expired {
                return false;
            }
        }
    }
}
