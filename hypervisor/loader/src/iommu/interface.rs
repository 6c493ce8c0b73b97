//! What each IOMMU's driver is given, and what it gives back.

use alloc::vec::Vec;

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
    /// The streams that have reserved memory. Only ACPI names any, and the monitor takes only
    /// SMMUv3s from it.
    pub reserved_streams: Vec<ReservedStreams>,
}

/// Streams of Linux's whose space also has memory that the firmware has reserved for them.
#[derive(Clone, Copy)]
pub struct ReservedStreams {
    pub ids: Span,
    /// The address space's number, from zero.
    pub number: u64,
    pub root: u64,
}

/// The SMMUs that are on, with what the monitor needs to find the DMA that they abort.
#[derive(Default)]
pub struct Smmus {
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
        smmus: &mut Smmus,
    ) -> Result<(), BootError>;
}
