//! The kernel's own copies of a call's strings and addresses. Every lookup of a name starts in one
//! of the first three functions.

use aya_ebpf::macros::{fentry, lsm};
use aya_ebpf::programs::{FEntryContext, LsmContext};
use hk_module::report::{Address, Report, Sockaddr};

use crate::kernel::{ALLOW, report};

/// The text of a `struct filename`, or zero if that is an error.
#[inline(always)]
fn text_of(filename: Address) -> Address {
    load!(filename, FilenameText as u64)
}

#[inline(always)]
fn lookup(context: &FEntryContext, flags: u32) -> i32 {
    match text_of(context.arg(1)) {
        0 => ALLOW,
        name => report(Report::Lookup { name, folder: context.arg(0), flags }),
    }
}

#[fentry]
fn filename_lookup(context: FEntryContext) -> i32 {
    lookup(&context, context.arg(2))
}

#[fentry]
fn __filename_parentat(context: FEntryContext) -> i32 {
    lookup(&context, context.arg(2))
}

#[fentry]
fn do_filp_open(context: FEntryContext) -> i32 {
    lookup(&context, load!(context.arg::<Address>(2), OpenLookupFlags as u32))
}

#[fentry]
fn do_symlinkat(context: FEntryContext) -> i32 {
    match text_of(context.arg(0)) {
        0 => ALLOW,
        content => report(Report::Symlink { content }),
    }
}

#[lsm]
fn sb_mount(context: LsmContext) -> i32 {
    report(Report::Mount { source: context.arg(0), file_system: context.arg(2) })
}

#[lsm]
fn socket_bind(context: LsmContext) -> i32 {
    report(Report::Address(Sockaddr { bytes: context.arg(1), len: context.arg(2) }))
}

#[lsm]
fn socket_connect(context: LsmContext) -> i32 {
    report(Report::Address(Sockaddr { bytes: context.arg(1), len: context.arg(2) }))
}
