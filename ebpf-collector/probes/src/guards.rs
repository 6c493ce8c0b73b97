//! The ways in which root could stop the recording.

use core::mem::MaybeUninit;

use aya_ebpf::helpers::generated::{bpf_probe_read_kernel_str, bpf_strtol};
use aya_ebpf::macros::{fentry, fexit, lsm};
use aya_ebpf::programs::{FEntryContext, FExitContext, LsmContext};
use hk_record::collector::report::{Address, Report};

use crate::kernel::{ALLOW, ask, peek, report};

const EBUSY: i64 = 16;
const PTRACE_MODE_ATTACH: u32 = 2;
const BPF_LINK_UPDATE: u32 = 29;
const BPF_LINK_DETACH: u32 = 34;

#[lsm]
fn task_kill(context: LsmContext) -> i32 {
    // The verifier takes a security hook's pointers for never null, and would drop a plain check.
    let sender: Address = context.arg(3);
    // With a sender's credentials, a driver sends it for someone else, perhaps from an interrupt.
    if peek::<Address>(&raw const sender as Address) != 0 {
        return ALLOW;
    }
    ask(Report::Signal { target: context.arg(0), signal: context.arg(2) })
}

#[lsm]
fn ptrace_access_check(context: LsmContext) -> i32 {
    let attaches = context.arg::<u32>(1) & PTRACE_MODE_ATTACH != 0;
    ask(Report::Trace { target: context.arg(0), attaches })
}

#[lsm]
fn bpf(context: LsmContext) -> i32 {
    match context.arg(0) {
        // The attributes of both start with the link's descriptor.
        BPF_LINK_UPDATE | BPF_LINK_DETACH => {
            ask(Report::Unlink { descriptor: peek(context.arg(1)) })
        }
        command => crate::structures::bpf_attributes(command, context.arg(1)),
    }
}

#[lsm]
fn bpf_prog(context: LsmContext) -> i32 {
    ask(Report::OpenProgram { program: context.arg(0) })
}

#[lsm]
fn locked_down(context: LsmContext) -> i32 {
    ask(Report::Lockdown { reason: context.arg(0) })
}

#[lsm]
fn task_setscheduler(context: LsmContext) -> i32 {
    ask(Report::Reschedule { target: context.arg(0) })
}

#[fentry]
fn sched_setaffinity(context: FEntryContext) -> i32 {
    report(Report::Confine { tid: context.arg(0) })
}

#[fentry]
fn cgroup_procs_write_start(context: FEntryContext) -> i32 {
    const TEXT_BYTES: usize = 32;
    let (mut text, mut tid) = (MaybeUninit::<[u8; TEXT_BYTES]>::uninit(), 0);
    // SAFETY: each length is the text's.
    unsafe {
        bpf_probe_read_kernel_str(
            text.as_mut_ptr().cast(),
            TEXT_BYTES as u32,
            context.arg::<Address>(0) as _,
        );
        bpf_strtol(text.as_ptr().cast(), TEXT_BYTES as _, 0, &mut tid);
    }
    report(Report::Confine { tid: tid as i32 })
}

#[fexit]
fn proc_sys_write(context: FExitContext) -> i32 {
    if context.arg::<i64>(2) != -EBUSY {
        return ALLOW;
    }
    report(Report::SwitchRefused { file: load!(context.arg::<Address>(0), WriteFile as u64) })
}
