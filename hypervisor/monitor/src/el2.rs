//! EL2's controls, set so that Linux has the CPU as if it were alone on it. Linux's `booting.rst`
//! lists what it needs. Newer registers go by their encodings, which every assembler knows.

use hk_core::STAGE_2_SHAPE;

use crate::processor::{has_gic_registers, has_sve};
use crate::sysreg::{barrier, field, read, set};

pub mod hcr {
    pub const STAGE_2: u64 = 1;
    /// Invalidating by set and way cleans too, or Linux could drop the monitor's dirty lines.
    pub const CLEAN_SETS: u64 = 1 << 1;
    pub const TAKE_INTERRUPTS: u64 = 1 << 3 | 1 << 4;
    pub const CACHEABLE_WITHOUT_MMU: u64 = 1 << 12;
    pub const TRAP_WFI: u64 = 1 << 13;
    pub const TRAP_SMC: u64 = 1 << 19;
    /// Some CPUs let such registers read the caches' contents.
    pub const TRAP_IMPLEMENTATION_DEFINED: u64 = 1 << 20;
    pub const AARCH64: u64 = 1 << 31;
    pub const POINTER_AUTHENTICATION: u64 = 1 << 40 | 1 << 41;
    pub const MEMORY_TAGS: u64 = 1 << 56;

    pub const EVERY_GUEST: u64 =
        STAGE_2 | CLEAN_SETS | TRAP_SMC | TRAP_IMPLEMENTATION_DEFINED | AARCH64;
}

/// `SCTLR_EL1` with its reserved ones and nothing enabled.
pub const EL1_RESET: u64 = 0x30d0_0800;

const LINUX_VMID: u64 = 1 << 48;
pub const DAEMON_VMID: u64 = 2 << 48;

/// Readies this CPU to enter Linux in the stage 2 at `space`.
pub fn configure(space: u64) {
    set!("vpidr_el2", read!("midr_el1"));
    set!("vmpidr_el2", read!("mpidr_el1"));
    set!("sctlr_el1", EL1_RESET);
    set!("hstr_el2", 0);
    // The physical counter and timer are Linux's too.
    set!("cnthctl_el2", 0b11);
    set!("cnthp_ctl_el2", 0);
    configure_vectors();
    configure_debug();
    configure_extensions();
    configure_traps();
    if has_gic_registers() {
        configure_gic();
    }

    set!("vtcr_el2", 1 << 31 | STAGE_2_SHAPE);
    set!("vttbr_el2", LINUX_VMID | space);
    // The bits of features that a CPU lacks are ignored.
    set!("hcr_el2", hcr::EVERY_GUEST | hcr::POINTER_AUTHENTICATION | hcr::MEMORY_TAGS);
    // Or a speculative walk could refill the TLB from the old registers, or from half-built tables.
    barrier!("dsb ish");
    barrier!("isb");
    // What the loader, or this CPU's last life, left under either VMID.
    barrier!("tlbi alle1");
    barrier!("dsb nsh");
    barrier!("isb");
}

fn configure_vectors() {
    const TRAP_SVE_AND_SME: u64 = 0x33ff;
    const TRAP_SVE: u64 = 1 << 8;
    set!("cptr_el2", if has_sve() { TRAP_SVE_AND_SME & !TRAP_SVE } else { TRAP_SVE_AND_SME });
    if has_sve() {
        // Or the next write could still be trapped.
        barrier!("isb");
        // ZCR_EL2: the longest vectors.
        set!("s3_4_c1_c2_0", 0xf);
    }
}

/// Linux gets every counter. The profiling and trace buffers stay with EL2, which its drivers
/// accept: they write by virtual address, and so would write into the daemon while that runs.
fn configure_debug() {
    let has_counters = !matches!(field(read!("id_aa64dfr0_el1"), 8), 0 | 0xf);
    set!("mdcr_el2", if has_counters { (read!("pmcr_el0") >> 11) & 0x1f } else { 0 });
}

fn configure_gic() {
    const SYSTEM_REGISTERS: u64 = 1;
    set!("icc_sre_el2", 0b1111);
    // Or the registers that it enables could still be undefined.
    barrier!("isb");
    // Firmware that runs the GIC as a version 2 keeps the bit clear, and the rest undefined.
    if read!("icc_sre_el2") & SYSTEM_REGISTERS != 0 {
        set!("ich_hcr_el2", 0);
    }
}

fn bits_if(is_present: bool, bits: u64) -> u64 {
    if is_present { bits } else { 0 }
}

fn configure_extensions() {
    let memory_model = read!("id_aa64mmfr1_el1");
    if field(memory_model, 16) != 0 {
        // LORC_EL1: no ordering regions.
        set!("s3_0_c10_c4_3", 0);
    }
    if field(read!("id_aa64pfr0_el1"), 40) != 0 {
        // MPAM2_EL2, and MPAMHCR_EL2 if MPAMIDR_EL1 says that it exists: no traps.
        set!("s3_4_c10_c5_0", 0);
        if read!("s3_0_c10_c4_4") & 1 << 17 != 0 {
            set!("s3_4_c10_c4_0", 0);
        }
    }
    if field(memory_model, 40) != 0 {
        // HCRX_EL2: the memory copy instructions, TCR2_EL1 and FPMR.
        let copies = bits_if(field(read!("s3_0_c0_c6_2"), 16) != 0, 1 << 11);
        let translation = bits_if(field(read!("s3_0_c0_c7_3"), 0) != 0, 1 << 14);
        let float_mode = bits_if(field(read!("s3_0_c0_c4_2"), 32) != 0, 1 << 23);
        set!("s3_4_c1_c2_2", copies | translation | float_mode);
    }
}

/// Turns off the fine-grained traps of what Linux uses. Those of newer features are off when set.
fn configure_traps() {
    let version = field(read!("id_aa64mmfr0_el1"), 56);
    let (memory_model, debug) = (read!("s3_0_c0_c7_3"), read!("id_aa64dfr0_el1"));
    if version >= 1 {
        // HFGRTR_EL2 and HFGWTR_EL2: permission indirection and overlays.
        let permissions = bits_if(field(memory_model, 8) != 0, 0b11 << 57)
            | bits_if(field(memory_model, 16) != 0, 0b11 << 59);
        set!("s3_4_c1_c1_4", permissions);
        set!("s3_4_c1_c1_5", permissions);
        // HFGITR_EL2, HDFGRTR_EL2 and HDFGWTR_EL2: branch records.
        let has_branch_records = field(debug, 52) != 0;
        set!("s3_4_c1_c1_6", bits_if(has_branch_records, 0b11 << 55));
        set!("s3_4_c3_c1_4", bits_if(has_branch_records, 0b111 << 59));
        set!("s3_4_c3_c1_5", bits_if(has_branch_records, 0b11 << 60));
        if field(read!("id_aa64pfr0_el1"), 44) != 0 {
            // HAFGRTR_EL2
            set!("s3_4_c3_c1_6", 0);
        }
    }
    if version >= 2 {
        // HDFGRTR2_EL2 and HDFGWTR2_EL2: the counters of PMUv3.9. Then the three other registers.
        let counters = bits_if(matches!(field(debug, 8), 9..0xf), 0b111 << 2);
        set!("s3_4_c3_c1_0", counters);
        set!("s3_4_c3_c1_1", counters);
        set!("s3_4_c3_c1_2", 0);
        set!("s3_4_c3_c1_3", 0);
        set!("s3_4_c3_c1_7", 0);
    }
}
