//! Work that is submitted through io_uring. A request keeps each operation's members in a union,
//! whose types the verifier does not know, so these probes [`peek`].

use aya_ebpf::macros::{fentry, fexit, raw_tracepoint};
use aya_ebpf::programs::{FEntryContext, FExitContext, RawTracePointContext};
use hk_record::collector::report::{Address, Name, Report, Target};

use crate::kernel::{ALLOW, peek, report};

const AT_FDCWD: i32 = -100;
const REQ_F_FIXED_FILE: u64 = 1;
const REQ_F_FORCE_ASYNC: u64 = 1 << 4;

// The operations, by their numbers in the kernel's `io_uring.h`.
const CONNECT: u8 = 16;
const OPENAT: u8 = 18;
const CLOSE: u8 = 19;
const STATX: u8 = 21;
const OPENAT2: u8 = 28;
const RENAMEAT: u8 = 35;
const UNLINKAT: u8 = 36;
const MKDIRAT: u8 = 37;
const SYMLINKAT: u8 = 38;
const LINKAT: u8 = 39;
const SETXATTR: u8 = 42;
const GETXATTR: u8 = 44;
const BIND: u8 = 56;
const LISTEN: u8 = 57;

/// A constant would be in a map of its own, which the agent does not load.
#[inline(always)]
fn no_name() -> Name {
    Name { text: 0, folder: AT_FDCWD, is_path: false }
}

macro_rules! member {
    ($base:expr, $field:ident) => {
        peek($base.wrapping_add(offset!($field)))
    };
}

/// The operations that act on the descriptor which the kernel keeps in their completion: reads,
/// writes and polls, those on sockets, and the others that take an open file.
#[inline(always)]
fn takes_file(opcode: u8) -> bool {
    matches!(opcode, 1..=6 | 8..=10 | 13 | 16 | 17 | 22..=24 | 26 | 27 | 30 | 33 | 34 | 40 | 41 | 43 | 46..=49 | 54..=61 | 64)
}

#[inline(always)]
fn target(request: Address, opcode: u8) -> Target {
    if opcode == CLOSE {
        // Zero is also how a close of a registered file looks.
        return match member!(request, CloseFile) {
            0 => Target::None,
            descriptor => Target::Descriptor(descriptor),
        };
    }
    if !takes_file(opcode) {
        return Target::None;
    }
    let descriptor =
        member!(request.wrapping_add(offset!(RequestCompletion)), CompletionDescriptor);
    let flags: u64 = member!(request, RequestFlags);
    if flags & REQ_F_FIXED_FILE == 0 {
        Target::Descriptor(descriptor)
    } else {
        Target::Registered(descriptor)
    }
}

#[inline(always)]
fn names(request: Address, opcode: u8) -> [Name; 2] {
    macro_rules! path {
        ($name:ident, $folder:expr) => {{
            let filename: Address = member!(request, $name);
            Name { text: member!(filename, FilenameText), folder: $folder, is_path: true }
        }};
    }
    match opcode {
        OPENAT | OPENAT2 => [path!(OpenName, member!(request, OpenFolder)), no_name()],
        STATX => [path!(StatxName, member!(request, StatxFolder)), no_name()],
        UNLINKAT => [path!(UnlinkName, member!(request, UnlinkFolder)), no_name()],
        MKDIRAT => [path!(MkdirName, member!(request, MkdirFolder)), no_name()],
        SETXATTR | GETXATTR => [path!(XattrName, AT_FDCWD), no_name()],
        RENAMEAT => [
            path!(RenameOld, member!(request, RenameOldFolder)),
            path!(RenameNew, member!(request, RenameNewFolder)),
        ],
        LINKAT | SYMLINKAT => [
            Name { is_path: opcode == LINKAT, ..path!(LinkOld, member!(request, LinkOldFolder)) },
            path!(LinkNew, member!(request, LinkNewFolder)),
        ],
        _ => [no_name(), no_name()],
    }
}

/// The kernel has copied the request, and has yet to act on it.
#[raw_tracepoint]
fn io_uring_submit_req(context: RawTracePointContext) -> i32 {
    let request: Address = context.arg(0);
    let opcode = member!(request, RequestOpcode);
    report(Report::Submitted {
        request,
        opcode,
        target: target(request, opcode),
        names: names(request, opcode),
        how: if matches!(opcode, OPENAT | OPENAT2) {
            request.wrapping_add(offset!(OpenHow))
        } else {
            0
        },
    })
}

#[raw_tracepoint]
fn io_uring_complete(context: RawTracePointContext) -> i32 {
    const IORING_CQE_F_MORE: u32 = 2;
    let request: Address = context.arg(1);
    if request == 0 {
        return ALLOW;
    }
    let completion = request.wrapping_add(offset!(RequestCompletion));
    let (result, flags): (i32, u32) =
        (member!(completion, CompletionResult), member!(completion, CompletionFlags));
    let opcode = member!(request, RequestOpcode);
    let socket = match opcode {
        CONNECT | BIND | LISTEN => member!(request, RequestFile),
        _ => 0,
    };
    report(Report::Completed {
        request,
        socket,
        is_connect: opcode == CONNECT,
        result,
        more: flags & IORING_CQE_F_MORE != 0,
    })
}

/// The tracepoint does not say whose a multishot request's interim completions are.
#[fexit]
fn io_req_post_cqe(context: FExitContext) -> i32 {
    if context.arg::<u8>(3) == 0 {
        return ALLOW;
    }
    let (request, result) = (context.arg(0), context.arg(1));
    report(Report::Completed { request, socket: 0, is_connect: false, result, more: true })
}

#[fentry]
fn io_write(context: FEntryContext) -> i32 {
    const IO_URING_F_NONBLOCK: u32 = 1 << 31;
    let request: Address = context.arg(0);
    // One that would block is tried again by a worker.
    let is_first_try = context.arg::<u32>(1) & IO_URING_F_NONBLOCK != 0
        || load!(request, RequestFlags as u64) & REQ_F_FORCE_ASYNC != 0;
    let state: Address = member!(request, RequestState);
    if !is_first_try || state == 0 {
        return ALLOW;
    }
    report(Report::Writing {
        file: member!(request, RequestFile),
        data: state.wrapping_add(offset!(WriteData)),
    })
}
