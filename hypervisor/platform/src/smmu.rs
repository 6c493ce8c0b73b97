//! An SMMUv3's event queue. The loader has the registers that only set-up needs.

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
}
