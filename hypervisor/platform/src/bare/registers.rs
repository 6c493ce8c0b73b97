//! Every system register that the loader and the monitor use, under Arm's names: those of `aarch64-cpu`, and below, those
//! that it lacks or has only in part.
//!
//! The compiler keeps register accesses and barriers in program order. It may move a memory access
//! across one of `aarch64-cpu`'s register accesses, but never across a barrier.

#![allow(non_snake_case, clippy::eq_op, clippy::upper_case_acronyms)]

use core::arch::asm;

pub use aarch64_cpu::registers::{
    CNTFRQ_EL0, CNTHCTL_EL2, CNTHP_CTL_EL2, CNTPCT_EL0, CNTVOFF_EL2, CPACR_EL1, CurrentEL, DAIF,
    ELR_EL1, ELR_EL2, ESR_EL1, ESR_EL2, FAR_EL1, FAR_EL2, HAFGRTR_EL2, HCR_EL2, HDFGRTR_EL2,
    HDFGWTR_EL2, HFGITR_EL2, HFGRTR_EL2, HFGWTR_EL2, HPFAR_EL2, ICC_SRE_EL2, ICH_AP0R0_EL2,
    ICH_AP1R0_EL2, ICH_HCR_EL2, ICH_LR0_EL2, ICH_LR1_EL2, ICH_LR2_EL2, ICH_LR3_EL2, ICH_VMCR_EL2,
    ICH_VTR_EL2, ID_AA64DFR0_EL1, MDCR_EL2, MDSCR_EL1, MIDR_EL1, MPIDR_EL1, ReadWriteable,
    Readable, SCTLR_EL2, SP_EL1, SPSR_EL2, TCR_EL1, TCR_EL2, TPIDR_EL1, VBAR_EL1, VMPIDR_EL2,
    VTCR_EL2, VTTBR_EL2, Writeable,
};
use tock_registers::fields::FieldValue;
use tock_registers::{RegisterLongName, register_bitfields};

/// The value in which just these fields are set. Unlike `+`, it works in a constant.
pub const fn bits<R: RegisterLongName>(fields: &[FieldValue<u64, R>]) -> u64 {
    match fields {
        [] => 0,
        [first, rest @ ..] => first.value | bits(rest),
    }
}

/// Defines a register's fields, written as in Arm's manual: `Name[high:low]` or `Name[bit]`.
macro_rules! fields {
    ($name:ident {}) => {
        pub mod $name {
            pub struct Register;
            impl tock_registers::RegisterLongName for Register {}
        }
    };
    ($name:ident { $($field:ident[$high:literal $(: $low:literal)?])+ }) => {
        register_bitfields![u64, pub $name [
            $($field OFFSET($high $(- $high + $low)?) NUMBITS(1 $(+ $high - $low)?) []),+
        ]];
    };
}

/// Defines system registers, each with its name for the assembler. Newer ones go by their
/// encodings, which every assembler knows.
macro_rules! system_registers {
    ($($name:ident $operand:literal $fields:tt)+) => {$(
        fields!($name $fields);
        pub const $name: $name::Register = $name::Register;

        impl Readable for $name::Register {
            type T = u64;
            type R = Self;
            #[inline]
            fn get(&self) -> u64 {
                let value;
                // SAFETY: reading a register changes no memory.
                unsafe { asm!(concat!("mrs {}, ", $operand), out(reg) value, options(nostack)) };
                value
            }
        }

        impl Writeable for $name::Register {
            type T = u64;
            type R = Self;
            #[inline]
            fn set(&self, value: u64) {
                // SAFETY: none of these registers bears on the memory that Rust sees.
                unsafe { asm!(concat!("msr ", $operand, ", {}"), in(reg) value, options(nostack)) };
            }
        }
    )+};
}

system_registers! {
    // Identification.
    CTR_EL0 "ctr_el0" { DminLine[19:16] }
    DCZID_EL0 "dczid_el0" { BS[3:0] }
    ID_AA64ISAR0_EL1 "id_aa64isar0_el1" { SHA2[15:12] AES[7:4] }
    ID_AA64ISAR2_EL1 "s3_0_c0_c6_2" { MOPS[19:16] }
    ID_AA64MMFR0_EL1 "id_aa64mmfr0_el1" { FGT[59:56] TGran4[31:28] PARange[3:0] }
    ID_AA64MMFR1_EL1 "id_aa64mmfr1_el1" { HCX[43:40] LO[19:16] }
    ID_AA64MMFR3_EL1 "s3_0_c0_c7_3" { S1POE[19:16] S1PIE[11:8] TCRX[3:0] }
    ID_AA64PFR0_EL1 "id_aa64pfr0_el1" { AMU[47:44] MPAM[43:40] SVE[35:32] GIC[27:24] }
    ID_AA64PFR1_EL1 "id_aa64pfr1_el1" { GCS[47:44] SME[27:24] MTE[11:8] }
    ID_AA64PFR2_EL1 "s3_0_c0_c4_2" { FPMR[35:32] }
    MPAMIDR_EL1 "s3_0_c10_c4_4" { HAS_HCR[17] }
    VPIDR_EL2 "vpidr_el2" {}

    // A guest's state.
    FPCR "s3_3_c4_c4_0" {}
    FPSR "s3_3_c4_c4_1" {}
    ISR_EL1 "isr_el1" { I[7] F[6] }
    LORC_EL1 "s3_0_c10_c4_3" {}
    PAR_EL1 "par_el1" { PA[51:12] F[0] }
    SCTLR_EL1 "sctlr_el1" {
        DSSBS[44] LSMAOE[29] nTLSMD[28] SPAN[23] EIS[22] TSCXT[20] I[12] EOS[11] C[2] M[0]
    }
    SPSR_EL1 "spsr_el1" { NZCV[31:28] TCO[25] DIT[24] PAN[22] SSBS[12] M[4:0] }

    // EL2's controls.
    CNTHP_CVAL_EL2 "cnthp_cval_el2" {}
    CPTR_EL2 "cptr_el2" { RES1_13[13] TSM[12] RES1_9[9] TZ[8] RES1_0[7:0] }
    HCRX_EL2 "s3_4_c1_c2_2" { EnFPM[23] TCR2En[14] MSCEn[11] }
    HDFGRTR2_EL2 "s3_4_c3_c1_0" { nPMUACR_EL1[4] nPMICFILTR_EL0[3] nPMICNTR_EL0[2] }
    HDFGWTR2_EL2 "s3_4_c3_c1_1" {}
    HFGITR2_EL2 "s3_4_c3_c1_7" {}
    HFGRTR2_EL2 "s3_4_c3_c1_2" {}
    HFGWTR2_EL2 "s3_4_c3_c1_3" {}
    HSTR_EL2 "hstr_el2" {}
    MPAM2_EL2 "s3_4_c10_c5_0" {}
    MPAMHCR_EL2 "s3_4_c10_c4_0" {}
    ZCR_EL2 "s3_4_c1_c2_0" { LEN[3:0] }

    // Counters, branch records and trace.
    BRBCR_EL1 "s2_1_c9_c0_0" { E1BRE[1] E0BRE[0] }
    BRBCR_EL2 "s2_4_c9_c0_0" { MPRED[4] CC[3] }
    PMCR_EL0 "pmcr_el0" { N[15:11] E[0] }
    TRFCR_EL1 "s3_0_c1_c2_1" { E1TRE[1] E0TRE[0] }

    // The GIC's CPU interface.
    ICC_BPR1_EL1 "icc_bpr1_el1" {}
    ICC_CTLR_EL1 "icc_ctlr_el1" { PRIbits[10:8] EOImode[1] }
    ICC_DIR_EL1 "icc_dir_el1" {}
    ICC_EOIR1_EL1 "icc_eoir1_el1" {}
    ICC_IAR1_EL1 "icc_iar1_el1" { INTID[23:0] }
    ICC_IGRPEN1_EL1 "icc_igrpen1_el1" { Enable[0] }
    ICC_PMR_EL1 "icc_pmr_el1" { Priority[7:0] }
    ICC_RPR_EL1 "icc_rpr_el1" { Priority[7:0] }
    ICC_SGI1R_EL1 "icc_sgi1r_el1" {}
}

/// The bits that are reserved as ones while `HCR_EL2.E2H` is clear.
pub const SCTLR_EL2_RES1: u64 = 0x30c5_0830;
pub const TCR_EL2_RES1: u64 = 0x8080_0000;

// The syndromes of an abort and of a trapped MSR or MRS, and the operand of a TLBI by address.
fields!(ISS_ABORT { WnR[6] FSC[5:0] });
fields!(ISS_MSR { Op0[21:20] Op2[19:17] Op1[16:14] CRn[13:10] CRm[4:1] });
fields!(TLBI { Page[43:0] });
