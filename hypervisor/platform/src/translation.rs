//! Translation tables with 4 KiB pages, for stage 2, the SMMU and EL2 itself.

use tock_registers::register_bitfields;
use zerocopy::{FromBytes, Immutable, IntoBytes};

register_bitfields![u64,
    pub DESCRIPTOR [
        VALID OFFSET(0) NUMBITS(1) [],
        /// Set for a table at the upper levels and a page at the last; clear for a block.
        TYPE OFFSET(1) NUMBITS(1) [],
        /// At stage 1, where it picks from [`MAIR_EL2`].
        AttrIndx OFFSET(2) NUMBITS(3) [Device = 0, WriteBack = 1],
        MemAttr OFFSET(2) NUMBITS(4) [Device_nGnRE = 0b0001, WriteBack = 0b1111],
        /// From the realm's stage 1, it names the normal world's memory. `S2NS` does so at stage 2.
        NS OFFSET(5) NUMBITS(1) [],
        /// At EL2's stage 1, where the lower bit is reserved as one.
        AP OFFSET(6) NUMBITS(2) [ReadWrite = 0b01, ReadOnly = 0b11],
        S2AP OFFSET(6) NUMBITS(2) [ReadOnly = 0b01, ReadWrite = 0b11],
        SH OFFSET(8) NUMBITS(2) [InnerShareable = 0b11],
        AF OFFSET(10) NUMBITS(1) [],
        OA OFFSET(12) NUMBITS(36) [],
        XN OFFSET(54) NUMBITS(1) [],
        S2NS OFFSET(55) NUMBITS(1) [],
    ]
];

/// How many bits a stage 2 takes in and gives out. `VTCR_EL2` and the SMMU encode it alike.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct AddressSize {
    pub bits: u64,
}

impl AddressSize {
    /// The sizes by their encodings in `PS`, `PARange` and `OAS`.
    const ENCODED: [u64; 6] = [32, 36, 40, 42, 44, 48];
    pub const SMALLEST: Self = Self { bits: 40 };
    pub const LARGEST: Self = Self { bits: 48 };

    pub fn decode(encoding: u64) -> Self {
        Self::ENCODED.get(encoding as usize).map_or(Self::LARGEST, |&bits| Self { bits })
    }

    /// The smallest size that has every address below `end`, since it needs the fewest levels.
    pub fn covering(end: u64) -> Self {
        let mut sizes = (Self::SMALLEST.ps()..).map(Self::decode);
        sizes.find(|size| size.end() >= end || *size == Self::LARGEST).unwrap_or(Self::LARGEST)
    }

    pub const fn end(self) -> u64 {
        1 << self.bits
    }

    pub fn ps(self) -> u64 {
        Self::ENCODED.iter().filter(|&&bits| bits < self.bits).count() as u64
    }

    pub const fn t0sz(self) -> u64 {
        64 - self.bits
    }

    /// Hardware with fewer than 44 bits cannot start at level 0. It gets several tables of level
    /// 1 in a row.
    pub const fn first_level(self) -> u64 {
        if self.bits < 44 { 1 } else { 0 }
    }

    pub const fn sl0(self) -> u64 {
        2 - self.first_level()
    }
}
