//! One step of a program.

use hk_abi::coded;
use zerocopy::{FromBytes, Immutable, IntoBytes, TryFromBytes};

/// How many variables a template has. Those past the last [`Variable`] are its own.
pub const VARIABLES: usize = 16;

coded! {
    /// The variables that the replayer sets or reads. All are zero when `initialise` starts, but
    /// for `Dma`.
    pub enum Variable: u8 {
        /// Where the controller sees the DMA area.
        Dma = 0 => "dma",
        /// Where the transfer starts, in units of `1 << AddressShift` bytes.
        Sector = 1 => "sector",
        /// Its length, in units of `1 << SectorShift` bytes.
        Sectors = 2 => "sectors",
        Bytes = 3 => "bytes",
        /// The disk's size in sectors.
        Capacity = 4 => "capacity",
        SectorShift = 5 => "sector_shift",
        /// The same as `SectorShift`, but on small SD cards, which are addressed by the byte.
        AddressShift = 6 => "address_shift",
    }
}

/// What a step does. Its *answer* is what its place holds, under its mask.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable)]
#[repr(u8)]
pub enum Action {
    /// Writes the value to the place.
    #[default]
    Put = 0,
    /// Zeroes as many bytes as the value says, from the place on.
    Clear = 1,
    /// Sets the variable to the answer.
    Get = 2,
    /// Fails unless the answer is the value.
    Expect = 3,
    /// Stays until the answer is the value. Fails on a bit of `errors`, or after `millis`.
    Wait = 4,
    /// Goes `back` steps unless the answer is the value.
    Repeat = 5,
    /// Stays for `millis`.
    Pause = 6,
    /// Sets the variable to the value.
    Set = 7,
    /// Adds the value to the variable.
    Add = 8,
    /// Shifts the variable left by the value.
    Shift = 9,
    /// Writes [`crate::template::PORT_BYTES`] to the place, from the DMA area at the value.
    Send = 10,
    /// Reads as many from the place, into the DMA area at the value.
    Receive = 11,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable)]
#[repr(u8)]
pub enum Space {
    #[default]
    Registers = 0,
    /// The DMA area, below its data.
    Memory = 1,
}

/// A constant plus a bit field of a variable: `constant + ((variable + bias)[low..][..bits] << left)`.
///
/// The field's width bounds the result whatever the variable holds, which is what lets a template
/// be checked without running it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Operand {
    pub constant: u64,
    pub bias: i32,
    pub variable: u8,
    pub low: u8,
    /// Zero in a plain constant.
    pub bits: u8,
    pub left: u8,
}

impl Operand {
    pub fn value(&self, variables: &[u64; VARIABLES]) -> u64 {
        let variable = variables.get(usize::from(self.variable)).copied().unwrap_or(0);
        let field = variable.wrapping_add_signed(self.bias.into()).unbounded_shr(self.low.into());
        self.constant.wrapping_add(field.unbounded_shl(self.left.into()) & self.varying_bits())
    }

    /// The bits in which the field can differ from zero, which is also its greatest value.
    pub fn varying_bits(&self) -> u64 {
        (!u64::MAX.unbounded_shl(self.bits.into())).unbounded_shl(self.left.into())
    }
}

/// A step is skipped unless its guard's operand is in `least..=most`. All zeros always passes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Guard {
    pub operand: Operand,
    pub least: u32,
    pub most: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Step {
    pub action: Action,
    pub space: Space,
    /// The width of the access, in bytes.
    pub width: u8,
    /// The variable that the step changes.
    pub variable: u8,
    pub back: u16,
    pub millis: u16,
    /// An offset into the space.
    pub place: Operand,
    pub value: Operand,
    pub mask: u64,
    pub errors: u64,
    pub guard: Guard,
}
