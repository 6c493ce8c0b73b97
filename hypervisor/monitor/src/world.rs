//! The world switch between Linux and the daemon. It swaps every register that the daemon can
//! change or that could steer it.

use core::arch::asm;

use aarch64_cpu::asm::barrier::{NSH, SY, dsb, isb};
use hk_core::hardware::DaemonCpu;

use crate::el2::{DAEMON_VMID, EL1_RESET, EVERY_GUEST, TAKE_INTERRUPTS};
use crate::observers::Observers;
use crate::processor::has_sve;
use hk_platform::bare::registers::*;

/// The daemon's `SCTLR_EL1`. `M` has no effect on it, because its `HCR_EL2.DC` overrides that bit.
const MMU_AND_CACHES_ON: u64 =
    EL1_RESET | bits(&[SCTLR_EL1::M::SET, SCTLR_EL1::C::SET, SCTLR_EL1::I::SET]);
const NO_WALKS: u64 = bits(&[
    TCR_EL1::EPD0::DisableTTBR0Walks,
    TCR_EL1::EPD1::DisableTTBR1Walks,
    TCR_EL1::TG0::KiB_4,
    TCR_EL1::TG1::KiB_4,
    TCR_EL1::T0SZ.val(64 - 39),
    TCR_EL1::T1SZ.val(64 - 39),
]);

/// The registers that say what an address at EL1 means.
///
/// A CPU translates speculatively even at EL2 (errata 1165522, 1319367 and 1530923). So that no
/// mixture of two worlds gets into its TLB, the VMID changes only while the MMU is on and may not
/// walk, and each write takes effect before the next.
#[derive(Default)]
struct TranslationRegime {
    tcr_el1: u64,
    sctlr_el1: u64,
    vttbr_el2: u64,
    hcr_el2: u64,
}

macro_rules! set_in_turn {
    ($($register:ident = $value:expr),+) => {
        // A table walk that began at EL1 must end before the registers that it uses change.
        dsb(NSH);
        $($register.set($value); isb(SY);)+
    };
}

impl TranslationRegime {
    fn current() -> Self {
        Self {
            tcr_el1: TCR_EL1.get(),
            sctlr_el1: SCTLR_EL1.get(),
            vttbr_el2: VTTBR_EL2.get(),
            hcr_el2: HCR_EL2.get(),
        }
    }

    fn enter_from_linux(&self) {
        set_in_turn!(
            TCR_EL1 = self.tcr_el1,
            SCTLR_EL1 = self.sctlr_el1,
            VTTBR_EL2 = self.vttbr_el2,
            HCR_EL2 = self.hcr_el2
        );
    }

    fn enter_from_daemon(&self) {
        set_in_turn!(
            HCR_EL2 = self.hcr_el2,
            VTTBR_EL2 = self.vttbr_el2,
            SCTLR_EL1 = self.sctlr_el1,
            TCR_EL1 = self.tcr_el1
        );
    }
}

/// Declares [`El1Registers`], so that each register is named once.
macro_rules! el1_registers {
    ($($field:ident: $register:ident,)+) => {
        #[derive(Default)]
        struct El1Registers {
            $($field: u64,)+
        }

        impl El1Registers {
            fn current() -> Self {
                Self { $($field: $register.get(),)+ }
            }

            fn apply(&self) {
                $($register.set(self.$field);)+
            }
        }
    };
}

el1_registers! {
    cpacr_el1: CPACR_EL1,
    mdscr_el1: MDSCR_EL1,
    vbar_el1: VBAR_EL1,
    sp_el1: SP_EL1,
    tpidr_el1: TPIDR_EL1,
    // An exception in the daemon would leave its traces in these four.
    elr_el1: ELR_EL1,
    spsr_el1: SPSR_EL1,
    esr_el1: ESR_EL1,
    far_el1: FAR_EL1,
    fpsr: FPSR,
    fpcr: FPCR,
}

/// Moves all 32 vector registers of `$kind`, at `$offset` each, to or from `$buffer`.
macro_rules! vectors {
    ($operation:literal, $kind:literal, $offset:literal, $buffer:expr) => {
        // SAFETY: the buffer has room for them, and the monitor's own code uses none.
        unsafe {
            asm!(
                ".arch_extension fp",
                ".arch_extension simd",
                ".arch_extension sve",
                ".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31",
                concat!($operation, " ", $kind, "\\n, [{}, #\\n", $offset, "]"),
                ".endr",
                in(reg) $buffer,
                options(nostack),
            )
        }
    };
}

/// Moves P0 to P15 to or from `$buffer`, between instructions that move FFR through P0.
macro_rules! predicates {
    ($before:literal, $operation:literal, $after:literal, $buffer:expr) => {
        // SAFETY: the buffer has room for all 17, and the monitor's own code uses none.
        unsafe {
            asm!(
                ".arch_extension sve",
                $before,
                ".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15",
                concat!($operation, " p\\n, [{0}, #\\n, mul vl]"),
                ".endr",
                $after,
                in(reg) $buffer,
                options(nostack),
            )
        }
    };
}

/// Linux's state while the daemon runs.
pub struct SavedLinux {
    regime: TranslationRegime,
    el1_registers: El1Registers,
    /// Room for the longest SVE vectors: a write to a SIMD register clears the rest of one.
    vectors: [u128; 32 * 16],
    /// P0 to P15 and FFR. The daemon runs with SVE off, which lets a CPU zero their upper parts.
    predicates: [u128; 17 * 2],
    has_sve: bool,
    pub observers: Observers,
}

impl SavedLinux {
    #[expect(clippy::new_without_default, reason = "it asks this CPU what it has")]
    pub fn new() -> Self {
        Self {
            regime: TranslationRegime::default(),
            el1_registers: El1Registers::default(),
            vectors: [0; 32 * 16],
            predicates: [0; 17 * 2],
            has_sve: has_sve(),
            observers: Observers::new(),
        }
    }

    pub fn enter_daemon(&mut self, daemon: &DaemonCpu, space: u64, interruptible: bool) {
        self.observers.pause();
        (self.regime, self.el1_registers) = (TranslationRegime::current(), El1Registers::current());
        if self.has_sve {
            vectors!("str", "z", ", mul vl", self.vectors.as_mut_ptr());
            let buffer = self.predicates.as_mut_ptr();
            predicates!("", "str", "rdffr p0.b; str p0, [{0}, #16, mul vl]", buffer);
        } else {
            vectors!("str", "q", " * 16", self.vectors.as_mut_ptr());
        }
        vectors!("ldr", "q", " * 16", daemon.vectors.as_ptr());
        let interrupts = if interruptible { TAKE_INTERRUPTS } else { 0 };
        // Its vectors are at zero, which is not mapped, so any exception comes to the monitor.
        let el1_registers = El1Registers {
            cpacr_el1: CPACR_EL1::FPEN::TrapNothing.value,
            sp_el1: daemon.sp_el1,
            tpidr_el1: daemon.tpidr_el1,
            fpsr: daemon.fpsr,
            fpcr: daemon.fpcr,
            ..El1Registers::default()
        };
        el1_registers.apply();
        let regime = TranslationRegime {
            tcr_el1: NO_WALKS,
            sctlr_el1: MMU_AND_CACHES_ON,
            vttbr_el2: DAEMON_VMID | space,
            hcr_el2: HCR_EL2::DC::SET.modify(EVERY_GUEST | interrupts),
        };
        regime.enter_from_linux();
    }

    pub fn leave_daemon(&self, daemon: &mut DaemonCpu) {
        let left = El1Registers::current();
        (daemon.sp_el1, daemon.tpidr_el1) = (left.sp_el1, left.tpidr_el1);
        (daemon.fpsr, daemon.fpcr) = (left.fpsr, left.fpcr);
        vectors!("str", "q", " * 16", daemon.vectors.as_mut_ptr());
        if self.has_sve {
            vectors!("ldr", "z", ", mul vl", self.vectors.as_ptr());
            let buffer = self.predicates.as_ptr();
            predicates!("ldr p0, [{0}, #16, mul vl]; wrffr p0.b", "ldr", "", buffer);
        } else {
            vectors!("ldr", "q", " * 16", self.vectors.as_ptr());
        }
        self.el1_registers.apply();
        self.observers.resume();
        self.regime.enter_from_daemon();
    }
}
