//! The fields of `ESR_EL2`, which say why a guest trapped. `aarch64-cpu` has the ISS only as one
//! field.

use tock_registers::fields::FieldValue;
use tock_registers::{LocalRegisterCopy, register_bitfields};

pub type Syndrome = LocalRegisterCopy<u64, ESR_EL2::Register>;

register_bitfields![u64,
    pub ESR_EL2 [
        EC OFFSET(26) NUMBITS(6) [
            WFx = 0x01,
            HVC64 = 0x16,
            SMC64 = 0x17,
            SystemRegister = 0x18,
            InstructionAbort = 0x20,
            DataAbort = 0x24,
        ],
        IL OFFSET(25) NUMBITS(1) [],

        imm16 OFFSET(0) NUMBITS(16) [],

        /// The upper bit of `TI`, which tells `WFIT` from `WFI`.
        TI_HAS_LIMIT OFFSET(1) NUMBITS(1) [],

        Direction OFFSET(0) NUMBITS(1) [Write = 0],
        CRm OFFSET(1) NUMBITS(4) [],
        Rt OFFSET(5) NUMBITS(5) [],
        CRn OFFSET(10) NUMBITS(4) [],
        Op1 OFFSET(14) NUMBITS(3) [],
        Op2 OFFSET(17) NUMBITS(3) [],
        Op0 OFFSET(20) NUMBITS(2) [],

        /// `DFSC` or `IFSC`, without the level.
        FSC OFFSET(2) NUMBITS(4) [Translation = 0b0001, Permission = 0b0011],
        WnR OFFSET(6) NUMBITS(1) [],
        S1PTW OFFSET(7) NUMBITS(1) [],
        CM OFFSET(8) NUMBITS(1) [],
        SF OFFSET(15) NUMBITS(1) [],
        SRT OFFSET(16) NUMBITS(5) [],
        SSE OFFSET(21) NUMBITS(1) [],
        SAS OFFSET(22) NUMBITS(2) [],
        ISV OFFSET(24) NUMBITS(1) [],
    ]
];

/// Whether the syndrome is that of an `HVC #0`, the only immediate that the SMCCC uses.
pub fn is_hypercall(syndrome: u64) -> bool {
    (ESR_EL2::EC::HVC64 + ESR_EL2::imm16::CLEAR).matches_all(syndrome)
}

/// The ISS of a write to `ICC_SGI1R_EL1`.
pub fn sgi_write() -> FieldValue<u64, ESR_EL2::Register> {
    use ESR_EL2::{CRm, CRn, Direction, Op0, Op1, Op2};
    Op0.val(3) + Op1.val(0) + CRn.val(12) + CRm.val(11) + Op2.val(5) + Direction::Write
}
