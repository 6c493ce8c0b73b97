//! Events as auditd writes them, and auditd's rules.

mod format;
mod parse;
mod rule;
mod rules;

use crate::{Abi, Event};
pub use format::Writer;
pub use rules::{Rules, Unused};

/// Between the keys in an event's `key` field.
const KEY_SEPARATOR: u8 = b',';

/// A login id or a session that was never set.
const UNSET: u32 = u32::MAX;

/// auditd sees a call at its exit, when an exec has changed the process's program to this.
fn started_program(event: &Event) -> Option<&[u8]> {
    let is_exec = matches!(event.syscall()?, "execve" | "execveat");
    event.resolved_path().filter(|_| is_exec && event.call.as_ref().is_some_and(|c| c.succeeded()))
}

/// The kernel's `AUDIT_ARCH_AARCH64` and `AUDIT_ARCH_ARM`.
fn architecture(abi: Abi) -> u32 {
    match abi {
        Abi::Arm64 => 0xc000_00b7,
        Abi::Arm32 => 0x4000_0028,
    }
}
