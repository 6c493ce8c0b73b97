//! Sets of stream ids in the form that an SMMUv2 matches them: an id, and bits to ignore.

use alloc::vec;
use alloc::vec::Vec;

use crate::Span;

/// The ids that equal `id` in every bit outside `mask`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StreamMatch {
    /// It has no bit of the mask.
    pub id: u64,
    pub mask: u64,
}

impl StreamMatch {
    /// All that an IOMMU takes for one of `ids`, if it ignores the bits `ignored`.
    pub fn covering(mut ids: Span, ignored: u64) -> impl Iterator<Item = Self> {
        core::iter::from_fn(move || {
            let len = 1 << ids.start.trailing_zeros().min(ids.len().checked_ilog2()?);
            let mask = (len - 1) | ignored;
            let id = ids.start & !mask;
            ids.start += len;
            Some(Self { id, mask })
        })
    }

    pub fn overlaps(self, other: Self) -> bool {
        (self.id ^ other.id) & !(self.mask | other.mask) == 0
    }

    /// Splits all ids into those that are `chosen` and the rest. No two of the results overlap,
    /// since an SMMU faults a stream that matches twice.
    pub fn partition(chosen: impl IntoIterator<Item = Self>) -> [Vec<Self>; 2] {
        let (mut inside, mut outside) = (Vec::new(), vec![Self { id: 0, mask: u64::MAX }]);
        for wanted in chosen {
            while let Some(index) = outside.iter().position(|rest| rest.overlaps(wanted)) {
                let mut rest = outside.swap_remove(index);
                // Each bit that `wanted` fixes halves what is left.
                let fixed = rest.mask & !wanted.mask;
                for bit in (0..u64::BITS).rev().map(|at| 1 << at).filter(|bit| fixed & bit != 0) {
                    rest.mask &= !bit;
                    outside.push(Self { id: rest.id | !wanted.id & bit, ..rest });
                    rest.id |= wanted.id & bit;
                }
                inside.push(rest);
            }
        }
        [inside, outside]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_id_is_in_exactly_one_part() {
        let spans = [Span::new(3, 14), Span::new(0x25, 1), Span::new(0x4c, 9)];
        for ignored in [!0x7f, !0x7f | 0x40, !0x7f | 0x12] {
            let chosen = spans.iter().flat_map(|&ids| StreamMatch::covering(ids, ignored));
            let parts = StreamMatch::partition(chosen);
            for id in 0..0x100 {
                let is_alike = |other: u64| (id ^ other) & !ignored == 0;
                let is_chosen = spans.iter().any(|span| (span.start..span.end).any(is_alike));
                let hits = parts.each_ref().map(|part| {
                    part.iter().filter(|entry| entry.overlaps(StreamMatch { id, mask: 0 })).count()
                });
                assert_eq!(hits, if is_chosen { [1, 0] } else { [0, 1] }, "{id:#x}");
            }
        }
    }
}
