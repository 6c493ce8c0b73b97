//! Where a call waits for an external recorder, besides the calls that the module knows by number.

use aya_ebpf::macros::lsm;
use aya_ebpf::programs::LsmContext;
use hk_record::collector::report::{Address, Report};

use crate::kernel::{ALLOW, report, report_and_sleep};

/// This comes before the verifier sees the program.
#[lsm(sleepable)]
fn bpf_prog_load(_: LsmContext) -> i32 {
    report_and_sleep(Report::LoadingProgram)
}

/// The kernel clears some of a process's personality exactly when an exec raises its privileges:
/// by a set-id bit, by file capabilities, or by a security module's transition.
#[lsm]
fn bprm_committing_creds(context: LsmContext) -> i32 {
    match load!(context.arg::<Address>(0), ExecClears as u32) {
        0 => ALLOW,
        _ => report(Report::Privileged),
    }
}
