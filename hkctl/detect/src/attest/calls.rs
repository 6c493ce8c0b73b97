//! Follows each thread of a watched program from call to call.
//!
//! How reads, writes and waits interleave depends on timing, so a policy lists them only as a set.
//! Order counts among the calls that reach for something new.

use std::collections::{BTreeMap, HashMap};

use hk_event::Event;
use hk_event::text::escaped;
use serde::{Deserialize, Serialize};

use crate::attest::code;

/// Calls whose order a policy fixes.
pub const ORDERED: &[&str] = &[
    "bind",
    "bpf",
    "capset",
    "chroot",
    "clone",
    "clone3",
    "connect",
    "delete_module",
    "execve",
    "execveat",
    "fchmod",
    "fchmodat",
    "fchmodat2",
    "fchown",
    "fchownat",
    "finit_module",
    "init_module",
    "io_uring_setup",
    "linkat",
    "listen",
    "memfd_create",
    "mkdirat",
    "mknodat",
    "mount",
    "openat",
    "openat2",
    "pivot_root",
    "ptrace",
    "renameat",
    "renameat2",
    "setgid",
    "setgroups",
    "setns",
    "setregid",
    "setresgid",
    "setresuid",
    "setreuid",
    "setuid",
    "socket",
    "symlinkat",
    "umount2",
    "unlinkat",
    "unshare",
];

/// Calls that depend on memory, signals and contention, so that no good run is sure to show them.
pub const ALWAYS_ALLOWED: &[&str] = &[
    "brk",
    "clock_gettime",
    "clock_nanosleep",
    "exit",
    "exit_group",
    "futex",
    "getpid",
    "getrandom",
    "gettid",
    "gettimeofday",
    "madvise",
    "mmap",
    "mremap",
    "munmap",
    "nanosleep",
    "restart_syscall",
    "rt_sigaction",
    "rt_sigprocmask",
    "rt_sigreturn",
    "sched_yield",
];

/// One call of a watched program.
pub struct Step {
    pub program: String,
    pub call: String,
    /// The thread's last ordered call, if this one is ordered too.
    pub after: Option<String>,
    pub child: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Threads {
    boot: u64,
    last: HashMap<u32, LastCall>,
    /// The watched program that each other path is a copy of.
    copies: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct LastCall {
    /// When its process started, since thread ids come round again.
    started: u64,
    id: u64,
    name: String,
}

impl Threads {
    pub fn note_copy(&mut self, path: &str, program: &str) {
        if path != program {
            self.copies.insert(path.into(), program.into());
        }
    }

    pub fn step(&mut self, event: &Event, is_watched: impl Fn(&str) -> bool) -> Option<Step> {
        if event.denied_by().is_some() {
            return None;
        }
        let (call, process) =
            (event.call.as_ref().filter(|_| event.op.is_none())?, event.process.as_ref()?);
        if std::mem::replace(&mut self.boot, event.boot) != event.boot {
            self.last.clear();
        }
        let exe = escaped(process.exe_path()?);
        let program = if is_watched(&exe) { exe } else { self.copies.get(&exe)?.clone() };
        let name = call.name().into_owned();
        let is_exec = code::is_exec(event) && call.succeeded();
        let mut after = None;
        if ORDERED.contains(&name.as_str()) {
            let this = LastCall { started: process.started, id: call.id, name: name.clone() };
            let last = self.last.insert(event.tid, this);
            // A call that was under way at the last verdict comes again with its result.
            after = last
                .filter(|last| last.started == process.started && last.id != call.id)
                .map(|last| last.name);
        }
        if is_exec || matches!(name.as_str(), "exit" | "exit_group") {
            self.last.remove(&event.tid);
        }
        let child = event.resolved_path().filter(|_| is_exec).map(escaped);
        Some(Step { program, call: name, after, child })
    }
}
