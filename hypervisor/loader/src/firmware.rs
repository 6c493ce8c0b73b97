//! What the loader's program finds out, and gives to the loader.

use alloc::boxed::Box;

use hk_board::Board;
use hk_board::tree::{Chosen, DeviceTree};
use hk_platform::translation::AddressSize;

use crate::uefi::Uefi;

/// What the boot CPU says about itself.
#[derive(Clone, Copy, Debug, Default)]
pub struct Processor {
    pub affinity: u64,
    pub address_size: AddressSize,
    /// The AES, PMULL and SHA-2 instructions.
    pub has_crypto: bool,
    /// The GICv3's system registers.
    pub has_gic_registers: bool,
    pub has_sme: bool,
    pub has_guarded_stack: bool,
    /// Random bits from `RNDR`, if it has that.
    pub random: Option<[u64; 4]>,
}

/// What the firmware says: of the board, and of this boot.
pub struct Firmware {
    pub board: Board,
    pub description: Description,
    pub chosen: Chosen,
}

/// What the board was read from, and what Linux gets an edited copy of.
pub enum Description {
    /// A device tree, without `/chosen`.
    Tree(DeviceTree),
    Uefi(Box<Uefi>),
}

impl Firmware {
    pub(crate) fn uefi(&self) -> Option<&Uefi> {
        match &self.description {
            Description::Tree(_) => None,
            Description::Uefi(uefi) => Some(uefi),
        }
    }
}
