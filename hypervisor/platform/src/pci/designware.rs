//! The registers of Synopsys's DesignWare PCIe core, which it calls the DBI.

use crate::{Span, registers};

registers! {
    /// Chooses the region that shows at [`VIEWPORT_REGION`]. An unrolled iATU reads as all ones.
    IATU_VIEWPORT @ 0x900, 4 [
        REGION_INDEX OFFSET(0) NUMBITS(8) [],
        INBOUND OFFSET(31) NUMBITS(1) [],
    ]

    /// This and the rest are those of one region of the address translation unit.
    IATU_REGION_CTRL_1 @ 0x00, 4 [
        TYPE OFFSET(0) NUMBITS(5) [Memory = 0, Io = 2, Configuration0 = 4, Configuration1 = 5],
        TD OFFSET(8) NUMBITS(1) [],
    ]
    IATU_REGION_CTRL_2 @ 0x04, 4 [
        DMA_BYPASS OFFSET(27) NUMBITS(1) [],
        REGION_EN OFFSET(31) NUMBITS(1) [],
    ]
    IATU_LWR_BASE_ADDR @ 0x08, 4 []
    IATU_UPPER_BASE_ADDR @ 0x0c, 4 []
    IATU_LIMIT_ADDR @ 0x10, 4 []
    IATU_LWR_TARGET_ADDR @ 0x14, 4 [REQUESTER OFFSET(16) NUMBITS(16) []]
    IATU_UPPER_TARGET_ADDR @ 0x18, 4 []
}

/// The registers of one region, without the ones that only some cores have.
pub const REGION: Span = Span::new(0, 0x24);
pub const VIEWPORT_REGION: Span = Span::new(0x904, REGION.end);
/// Outbound and inbound regions take turns here, if the iATU is unrolled.
pub const UNROLLED_REGIONS: Span = Span::new(0x30_0000, 512 * UNROLLED_STRIDE);
pub const UNROLLED_STRIDE: u64 = 0x100;
/// The rest of the viewport, and the DMA engine of older cores.
pub const VIEWPORT_DMA: Span = Span { start: VIEWPORT_REGION.end, end: 0xb20 };
