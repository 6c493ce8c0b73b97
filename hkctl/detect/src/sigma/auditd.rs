//! `service: auditd`: an event as the lines that auditd would write, as `ausearch -i` shows them.

use hk_event::{Event, Side, audit};

use crate::sigma::operand::{AuditField, Operand, SigmaField};
use crate::sigma::pattern::Pattern;

/// The kinds of line that auditd writes for an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Line {
    /// The `SYSCALL` line of every call, for the rules that name the calls that they mean.
    Syscall,
    /// The `SYSCALL` line of a watched call, for the rules that name no call.
    WatchedCall,
    Execve,
    Path,
    Cwd,
    Proctitle,
    /// What PAM and the account tools send, which has many types.
    User,
}

impl Line {
    pub const ALL: [Self; 7] = [
        Self::Syscall,
        Self::WatchedCall,
        Self::Execve,
        Self::Path,
        Self::Cwd,
        Self::Proctitle,
        Self::User,
    ];

    /// Its `type`, if it has only one.
    pub fn type_name(self) -> Option<&'static str> {
        ["SYSCALL", "SYSCALL", "EXECVE", "PATH", "CWD", "PROCTITLE"].get(self as usize).copied()
    }

    /// Whether such a line has this field.
    pub fn has(self, operand: &Operand) -> bool {
        use AuditField::*;
        match *operand {
            _ if self == Self::WatchedCall => Self::Syscall.has(operand),
            Operand::Sigma(SigmaField::Keywords) => self != Self::Syscall,
            Operand::Sigma(_) | Operand::Json(_) => false,
            Operand::Argument(number) => {
                self == Self::Execve || (self == Self::Syscall && number < 4)
            }
            Operand::Audit(field) => match field {
                Type => true,
                Arch | Syscall | Success | Exit | Ppid | Euid | Gid | Egid | Tty | Comm | Key => {
                    self == Self::Syscall
                }
                Pid | Uid | Auid | Session | Exe => self == Self::Syscall || self == Self::User,
                Argc => self == Self::Execve,
                Name | NameType => self == Self::Path,
                Cwd => self == Self::Cwd,
                Proctitle => self == Self::Proctitle,
                Operation | Account | Id | Address | Terminal | Command | Unit | Result => {
                    self == Self::User
                }
            },
        }
    }

    /// Shows `each` the lines of a call. As with auditd, only a watched call gets lines for its
    /// files. Rules count on that, and would otherwise take each read and each failed look-up for a
    /// change.
    #[inline]
    pub fn for_each(call: &Event, is_watched: bool, mut each: impl FnMut(Self, Side)) {
        each(Self::Syscall, Side::First);
        if call.argv.is_some() {
            each(Self::Execve, Side::First);
        }
        if is_watched {
            each(Self::WatchedCall, Side::First);
            each(Self::Proctitle, Side::First);
            each(Self::Cwd, Side::First);
            call.file.iter().for_each(|_| each(Self::Path, Side::First));
            call.file2.iter().for_each(|_| each(Self::Path, Side::Second));
        }
    }
}

/// Fails if the patterns match no `type` that is made, since such a rule could never fire.
pub fn check_types(patterns: &[Pattern]) -> Result<(), String> {
    let of_calls = || Line::ALL.into_iter().skip(1).filter_map(Line::type_name);
    let is_wanted = |name: &str| {
        patterns.iter().any(|p| p.matches(name.as_bytes(), name.to_lowercase().as_bytes()))
    };
    if of_calls().chain(audit::USER_TYPES).any(is_wanted) {
        return Ok(());
    }
    let of_calls = of_calls().collect::<Vec<_>>().join(", ");
    Err(format!("of auditd's types, only {of_calls} and those of user space are made"))
}
