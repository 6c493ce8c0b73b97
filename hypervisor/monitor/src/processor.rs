//! What this CPU has, by its identification registers.

use hk_platform::bare::registers::*;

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
