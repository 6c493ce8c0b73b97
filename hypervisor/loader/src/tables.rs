//! Builds translation tables. Once Linux runs, only the descriptors of the pool and of the
//! kernel's code change.

use hk_platform::register::AddressField;
use hk_platform::translation::{AddressSize, DESCRIPTOR};
use hk_platform::{Bus, PAGE, Span};
use tock_registers::fields::FieldValue;

use crate::BootError;

const DESCRIPTOR_BYTES: u64 = 8;
const ENTRIES: u64 = PAGE / DESCRIPTOR_BYTES;
const LAST_LEVEL: u64 = 3;

/// What a mapping allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    ReadWriteExecute,
    ReadWrite,
    ReadExecute,
    Read,
    Device,
    /// From the realm: memory and registers that stay in the normal world.
    Shared,
    SharedDevice,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// EL2's own.
    One,
    /// A guest's or a device's.
    Two(AddressSize),
}

impl Stage {
    fn size(self) -> AddressSize {
        match self {
            Self::One => AddressSize::LARGEST,
            Self::Two(size) => size,
        }
    }

    fn attributes(self, access: Access) -> FieldValue<u64, DESCRIPTOR::Register> {
        use DESCRIPTOR::{AF, AP, AttrIndx, MemAttr, NS, S2AP, S2NS, SH, VALID, XN};

        let is_writable = !matches!(access, Access::ReadExecute | Access::Read);
        let is_executable = matches!(access, Access::ReadWriteExecute | Access::ReadExecute);
        let (device, normal, permission) = match self {
            Self::One => (
                AttrIndx::Device,
                AttrIndx::WriteBack,
                if is_writable { AP::ReadWrite } else { AP::ReadOnly },
            ),
            Self::Two(_) => (
                MemAttr::Device_nGnRE,
                MemAttr::WriteBack,
                if is_writable { S2AP::ReadWrite } else { S2AP::ReadOnly },
            ),
        };
        let is_device = matches!(access, Access::Device | Access::SharedDevice);
        let memory = if is_device { device } else { normal + SH::InnerShareable };
        let is_shared = matches!(access, Access::Shared | Access::SharedDevice);
        let world = if self == Self::One { NS } else { S2NS }.val(is_shared.into());
        VALID::SET + AF::SET + memory + permission + world + XN.val((!is_executable).into())
    }
}

/// Hands out the pieces of one part of the layout.
#[derive(Debug)]
pub struct Arena {
    start: u64,
    free: Span,
}

impl Arena {
    pub fn new(room: Span) -> Self {
        Self { start: room.start, free: room }
    }

    pub fn used(&self) -> Span {
        Span { start: self.start, end: self.free.start }
    }

    pub fn reserve(&mut self, len: u64, alignment: u64) -> Result<Span, BootError> {
        let taken = Span::new(self.free.start.next_multiple_of(alignment), len);
        if !self.free.covers(taken) {
            return Err(BootError::TooManyTables);
        }
        self.free.start = taken.end;
        Ok(taken)
    }

    /// A zeroed table of at least a page, aligned to its size, which is a power of two.
    pub fn table(&mut self, bus: &dyn Bus, len: u64) -> Result<Span, BootError> {
        self.reserve(len.max(PAGE), len.max(PAGE)).inspect(|&table| bus.zero(table))
    }
}

/// An address space under construction.
pub struct Builder<'a> {
    bus: &'a dyn Bus,
    arena: &'a mut Arena,
    stage: Stage,
    pub root: u64,
}

/// How many bytes one descriptor of a level maps.
fn reach(level: u64) -> u64 {
    PAGE * ENTRIES.pow((LAST_LEVEL - level) as u32)
}

impl<'a> Builder<'a> {
    pub fn new(bus: &'a dyn Bus, arena: &'a mut Arena, stage: Stage) -> Result<Self, BootError> {
        let entries = stage.size().end() / reach(stage.size().first_level());
        let root = arena.table(bus, entries * DESCRIPTOR_BYTES)?.start;
        Ok(Self { bus, arena, stage, root })
    }

    /// Maps every page that the spans touch at its own address.
    pub fn identity(
        &mut self,
        spans: impl IntoIterator<Item = Span>,
        access: Access,
    ) -> Result<(), BootError> {
        spans.into_iter().map(Span::pages).try_for_each(|span| self.map(span.start, span, access))
    }

    /// Maps `span` from the address `input` on, in the largest blocks that fit.
    pub fn map(&mut self, mut input: u64, span: Span, access: Access) -> Result<(), BootError> {
        let mut output = span.start;
        while output < span.end {
            let fits = |&level: &u64| {
                let len = reach(level);
                input.is_multiple_of(len) && output.is_multiple_of(len) && span.end - output >= len
            };
            let level = (1..=LAST_LEVEL).find(fits).ok_or(BootError::Unmappable(span))?;
            let leaf = self.stage.attributes(access)
                + DESCRIPTOR::OA.pointing_at(output)
                + DESCRIPTOR::TYPE.val((level == LAST_LEVEL).into());
            let slot = self.empty_slot(input, level)?.ok_or(BootError::Unmappable(span))?;
            self.bus.store(slot, 8, leaf.value);
            input += reach(level);
            output += reach(level);
        }
        Ok(())
    }

    /// Maps the pool, which starts a block, page by page. Returns where its descriptors lie in a
    /// row, so that a flip neither allocates nor walks.
    pub fn map_pool(&mut self, pool: Span, access: Access) -> Result<u64, BootError> {
        let block = reach(LAST_LEVEL - 1);
        let descriptors = self.arena.reserve(pool.len().div_ceil(block) * PAGE, PAGE)?;
        self.bus.zero(descriptors);
        let tables = (descriptors.start..).step_by(PAGE as usize);
        for (input, table) in (pool.start..pool.end).step_by(block as usize).zip(tables) {
            let slot =
                self.empty_slot(input, LAST_LEVEL - 1)?.ok_or(BootError::Unmappable(pool))?;
            self.link(slot, table);
        }
        let pages = (pool.start..pool.end).step_by(PAGE as usize).map(|page| Span::new(page, PAGE));
        self.identity(pages, access)?;
        Ok(descriptors.start)
    }

    fn link(&self, slot: u64, table: u64) {
        let descriptor =
            DESCRIPTOR::OA.pointing_at(table) + DESCRIPTOR::TYPE::SET + DESCRIPTOR::VALID::SET;
        self.bus.store(slot, 8, descriptor.value);
    }

    /// Finds the free descriptor for an address. It is `None` if the address is out of range, or is
    /// mapped already.
    fn empty_slot(&mut self, input: u64, leaf_level: u64) -> Result<Option<u64>, BootError> {
        let size = self.stage.size();
        if input >= size.end() {
            return Ok(None);
        }
        let mut slot = self.root + input / reach(size.first_level()) * DESCRIPTOR_BYTES;
        for level in size.first_level() + 1..=leaf_level {
            let table = match self.bus.load(slot, 8) {
                0 => self.arena.table(self.bus, PAGE)?.start,
                descriptor if DESCRIPTOR::TYPE.is_set(descriptor) => {
                    DESCRIPTOR::OA.address(descriptor)
                }
                _ => return Ok(None),
            };
            self.link(slot, table);
            slot = table + input / reach(level) % ENTRIES * DESCRIPTOR_BYTES;
        }
        Ok((self.bus.load(slot, 8) == 0).then_some(slot))
    }
}
