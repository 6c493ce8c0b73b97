//! Code that is about to run.

use aya_ebpf::macros::lsm;
use aya_ebpf::programs::LsmContext;
use hk_record::collector::report::{Address, Report};

use crate::kernel::{ALLOW, report, report_and_sleep};

/// `PROT_EXEC`, and also `VM_EXEC`.
const EXECUTABLE: u64 = 4;

#[lsm(sleepable)]
fn bprm_check_security(context: LsmContext) -> i32 {
    report_and_sleep(Report::Program { exec: context.arg(0) })
}

#[lsm(sleepable)]
fn mmap_file(context: LsmContext) -> i32 {
    if context.arg::<u64>(2) & EXECUTABLE == 0 {
        return ALLOW;
    }
    report_and_sleep(Report::Library { file: context.arg(0) })
}

#[lsm]
fn file_mprotect(context: LsmContext) -> i32 {
    let area: Address = context.arg(0);
    if context.arg::<u64>(2) & EXECUTABLE == 0 || load!(area, AreaFlags as u64) & EXECUTABLE != 0 {
        return ALLOW;
    }
    match load!(area, AreaFile as u64) {
        0 => ALLOW,
        file => report(Report::LateLibrary {
            file,
            start: load!(area, AreaStart as u64),
            end: load!(area, AreaEnd as u64),
            page: load!(area, AreaPage as u64),
        }),
    }
}

#[lsm]
fn sb_delete(context: LsmContext) -> i32 {
    report(Report::Unmounted { file_system: context.arg(0) })
}

#[lsm(sleepable)]
fn kernel_read_file(context: LsmContext) -> i32 {
    report_and_sleep(Report::KernelRead { file: context.arg(0), purpose: context.arg(1) })
}

#[lsm]
fn kernel_post_load_data(context: LsmContext) -> i32 {
    report(Report::KernelLoad {
        bytes: context.arg(0),
        len: context.arg(1),
        purpose: context.arg(2),
    })
}
