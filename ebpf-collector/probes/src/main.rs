//! The eBPF probes. Each reads its hook's arguments, drops what is of no interest, and gives the
//! kernel module a [`Report`] of the rest. The kernel's verifier checks every read.
//!
//! A probe has its hook's name, by which `hk-agent` finds the hook. A second one on the same
//! function ends in `_returns`.

#![no_std]
#![no_main]
#![feature(asm_experimental_arch)]

#[macro_use]
mod kernel;

mod code;
mod guards;
mod names;
mod net;
mod structures;
mod uring;
mod waits;

use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use hk_record::collector::report::Report;

use crate::kernel::report;

#[raw_tracepoint]
fn sched_process_fork(context: RawTracePointContext) -> i32 {
    report(Report::Forked { child: context.arg(1) })
}

#[raw_tracepoint]
fn sched_process_exec(context: RawTracePointContext) -> i32 {
    report(Report::Execed { old_tid: context.arg(1) })
}

#[raw_tracepoint]
fn sched_process_exit(_: RawTracePointContext) -> i32 {
    report(Report::Exiting)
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
