//! The parts of a CPU with which Linux could watch other code run: the performance counters, the
//! branch record buffer and self-hosted trace. Linux may use them on itself alone.
//!
//! Breakpoints, watchpoints and single steps need nothing here. They never fire at EL2, and the
//! daemon runs with `MDSCR_EL1` clear.

use aarch64_cpu::asm::barrier::{SY, isb};
use tock_registers::RegisterLongName;
use tock_registers::fields::FieldValue;

use crate::processor::pmu_version;
use hk_platform::bare::registers::*;

/// Values of `ID_AA64DFR0_EL1.PMUVer`.
const PMU_V3P1: u64 = 4;
const PMU_V3P5: u64 = 6;

/// Gives Linux every counter, and keeps EL2 out of the counts and the branch records.
///
/// The profiling and trace buffers stay with EL2, which Linux's drivers accept. They write by
/// virtual address, and so would write into the daemon while that runs.
pub fn configure() {
    let pmu = pmu_version();
    MDCR_EL2.write(
        MDCR_EL2::HPMN.val(if pmu != 0 { PMCR_EL0.read(PMCR_EL0::N) } else { 0 })
            + MDCR_EL2::HPMD.val((pmu >= PMU_V3P1).into())
            + MDCR_EL2::HCCD.val((pmu >= PMU_V3P5).into())
            + MDCR_EL2::TTRF.val(ID_AA64DFR0_EL1.is_set(ID_AA64DFR0_EL1::TraceFilt).into()),
    );
    if ID_AA64DFR0_EL1.is_set(ID_AA64DFR0_EL1::BRBE) {
        // Linux's own records have cycle counts and mispredictions only if EL2 allows them.
        BRBCR_EL2.write(BRBCR_EL2::CC::SET + BRBCR_EL2::MPRED::SET);
    }
}

/// Whether this is the trap of Linux's first access to `TRFCR_EL1`.
pub fn is_trace_trap(syndrome: u64) -> bool {
    use ISS_MSR::{CRm, CRn, Op0, Op1, Op2};
    let trfcr_el1 = Op0.val(3) + Op1.val(0) + CRn.val(1) + CRm.val(2) + Op2.val(1);
    ESR_EL1::EC::TrappedMsrMrs.matches_all(syndrome)
        && trfcr_el1.matches_all(syndrome)
        && MDCR_EL2.is_set(MDCR_EL2::TTRF)
}

/// Linux's values of the observers' control registers, while they are paused. Zero stands for one
/// that was not running.
#[derive(Default)]
pub struct Observers {
    has_counters: bool,
    has_branch_records: bool,
    /// Firmware may forbid `TRFCR_EL1`, so the monitor leaves it alone until Linux has used it.
    /// Until then trace is prohibited, as it is from reset.
    uses_trace: bool,
    pmcr: u64,
    brbcr: u64,
    trfcr: u64,
}

impl Observers {
    pub fn new() -> Self {
        let has_branch_records = ID_AA64DFR0_EL1.is_set(ID_AA64DFR0_EL1::BRBE);
        Self { has_counters: pmu_version() != 0, has_branch_records, ..Self::default() }
    }

    /// Lets Linux use `TRFCR_EL1` from now on, starting with the instruction that trapped.
    pub fn allow_trace(&mut self) {
        MDCR_EL2.modify(MDCR_EL2::TTRF::CLEAR);
        // The trap must be gone before Linux repeats the instruction.
        isb(SY);
        self.uses_trace = true;
    }

    /// Stops the observers, from the next ISB on. Stopped counters raise no sampling interrupt
    /// either.
    pub fn pause(&mut self) {
        self.pmcr = pause(self.has_counters, PMCR_EL0, PMCR_EL0::E::CLEAR);
        let no_branches = BRBCR_EL1::E1BRE::CLEAR + BRBCR_EL1::E0BRE::CLEAR;
        self.brbcr = pause(self.has_branch_records, BRBCR_EL1, no_branches);
        let no_trace = TRFCR_EL1::E1TRE::CLEAR + TRFCR_EL1::E0TRE::CLEAR;
        self.trfcr = pause(self.uses_trace, TRFCR_EL1, no_trace);
    }

    pub fn resume(&self) {
        resume(PMCR_EL0, self.pmcr);
        resume(BRBCR_EL1, self.brbcr);
        resume(TRFCR_EL1, self.trfcr);
    }
}

fn pause<R>(is_present: bool, control: R, off: FieldValue<u64, R>) -> u64
where
    R: RegisterLongName + Readable<T = u64> + Writeable<T = u64>,
{
    let value = if is_present { control.get() } else { 0 };
    if off.matches_all(value) {
        return 0;
    }
    control.set(off.modify(value));
    value
}

fn resume(control: impl Writeable<T = u64>, value: u64) {
    if value != 0 {
        control.set(value);
    }
}
