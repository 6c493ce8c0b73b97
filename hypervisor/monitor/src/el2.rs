//! EL2's controls, set so that Linux has the CPU as if it were alone on it. Linux's `booting.rst`
//! lists what it needs. Newer registers go by their encodings, which every assembler knows.

use hk_core::STAGE_2_SHAPE;
use hk_core::boot::Processor;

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

pub fn has_sve() -> bool {
    field(read!("id_aa64pfr0_el1"), 32) != 0
}

fn has_gic_registers() -> bool {
    field(read!("id_aa64pfr0_el1"), 24) != 0
}

pub fn describe_processor() -> Processor {
    let instructions = read!("id_aa64isar0_el1");
    // RNDR gives zero when it fails.
    let random = (field(instructions, 60) != 0).then(|| [(); 4].map(|()| read!("s3_3_c2_c4_0")));
    Processor {
        affinity: read!("mpidr_el1") & 0xff_00ff_ffff,
        has_crypto: field(instructions, 4) >= 2 && field(instructions, 12) >= 1,
        has_gic_registers: has_gic_registers(),
        has_sme: field(read!("id_aa64pfr1_el1"), 24) != 0,
        random: random.filter(|words| !words.contains(&0)),
    }
}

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
    if has_gic_registers() {
        set!("icc_sre_el2", 0b1111);
        barrier!("isb");
        set!("ich_hcr_el2", 0);
    }

    set!("vtcr_el2", 1 << 31 | STAGE_2_SHAPE);
    set!("vttbr_el2", LINUX_VMID | space);
    // The bits of features that a CPU lacks are ignored.
    set!("hcr_el2", hcr::EVERY_GUEST | hcr::POINTER_AUTHENTICATION | hcr::MEMORY_TAGS);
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
    barrier!("isb");
    if has_sve() {
        // ZCR_EL2: the longest vectors.
        set!("s3_4_c1_c2_0", 0xf);
    }
}

/// Every counter, and the profiling and trace buffers, which write through stage 2.
fn configure_debug() {
    let debug = read!("id_aa64dfr0_el1");
    let counters =
        if matches!(field(debug, 8), 0 | 0xf) { 0 } else { (read!("pmcr_el0") >> 11) & 0x1f };
    let profiling = if field(debug, 32) != 0 { 0b11 << 12 } else { 0 };
    let trace = if field(debug, 44) != 0 { 0b11 << 24 } else { 0 };
    set!("mdcr_el2", counters | profiling | trace);
}

fn configure_extensions() {
    let memory_model = read!("s3_0_c0_c7_3");
    let bit_if = |present: u64, bits: u64| if present != 0 { bits } else { 0 };
    if field(read!("id_aa64mmfr1_el1"), 40) != 0 {
        // HCRX_EL2: the memory copy instructions, TCR2_EL1 and FPMR.
        let copies = bit_if(field(read!("s3_0_c0_c6_2"), 16), 1 << 11);
        let float_mode = bit_if(field(read!("s3_0_c0_c4_2"), 32), 1 << 23);
        set!("s3_4_c1_c2_2", copies | bit_if(field(memory_model, 0), 1 << 14) | float_mode);
    }
    if field(read!("id_aa64mmfr0_el1"), 56) != 0 {
        // The fine-grained traps. Those of permission indirection and overlays are off when set.
        let registers = bit_if(field(memory_model, 8), 0b11 << 57)
            | bit_if(field(memory_model, 16), 0b11 << 59);
        let profiling_filter = if field(read!("id_aa64dfr0_el1"), 32) >= 3 { 1 << 62 } else { 0 };
        set!("s3_4_c1_c1_4", registers);
        set!("s3_4_c1_c1_5", registers);
        set!("s3_4_c1_c1_6", 0);
        set!("s3_4_c3_c1_4", profiling_filter);
        set!("s3_4_c3_c1_5", profiling_filter);
        if field(read!("id_aa64pfr0_el1"), 44) != 0 {
            set!("s3_4_c3_c1_6", 0);
        }
    }
}
