//! Sets EL2's control registers so that Linux has the CPU as if it were alone on it. Linux's
//! `booting.rst` lists what it needs.

use aarch64_cpu::asm::barrier::{ISH, NSH, SY, dsb, isb};
use hk_platform::setup::Setup;
use tock_registers::RegisterLongName;
use tock_registers::fields::FieldValue;

use crate::processor::{has_gic_registers, has_sve, pmu_version};
use crate::{observers, tlbi};
use hk_platform::bare::registers::*;

/// `HCR_EL2` for both Linux and the daemon.
pub const EVERY_GUEST: u64 = bits(&[
    HCR_EL2::VM::SET,
    // Invalidating by set and way cleans too, so that Linux cannot drop the monitor's dirty lines.
    HCR_EL2::SWIO::SET,
    HCR_EL2::TSC::SET,
    // Some CPUs have implementation-defined registers that read the caches' contents.
    HCR_EL2::TIDCP::SET,
    HCR_EL2::RW::EL1IsAarch64,
]);
pub const TAKE_INTERRUPTS: u64 = bits(&[HCR_EL2::IMO::SET, HCR_EL2::FMO::SET]);

/// `SCTLR_EL1` with nothing enabled. These bits are reserved as ones in Armv8.0.
pub const EL1_RESET: u64 = {
    use SCTLR_EL1::{EIS, EOS, LSMAOE, SPAN, TSCXT, nTLSMD};
    bits(&[LSMAOE::SET, nTLSMD::SET, SPAN::SET, EIS::SET, TSCXT::SET, EOS::SET])
};

const LINUX_VMID: u64 = VTTBR_EL2::VMID.val(1).value;
pub const DAEMON_VMID: u64 = VTTBR_EL2::VMID.val(2).value;

/// Readies this CPU to enter Linux in its stage 2.
pub fn configure(setup: &Setup) {
    VPIDR_EL2.set(MIDR_EL1.get());
    VMPIDR_EL2.set(MPIDR_EL1.get());
    SCTLR_EL1.set(EL1_RESET);
    HSTR_EL2.set(0);
    // The physical counter and timer are Linux's too.
    CNTHCTL_EL2.write(CNTHCTL_EL2::EL1PCEN::SET + CNTHCTL_EL2::EL1PCTEN::SET);
    CNTHP_CTL_EL2.set(0);
    configure_vectors();
    observers::configure();
    configure_extensions();
    configure_traps();
    if has_gic_registers() {
        configure_gic();
    }

    let size = setup.address_size;
    VTCR_EL2.write(
        VTCR_EL2::RES1::SET
            + VTCR_EL2::T0SZ.val(size.t0sz())
            + VTCR_EL2::SL0.val(size.sl0())
            + VTCR_EL2::PS.val(size.ps())
            + VTCR_EL2::TG0::Granule4KB
            + VTCR_EL2::SH0::Inner
            + VTCR_EL2::ORGN0::NormalWBRAWA
            + VTCR_EL2::IRGN0::NormalWBRAWA,
    );
    VTTBR_EL2.set(LINUX_VMID | setup.linux_space);
    // The bits of features that a CPU lacks are ignored.
    HCR_EL2.set((HCR_EL2::API::SET + HCR_EL2::APK::SET + HCR_EL2::ATA::SET).modify(EVERY_GUEST));
    // The tables and registers must be in place before the TLB is emptied, or a speculative walk
    // could refill it from the old ones.
    dsb(ISH);
    isb(SY);
    // The loader, or this CPU before it was last turned off, may have left entries of either VMID.
    tlbi!("alle1");
    dsb(NSH);
    isb(SY);
}

fn configure_vectors() {
    let reserved = CPTR_EL2::RES1_0::SET + CPTR_EL2::RES1_9::SET + CPTR_EL2::RES1_13::SET;
    CPTR_EL2.write(reserved + CPTR_EL2::TSM::SET + only_if(!has_sve(), CPTR_EL2::TZ::SET));
    if has_sve() {
        // The trap must be gone before the write to ZCR_EL2, which it also covers.
        isb(SY);
        ZCR_EL2.write(ZCR_EL2::LEN::SET);
    }
}

fn configure_gic() {
    use ICC_SRE_EL2::{DFB, DIB, ENABLE, SRE};
    ICC_SRE_EL2.write(ENABLE::SET + DIB::SET + DFB::SET + SRE::SET);
    // The GIC's other system registers are undefined until this write has taken effect.
    isb(SY);
    // Firmware that runs the GIC as a version 2 keeps the bit clear, and the rest undefined.
    if ICC_SRE_EL2.is_set(SRE) {
        ICH_HCR_EL2.set(0);
        // An interrupt that the firmware left pending would otherwise stop the daemon's first run.
        ICC_IGRPEN1_EL1.set(0);
    }
}

/// Whether Linux has turned this CPU's interrupts off at the GIC, as it does before an idle state
/// if the GIC has one security state. It then counts on the firmware to wake the CPU.
pub fn gic_is_off() -> bool {
    has_gic_registers()
        && ICC_SRE_EL2.is_set(ICC_SRE_EL2::SRE)
        && !ICC_IGRPEN1_EL1.is_set(ICC_IGRPEN1_EL1::Enable)
}

fn only_if<R: RegisterLongName>(applies: bool, fields: FieldValue<u64, R>) -> FieldValue<u64, R> {
    if applies { fields } else { FieldValue::none() }
}

fn configure_extensions() {
    if ID_AA64MMFR1_EL1.is_set(ID_AA64MMFR1_EL1::LO) {
        LORC_EL1.set(0);
    }
    if ID_AA64PFR0_EL1.is_set(ID_AA64PFR0_EL1::MPAM) {
        MPAM2_EL2.set(0);
        if MPAMIDR_EL1.is_set(MPAMIDR_EL1::HAS_HCR) {
            MPAMHCR_EL2.set(0);
        }
    }
    if ID_AA64MMFR1_EL1.is_set(ID_AA64MMFR1_EL1::HCX) {
        HCRX_EL2.write(
            only_if(ID_AA64ISAR2_EL1.is_set(ID_AA64ISAR2_EL1::MOPS), HCRX_EL2::MSCEn::SET)
                + only_if(ID_AA64MMFR3_EL1.is_set(ID_AA64MMFR3_EL1::TCRX), HCRX_EL2::TCR2En::SET)
                + only_if(ID_AA64PFR2_EL1.is_set(ID_AA64PFR2_EL1::FPMR), HCRX_EL2::EnFPM::SET),
        );
    }
}

/// Turns off the fine-grained traps of what Linux uses. A field named `nX` traps while it is clear.
/// Where a read register's value goes to the write register too, their fields are the same.
fn configure_traps() {
    const PMU_V3P9: u64 = 9;
    let version = ID_AA64MMFR0_EL1.read(ID_AA64MMFR0_EL1::FGT);
    if version >= 1 {
        use HFGRTR_EL2::{nPIR_EL1, nPIRE0_EL1, nPOR_EL0, nPOR_EL1};
        use ID_AA64MMFR3_EL1::{S1PIE, S1POE};
        let permissions = only_if(ID_AA64MMFR3_EL1.is_set(S1PIE), nPIR_EL1::SET + nPIRE0_EL1::SET)
            + only_if(ID_AA64MMFR3_EL1.is_set(S1POE), nPOR_EL1::SET + nPOR_EL0::SET);
        HFGRTR_EL2.set(permissions.value);
        HFGWTR_EL2.set(permissions.value);
        let has_brbe = ID_AA64DFR0_EL1.is_set(ID_AA64DFR0_EL1::BRBE);
        let records = HDFGRTR_EL2::nBRBDATA::SET + HDFGRTR_EL2::nBRBCTL::SET;
        HFGITR_EL2
            .set(only_if(has_brbe, HFGITR_EL2::nBRBIALL::SET + HFGITR_EL2::nBRBINJ::SET).value);
        HDFGRTR_EL2.set(only_if(has_brbe, records + HDFGRTR_EL2::nBRBIDR::SET).value);
        HDFGWTR_EL2.set(only_if(has_brbe, records).value);
        if ID_AA64PFR0_EL1.is_set(ID_AA64PFR0_EL1::AMU) {
            HAFGRTR_EL2.set(0);
        }
    }
    if version >= 2 {
        use HDFGRTR2_EL2::{nPMICFILTR_EL0, nPMICNTR_EL0, nPMUACR_EL1};
        let counters = nPMICNTR_EL0::SET + nPMICFILTR_EL0::SET + nPMUACR_EL1::SET;
        let counters = only_if(pmu_version() >= PMU_V3P9, counters);
        HDFGRTR2_EL2.set(counters.value);
        HDFGWTR2_EL2.set(counters.value);
        HFGRTR2_EL2.set(0);
        HFGWTR2_EL2.set(0);
        HFGITR2_EL2.set(0);
    }
}
