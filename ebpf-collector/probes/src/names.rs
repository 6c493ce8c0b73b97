//! The kernel's own copies of a call's strings, and where they lead. Every lookup of a name starts
//! in one of the first three functions.

use aya_ebpf::macros::{fentry, fexit, lsm};
use aya_ebpf::programs::{FEntryContext, FExitContext, LsmContext};
use hk_record::collector::report::{Address, Goal, Report};

use crate::kernel::{ALLOW, report};

/// The text of a `struct filename`, or zero if that is an error.
#[inline(always)]
fn text_of(filename: Address) -> Address {
    load!(filename, FilenameText as u64)
}

#[inline(always)]
fn lookup(context: &FEntryContext, flags: u32, goal: Goal) -> i32 {
    match text_of(context.arg(1)) {
        0 => ALLOW,
        name => report(Report::Lookup { name, folder: context.arg(0), flags, goal }),
    }
}

#[fentry]
fn filename_lookup(context: FEntryContext) -> i32 {
    lookup(&context, context.arg(2), Goal::File)
}

#[fentry]
fn __filename_parentat(context: FEntryContext) -> i32 {
    lookup(&context, context.arg(2), Goal::Parent)
}

#[fentry]
fn do_filp_open(context: FEntryContext) -> i32 {
    let how: Address = context.arg(2);
    lookup(&context, load!(how, OpenLookupFlags as u32), Goal::Open(load!(how, OpenFlags as u32)))
}

/// Every lookup that reaches a file or its folder ends here, before the call is permitted or not.
#[fexit]
fn complete_walk(context: FExitContext) -> i32 {
    const LAST_NORM: u32 = 0;
    let walk: Address = context.arg(0);
    if context.arg::<i32>(1) != 0 {
        return ALLOW;
    }
    let is_name = load!(walk, WalkLastType as u32) == LAST_NORM;
    report(Report::Reached {
        name: text_of(load!(walk, WalkName as u64)),
        path: walk.wrapping_add(offset!(WalkPath)),
        last: if is_name { walk.wrapping_add(offset!(WalkLast)) } else { 0 },
        links: load!(walk, WalkLinks as u32),
    })
}

#[fexit]
fn do_filp_open_returns(context: FExitContext) -> i32 {
    // `layout.c` checks these three.
    const FMODE_WRITE: u32 = 1 << 1;
    const FMODE_CREATED: u32 = 1 << 20;
    const O_TMPFILE: u32 = 0o20_000_000;
    let file: Address = context.arg(3);
    // If the result is an error, this reads zero.
    let mode = load!(file, FileMode as u32);
    if mode & (FMODE_WRITE | FMODE_CREATED) == 0 {
        return ALLOW;
    }
    let flags = load!(context.arg::<Address>(2), OpenFlags as u32);
    report(Report::Opened {
        name: text_of(context.arg(1)),
        folder: context.arg(0),
        file,
        is_new: (mode & FMODE_CREATED) | (flags & O_TMPFILE) != 0,
    })
}

#[inline(always)]
fn entry(context: &LsmContext, first: usize) -> i32 {
    report(Report::Entry { folder: context.arg(first), entry: context.arg(first + 1) })
}

/// An open that makes its file comes by here, and not by `complete_walk`.
#[lsm]
fn path_mknod(context: LsmContext) -> i32 {
    entry(&context, 0)
}

#[lsm]
fn path_unlink(context: LsmContext) -> i32 {
    entry(&context, 0)
}

#[lsm]
fn path_rmdir(context: LsmContext) -> i32 {
    entry(&context, 0)
}

#[lsm]
fn path_rename(context: LsmContext) -> i32 {
    report(Report::Renaming { folder: context.arg(0), entry: context.arg(1) })
}

/// Every rename ends here, even one that a network file system only learns of.
#[fexit]
fn __d_move(context: FExitContext) -> i32 {
    report(Report::Moved([context.arg(0), context.arg(1)]))
}

/// An overlay is about to copy a file to its upper layer.
#[lsm]
fn inode_copy_up(context: LsmContext) -> i32 {
    report(Report::Moved([context.arg(0), 0]))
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
