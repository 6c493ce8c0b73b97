//! Sigma's log sources: which events each one sees, and under which field names.

use std::net::SocketAddr;

use hk_event::search::texts::command_line;
use hk_event::search::{is_exec, succeeded};
use hk_event::{Abi, Event, Field, Kind, Name};

use crate::sigma::programs::{Program, Programs};

/// What a keyword searches: every value of the record.
pub const ALL_TEXT: &str = "_text";

const O_CREAT: u64 = 0o100;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    ProcessCreation,
    FileEvent,
    FileAccess,
    FileDelete,
    FileRename,
    NetworkConnection,
    DnsQuery,
    Auditd,
    /// Applications' lines: all of them, or those of one service.
    Lines(Option<String>),
}

pub enum Value {
    Text(String),
    Number(i64),
}

/// What a rule is tried on. An absent value is a field that does not apply.
#[derive(Default)]
pub struct Record(pub Vec<(String, Value)>);

impl Record {
    fn bytes(mut self, name: &str, bytes: Option<&[u8]>) -> Self {
        let text = bytes.map(|bytes| String::from_utf8_lossy(bytes).into_owned());
        self.0.extend(text.map(|text| (name.into(), Value::Text(text))));
        self
    }

    fn word(self, name: &str, word: &str) -> Self {
        self.bytes(name, Some(word.as_bytes()))
    }

    fn number(mut self, name: &str, number: Option<impl Into<i64>>) -> Self {
        self.0.extend(number.map(|number| (name.into(), Value::Number(number.into()))));
        self
    }

    fn endpoint(self, end: &str, address: Option<SocketAddr>) -> Self {
        let Some(address) = address else { return self };
        let ip = address.ip().to_canonical();
        self.word(&format!("{end}Ip"), &ip.to_string())
            .word(&format!("{end}IsIpv6"), &ip.is_ipv6().to_string())
            .number(&format!("{end}Port"), Some(address.port()))
    }
}

impl Source {
    pub fn named(category: Option<&str>, service: Option<&str>) -> Result<Self, String> {
        Ok(match (category, service) {
            (Some("process_creation"), _) => Self::ProcessCreation,
            (Some("file_event" | "file_create"), _) => Self::FileEvent,
            (Some("file_access"), _) => Self::FileAccess,
            (Some("file_delete"), _) => Self::FileDelete,
            (Some("file_rename"), _) => Self::FileRename,
            (Some("network_connection"), _) => Self::NetworkConnection,
            (Some("dns_query"), _) => Self::DnsQuery,
            (Some(other), _) => return Err(format!("no record has the category {other:?}")),
            (None, Some("auditd")) => Self::Auditd,
            (None, None | Some("syslog" | "auth")) => Self::Lines(None),
            (None, Some(service)) => Self::Lines(Some(service.into())),
        })
    }

    /// Every field that [`Source::records`] can give, but for auditd's numbered arguments.
    pub fn fields(&self) -> impl Iterator<Item = &'static str> {
        let process = "Image CommandLine CurrentDirectory User ProcessId LogonId Computer \
                       ParentImage ParentCommandLine ParentUser ParentProcessId";
        let (shared, own) = match self {
            Self::ProcessCreation => (process, "Hashes sha256"),
            Self::FileEvent | Self::FileDelete => (process, "TargetFilename"),
            Self::FileAccess => (process, "TargetFilename FileName"),
            Self::FileRename => (process, "SourceFilename TargetFilename"),
            Self::NetworkConnection => (
                process,
                "Initiated Protocol SourceIp SourcePort SourceIsIpv6 DestinationIp \
                 DestinationPort DestinationIsIpv6",
            ),
            Self::DnsQuery => (process, "QueryName"),
            Self::Lines(_) => (process, "Message message"),
            Self::Auditd => (
                "type arch syscall SYSCALL success exit pid ppid auid uid euid gid egid ses tty",
                "comm exe key argc name nametype cwd proctitle",
            ),
        };
        shared.split(' ').chain(own.split(' '))
    }

    pub fn has_field(&self, name: &str) -> bool {
        let is_argument = name.strip_prefix('a').is_some_and(|n| n.parse::<u8>().is_ok());
        (*self == Self::Auditd && is_argument) || self.fields().any(|field| field == name)
    }

    /// `programs` has seen this event already.
    pub fn records(&self, event: &Event, programs: &Programs) -> Vec<Record> {
        let call = event.op.or(event.syscall()).unwrap_or_default();
        let succeeded = succeeded(event) == Some(true);
        let is_open = matches!(call, "open" | "openat" | "openat2" | "creat");
        let is_rename = matches!(call, "rename" | "renameat" | "renameat2");
        let is_link = matches!(call, "link" | "linkat" | "symlink" | "symlinkat");
        let by = || actor(event, programs);
        let target = |path| by().bytes("TargetFilename", path);
        let record = match self {
            Self::Auditd => return auditd(event, programs),
            Self::ProcessCreation if is_exec(event) => hashed(by(), event),
            Self::FileEvent if succeeded && (is_rename || is_link) => target(event.path2()),
            Self::FileEvent if succeeded && creates(call, event) => target(event.path()),
            Self::FileAccess if is_open => target(event.path()).bytes("FileName", event.path()),
            Self::FileDelete if succeeded && matches!(call, "unlink" | "unlinkat" | "rmdir") => {
                target(event.path())
            }
            Self::FileRename if succeeded && is_rename => {
                target(event.path2()).bytes("SourceFilename", event.path())
            }
            Self::NetworkConnection if event.kind == Kind::Net => {
                match (&event.name, &event.socket) {
                    (name @ (Name::Connect | Name::Send | Name::Accept), Some(socket)) => {
                        let initiated = *name != Name::Accept;
                        let mut ends = [socket.remote, socket.local];
                        ends.rotate_left(initiated.into());
                        by().word("Initiated", &initiated.to_string())
                            .bytes("Protocol", socket.proto.map(|proto| proto.name().as_bytes()))
                            .endpoint("Source", ends[0])
                            .endpoint("Destination", ends[1])
                    }
                    _ => return Vec::new(),
                }
            }
            Self::DnsQuery if event.name == Name::Dns => {
                by().bytes("QueryName", event.text(Field::Question))
            }
            Self::Lines(service) if event.kind == Kind::App && is_from(event, service) => {
                let message = event.message.as_deref();
                by().bytes("Message", message).bytes("message", message).bytes(ALL_TEXT, message)
            }
            _ => return Vec::new(),
        };
        vec![record]
    }
}

fn creates(call: &str, event: &Event) -> bool {
    matches!(call, "mknod" | "mknodat")
        || event.open_flags().is_some_and(|flags| flags & O_CREAT != 0)
}

/// A service is known by its process's name or by its log's.
fn is_from(event: &Event, service: &Option<String>) -> bool {
    let names = [event.process.as_ref().map(|process| &*process.comm), event.path()];
    let mut names = names.into_iter().flatten().map(String::from_utf8_lossy);
    service.as_ref().is_none_or(|service| names.any(|name| name.contains(service)))
}

fn actor(event: &Event, programs: &Programs) -> Record {
    let mut record = Record::default().word("Computer", &event.host.name);
    let Some(process) = &event.process else { return record };
    for (prefix, pid) in [("", process.pid), ("Parent", process.ppid)] {
        record = record.number(&format!("{prefix}ProcessId"), Some(pid));
        if let Some(Program { image, command_line, user }) = programs.get(pid) {
            record = record
                .bytes(&format!("{prefix}Image"), image.as_deref())
                .bytes(&format!("{prefix}CommandLine"), command_line.as_deref())
                .bytes(&format!("{prefix}User"), Some(user));
        }
    }
    record.bytes("CurrentDirectory", process.cwd.as_deref()).number("LogonId", process.auid)
}

fn hashed(record: Record, event: &Event) -> Record {
    let Some(hk_event::Value::Binary(digest)) = event.field(Field::Sha256) else { return record };
    let digest: String = digest.iter().map(|byte| format!("{byte:02x}")).collect();
    record.word("Hashes", &format!("SHA256={digest}")).word("sha256", &digest)
}

pub const AUDITD_TYPES: [&str; 5] = ["SYSCALL", "EXECVE", "PATH", "CWD", "PROCTITLE"];

/// One record for each line that auditd would write. Names are as `ausearch -i` shows them.
fn auditd(event: &Event, programs: &Programs) -> Vec<Record> {
    let (Some(call), Some(process)) = (&event.call, &event.process) else { return Vec::new() };
    let of_type = |name| Record::default().word("type", name);
    let program = programs.get(process.pid);
    let image = program.and_then(|program| program.image.as_deref());
    // auditd writes an exec's line when the new program has replaced the old.
    let comm = match image.filter(|_| is_exec(event)) {
        Some(image) => {
            image.rsplit(|&byte| byte == b'/').next().map(|name| &name[..name.len().min(15)])
        }
        None => Some(&*process.comm),
    };
    let mut syscall = of_type("SYSCALL")
        .word("arch", if call.abi == Abi::Arm64 { "aarch64" } else { "arm" })
        .word("syscall", &call.name())
        .word("SYSCALL", &call.name())
        .bytes("success", succeeded(event).map(|yes| if yes { &b"yes"[..] } else { b"no" }))
        .number("exit", call.ret)
        .number("auid", Some(process.auid.unwrap_or(u32::MAX)))
        .number("ses", Some(process.session.unwrap_or(u32::MAX)))
        .bytes("tty", process.tty.as_deref())
        .bytes("comm", comm)
        .bytes("exe", image)
        .bytes("key", event.text(Field::Key));
    let ids = [process.pid, process.ppid, process.uid, process.euid, process.gid, process.egid];
    for (name, id) in ["pid", "ppid", "uid", "euid", "gid", "egid"].into_iter().zip(ids) {
        syscall = syscall.number(name, Some(id));
    }
    for (index, register) in call.args().iter().take(4).enumerate() {
        syscall = syscall.word(&format!("a{index}"), &format!("{register:x}"));
    }
    let title = program.and_then(|program| program.command_line.as_deref());
    let mut records = vec![syscall, of_type("PROCTITLE").bytes("proctitle", title)];
    if let Some(argv) = &event.argv {
        let execve = of_type("EXECVE").number("argc", Some(argv.len() as u32));
        let execve = execve.bytes(ALL_TEXT, Some(&command_line(argv)));
        let numbered = (0..=u8::MAX).zip(argv.iter());
        records.push(numbered.fold(execve, |r, (n, arg)| r.bytes(&format!("a{n}"), Some(arg))));
    }
    if event.file.is_some() && call.syscall().is_some_and(takes_path) {
        let first = match &*call.name() {
            name if creates(name, event) || name.starts_with("mkdir") => "CREATE",
            name if ["unlink", "rename", "rmdir"].iter().any(|n| name.starts_with(n)) => "DELETE",
            _ => "NORMAL",
        };
        for (path, nametype) in [(event.path(), first), (event.path2(), "CREATE")] {
            records.extend(
                path.map(|_| of_type("PATH").bytes("name", path).word("nametype", nametype)),
            );
        }
        records.push(of_type("CWD").bytes("cwd", process.cwd.as_deref()));
    }
    records
}

/// auditd names no file for a call on a descriptor.
fn takes_path(syscall: &hk_syscalls::Syscall) -> bool {
    syscall.args.contains(&hk_syscalls::Arg::Path)
}
