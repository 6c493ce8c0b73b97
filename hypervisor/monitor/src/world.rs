//! The switch between Linux and the daemon: all that the daemon can change or be steered by.

use core::arch::asm;

use hk_core::hardware::DaemonCpu;

use crate::el2::{DAEMON_VMID, EL1_RESET, hcr};
use crate::processor::has_sve;
use crate::sysreg::{barrier, read, set};

/// `SCTLR_EL1.M`. It has no effect on the daemon, whose `HCR_EL2.DC` overrides it.
const MMU_ON: u64 = 1;
/// `TCR_EL1`: 4 KiB pages and 39 bits in both halves, neither of which may be walked.
const NO_WALKS: u64 = 2 << 30 | 1 << 23 | 25 << 16 | 1 << 7 | 25;

/// The registers that say what an address at EL1 means.
///
/// A CPU translates speculatively even at EL2 (errata 1165522, 1319367 and 1530923). So that no
/// mixture of two worlds gets into its TLB, the VMID changes only while the MMU is on and may not
/// walk, and each write takes effect before the next.
#[derive(Default)]
struct Regime {
    walks: u64,
    system: u64,
    space: u64,
    hypervisor: u64,
}

macro_rules! set_in_turn {
    ($($name:literal = $value:expr),+) => {
        // Or a walk that began at EL1 could end under the new registers.
        barrier!("dsb nsh");
        $(set!($name, $value); barrier!("isb");)+
    };
}

impl Regime {
    fn current() -> Self {
        Self {
            walks: read!("tcr_el1"),
            system: read!("sctlr_el1"),
            space: read!("vttbr_el2"),
            hypervisor: read!("hcr_el2"),
        }
    }

    fn enter_from_linux(&self) {
        set_in_turn!(
            "tcr_el1" = self.walks,
            "sctlr_el1" = self.system,
            "vttbr_el2" = self.space,
            "hcr_el2" = self.hypervisor
        );
    }

    fn enter_from_daemon(&self) {
        set_in_turn!(
            "hcr_el2" = self.hypervisor,
            "vttbr_el2" = self.space,
            "sctlr_el1" = self.system,
            "tcr_el1" = self.walks
        );
    }
}

/// Declares [`Controls`], so that each register is named once.
macro_rules! controls {
    ($($field:ident: $name:literal,)+) => {
        #[derive(Default)]
        struct Controls {
            $($field: u64,)+
        }

        impl Controls {
            fn current() -> Self {
                Self { $($field: read!($name),)+ }
            }

            fn apply(&self) {
                $(set!($name, self.$field);)+
            }
        }
    };
}

controls! {
    coprocessors: "cpacr_el1",
    debug: "mdscr_el1",
    vectors: "vbar_el1",
    stack: "sp_el1",
    thread: "tpidr_el1",
    // An exception in the daemon would leave its traces in these four.
    link: "elr_el1",
    saved_state: "spsr_el1",
    syndrome: "esr_el1",
    fault_address: "far_el1",
    float_status: "s3_3_c4_c4_1",
    float_control: "s3_3_c4_c4_0",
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

/// Linux's state while the daemon runs.
pub struct Parked {
    regime: Regime,
    controls: Controls,
    /// Room for the longest SVE vectors: a write to a SIMD register clears the rest of one.
    vectors: [u128; 32 * 16],
}

impl Parked {
    pub fn new() -> Self {
        Self { regime: Regime::default(), controls: Controls::default(), vectors: [0; 32 * 16] }
    }

    pub fn enter_daemon(&mut self, daemon: &DaemonCpu, space: u64, interruptible: bool) {
        const CACHES_ON: u64 = 1 << 2 | 1 << 12;
        const SIMD_ON: u64 = 0b11 << 20;
        (self.regime, self.controls) = (Regime::current(), Controls::current());
        if has_sve() {
            vectors!("str", "z", ", mul vl", self.vectors.as_mut_ptr());
        } else {
            vectors!("str", "q", " * 16", self.vectors.as_mut_ptr());
        }
        vectors!("ldr", "q", " * 16", daemon.vectors.as_ptr());
        let interrupts = if interruptible { hcr::TAKE_INTERRUPTS } else { 0 };
        // Its vectors are at zero, which is not mapped, so any exception comes to the monitor.
        let controls = Controls {
            coprocessors: SIMD_ON,
            stack: daemon.stack,
            thread: daemon.thread,
            float_status: daemon.float_status,
            float_control: daemon.float_control,
            ..Controls::default()
        };
        controls.apply();
        let regime = Regime {
            walks: NO_WALKS,
            system: EL1_RESET | MMU_ON | CACHES_ON,
            space: DAEMON_VMID | space,
            hypervisor: hcr::EVERY_GUEST | hcr::CACHEABLE_WITHOUT_MMU | interrupts,
        };
        regime.enter_from_linux();
    }

    pub fn leave_daemon(&self, daemon: &mut DaemonCpu) {
        let left = Controls::current();
        (daemon.stack, daemon.thread) = (left.stack, left.thread);
        (daemon.float_status, daemon.float_control) = (left.float_status, left.float_control);
        vectors!("str", "q", " * 16", daemon.vectors.as_mut_ptr());
        if has_sve() {
            vectors!("ldr", "z", ", mul vl", self.vectors.as_ptr());
        } else {
            vectors!("ldr", "q", " * 16", self.vectors.as_ptr());
        }
        self.controls.apply();
        self.regime.enter_from_daemon();
    }
}
