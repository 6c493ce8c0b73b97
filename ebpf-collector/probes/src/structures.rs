//! The kernel's own copies of the small structures that decide what a call does.

use aya_ebpf::macros::fentry;
use aya_ebpf::programs::FEntryContext;
use hk_record::Structure;
use hk_record::collector::report::{Address, Report};

use crate::kernel::{ALLOW, peek, report};

const TIMESPEC_BYTES: u32 = 16;

#[inline(always)]
fn structure(kind: Structure, bytes: Address, len: u32) -> i32 {
    report(Report::Structure { kind: kind as u8, bytes, len })
}

#[inline(always)]
fn unless_null(kind: Structure, bytes: Address, len: u32) -> i32 {
    if bytes == 0 { ALLOW } else { structure(kind, bytes, len) }
}

#[fentry]
fn kernel_clone(context: FEntryContext) -> i32 {
    structure(Structure::CloneFlags, context.arg::<Address>(0).wrapping_add(offset!(CloneFlags)), 8)
}

#[fentry]
fn vfs_utimes(context: FEntryContext) -> i32 {
    structure(Structure::FileTimes, context.arg(1), 2 * TIMESPEC_BYTES)
}

#[fentry]
fn security_settime64(context: FEntryContext) -> i32 {
    unless_null(Structure::ClockTime, context.arg(0), TIMESPEC_BYTES)
}

#[fentry]
fn do_prlimit(context: FEntryContext) -> i32 {
    unless_null(Structure::Limit, context.arg(2), 16)
}

/// A security hook would miss the calls that the kernel's own check refuses.
#[fentry]
fn security_capset(context: FEntryContext) -> i32 {
    let sets: [u64; 3] = [peek(context.arg(2)), peek(context.arg(3)), peek(context.arg(4))];
    structure(Structure::Capabilities, &raw const sets as Address, size_of_val(&sets) as u32)
}

/// The commands that make a map or a program.
#[inline(always)]
pub fn bpf_attributes(command: u32, attributes: Address) -> i32 {
    /// This reaches the end of a program's name.
    const BYTES: u32 = 64;
    match command {
        0 | 5 => structure(Structure::Bpf, attributes, BYTES),
        _ => ALLOW,
    }
}

/// Both `mount` and `fsconfig` give a file system its options here, one at a time.
#[fentry]
fn vfs_parse_fs_param(context: FEntryContext) -> i32 {
    const FS_VALUE_IS_STRING: u8 = 2;
    let option: Address = context.arg(1);
    let is_text = peek::<u8>(option.wrapping_add(offset!(OptionType))) == FS_VALUE_IS_STRING;
    report(Report::MountOption {
        key: peek(option.wrapping_add(offset!(OptionKey))),
        value: if is_text { peek(option.wrapping_add(offset!(OptionText))) } else { 0 },
    })
}
