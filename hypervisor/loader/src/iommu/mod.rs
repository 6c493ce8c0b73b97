//! The seam behind which each kind of IOMMU is set up.
//!
//! Every DMA is aborted, except through one of two tables that never change.

mod smmu_v3;

use alloc::vec::Vec;

use hk_platform::setup::SmmuV3;
use hk_platform::translation::AddressSize;
use hk_platform::{Bus, Platform, Span};

use crate::BootError;
use crate::tables::Arena;

/// Which streams get which address space.
pub struct Assignment {
    pub address_size: AddressSize,
    pub linux_space: u64,
    pub log_space: u64,
    /// Ids below this are Linux's, unless they are among `log_streams`.
    pub stream_ids: u64,
    pub log_streams: Vec<Span>,
}

pub trait Iommu {
    /// The size of its stage 2's addresses, with no bits if it cannot take the monitor's tables.
    /// It changes nothing.
    fn probe(&self, bus: &dyn Bus) -> AddressSize;

    /// Returns what the monitor needs to find the DMA that it aborts.
    fn enable(
        &self,
        hw: &dyn Platform,
        arena: &mut Arena,
        assignment: &Assignment,
    ) -> Result<SmmuV3, BootError>;
}

pub fn driver(iommu: &hk_board::Iommu) -> impl Iommu + use<> {
    smmu_v3::Driver { base: iommu.registers.start }
}
