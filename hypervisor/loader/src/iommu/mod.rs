//! The seam behind which each kind of IOMMU is set up.
//!
//! Every DMA is aborted, except through tables that never change.

mod smmu_v2;
mod smmu_v3;

use alloc::boxed::Box;
use alloc::vec::Vec;

use hk_board::IommuKind;
use hk_platform::setup::{SmmuV2, SmmuV3};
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
    /// Only ACPI has these, and the monitor takes only SMMUv3s from it.
    pub reserving: Vec<Reserving>,
}

/// Streams of Linux's whose space also has memory that the firmware has reserved for them.
#[derive(Clone, Copy)]
pub struct Reserving {
    pub ids: Span,
    /// Of the space, from zero.
    pub number: u64,
    pub root: u64,
}

/// What the monitor needs to find the DMA that the IOMMUs abort.
#[derive(Default)]
pub struct AtWork {
    pub v2: Vec<SmmuV2>,
    pub v3: Vec<SmmuV3>,
}

pub trait Iommu {
    /// Its description, with what only its registers can tell. It leaves them as they were.
    fn probe(&self, bus: &dyn Bus) -> hk_board::Iommu;

    fn enable(
        &self,
        hw: &dyn Platform,
        arena: &mut Arena,
        assignment: &Assignment,
        at_work: &mut AtWork,
    ) -> Result<(), BootError>;
}

pub fn driver(iommu: &hk_board::Iommu) -> Box<dyn Iommu> {
    match iommu.kind {
        IommuKind::SmmuV3 => Box::new(smmu_v3::Driver(*iommu)),
        _ => Box::new(smmu_v2::Driver(*iommu)),
    }
}
