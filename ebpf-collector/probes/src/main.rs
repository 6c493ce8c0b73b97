//! The eBPF probes. Each picks its hook's arguments and hands them to the kernel module, which
//! knows the kernel's structures and writes the records.
//!
//! A probe has its hook's name, less any leading underscores, and the module's kfunc for it is
//! `hk_on_` and that name. `hk-agent` joins the three by those names.

#![no_std]
#![no_main]

use aya_ebpf::macros::{fentry, fexit, lsm, raw_tracepoint};
use aya_ebpf::programs::{FEntryContext, FExitContext, LsmContext, RawTracePointContext};
use hk_module::setup::PLACEHOLDER_HELPER;

const ALLOW: i32 = 0;
/// `EPERM`.
const REFUSE: i32 = -1;
/// `ENOENT`.
const ABSENT: i32 = -2;
const PROT_EXEC: u64 = 4;

/// Calls the probe's kfunc with these of its hook's arguments. An exit's result is its last one.
macro_rules! module {
    ($context:ident: $($index:literal),+) => {{
        type Kfunc = extern "C" fn($(module!(@word $index)),+) -> u64;
        // SAFETY: BPF calls a helper by its number. The agent puts the kfunc in this one's place.
        let kfunc = unsafe { core::mem::transmute::<usize, Kfunc>(PLACEHOLDER_HELPER as usize) };
        kfunc($($context.arg($index)),+)
    }};
    (@word $index:literal) => { u64 };
}

/// Probes that only watch, as `hook(the arguments for the module)`.
macro_rules! watch {
    (#[$kind:meta] $context:ty: $($hook:ident($($index:literal),+))+) => {$(
        #[$kind]
        fn $hook(context: $context) -> i32 {
            module!(context: $($index),+);
            ALLOW
        }
    )+};
}

/// Probes whose kfunc says whether to refuse.
macro_rules! guard {
    ($($hook:ident($($index:literal),+))+) => {$(
        #[lsm]
        fn $hook(context: LsmContext) -> i32 {
            if module!(context: $($index),+) == 0 { ALLOW } else { REFUSE }
        }
    )+};
}

watch! { #[raw_tracepoint] RawTracePointContext:
    sched_process_fork(1)
    sched_process_exec(1)
    sched_process_exit(0)
    io_uring_submit_req(0)
    io_uring_complete(1, 3, 4)
}

watch! { #[fentry] FEntryContext:
    path_init(0, 1)
    do_symlinkat(0)
    inet_release(0)
    io_write(0, 1)
    sched_setaffinity(0)
    cgroup_procs_write_start(0)
}

watch! { #[fexit] FExitContext:
    inet_bind(0, 1, 2, 3)
    inet6_bind(0, 1, 2, 3)
    inet_stream_connect(0, 1, 2, 4)
    inet_dgram_connect(0, 1, 2, 4)
    inet_listen(0, 2)
    inet_accept(1, 3)
    skb_recv_udp(0, 1, 4)
    proc_sys_write(0, 2)
}

watch! { #[lsm] LsmContext:
    sb_mount(0, 2)
    socket_bind(1, 2)
    socket_connect(1, 2)
    netlink_send(0, 1)
    kernel_post_load_data(0, 1, 2)
}

watch! { #[lsm(sleepable)] LsmContext:
    bprm_check_security(0)
    kernel_read_file(0, 1)
    socket_sendmsg(0, 1)
}

guard! {
    task_kill(0, 2, 3)
    ptrace_access_check(0, 1)
    bpf(0, 1)
    task_setscheduler(0)
}

#[lsm]
fn bpf_prog(context: LsmContext) -> i32 {
    match module!(context: 0) as i32 {
        ALLOW => ALLOW,
        ABSENT => ABSENT,
        _ => REFUSE,
    }
}

#[lsm(sleepable)]
fn mmap_file(context: LsmContext) -> i32 {
    if context.arg::<u64>(2) & PROT_EXEC != 0 {
        module!(context: 0);
    }
    ALLOW
}

#[lsm]
fn file_mprotect(context: LsmContext) -> i32 {
    if context.arg::<u64>(2) & PROT_EXEC != 0 {
        module!(context: 0);
    }
    ALLOW
}

/// The kernel offers kfuncs and LSM hooks only to programs with a licence that it knows.
#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier refuses a probe that can get here.
    loop {}
}
