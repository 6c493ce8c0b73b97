//! What one value of a filter matches.

use std::convert::Infallible;
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;

use hk_settings::text;
use regex::bytes::Regex;

use crate::event::COMM_BYTES;
use crate::index::terms::{Clause, Term};
use crate::search::succeeded;
use crate::{Abi, Bytes, Event, Name, Process, Value, names};

/// Calls that arm64 lacks, and those that its C library makes in their place.
const REPLACED_CALLS: [(&str, &[&str]); 27] = [
    ("open", &["openat", "openat2"]),
    ("creat", &["openat", "openat2"]),
    ("unlink", &["unlinkat"]),
    ("rmdir", &["unlinkat"]),
    ("rename", &["renameat", "renameat2"]),
    ("link", &["linkat"]),
    ("symlink", &["symlinkat"]),
    ("readlink", &["readlinkat"]),
    ("mkdir", &["mkdirat"]),
    ("mknod", &["mknodat"]),
    ("chmod", &["fchmodat", "fchmodat2", "fchmod"]),
    ("chown", &["fchownat", "fchown"]),
    ("lchown", &["fchownat"]),
    ("stat", &["newfstatat", "statx"]),
    ("lstat", &["newfstatat", "statx"]),
    ("access", &["faccessat", "faccessat2"]),
    ("utimes", &["utimensat"]),
    ("getdents", &["getdents64"]),
    ("fork", &["clone", "clone3"]),
    ("vfork", &["clone", "clone3"]),
    ("dup2", &["dup3"]),
    ("pipe", &["pipe2"]),
    ("poll", &["ppoll"]),
    ("epoll_wait", &["epoll_pwait", "epoll_pwait2"]),
    ("epoll_create", &["epoll_create1"]),
    ("send", &["sendto"]),
    ("recv", &["recvfrom"]),
];

/// Turns a shell's pattern into a regex. `*` and `?` match slashes too.
pub(crate) fn wildcard(pattern: &[u8]) -> String {
    let piece = |&byte: &u8| match byte {
        b'*' => ".*".into(),
        b'?' => ".".into(),
        _ => format!("\\x{byte:02x}"),
    };
    pattern.iter().map(piece).collect()
}

#[derive(Clone, Debug)]
pub enum PathPattern {
    /// A file, or a folder and all below it, with no slash at the end.
    Below(Vec<u8>),
    /// The last components of a path.
    Ending(Vec<u8>),
    /// A pattern, and the last of its components that has no wildcard.
    Wildcard(Regex, Option<Vec<u8>>),
}

impl PathPattern {
    pub fn new(typed: &[u8]) -> Result<Self, String> {
        let names = typed.split(|&byte| byte == b'/').filter(|name| !matches!(*name, b"" | b"."));
        let relative = names.collect::<Vec<_>>().join(&b'/');
        let is_absolute = typed.starts_with(b"/");
        if relative.iter().any(|byte| b"*?".contains(byte)) {
            let start = if is_absolute { "^/" } else { "(?:^|/)" };
            let regex = Regex::new(&format!("(?s-u){start}{}$", wildcard(&relative)));
            let is_plain = |name: &&[u8]| !name.iter().any(|byte| b"*?".contains(byte));
            let name = relative.rsplit(|&byte| byte == b'/').find(is_plain).map(Vec::from);
            return Ok(Self::Wildcard(regex.map_err(|error| error.to_string())?, name));
        }
        match (is_absolute, relative.is_empty()) {
            (true, true) => Ok(Self::Below(Vec::new())),
            (true, false) => Ok(Self::Below([b"/", &relative[..]].concat())),
            (false, false) => Ok(Self::Ending(relative)),
            (false, true) => Err("give a path on the host, such as /etc/shadow".into()),
        }
    }

    /// Whether the process runs such a program. Its `exe` is where links led, so the name that it
    /// was started by counts too: `nc` and `/usr/bin/nc` find `/usr/bin/nc.openbsd`.
    pub fn matches_program(&self, process: &Process) -> bool {
        let Some(exe) = process.exe_path() else { return false };
        let is_called = |name: &[u8]| name[..name.len().min(COMM_BYTES)] == *process.comm;
        self.matches(exe)
            || match self {
                Self::Ending(name) => is_called(name),
                Self::Below(path) => {
                    let at = path.iter().rposition(|&byte| byte == b'/').map_or(0, |at| at + 1);
                    let (folder, name) = path.split_at(at);
                    let beside = without_usr(exe).strip_prefix(without_usr(folder));
                    is_called(name) && beside.is_some_and(|name| !name.contains(&b'/'))
                }
                Self::Wildcard(..) => false,
            }
    }

    pub fn matches(&self, path: &[u8]) -> bool {
        match self {
            Self::Below(top) => matches!(path.strip_prefix(&top[..]), Some([] | [b'/', ..])),
            Self::Ending(end) => matches!(path.strip_suffix(&end[..]), Some([] | [.., b'/'])),
            Self::Wildcard(regex, _) => regex.is_match(path),
        }
    }

    /// A component that every matching path has.
    fn name(&self) -> Option<&[u8]> {
        match self {
            Self::Below(path) | Self::Ending(path) => path.rsplit(|&byte| byte == b'/').next(),
            Self::Wildcard(_, name) => name.as_deref(),
        }
    }

    fn term(&self, [whole, each]: [Term; 2]) -> Option<u64> {
        Some(if let Self::Below(top) = self { whole.path(top) } else { each.text(self.name()?) })
    }

    fn clause_of(&self, terms: impl IntoIterator<Item = u64>) -> Option<Clause> {
        // The decoder makes up these sockets' names, so their bytes are not in the log.
        let name =
            self.name().filter(|name| !name.starts_with(b"@") && !name.starts_with(b"socket:"));
        let clause = Clause::new(terms);
        Some(name.into_iter().fold(clause, |clause, name| clause.with_needles(&[name])))
    }

    pub(crate) fn clause(&self) -> Option<Clause> {
        self.clause_of([
            self.term([Term::Path, Term::PathName])?,
            Term::LinkName.text(self.name()?),
        ])
    }

    pub(crate) fn program_clause(&self) -> Option<Clause> {
        let called = if let Self::Ending(name) = self { name } else { self.name()? };
        let by_path = self.clause_of([self.term([Term::Exe, Term::ExeName])?]);
        Clause::any([by_path, Some(Clause::of_comm(called))])
    }
}

/// A path without its `/usr`, since Debian's `/bin`, `/sbin` and `/lib` are links into it.
fn without_usr(path: &[u8]) -> &[u8] {
    path.strip_prefix(b"/usr").unwrap_or(path)
}

pub(crate) fn event_name(typed: &str) -> Result<Name, String> {
    let is_meant = |name: &&Name| text::fold(name.as_str()) == text::fold(typed);
    let known = || Name::ALL.iter().map(|(_, name)| name);
    known().find(is_meant).cloned().ok_or_else(|| {
        let hint = match hk_record::syscalls::names().any(|call| call == typed) {
            true => "; it is a system call, for --syscall".into(),
            false => text::suggestion(typed, known().map(Name::as_str)),
        };
        format!("no event has the name {typed:?}{hint}")
    })
}

/// A SHA-256 in lower-case hexadecimal, or its start.
#[derive(Clone, Debug)]
pub struct DigestPattern(pub String);

impl FromStr for DigestPattern {
    type Err = &'static str;

    fn from_str(typed: &str) -> Result<Self, Self::Err> {
        // A line of `sha256sum` has the file's name behind the digest.
        let word = typed.split_whitespace().next().unwrap_or_default().to_lowercase();
        let digits =
            word.strip_prefix("sha256").map_or(&*word, |rest| rest.trim_matches([':', '=']));
        match digits.len() {
            _ if !digits.bytes().all(|byte| byte.is_ascii_hexdigit()) => {
                Err("give hexadecimal digits")
            }
            32 | 40 => Err("this is as long as an MD5 or a SHA-1, and the log has only SHA-256"),
            8..=64 => Ok(Self(digits.into())),
            _ => Err("give a SHA-256, or at least its first 8 digits"),
        }
    }
}

impl DigestPattern {
    pub(crate) fn clause(&self) -> Option<Clause> {
        let start = hex::decode(self.0.get(..8)?).ok()?;
        Some(Clause::new([Term::Digest.text(&start)]).with_needles(&[&start]))
    }

    pub fn matches(&self, event: &Event) -> bool {
        event.fields.iter().any(|(key, value)| {
            matches!(value, Value::Binary(digest) if key.name().ends_with("sha256") && hex::encode(digest).starts_with(&self.0))
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AddressPattern {
    /// An address and how many of its bits count.
    network: Option<(IpAddr, u32)>,
    port: Option<u16>,
}

impl FromStr for AddressPattern {
    type Err = &'static str;

    fn from_str(typed: &str) -> Result<Self, Self::Err> {
        let typed = typed.trim();
        let exactly = |ip: IpAddr| Some((ip.to_canonical(), bits(ip.to_canonical()).1));
        let network = |(ip, length): (&str, &str)| {
            let ip = ip.parse().ok()?;
            Some((ip, length.parse().ok().filter(|&length| length <= bits(ip).1)?))
        };
        if let Ok(address) = typed.parse::<SocketAddr>() {
            Ok(Self { network: exactly(address.ip()), port: Some(address.port()) })
        } else if let Ok(ip) = typed.trim_matches(['[', ']']).parse() {
            Ok(Self { network: exactly(ip), port: None })
        } else if let Ok(port) = typed.trim_start_matches(['*', ':']).parse() {
            Ok(Self { network: None, port: Some(port) })
        } else if let Some(network) = typed.split_once('/').and_then(network) {
            Ok(Self { network: Some(network), port: None })
        } else {
            Err("give an address such as 10.0.0.5, 10.0.0.5:443, [::1]:22, :443 or 10.0.0.0/8")
        }
    }
}

/// An address as a number, and its width.
fn bits(ip: IpAddr) -> (u128, u32) {
    match ip {
        IpAddr::V4(ip) => (ip.to_bits().into(), 32),
        IpAddr::V6(ip) => (ip.to_bits(), 128),
    }
}

impl AddressPattern {
    pub(crate) fn clause(&self) -> Option<Clause> {
        let exact = self.network.filter(|&(ip, length)| length == bits(ip).1);
        let term = exact.map(|(ip, _)| Term::address(ip));
        Some(Clause::new([term.or(self.port.map(|port| Term::Port.number(port)))?]))
    }

    pub fn matches(&self, address: SocketAddr) -> bool {
        let in_network = |(network, length)| {
            let ((ours, width), (theirs, their_width)) =
                (bits(network), bits(address.ip().to_canonical()));
            width == their_width && (ours ^ theirs).checked_shr(width - length).unwrap_or(0) == 0
        };
        self.port.is_none_or(|port| port == address.port()) && self.network.is_none_or(in_network)
    }
}

#[derive(Clone, Debug)]
pub enum UserPattern {
    Id(u32),
    Name(String),
}

impl FromStr for UserPattern {
    type Err = Infallible;

    fn from_str(typed: &str) -> Result<Self, Infallible> {
        Ok(typed.parse().map_or_else(|_| Self::Name(typed.into()), Self::Id))
    }
}

impl UserPattern {
    pub(crate) fn clause(&self) -> Option<Clause> {
        Some(Clause::new(match self {
            &Self::Id(id) => vec![Term::UserId.number(id)],
            Self::Name(name) => {
                let root = (name == "root").then_some(Term::UserId.number(0_u32));
                root.into_iter().chain([Term::UserName.text(name.as_bytes())]).collect()
            }
        }))
    }

    pub fn matches(&self, ids: &[u32], names: &[&Option<Bytes>]) -> bool {
        match self {
            Self::Id(id) => ids.contains(id),
            Self::Name(ours) => {
                names.iter().any(|name| name.as_deref() == Some(ours.as_bytes()))
                    || ours == "root" && ids.contains(&0)
            }
        }
    }
}

#[derive(Clone, Debug)]
pub struct CallPattern {
    names: Vec<&'static str>,
    /// The calls' numbers, so that matching needs no lookup of a name.
    numbers: Vec<(Abi, u32)>,
}

impl FromStr for CallPattern {
    type Err = String;

    fn from_str(typed: &str) -> Result<Self, String> {
        let name = text::fold(typed);
        let abis = [Abi::Arm64, Abi::Arm32];
        if let Ok(number) = name.parse() {
            return Ok(Self { names: Vec::new(), numbers: vec![(Abi::Arm64, number)] });
        }
        if let Some(Ok(number)) = name.strip_prefix("syscall_").map(str::parse) {
            return Ok(Self { names: Vec::new(), numbers: abis.map(|abi| (abi, number)).into() });
        }
        let known = || hk_record::syscalls::names().chain(hk_record::syscalls::URING_OPERATIONS);
        let regex = Regex::new(&format!("(?-u)^{}$", wildcard(name.as_bytes())));
        let regex = regex.map_err(|error| error.to_string())?;
        let mut names: Vec<_> = known().filter(|name| regex.is_match(name.as_bytes())).collect();
        names.extend(
            REPLACED_CALLS.iter().filter(|(old, _)| *old == name).flat_map(|(_, new)| *new),
        );
        if names.is_empty() {
            return Err(format!("no call has this name{}", text::suggestion(typed, known())));
        }
        let numbered =
            |abi| hk_record::syscalls::all(abi).map(move |(number, call)| (abi, number, call));
        let numbers = abis.into_iter().flat_map(numbered);
        let numbers = numbers.filter(|(.., call)| names.contains(&call.name));
        Ok(Self { numbers: numbers.map(|(abi, number, _)| (abi, number)).collect(), names })
    }
}

impl CallPattern {
    pub(crate) fn clause(&self) -> Option<Clause> {
        let calls = self.numbers.iter().map(|&(abi, number)| Term::call(abi, number));
        let is_operation =
            self.names.iter().any(|name| hk_record::syscalls::URING_OPERATIONS.contains(name));
        Some(Clause::new(calls.chain(is_operation.then(Term::operation))))
    }

    pub fn matches(&self, event: &Event) -> bool {
        event.call.as_ref().is_some_and(|call| self.has(call.abi, call.number))
            || event.op.is_some_and(|op| self.names.contains(&op))
    }

    pub fn has(&self, abi: Abi, number: u32) -> bool {
        self.numbers.contains(&(abi, number))
    }
}

#[derive(Clone, Copy, Debug)]
pub enum ResultPattern {
    Succeeded(bool),
    Exactly(i64),
}

impl FromStr for ResultPattern {
    type Err = String;

    fn from_str(typed: &str) -> Result<Self, String> {
        let errno = names::errno_number(&typed.trim().trim_start_matches('-').to_uppercase());
        let number = errno.map(|errno| -i64::from(errno)).or(typed.trim().parse().ok());
        match text::fold(typed).as_str() {
            "success" | "succeeded" | "ok" | "yes" => Ok(Self::Succeeded(true)),
            "failure" | "failed" | "fail" | "error" | "no" => Ok(Self::Succeeded(false)),
            _ => number.map(Self::Exactly).ok_or_else(|| {
                let known = (1..1024).filter_map(names::errno).chain(["success", "failure"]);
                let hint = text::suggestion(typed, known);
                format!("give success, failure, an error's name or a number{hint}")
            }),
        }
    }
}

impl ResultPattern {
    pub fn matches(self, event: &Event) -> bool {
        match self {
            Self::Succeeded(wanted) => succeeded(event) == Some(wanted),
            Self::Exactly(wanted) => event.call.as_ref().is_some_and(|c| c.ret == Some(wanted)),
        }
    }
}
