//! Makes Linux's own memory read-only in stage 2, and writable again.

use hk_platform::register::AddressField;
use hk_platform::setup::Setup;
use hk_platform::translation::DESCRIPTOR::{OA, S2AP, TYPE, VALID};
use hk_platform::{Bus, PAGE, Span};

use crate::hardware::{Hardware, Invalidation};

const ENTRIES: u64 = PAGE / 8;

pub struct Permissions {
    /// The root of Linux's stage 2 tables, or zero if it has none.
    pub root: u64,
    /// How many bytes one of the root's descriptors maps.
    root_reach: u64,
    spare_tables: Span,
}

impl Permissions {
    pub fn new(setup: &Setup) -> Self {
        let root_reach = PAGE * ENTRIES.pow(3 - setup.address_size.first_level() as u32);
        Self { root: setup.linux_space, root_reach, spare_tables: setup.spare_tables }
    }

    /// Sets the permission of whole pages, and splits a block if they end within it. With no spare
    /// table left, the whole block is made writable; a request for read-only then returns false.
    pub fn set(&mut self, hw: &impl Hardware, pages: Span, is_writable: bool) -> bool {
        let permission = if is_writable { S2AP::ReadWrite } else { S2AP::ReadOnly };
        let mut at = pages.start;
        while at < pages.end {
            let (slot, reach) = self.leaf(hw, at);
            let (block, descriptor) = (Span::new(at / reach * reach, reach), hw.load(slot, 8));
            let spills = !pages.covers(block) && !permission.matches_all(descriptor);
            if spills && !self.spare_tables.is_empty() {
                self.split(hw, slot, reach);
            } else if spills && !is_writable {
                return false;
            } else {
                hw.store(slot, 8, permission.modify(descriptor));
                at = block.end;
            }
        }
        true
    }

    /// Where the descriptor that maps this address is, and how many bytes it maps.
    fn leaf(&self, bus: &impl Bus, address: u64) -> (u64, u64) {
        let (mut slot, mut reach) = (self.root + address / self.root_reach * 8, self.root_reach);
        while reach > PAGE && TYPE.is_set(bus.load(slot, 8)) {
            reach /= ENTRIES;
            slot = OA.address(bus.load(slot, 8)) + address / reach % ENTRIES * 8;
        }
        (slot, reach)
    }

    fn split(&mut self, hw: &impl Hardware, slot: u64, reach: u64) {
        let (table, part) = (self.spare_tables.start, reach / ENTRIES);
        self.spare_tables.start += PAGE;
        let first = TYPE.val((part == PAGE).into()).modify(hw.load(slot, 8));
        (0..ENTRIES).for_each(|index| hw.store(table + 8 * index, 8, first + index * part));
        // No TLB may hold the block and its parts together. A CPU that faults meanwhile tries again.
        hw.store(slot, 8, 0);
        hw.invalidate(Invalidation::Everything);
        hw.store(slot, 8, (OA.pointing_at(table) + TYPE::SET + VALID::SET).value);
    }
}
