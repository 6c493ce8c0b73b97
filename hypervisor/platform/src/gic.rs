//! The registers of a GICv3 or GICv4, and of its ITS.

use tock_registers::register_bitfields;

use crate::register::Register;
use crate::registers;

/// The size of a register frame. A redistributor has two, or four if it takes virtual LPIs. An ITS
/// has two or three.
pub const FRAME: u64 = 0x1_0000;

pub const FIRST_LPI: u64 = 8192;
/// The width of an LPI's id, which is all that Linux uses.
pub const LPI_BITS: u64 = 16;

registers! {
    /// The fields are those of both the non-secure view and a GIC with one security state.
    GICD_CTLR @ 0x0000, 4 [
        EnableGrp1 OFFSET(1) NUMBITS(1) [],
        ARE OFFSET(4) NUMBITS(1) [],
        DS OFFSET(6) NUMBITS(1) [],
        RWP OFFSET(31) NUMBITS(1) [],
    ]
    GICD_IPRIORITYR @ 0x0400, 4 []

    GICR_CTLR @ 0x0000, 4 [
        EnableLPIs OFFSET(0) NUMBITS(1) [],
        IR OFFSET(2) NUMBITS(1) [],
        RWP OFFSET(3) NUMBITS(1) [],
    ]
    GICR_IIDR @ 0x0004, 4 []
    GICR_TYPER @ 0x0008, 8 [
        PLPIS OFFSET(0) NUMBITS(1) [],
        VLPIS OFFSET(1) NUMBITS(1) [],
        Dirty OFFSET(2) NUMBITS(1) [],
        DirectLPI OFFSET(3) NUMBITS(1) [],
        Last OFFSET(4) NUMBITS(1) [],
        RVPEID OFFSET(7) NUMBITS(1) [],
        Processor_Number OFFSET(8) NUMBITS(16) [],
        Aff2_to_0 OFFSET(32) NUMBITS(24) [],
        Aff3 OFFSET(56) NUMBITS(8) [],
    ]
    GICR_WAKER @ 0x0014, 4 [
        ProcessorSleep OFFSET(1) NUMBITS(1) [],
        ChildrenAsleep OFFSET(2) NUMBITS(1) [],
    ]
    GICR_PROPBASER @ 0x0070, 8 [
        IDbits OFFSET(0) NUMBITS(5) [],
        InnerCache OFFSET(7) NUMBITS(3) [NonCacheable = 1],
        Physical_Address OFFSET(12) NUMBITS(40) [],
    ]
    GICR_PENDBASER @ 0x0078, 8 [
        InnerCache OFFSET(7) NUMBITS(3) [NonCacheable = 1],
        Physical_Address OFFSET(16) NUMBITS(36) [],
    ]
    GICR_PIDR2 @ 0xffe8, 4 []

    GICR_IGROUPR0 @ 0x1_0080, 4 []
    /// The first of six banks, in which a written one acts and a zero does nothing.
    GICR_ISENABLER0 @ 0x1_0100, 4 []
    GICR_IPRIORITYR @ 0x1_0400, 1 []
    GICR_ICFGR @ 0x1_0c00, 4 []

    GICR_VPROPBASER @ 0x2_0070, 8 [
        Physical_Address OFFSET(12) NUMBITS(40) [],
        Valid OFFSET(63) NUMBITS(1) [],
    ]

    GITS_CTLR @ 0x0000, 4 [
        Enabled OFFSET(0) NUMBITS(1) [],
        Quiescent OFFSET(31) NUMBITS(1) [],
    ]
    GITS_IIDR @ 0x0004, 4 []
    GITS_TYPER @ 0x0008, 8 [
        Physical OFFSET(0) NUMBITS(1) [],
        ITT_entry_size OFFSET(4) NUMBITS(4) [],
        ID_bits OFFSET(8) NUMBITS(5) [],
        Devbits OFFSET(13) NUMBITS(5) [],
        PTA OFFSET(19) NUMBITS(1) [],
        HCC OFFSET(24) NUMBITS(8) [],
    ]
    GITS_CBASER @ 0x0080, 8 [
        Size OFFSET(0) NUMBITS(8) [],
        Physical_Address OFFSET(12) NUMBITS(40) [],
        InnerCache OFFSET(59) NUMBITS(3) [NonCacheable = 1],
        Valid OFFSET(63) NUMBITS(1) [],
    ]
    GITS_CWRITER @ 0x0088, 8 [Offset OFFSET(5) NUMBITS(15) []]
    GITS_CREADR @ 0x0090, 8 [Offset OFFSET(5) NUMBITS(15) []]
    /// The first of [`GITS_TABLES`].
    GITS_BASER @ 0x0100, 8 [
        Size OFFSET(0) NUMBITS(8) [],
        Page_Size OFFSET(8) NUMBITS(2) [],
        Physical_Address OFFSET(12) NUMBITS(36) [],
        Entry_Size OFFSET(48) NUMBITS(5) [],
        Type OFFSET(56) NUMBITS(3) [Devices = 1, Collections = 4],
        InnerCache OFFSET(59) NUMBITS(3) [NonCacheable = 1],
        Valid OFFSET(63) NUMBITS(1) [],
    ]
    GITS_PIDR2 @ 0xffe8, 4 []
    /// Where a device writes to raise an interrupt.
    GITS_TRANSLATER @ 0x1_0040, 4 []
}

/// It shares the fields of `GICR_VPROPBASER`, which has the address and `Valid` in the same places.
pub const GICR_VPENDBASER: Register<GICR_VPROPBASER::Register> = GICR_VPROPBASER.nth(1);
pub const GITS_TABLES: u64 = 8;

register_bitfields![u64,
    pub MPIDR [
        Aff2_to_0 OFFSET(0) NUMBITS(24) [],
        Aff3 OFFSET(32) NUMBITS(8) [],
    ]
];

/// The fields of an MPIDR that name a CPU.
pub const fn affinity(mpidr: u64) -> u64 {
    mpidr & (MPIDR::Aff2_to_0::SET.value | MPIDR::Aff3::SET.value)
}
