//! What the boot CPU has, by its identification registers.

use aarch64_cpu::asm::random::ArmRng;
use hk_loader::Processor;
use hk_platform::bare::registers::*;
use hk_platform::gic::affinity;
use hk_platform::translation::AddressSize;

fn address_size() -> AddressSize {
    AddressSize::decode(ID_AA64MMFR0_EL1.read(ID_AA64MMFR0_EL1::PARange))
}

/// UEFI may run with `E2H` set, so until its MMU is off only `ID_AA64MMFR4_EL1.E2H0` can tell.
fn is_vhe_only() -> bool {
    let features: u64;
    // SAFETY: it reads an identification register, which is zero on a CPU that predates it.
    unsafe { core::arch::asm!("mrs {}, s3_0_c0_c7_4", out(reg) features, options(nomem, nostack)) };
    HCR_EL2.is_set(HCR_EL2::E2H) && (features >> 24 & 0xf != 0 || !SCTLR_EL2.is_set(SCTLR_EL2::M))
}

/// Why the monitor cannot run here.
pub fn obstacle() -> Option<&'static str> {
    const NO_SMALL_PAGES: u64 = 0xf;
    if !CurrentEL.matches_all(CurrentEL::EL::EL2) {
        Some("the loader did not start the monitor at EL2")
    } else if is_vhe_only() {
        Some("this CPU's HCR_EL2.E2H cannot be cleared")
    } else if address_size().bits < AddressSize::SMALLEST.bits {
        Some("this CPU has fewer than 40 bits of physical address")
    } else {
        (ID_AA64MMFR0_EL1.read(ID_AA64MMFR0_EL1::TGran4) == NO_SMALL_PAGES)
            .then_some("this CPU has no 4 KiB pages")
    }
}

pub fn describe() -> Processor {
    const AES_WITH_PMULL: u64 = 2;
    let random = ArmRng::new().map(|source| [(); 4].map(|()| source.rndr().unwrap_or(0)));
    Processor {
        affinity: affinity(MPIDR_EL1.get()),
        address_size: address_size(),
        has_crypto: ID_AA64ISAR0_EL1.read(ID_AA64ISAR0_EL1::AES) >= AES_WITH_PMULL
            && ID_AA64ISAR0_EL1.is_set(ID_AA64ISAR0_EL1::SHA2),
        has_gic_registers: ID_AA64PFR0_EL1.is_set(ID_AA64PFR0_EL1::GIC),
        has_sme: ID_AA64PFR1_EL1.is_set(ID_AA64PFR1_EL1::SME),
        has_guarded_stack: ID_AA64PFR1_EL1.is_set(ID_AA64PFR1_EL1::GCS),
        random: random.filter(|words| !words.contains(&0)),
    }
}
