//! Sets up each kind of IOMMU.
//!
//! Every DMA is aborted, except through tables that never change.

mod interface;
mod smmu_v2;
mod smmu_v3;

use alloc::boxed::Box;

use hk_board::IommuKind;

pub use self::interface::*;

pub fn driver(iommu: &hk_board::Iommu) -> Box<dyn Iommu> {
    match iommu.kind {
        IommuKind::SmmuV3 => Box::new(smmu_v3::Driver(*iommu)),
        _ => Box::new(smmu_v2::Driver(*iommu)),
    }
}
