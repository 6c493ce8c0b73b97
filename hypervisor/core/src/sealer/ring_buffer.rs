//! A ring buffer in physical memory, addressed by positions that only grow.

use core::ops::Range;

use hk_platform::{Bus, Span};

/// The buffer's memory, whose length is a power of two.
#[derive(Clone, Copy, Debug)]
pub struct RingBuffer(pub Span);

impl RingBuffer {
    pub fn address(self, position: u64) -> u64 {
        self.0.start + (position & (self.0.len() - 1))
    }

    /// The addresses of these positions, before the wrap and after it. The range must fit in the
    /// buffer.
    pub fn pieces(self, positions: Range<u64>) -> [Span; 2] {
        let (start, len) = (self.address(positions.start), positions.end - positions.start);
        let first = len.min(self.0.end - start);
        [Span::new(start, first), Span::new(self.0.start, len - first)]
    }

    /// The pieces that are not empty.
    pub fn spans(self, positions: Range<u64>) -> impl Iterator<Item = Span> {
        self.pieces(positions).into_iter().filter(|span| !span.is_empty())
    }

    pub fn write(self, bus: &impl Bus, position: u64, mut bytes: &[u8]) {
        for span in self.spans(position..position + bytes.len() as u64) {
            bus.write(span.start, bytes.split_off(..span.len() as usize).unwrap_or_default());
        }
    }

    pub fn copy_to(self, bus: &impl Bus, positions: Range<u64>, to: Self, mut position: u64) {
        for span in self.spans(positions) {
            to.copy_in(bus, position, span);
            position += span.len();
        }
    }

    pub fn copy_in(self, bus: &impl Bus, position: u64, mut from: Span) {
        for span in self.spans(position..position + from.len()) {
            bus.copy(Span::new(from.start, span.len()), span.start);
            from.start += span.len();
        }
    }
}
