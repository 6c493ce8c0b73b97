//! Events as auditd writes them, and auditd's rules.

mod format;
mod parse;
mod rule;
mod rules;

pub use format::{USER_TYPES, Writer, name_type, user_type};
pub use rules::{Rules, Unused};

use crate::Abi;

/// Between the keys in an event's `key` field.
const KEY_SEPARATOR: u8 = b',';

/// A login id or a session that was never set.
const UNSET: u32 = u32::MAX;

/// The kernel's `AUDIT_ARCH_AARCH64` and `AUDIT_ARCH_ARM`.
fn architecture(abi: Abi) -> u32 {
    match abi {
        Abi::Arm64 => 0xc000_00b7,
        Abi::Arm32 => 0x4000_0028,
    }
}
