//! System registers and barriers, by their names in the architecture.

/// Reads a system register.
macro_rules! read {
    ($name:literal) => {{
        let value: u64;
        // SAFETY: no register read at EL2 changes memory.
        unsafe { core::arch::asm!(concat!("mrs {}, ", $name), out(reg) value, options(nostack)) };
        value
    }};
}

/// Writes a system register that controls a guest, the timer or the GIC. The monitor's own
/// translation and vectors are set in `entry.S` alone.
macro_rules! set {
    ($name:literal, $value:expr) => {{
        let value: u64 = $value;
        // SAFETY: such a register has no bearing on the memory that Rust sees.
        unsafe { core::arch::asm!(concat!("msr ", $name, ", {}"), in(reg) value, options(nostack)) };
    }};
}

/// A barrier, a wait or a TLB invalidation, with its operand if it has one.
macro_rules! barrier {
    ($instruction:literal) => {{
        // SAFETY: it only orders, waits, or makes the CPU walk the tables again.
        unsafe { core::arch::asm!($instruction, options(nostack)) };
    }};
    ($instruction:literal, $operand:expr) => {{
        let operand: u64 = $operand;
        // SAFETY: as above.
        unsafe { core::arch::asm!(concat!($instruction, ", {}"), in(reg) operand, options(nostack)) };
    }};
}

pub(crate) use {barrier, read, set};

/// A four-bit field of an identification register.
pub fn field(register: u64, low_bit: u32) -> u64 {
    (register >> low_bit) & 0xf
}
