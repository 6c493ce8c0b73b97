//! The fields that a rule can name.

use hk_event::search::Selector;
use rustc_hash::FxHashMap;

hk_abi::coded! {
    /// The fields of Sigma's taxonomy, and a few in its style that need more than one event.
    pub enum SigmaField: u8 {
        Keywords = 0 => "",
        Computer = 1 => "Computer",
        Image = 2 => "Image",
        ImageName = 3 => "ImageName",
        CommandLine = 4 => "CommandLine",
        CurrentDirectory = 5 => "CurrentDirectory",
        User = 6 => "User",
        ProcessId = 7 => "ProcessId",
        LogonId = 8 => "LogonId",
        LoginAddress = 9 => "LoginAddress",
        ParentImage = 10 => "ParentImage",
        ParentImageName = 11 => "ParentImageName",
        ParentCommandLine = 12 => "ParentCommandLine",
        ParentUser = 13 => "ParentUser",
        ParentProcessId = 14 => "ParentProcessId",
        AncestorName = 15 => "AncestorName",
        LineageName = 16 => "LineageName",
        Listener = 17 => "Listener",
        Hashes = 18 => "Hashes",
        TargetFilename = 19 => "TargetFilename",
        FileName = 20 => "FileName",
        SourceFilename = 21 => "SourceFilename",
        Change = 22 => "Change",
        Initiated = 23 => "Initiated",
        Protocol = 24 => "Protocol",
        SourceIp = 25 => "SourceIp",
        SourcePort = 26 => "SourcePort",
        SourceIsIpv6 = 27 => "SourceIsIpv6",
        DestinationIp = 28 => "DestinationIp",
        DestinationPort = 29 => "DestinationPort",
        DestinationIsIpv6 = 30 => "DestinationIsIpv6",
        DestinationHostname = 31 => "DestinationHostname",
        QueryName = 32 => "QueryName",
        QueryResults = 33 => "QueryResults",
        Message = 34 => "Message",
        LogName = 35 => "LogName",
        Alarm = 36 => "Alarm",
        UtcTime = 37 => "UtcTime",
        ImageInRoot = 38 => "ImageInRoot",
        FilenameInRoot = 39 => "FilenameInRoot",
    }
}

hk_abi::coded! {
    /// The fields of auditd's lines.
    pub enum AuditField: u8 {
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

impl AuditField {
    /// The field of this name, or of another that rules use for it.
    pub fn named(name: &str) -> Option<Self> {
        match name {
            "SYSCALL" => Some(Self::Syscall),
            "hostname" => Some(Self::Address),
            _ => Self::from_name(name),
        }
    }
}

/// A field that a rule names.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Operand {
    Sigma(SigmaField),
    Json(Selector),
    Audit(AuditField),
    /// `a0`, `a1` and so on.
    Argument(u8),
}

/// An operand's place among all that the rules name.
pub type Slot = usize;

/// All the operands that the rules name, each once.
#[derive(Default)]
pub struct Operands {
    pub all: Vec<Operand>,
    slots: FxHashMap<Operand, Slot>,
}

impl Operands {
    pub fn slot(&mut self, operand: Operand) -> Slot {
        *self.slots.entry(operand).or_insert_with_key(|operand| {
            self.all.push(operand.clone());
            self.all.len() - 1
        })
    }
}
