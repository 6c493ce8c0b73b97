//! `service: auditd`: an event as the lines that auditd would write, as `ausearch -i` shows them.

use hk_event::search::succeeded;
use hk_event::{Abi, Event, Side, ValueRef, audit};

use crate::sigma::pattern::Pattern;
use crate::sigma::record::{Operand, Own, Record};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Line {
    /// Of every call, for the rules that say which calls they mean.
    Syscall,
    /// The same line of watched calls, for the rules that do not.
    WatchedCall,
    Execve,
    Path,
    Cwd,
    Proctitle,
    /// What PAM and the account tools send, which has many types.
    User,
}

hk_abi::coded! {
    pub enum Field: u8 {
        Type = 0 => "type",
        Arch = 1 => "arch",
        Syscall = 2 => "syscall",
        Success = 3 => "success",
        Exit = 4 => "exit",
        Ppid = 5 => "ppid",
        Euid = 6 => "euid",
        Gid = 7 => "gid",
        Egid = 8 => "egid",
        Tty = 9 => "tty",
        Comm = 10 => "comm",
        Key = 11 => "key",
        Pid = 12 => "pid",
        Uid = 13 => "uid",
        Auid = 14 => "auid",
        Session = 15 => "ses",
        Exe = 16 => "exe",
        Argc = 17 => "argc",
        Name = 18 => "name",
        NameType = 19 => "nametype",
        Cwd = 20 => "cwd",
        Proctitle = 21 => "proctitle",
        Operation = 22 => "op",
        Account = 23 => "acct",
        Id = 24 => "id",
        Address = 25 => "addr",
        Terminal = 26 => "terminal",
        Command = 27 => "cmd",
        Unit = 28 => "unit",
        Result = 29 => "res",
    }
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

    pub fn has(self, operand: &Operand) -> bool {
        use Field::*;
        match *operand {
            _ if self == Self::WatchedCall => Self::Syscall.has(operand),
            Operand::Own(Own::Keywords) => self != Self::Syscall,
            Operand::Own(_) | Operand::Json(_) => false,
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

    /// auditd names files only for what is watched. Rules count on that, and would otherwise take
    /// each read and each failed look-up for a change.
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

    /// Where a keyword is looked for.
    pub fn keywords(self, record: &Record<'_>, each: &mut dyn FnMut(ValueRef<'_>)) {
        let fields: &[_] = match self {
            Self::Syscall | Self::WatchedCall => &[],
            Self::Execve => {
                return record.event.get(hk_event::Field::Argv).into_iter().for_each(each);
            }
            Self::User => {
                return record.event.get(hk_event::Field::Message).into_iter().for_each(each);
            }
            Self::Path => &[Field::Name],
            Self::Cwd => &[Field::Cwd],
            Self::Proctitle => &[Field::Proctitle, Field::Exe, Field::Key],
        };
        fields.iter().for_each(|field| field.values(self, record, each));
    }

    pub fn argument(self, number: u8, event: &Event, each: &mut dyn FnMut(ValueRef<'_>)) {
        let index = usize::from(number);
        if self == Self::Execve {
            event
                .argv
                .iter()
                .filter_map(|argv| argv.get(index))
                .for_each(|a| each(ValueRef::Text(a)));
        } else if let Some(register) = event.call.as_ref().and_then(|call| call.args().get(index)) {
            each(ValueRef::Text(format!("{register:x}").as_bytes()));
        }
    }
}

impl Field {
    pub fn named(name: &str) -> Option<Self> {
        match name {
            "SYSCALL" => Some(Self::Syscall),
            "hostname" => Some(Self::Address),
            _ => Self::from_name(name),
        }
    }

    pub fn values(self, line: Line, record: &Record<'_>, each: &mut dyn FnMut(ValueRef<'_>)) {
        use hk_event::Field as Json;
        let event = record.event;
        let word = |word: &'static str| ValueRef::Text(word.as_bytes());
        let process = event.process_after();
        let id = |id: fn(&hk_event::Process) -> Option<u32>| {
            process.map(|process| ValueRef::Number(id(process).unwrap_or(u32::MAX).into()))
        };
        let value = match self {
            Self::Type => line.type_name().or_else(|| audit::user_type(event)).map(word),
            Self::Arch => event
                .call
                .as_ref()
                .map(|c| word(if c.abi == Abi::Arm64 { "aarch64" } else { "arm" })),
            Self::Syscall => event.get(Json::Syscall),
            Self::Success => succeeded(event).map(|yes| word(if yes { "yes" } else { "no" })),
            Self::Result => {
                succeeded(event).map(|yes| word(if yes { "success" } else { "failed" }))
            }
            Self::Exit => event.get(Json::Ret),
            Self::Pid => event.get(Json::Pid),
            Self::Ppid => event.get(Json::Ppid),
            Self::Uid => id(|process| Some(process.uid)),
            Self::Euid => id(|process| Some(process.euid)),
            Self::Gid => id(|process| Some(process.gid)),
            Self::Egid => id(|process| Some(process.egid)),
            Self::Auid => id(|process| process.auid),
            Self::Session => id(|process| process.session),
            Self::Tty => event.get(Json::Tty),
            Self::Comm => process.map(|process| ValueRef::Text(&process.comm)),
            Self::Exe => process.and_then(|process| process.exe_path()).map(ValueRef::Text),
            Self::Key => {
                let keys = event.text(Json::Key).into_iter();
                return keys
                    .flat_map(|keys| keys.split(|&byte| byte == b','))
                    .map(ValueRef::Text)
                    .for_each(each);
            }
            Self::Argc => event.argv.as_ref().map(|argv| ValueRef::Number(argv.len() as u64)),
            Self::Name => return record.side.paths(event).map(ValueRef::Text).for_each(each),
            Self::NameType => Some(word(audit::name_type(event, record.side))),
            Self::Cwd => event.get(Json::Cwd),
            Self::Proctitle => return Own::CommandLine.values(record, each),
            Self::Operation => event.get(Json::Operation),
            Self::Account => event.get(Json::Account),
            Self::Id => event.get(Json::AccountId),
            Self::Address => event.get(Json::Address),
            Self::Terminal => event.get(Json::Terminal),
            Self::Command => event.get(Json::Command),
            Self::Unit => event.get(Json::Service),
        };
        value.into_iter().for_each(each);
    }
}

/// A rule on a type that is never made would stay silent for ever.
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
