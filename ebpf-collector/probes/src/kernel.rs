//! Reads the kernel's structures, and calls the module.
//!
//! The agent puts each member's offset into the instructions, from the running kernel's BTF. None
//! of this can do harm: the verifier refuses a probe whose reads it cannot prove or catch.

use core::mem::transmute;

use aya_ebpf::helpers::generated::bpf_probe_read_kernel;
use hk_record::collector::report::{Address, REPORT, REPORT_AND_SLEEP, Report};

/// What a probe returns to let the kernel go on.
pub const ALLOW: i32 = 0;

/// `load!(pointer, Field as u32)` reads a member through a pointer whose type the verifier knows.
macro_rules! load {
    ($base:expr, $field:ident as $type:ident) => {{
        let value: u64;
        // SAFETY: the verifier checks the load against the structure.
        unsafe {
            core::arch::asm!(
                concat!("{value} = *(", stringify!($type), " *)({base} + {offset})"),
                value = lateout(reg) value,
                base = in(reg) $base,
                offset = const hk_record::collector::report::FIELD_PLACEHOLDER + hk_record::collector::setup::Field::$field as i16,
            );
        }
        value as $type
    }};
}

/// A member's offset.
macro_rules! offset {
    ($field:ident) => {{
        let offset: u64;
        // SAFETY: it only sets a register.
        unsafe {
            core::arch::asm!(
                "{} = {}",
                out(reg) offset,
                const hk_record::collector::report::FIELD_PLACEHOLDER + hk_record::collector::setup::Field::$field as i16,
            );
        }
        offset
    }};
}

/// Reads a number at any address, which is slower than [`load`]. A fault gives zero.
#[inline(always)]
pub fn peek<T: Default + Copy>(address: Address) -> T {
    let mut value = T::default();
    // SAFETY: the length is the value's, and this is used only for numbers.
    unsafe { bpf_probe_read_kernel((&raw mut value).cast(), size_of::<T>() as u32, address as _) };
    value
}

#[inline(always)]
fn call(placeholder: i32, mut report: Report) -> i64 {
    // SAFETY: BPF calls a helper by its number, and the agent puts the kfunc in this one's place.
    let kfunc =
        unsafe { transmute::<usize, extern "C" fn(&mut Report) -> i64>(placeholder as usize) };
    // A shared reference to a constant report would point into a map, and not at the stack.
    kfunc(&mut report)
}

#[inline(always)]
pub fn report(report: Report) -> i32 {
    call(REPORT, report);
    ALLOW
}

/// Reports from a sleepable probe.
#[inline(always)]
pub fn report_and_sleep(report: Report) -> i32 {
    call(REPORT_AND_SLEEP, report);
    ALLOW
}

/// Lets the module refuse what the hook is for.
#[inline(always)]
pub fn ask(report: Report) -> i32 {
    const EPERM: i32 = 1;
    const ENOENT: i32 = 2;
    // The verifier must see that the result is zero or an error.
    match call(REPORT, report) {
        0 => ALLOW,
        error if error == -i64::from(ENOENT) => -ENOENT,
        _ => -EPERM,
    }
}
