//! Where the SMMUs report faults: an SMMUv3 in its event queue, and an SMMUv1 or v2 in each context
//! bank. The loader has the registers that only set-up needs.

use crate::registers;

pub const EVENT_BYTES: u64 = 32;

registers! {
    SMMU_EVENTQ_PROD @ 0x1_00a8, 4 [
        WR OFFSET(0) NUMBITS(20) [],
        OVFLG OFFSET(31) NUMBITS(1) [],
    ]
    SMMU_EVENTQ_CONS @ 0x1_00ac, 4 [
        RD OFFSET(0) NUMBITS(20) [],
        OVACKFLG OFFSET(31) NUMBITS(1) [],
    ]

    EVENT_SOURCE @ 0, 8 [StreamID OFFSET(32) NUMBITS(32) []]
    EVENT_ACCESS @ 8, 8 [RnW OFFSET(35) NUMBITS(1) []]
    EVENT_INPUT_ADDRESS @ 16, 8 []

    /// One for each bank, in the page of attributes.
    SMMU_CBFRSYNRA @ 0x400, 4 [StreamID OFFSET(0) NUMBITS(16) []]
    /// `FAULT` is a bit for each kind, from `TF` to `UUT`.
    SMMU_CB_FSR @ 0x58, 4 [FAULT OFFSET(1) NUMBITS(8) []]
    SMMU_CB_FAR @ 0x60, 8 []
    SMMU_CB_FSYNR0 @ 0x68, 4 [WNR OFFSET(4) NUMBITS(1) []]
}
