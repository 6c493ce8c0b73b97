//! Takes pages from Linux by making their stage 2 descriptors invalid.

use hk_platform::translation::DESCRIPTOR;

use crate::hardware::{Hardware, Invalidation, Protect};

pub struct Stage2;

impl Protect for Stage2 {
    const HAS_STAGE_2: bool = true;

    #[inline(always)]
    fn take(hw: &impl Hardware, pages: impl Iterator<Item = u64>, stale: Invalidation<'_>) {
        pages.for_each(|slot| hw.store(slot, 8, DESCRIPTOR::VALID::CLEAR.modify(hw.load(slot, 8))));
        hw.invalidate(stale);
    }

    fn give_back(hw: &impl Hardware, pages: impl Iterator<Item = u64>) {
        pages.for_each(|slot| hw.store(slot, 8, DESCRIPTOR::VALID::SET.modify(hw.load(slot, 8))));
    }
}
