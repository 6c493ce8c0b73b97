//! The switch between Linux and the daemon: all that the daemon can change or be steered by.

use core::arch::asm;

use hk_core::hardware::DaemonCpu;

use crate::el2::{self, DAEMON_VMID, EL1_RESET, hcr};
use crate::sysreg::{barrier, read, set};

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
                barrier!("isb");
            }
        }
    };
}

controls! {
    system: "sctlr_el1",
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
    space: "vttbr_el2",
    hypervisor: "hcr_el2",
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
    controls: Controls,
    /// Room for the longest SVE vectors: a write to a SIMD register clears the rest of one.
    vectors: [u128; 32 * 16],
}

impl Parked {
    pub fn new() -> Self {
        Self { controls: Controls::default(), vectors: [0; 32 * 16] }
    }

    pub fn enter_daemon(&mut self, daemon: &DaemonCpu, space: u64, interruptible: bool) {
        const CACHES_ON: u64 = 1 << 2 | 1 << 12;
        const SIMD_ON: u64 = 0b11 << 20;
        self.controls = Controls::current();
        if el2::has_sve() {
            vectors!("str", "z", ", mul vl", self.vectors.as_mut_ptr());
        } else {
            vectors!("str", "q", " * 16", self.vectors.as_mut_ptr());
        }
        vectors!("ldr", "q", " * 16", daemon.vectors.as_ptr());
        let interrupts = if interruptible { hcr::TAKE_INTERRUPTS } else { 0 };
        // Its vectors are at zero, which is not mapped, so any exception comes to the monitor.
        let controls = Controls {
            system: EL1_RESET | CACHES_ON,
            coprocessors: SIMD_ON,
            stack: daemon.stack,
            thread: daemon.thread,
            float_status: daemon.float_status,
            float_control: daemon.float_control,
            space: DAEMON_VMID | space,
            hypervisor: hcr::EVERY_GUEST | hcr::CACHEABLE_WITHOUT_MMU | interrupts,
            ..Controls::default()
        };
        controls.apply();
    }

    pub fn leave_daemon(&self, daemon: &mut DaemonCpu) {
        let left = Controls::current();
        (daemon.stack, daemon.thread) = (left.stack, left.thread);
        (daemon.float_status, daemon.float_control) = (left.float_status, left.float_control);
        vectors!("str", "q", " * 16", daemon.vectors.as_mut_ptr());
        if el2::has_sve() {
            vectors!("ldr", "z", ", mul vl", self.vectors.as_ptr());
        } else {
            vectors!("ldr", "q", " * 16", self.vectors.as_ptr());
        }
        // Linux's VMID first: with its MMU on under the daemon's, the CPU could walk ahead.
        set!("vttbr_el2", self.controls.space);
        barrier!("isb");
        self.controls.apply();
    }
}
