//! Protection by granules: a sealed page belongs to the realm world until it has been packed.
//!
//! The check is on the physical address, after every translation, so it covers each mapping that
//! Linux has or makes. The pool's descriptors are those of the monitor's own stage 1, where each
//! must name the world that its page is in.

use aarch64_cpu::asm::barrier::{ISH, ISHST, SY, dsb, isb};
use hk_core::Protect;
use hk_core::hardware::{Hardware, Invalidation};
use hk_monitor::tlbi;
use hk_platform::register::AddressField;
use hk_platform::translation::DESCRIPTOR;
use hk_platform::{Platform, bare};

use crate::firmware::{RMM_GTSI_DELEGATE, RMM_GTSI_UNDELEGATE};

pub struct Granules;

impl Protect for Granules {
    const HAS_STAGE_2: bool = false;

    /// The firmware drops what every CPU has cached of a granule's owner.
    fn take(hw: &impl Hardware, pages: impl Iterator<Item = u64>, _: Invalidation<'_>) {
        pages.for_each(|slot| move_page(hw, slot, RMM_GTSI_DELEGATE));
    }

    fn give_back(hw: &impl Hardware, pages: impl Iterator<Item = u64>) {
        pages.for_each(|slot| move_page(hw, slot, RMM_GTSI_UNDELEGATE));
    }
}

/// Moves a page to the other world, and updates its descriptor. No other CPU of the monitor's uses
/// the page meanwhile: it is either under its lane's lock, or sealed and held by the one CPU that
/// packs.
fn move_page(hw: &impl Platform, slot: u64, call: u32) {
    let descriptor = hw.load(slot, 8);
    let page = DESCRIPTOR::OA.address(descriptor);
    // The old entry must be gone from every TLB before one for the other world can be loaded.
    hw.store(slot, 8, 0);
    dsb(ISHST);
    tlbi!("vale2is", page);
    dsb(ISH);
    transition(hw, call, page);
    hw.store(slot, 8, DESCRIPTOR::NS.val((call == RMM_GTSI_UNDELEGATE).into()).modify(descriptor));
    // This CPU's next access to the page must find the new entry.
    dsb(ISHST);
    isb(SY);
}

/// Asks the firmware to delegate or undelegate a granule. Linux has no say in that, so a refusal
/// means the wrong firmware, and stops the machine.
pub fn transition(hw: &impl Platform, call: u32, page: u64) {
    if hw.firmware([call.into(), page, 0, 0, 0, 0, 0, 0])[0] != 0 {
        bare::stop(format_args!("the firmware does not move the granule at {page:#x}"));
    }
}
