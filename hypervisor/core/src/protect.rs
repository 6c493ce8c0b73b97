//! The seam behind which the pool's pages leave Linux's reach, and return to it.

use hk_platform::translation::DESCRIPTOR;

use crate::hardware::{Hardware, Invalidation};

/// A page is named by the address of its descriptor, among the `Setup`'s `pool_descriptors`.
pub trait Protect {
    /// Whether Linux runs at EL1 under the monitor. If not, it has EL2 itself.
    const HAS_STAGE_2: bool;

    /// When this returns, no CPU of Linux's reaches the pages. The monitor still does.
    fn take(hw: &impl Hardware, pages: impl Iterator<Item = u64>, stale: Invalidation<'_>);
    fn give_back(hw: &impl Hardware, pages: impl Iterator<Item = u64>);
}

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
