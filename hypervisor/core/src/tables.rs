//! Translation tables: three levels of 4 KiB, for stage 2, the SMMU and the monitor itself.
//!
//! All are built at set-up. Afterwards only the pool's leaves change.

use hk_board::{ADDRESS_LIMIT, Span};

use crate::PAGE;
use crate::boot::BootError;
use crate::hardware::{Bus, Ipa};

const VALID: u64 = 1;
/// With `VALID`: a table at the upper levels, a page at the last.
const NOT_BLOCK: u64 = 1 << 1;
const INNER_SHAREABLE: u64 = 3 << 8;
const ACCESSED: u64 = 1 << 10;
const NEVER_EXECUTE: u64 = 1 << 54;
const OUTPUT: u64 = 0x0000_ffff_ffff_f000;
const LEVEL_SHIFTS: [u32; 3] = [30, 21, 12];

/// 39 bits from level 1, write-back inner-shareable walks, 4 KiB pages, 40 bits of output: as
/// `VTCR_EL2` and the SMMU's stream entries both spell it.
pub const STAGE_2_SHAPE: u64 = 25 | 1 << 6 | 1 << 8 | 1 << 10 | 3 << 12 | 2 << 16;

/// The attribute bits of a leaf.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access(u64);

impl Access {
    const GUEST_NORMAL: u64 = 0xf << 2 | INNER_SHAREABLE | ACCESSED;
    const GUEST_READ: u64 = 1 << 6;
    const GUEST_WRITE: u64 = 1 << 7;

    pub const RAM: Self = Self(Self::GUEST_NORMAL | Self::GUEST_READ | Self::GUEST_WRITE);
    pub const DATA: Self = Self(Self::RAM.0 | NEVER_EXECUTE);
    pub const CODE: Self = Self(Self::GUEST_NORMAL | Self::GUEST_READ);
    pub const READ_ONLY: Self = Self(Self::CODE.0 | NEVER_EXECUTE);
    /// Device-nGnRE.
    pub const DEVICE: Self =
        Self(1 << 2 | ACCESSED | Self::GUEST_READ | Self::GUEST_WRITE | NEVER_EXECUTE);

    /// `MAIR_EL2` for the three below: device memory at index 0, write-back at index 1. A write to
    /// a device is not acknowledged early, or an access to a BAR could overtake its enabling.
    pub const OWN_ATTRIBUTES: u64 = 0xff00;
    /// `AP[1]` is reserved as one at EL2.
    const OWN: u64 = 1 << 6 | ACCESSED;
    const OWN_NORMAL: u64 = Self::OWN | 1 << 2 | INNER_SHAREABLE;

    pub const OWN_CODE: Self = Self(Self::OWN_NORMAL | 1 << 7);
    pub const OWN_DATA: Self = Self(Self::OWN_NORMAL | NEVER_EXECUTE);
    pub const OWN_DEVICE: Self = Self(Self::OWN | NEVER_EXECUTE);
}

/// Hands out zeroed pages of the layout's room for tables.
#[derive(Debug)]
pub struct TablePages {
    start: u64,
    free: Span,
}

impl TablePages {
    pub fn new(room: Span) -> Self {
        Self { start: room.start, free: room }
    }

    pub fn used(&self) -> Span {
        Span { start: self.start, end: self.free.start }
    }

    /// `len` is a power of two, and the result is aligned to it.
    pub fn take(&mut self, bus: &impl Bus, len: u64) -> Result<u64, BootError> {
        let taken = Span::new(self.free.start.next_multiple_of(len), len);
        if taken.end > self.free.end {
            return Err(BootError::TooManyTables);
        }
        self.free.start = taken.end;
        bus.zero(taken);
        Ok(taken.start)
    }
}

/// An address space under construction.
pub struct Builder<'a, B> {
    bus: &'a B,
    pages: &'a mut TablePages,
    root: u64,
}

impl<'a, B: Bus> Builder<'a, B> {
    pub fn new(bus: &'a B, pages: &'a mut TablePages) -> Result<Self, BootError> {
        let root = pages.take(bus, PAGE)?;
        Ok(Self { bus, pages, root })
    }

    /// Maps every page that the spans touch at its own address.
    pub fn identity(
        &mut self,
        spans: impl IntoIterator<Item = Span>,
        access: Access,
    ) -> Result<(), BootError> {
        spans
            .into_iter()
            .map(Span::pages)
            .try_for_each(|span| self.map(Ipa(span.start), span, access))
    }

    /// Maps `span` from `at` on, in the largest blocks that fit.
    pub fn map(&mut self, at: Ipa, span: Span, access: Access) -> Result<(), BootError> {
        self.map_in(&LEVEL_SHIFTS, at, span, access)
    }

    /// Maps the pool page by page, so that a flip allocates nothing.
    pub fn map_pool(&mut self, pool: Span) -> Result<(), BootError> {
        self.map_in(&LEVEL_SHIFTS[2..], Ipa(pool.start), pool, Access::DATA)
    }

    fn map_in(
        &mut self,
        sizes: &[u32],
        at: Ipa,
        span: Span,
        access: Access,
    ) -> Result<(), BootError> {
        let (mut input, mut output) = (at.0, span.start);
        while output < span.end {
            let fits = |&shift: &u32| {
                (input | output).is_multiple_of(1 << shift) && span.end - output >= 1 << shift
            };
            let shift = sizes.iter().copied().find(fits).filter(|_| input < ADDRESS_LIMIT);
            let shift = shift.ok_or(BootError::Unmappable(span))?;
            let slot = self.empty_slot(input, shift)?.ok_or(BootError::Unmappable(span))?;
            self.bus.store(slot, 8, leaf(output, shift, access));
            input += 1 << shift;
            output += 1 << shift;
        }
        Ok(())
    }

    /// `None` if something is mapped there already.
    fn empty_slot(&mut self, input: u64, leaf_shift: u32) -> Result<Option<u64>, BootError> {
        let mut table = self.root;
        for shift in LEVEL_SHIFTS.into_iter().filter(|&shift| shift > leaf_shift) {
            let slot = slot(table, input, shift);
            table = match self.bus.load(slot, 8) {
                0 => self.pages.take(self.bus, PAGE)?,
                entry if entry & NOT_BLOCK != 0 => entry & OUTPUT,
                _ => return Ok(None),
            };
            self.bus.store(slot, 8, table | NOT_BLOCK | VALID);
        }
        let slot = slot(table, input, leaf_shift);
        Ok((self.bus.load(slot, 8) == 0).then_some(slot))
    }

    pub fn finish(self) -> u64 {
        self.root
    }
}

/// Opens or closes one page of the pool in the stage 2 at `root`. Closing needs an invalidation.
pub fn set_pool_page(bus: &impl Bus, root: u64, page: u64, open: bool) {
    let entry = if open { leaf(page, LEVEL_SHIFTS[2], Access::DATA) } else { 0 };
    bus.store(pool_slot(bus, root, page), 8, entry);
}

pub fn is_pool_page_open(bus: &impl Bus, root: u64, page: u64) -> bool {
    bus.load(pool_slot(bus, root, page), 8) != 0
}

fn pool_slot(bus: &impl Bus, root: u64, page: u64) -> u64 {
    let [upper @ .., last] = LEVEL_SHIFTS;
    let table =
        upper.iter().fold(root, |table, &shift| bus.load(slot(table, page, shift), 8) & OUTPUT);
    slot(table, page, last)
}

fn slot(table: u64, input: u64, shift: u32) -> u64 {
    table + 8 * ((input >> shift) & 511)
}

fn leaf(output: u64, shift: u32, access: Access) -> u64 {
    output | access.0 | VALID | if 1 << shift == PAGE { NOT_BLOCK } else { 0 }
}
