//! What this CPU has, by its identification registers.

use hk_core::boot::Processor;

use crate::sysreg::{field, read};

pub fn has_sve() -> bool {
    field(read!("id_aa64pfr0_el1"), 32) != 0
}

pub fn has_gic_registers() -> bool {
    field(read!("id_aa64pfr0_el1"), 24) != 0
}

/// Why the monitor cannot run here.
pub fn obstacle() -> Option<&'static str> {
    const HOST_EXTENSIONS: u64 = 1 << 34;
    const ADDRESSES_OF_40_BITS: u64 = 2;
    const NO_SMALL_PAGES: u64 = 0xf;
    let memory_model = read!("id_aa64mmfr0_el1");
    if read!("CurrentEL") >> 2 != 2 {
        Some("the loader did not start the monitor at EL2")
    } else if read!("hcr_el2") & HOST_EXTENSIONS != 0 {
        Some("this CPU's HCR_EL2.E2H cannot be cleared")
    } else if field(memory_model, 0) < ADDRESSES_OF_40_BITS {
        Some("this CPU has fewer than 40 bits of physical address")
    } else {
        (field(memory_model, 28) == NO_SMALL_PAGES).then_some("this CPU has no 4 KiB pages")
    }
}

pub fn describe() -> Processor {
    let (instructions, features) = (read!("id_aa64isar0_el1"), read!("id_aa64pfr1_el1"));
    // RNDR gives zero when it fails.
    let random = (field(instructions, 60) != 0).then(|| [(); 4].map(|()| read!("s3_3_c2_c4_0")));
    Processor {
        affinity: read!("mpidr_el1") & 0xff_00ff_ffff,
        has_crypto: field(instructions, 4) >= 2 && field(instructions, 12) >= 1,
        has_gic_registers: has_gic_registers(),
        has_sme: field(features, 24) != 0,
        has_guarded_stack: field(features, 44) != 0,
        random: random.filter(|words| !words.contains(&0)),
    }
}
