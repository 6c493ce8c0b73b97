//! Ranges of physical addresses.

use alloc::vec::Vec;
use core::fmt;

use hk_abi::PAGE_BYTES;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The physical addresses from `start` up to, but not including, `end`.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, FromBytes, IntoBytes, Immutable,
)]
#[repr(C)]
pub struct Span {
    pub start: u64,
    pub end: u64,
}

impl Span {
    pub const fn new(start: u64, len: u64) -> Self {
        Self { start, end: start.saturating_add(len) }
    }

    pub const fn len(self) -> u64 {
        self.end.saturating_sub(self.start)
    }

    pub const fn is_empty(self) -> bool {
        self.end <= self.start
    }

    pub const fn contains(self, address: u64) -> bool {
        self.start <= address && address < self.end
    }

    /// Whether all of `other` lies inside.
    pub const fn covers(self, other: Self) -> bool {
        self.start <= other.start && other.end <= self.end
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.start.max(other.start) < self.end.min(other.end)
    }

    /// How far into the span `address` lies.
    pub fn offset_of(self, address: u64) -> Option<u64> {
        self.contains(address).then(|| address - self.start)
    }

    /// Every page that the span touches.
    pub const fn pages(self) -> Self {
        let mask = PAGE_BYTES as u64 - 1;
        Self { start: self.start & !mask, end: self.end.saturating_add(mask) & !mask }
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x} {:#x}", self.start, self.end)
    }
}

/// What is left of `spans` without `holes`: in order, and with neighbours joined.
pub fn subtract(spans: impl IntoIterator<Item = Span>, holes: &[Span]) -> Vec<Span> {
    let mut left = join(spans);
    for hole in holes.iter().filter(|hole| !hole.is_empty()) {
        // In place, because the loader's heap never frees.
        while let Some(index) = left.iter().position(|span| span.overlaps(*hole)) {
            let Span { start, end } = left.remove(index);
            for piece in [Span { start: hole.end, end }, Span { start, end: hole.start }] {
                if !piece.is_empty() {
                    left.insert(index, piece);
                }
            }
        }
    }
    left
}

fn join(spans: impl IntoIterator<Item = Span>) -> Vec<Span> {
    let mut sorted: Vec<Span> = Vec::new();
    for span in spans.into_iter().filter(|span| !span.is_empty()) {
        sorted.insert(sorted.partition_point(|earlier| *earlier < span), span);
    }
    sorted.dedup_by(|next, kept| {
        let touches = next.start <= kept.end;
        if touches {
            kept.end = kept.end.max(next.end);
        }
        touches
    });
    sorted
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn subtracting_joins_neighbours_and_cuts_holes() {
        let spans = [Span::new(30, 10), Span::new(0, 10), Span::new(10, 10)];
        let left = subtract(spans, &[Span::new(5, 5), Span::new(18, 14)]);
        assert_eq!(left, [Span::new(0, 5), Span::new(10, 8), Span::new(32, 8)]);
    }
}
