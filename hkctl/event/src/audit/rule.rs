//! One rule of auditd's, and whether it matches an event.

use hk_record::syscalls::{Arg, Syscall};

use crate::audit::{UNSET, architecture};
use crate::{Abi, Call, Event, File, Process};

#[derive(Clone, Debug, Default)]
pub(crate) struct Rule {
    pub never: bool,
    /// The calls that it applies to, or `None` for every call.
    pub calls: Option<Vec<&'static str>>,
    pub tests: Vec<Test>,
    pub keys: Vec<String>,
}

#[derive(Clone, Debug)]
pub(crate) enum Test {
    Compare(Operand, Operator, Operand),
    Exe {
        equal: bool,
        path: Vec<u8>,
    },
    Path(Vec<u8>),
    /// The path, or anything below it.
    Below(Vec<u8>),
    /// Any of these letters of `rwxa`.
    Permission(String),
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Operand {
    Constant(u32),
    Process(fn(&Process) -> u32),
    Argument(usize),
    /// A property of the file that the call found.
    File(fn(&File) -> u32),
    Architecture,
    Exit,
    Success,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operator {
    Equal,
    NotEqual,
    Less,
    Greater,
    AtMost,
    AtLeast,
    AnyBit,
    AllBits,
}

impl Rule {
    /// Whether the rule matches. Like the kernel, it tests the process as it is at the call's exit.
    pub fn matches(&self, event: &Event) -> bool {
        let (Some(call), Some(process)) = (&event.call, event.process_after()) else {
            return false;
        };
        let named = |calls: &Vec<&str>| event.syscall().is_some_and(|name| calls.contains(&name));
        self.calls.as_ref().is_none_or(named)
            && self.tests.iter().all(|test| test.holds(event, call, process))
    }

    /// Whether it could match some use of this call.
    pub fn concerns(&self, syscall: &Syscall) -> bool {
        let allows = |test: &Test| match test {
            Test::Permission(letters) => {
                letters.contains(|c| permissions(syscall, None).contains(c))
            }
            _ => true,
        };
        self.calls.as_ref().is_none_or(|calls| calls.contains(&syscall.name))
            && self.tests.iter().all(allows)
    }
}

impl Test {
    fn holds(&self, event: &Event, call: &Call, process: &Process) -> bool {
        let mut paths = event.paths();
        match self {
            Self::Compare(left, operator, right) => left
                .value(event, call, process)
                .zip(right.value(event, call, process))
                .is_some_and(|(left, right)| operator.holds(left, right)),
            Self::Exe { equal, path } => (process.exe_path() == Some(path)) == *equal,
            Self::Path(wanted) => paths.any(|path| path == wanted),
            Self::Below(folder) => paths
                .filter_map(|path| path.strip_prefix(&folder[..]))
                .any(|rest| matches!(rest, [] | [b'/', ..])),
            Self::Permission(letters) => call.syscall().is_some_and(|syscall| {
                letters.contains(|letter| permissions(syscall, Some(call)).contains(letter))
            }),
        }
    }
}

impl Operand {
    pub fn of_id(name: &str) -> Option<Self> {
        Some(Self::Process(match name {
            "obj_uid" => return Some(Self::File(|file| file.uid)),
            "obj_gid" => return Some(Self::File(|file| file.gid)),
            "pid" => |process| process.pid,
            "ppid" => |process| process.ppid,
            "uid" => |process| process.uid,
            "euid" => |process| process.euid,
            "suid" => |process| process.suid,
            "fsuid" => |process| process.fsuid,
            "gid" => |process| process.gid,
            "egid" => |process| process.egid,
            "sgid" => |process| process.sgid,
            "fsgid" => |process| process.fsgid,
            "auid" | "loginuid" => |process| process.auid.unwrap_or(UNSET),
            "sessionid" => |process| process.session.unwrap_or(UNSET),
            _ => return None,
        }))
    }

    pub fn architecture(abi: Abi) -> Self {
        Self::Constant(architecture(abi))
    }

    /// The operand's value. The kernel compares the low 32 bits, unsigned.
    fn value(self, event: &Event, call: &Call, process: &Process) -> Option<u32> {
        match self {
            Self::Constant(value) => Some(value),
            Self::Process(field) => Some(field(process)),
            Self::File(field) => event.file.as_deref().filter(|file| file.inode != 0).map(field),
            Self::Argument(index) => call.args().get(index).map(|&value| value as u32),
            Self::Architecture => Some(architecture(call.abi)),
            Self::Exit => call.ret.map(|ret| ret as u32),
            Self::Success => event.call_succeeded().map(u32::from),
        }
    }
}

impl Operator {
    fn holds(self, left: u32, right: u32) -> bool {
        match self {
            Self::Equal => left == right,
            Self::NotEqual => left != right,
            Self::Less => left < right,
            Self::Greater => left > right,
            Self::AtMost => left <= right,
            Self::AtLeast => left >= right,
            Self::AnyBit => left & right != 0,
            Self::AllBits => left & right == right,
        }
    }
}

/// The letters of a watch that a call triggers; without the call, those that it might.
/// As in auditd, opening counts, and reading or writing an open file does not.
fn permissions(syscall: &Syscall, call: Option<&Call>) -> &'static str {
    let name = syscall.name;
    let has = |parts: &[&str]| parts.iter().any(|part| name.contains(part));
    if matches!(name, "open" | "openat" | "open_by_handle_at") {
        let flags = syscall.positions(Arg::OpenFlags).find_map(|at| call?.args().get(at));
        return match flags.map(|flags| flags & 3) {
            Some(0) => "r",
            Some(1) => "w",
            _ => "rw",
        };
    }
    match name {
        "openat2" => "rw",
        "execve" | "execveat" => "x",
        _ if has(&["readlink", "getxattr", "listxattr", "quotactl"]) => "r",
        "link" | "linkat" => "wa",
        _ if has(&["chmod", "chown", "setxattr", "removexattr"]) => "a",
        "creat" | "rmdir" | "bind" | "acct" | "swapon" | "fallocate" => "w",
        _ if has(&["rename", "mkdir", "mknod", "link", "truncate"]) => "w",
        _ => "",
    }
}
