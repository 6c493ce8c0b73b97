//! The calls between the realm manager and the firmware at EL3, by their names in Trusted Firmware-A.

use core::arch::asm;

use hk_core::hardware::Registers;

pub const RMI_VERSION: u32 = 0xc400_0150;
pub const RMM_RMI_REQ_COMPLETE: u32 = 0xc400_018f;
pub const RMM_GTSI_DELEGATE: u32 = 0xc400_01b0;
pub const RMM_GTSI_UNDELEGATE: u32 = 0xc400_01b1;
pub const RMM_BOOT_COMPLETE: u32 = 0xc400_01cf;

/// Gives Linux its `x0` to `x4` back, and returns with `x0` to `x7` of its next call on this CPU.
/// The firmware keeps each world's other general registers apart.
pub fn next_call(answer: u32, linux: &mut Registers) {
    let [x0, x1, x2, x3, x4, x5, x6, x7, ..] = &mut linux.x;
    // SAFETY: the firmware changes only these registers, and Linux cannot reach Rust's memory.
    unsafe {
        asm!(
            ".inst 0xd4000003", // smc #0, which the assembler takes only with EL3 enabled
            inlateout("x0") u64::from(answer) => *x0,
            inlateout("x1") *x0 => *x1,
            inlateout("x2") *x1 => *x2,
            inlateout("x3") *x2 => *x3,
            inlateout("x4") *x3 => *x4,
            inlateout("x5") *x4 => *x5,
            lateout("x6") *x6,
            lateout("x7") *x7,
            options(nostack),
        );
    }
}
