//! What this CPU has, by its identification registers.

use aarch64_cpu::asm::random::ArmRng;
use hk_core::boot::Processor;

use crate::registers::*;

pub fn has_sve() -> bool {
    ID_AA64PFR0_EL1.is_set(ID_AA64PFR0_EL1::SVE)
}

pub fn has_gic_registers() -> bool {
    ID_AA64PFR0_EL1.is_set(ID_AA64PFR0_EL1::GIC)
}

/// The version of the architecture's performance counters, or zero if this CPU has none.
pub fn pmu_version() -> u64 {
    const IMPLEMENTATION_DEFINED: u64 = 0xf;
    match ID_AA64DFR0_EL1.read(ID_AA64DFR0_EL1::PMUVer) {
        IMPLEMENTATION_DEFINED => 0,
        version => version,
    }
}

/// Why the monitor cannot run here.
pub fn obstacle() -> Option<&'static str> {
    const ADDRESSES_OF_40_BITS: u64 = 2;
    const NO_SMALL_PAGES: u64 = 0xf;
    if !CurrentEL.matches_all(CurrentEL::EL::EL2) {
        Some("the loader did not start the monitor at EL2")
    } else if HCR_EL2.is_set(HCR_EL2::E2H) {
        Some("this CPU's HCR_EL2.E2H cannot be cleared")
    } else if ID_AA64MMFR0_EL1.read(ID_AA64MMFR0_EL1::PARange) < ADDRESSES_OF_40_BITS {
        Some("this CPU has fewer than 40 bits of physical address")
    } else {
        (ID_AA64MMFR0_EL1.read(ID_AA64MMFR0_EL1::TGran4) == NO_SMALL_PAGES)
            .then_some("this CPU has no 4 KiB pages")
    }
}

pub fn describe() -> Processor {
    use MPIDR_EL1::{Aff0, Aff1, Aff2, Aff3};
    const AES_WITH_PMULL: u64 = 2;
    let random = ArmRng::new().map(|source| [(); 4].map(|()| source.rndr().unwrap_or(0)));
    Processor {
        affinity: MPIDR_EL1.get() & (Aff3::SET + Aff2::SET + Aff1::SET + Aff0::SET).mask(),
        has_crypto: ID_AA64ISAR0_EL1.read(ID_AA64ISAR0_EL1::AES) >= AES_WITH_PMULL
            && ID_AA64ISAR0_EL1.is_set(ID_AA64ISAR0_EL1::SHA2),
        has_gic_registers: has_gic_registers(),
        has_sme: ID_AA64PFR1_EL1.is_set(ID_AA64PFR1_EL1::SME),
        has_guarded_stack: ID_AA64PFR1_EL1.is_set(ID_AA64PFR1_EL1::GCS),
        random: random.filter(|words| !words.contains(&0)),
    }
}
