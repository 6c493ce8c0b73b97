//! Events as the lines of auditd's log.

use std::fmt::Display;
use std::io::Write;
use std::net::SocketAddr;

use rustc_hash::FxHashMap;

use crate::audit::{KEY_SEPARATOR, UNSET, architecture};
use crate::search::succeeded;
use crate::text::escaped;
use crate::{
    Abi, Bytes, Call, Change, Event, Field, File, Kind, Name, Process, Side, Value, ValueRef,
};

/// The most bytes of one value in a line. auditd's tools cut lines at 8,970 bytes, and hexadecimal
/// doubles a value.
const PIECE_BYTES: usize = 3500;

/// In auditd's enriched format, names follow this byte at a line's end.
const ENRICHED: &str = "\x1d";
const MAX_USERS: usize = 65_536;

/// The number of the first of `USER_TYPES`. Any other type is written by its number.
const FIRST_USER_TYPE: usize = 1100;
#[rustfmt::skip]
pub const USER_TYPES: [&str; 39] = [
    "USER_AUTH", "USER_ACCT", "USER_MGMT", "CRED_ACQ", "CRED_DISP", "USER_START", "USER_END",
    "USER_AVC", "USER_CHAUTHTOK", "USER_ERR", "CRED_REFR", "USYS_CONFIG", "USER_LOGIN",
    "USER_LOGOUT", "ADD_USER", "DEL_USER", "ADD_GROUP", "DEL_GROUP", "DAC_CHECK", "CHGRP_ID",
    "TEST", "TRUSTED_APP", "USER_SELINUX_ERR", "USER_CMD", "USER_TTY", "CHUSER_ID", "GRP_AUTH",
    "SYSTEM_BOOT", "SYSTEM_SHUTDOWN", "SYSTEM_RUNLEVEL", "SERVICE_START", "SERVICE_STOP",
    "GRP_MGMT", "GRP_CHAUTHTOK", "MAC_CHECK", "ACCT_LOCK", "ACCT_UNLOCK", "USER_DEVICE",
    "SOFTWARE_UPDATE",
];

/// Numbers events as auditd does: the lines of one event share a time and a serial number.
#[derive(Default)]
pub struct Writer {
    serial: u64,
    /// The users' names that each host's records have shown, by the host's id.
    users: FxHashMap<String, FxHashMap<u32, Bytes>>,
    names_node: bool,
}

impl Writer {
    /// With `names_node` each line starts with its host, as in a log that auditd gathers from many.
    pub fn new(names_node: bool) -> Self {
        Self { names_node, ..Self::default() }
    }

    pub fn write(&mut self, event: &Event, out: &mut Vec<u8>) {
        self.serial += 1;
        let users = match self.users.get_mut(&event.host.id) {
            Some(users) => users,
            None => self.users.entry(event.host.id.clone()).or_default(),
        };
        learn_users(users, event);
        let mut lines =
            Lines { event, serial: self.serial, users, names_node: self.names_node, out };
        // auditd sees a call at its exit, when an exec has changed the program and perhaps the ids.
        match (&event.call, event.process_after()) {
            (Some(call), Some(process)) if event.op.is_none() => lines.call(call, process),
            _ if event.kind == Kind::Auth => lines.login(),
            _ => lines.other(),
        }
        self.serial = lines.serial;
    }
}

fn learn_users(users: &mut FxHashMap<u32, Bytes>, event: &Event) {
    if users.len() > MAX_USERS {
        users.clear();
    }
    let Some(process) = event.process_after() else { return };
    let user = process.host_user.as_ref().or(process.user.as_ref());
    for (id, name) in [(Some(process.uid), user), (process.auid, process.login_user.as_ref())] {
        users.extend(id.zip(name.cloned()));
    }
}

struct Lines<'a> {
    event: &'a Event,
    serial: u64,
    users: &'a FxHashMap<u32, Bytes>,
    names_node: bool,
    out: &'a mut Vec<u8>,
}

impl Lines<'_> {
    fn call(&mut self, call: &Call, process: &Process) {
        let event = self.event;
        let has_path = |file: &&File| file.path.starts_with(b"/");
        let files = || [&event.file, &event.file2].into_iter().flatten().map(|file| &**file);
        self.line("SYSCALL", |line| {
            line.field("arch", format_args!("{:x}", architecture(call.abi)));
            line.field("syscall", call.number);
            if let Some(succeeded) = event.call_succeeded() {
                line.field("success", if succeeded { "yes" } else { "no" });
            }
            if let Some(ret) = call.ret {
                line.field("exit", ret);
            }
            for (name, register) in ["a0", "a1", "a2", "a3"].into_iter().zip(call.registers) {
                line.field(name, format_args!("{register:x}"));
            }
            line.field("items", files().filter(has_path).count());
            line.process(process);
            match event.text(Field::Key) {
                Some(keys) => {
                    let separated = |&byte| if byte == KEY_SEPARATOR { 1 } else { byte };
                    line.string("key", &keys.iter().map(separated).collect::<Vec<u8>>());
                }
                None => line.field("key", "(null)"),
            }
            if let Some(denier) = event.denied_by() {
                line.word("hk_denied_by", denier);
            }
            line.warnings();
            let arch = if call.abi == Abi::Arm64 { "aarch64" } else { "arm" };
            line.put(format_args!("{ENRICHED}ARCH={arch} SYSCALL={}", call.name()));
            let Process { auid, uid, gid, euid, suid, fsuid, egid, sgid, fsgid, .. } = *process;
            line.user("AUID", auid.unwrap_or(UNSET));
            line.user("UID", uid);
            line.group("GID", gid);
            for (name, id) in [("EUID", euid), ("SUID", suid), ("FSUID", fsuid)] {
                line.user(name, id);
            }
            for (name, id) in [("EGID", egid), ("SGID", sgid), ("FSGID", fsgid)] {
                line.group(name, id);
            }
        });
        if let Some(argv) = &event.argv {
            self.arguments(argv);
        }
        if let Some(address) = socket_address(event, call) {
            self.line("SOCKADDR", |line| line.hex("saddr", &address));
        }
        if let Some(cwd) = process.cwd.as_ref().filter(|_| files().any(|file| has_path(&file))) {
            self.line("CWD", |line| line.string("cwd", cwd));
        }
        let sides = [(Side::First, &event.file), (Side::Second, &event.file2)].into_iter();
        let sides =
            sides.filter_map(|(side, file)| Some((side, file.as_deref().filter(has_path)?)));
        for (item, (side, file)) in sides.enumerate() {
            self.line("PATH", |line| line.path(item, file, name_type(event, side)));
        }
        // Tells a reader that the event is whole, so that it need not wait for more lines.
        self.line("EOE", |line| line.put(" "));
    }

    fn process(&mut self, process: &Process) {
        for (name, id) in [
            ("ppid", process.ppid),
            ("pid", process.pid),
            ("auid", process.auid.unwrap_or(UNSET)),
            ("uid", process.uid),
            ("gid", process.gid),
            ("euid", process.euid),
            ("suid", process.suid),
            ("fsuid", process.fsuid),
            ("egid", process.egid),
            ("sgid", process.sgid),
            ("fsgid", process.fsgid),
        ] {
            self.field(name, id);
        }
        self.word("tty", process.tty.as_deref().unwrap_or(b"(none)"));
        self.field("ses", process.session.unwrap_or(UNSET));
        self.string("comm", &process.comm);
        match process.exe_path() {
            Some(exe) => self.string("exe", exe),
            None => self.field("exe", "(null)"),
        }
    }

    fn path(&mut self, item: usize, file: &File, name_type: &str) {
        self.field("item", item);
        self.string("name", &file.path);
        if file.inode != 0 {
            self.field("inode", file.inode);
            let (major, minor) = (file.device >> 20, file.device & 0xf_ffff);
            self.field("dev", format_args!("{major:02x}:{minor:02x}"));
            self.field("mode", format_args!("0{:o}", file.mode));
            self.field("ouid", file.uid);
            self.field("ogid", file.gid);
        }
        self.field("nametype", name_type);
        if file.inode != 0 {
            self.enriched(|line| {
                line.user("OUID", file.uid);
                line.group("OGID", file.gid);
            });
        }
    }

    fn enriched(&mut self, names: impl FnOnce(&mut Self)) {
        let start = self.out.len();
        names(self);
        // The separator replaces the first field's space.
        self.out[start] = ENRICHED.as_bytes()[0];
    }

    /// Writes a user's name. Without one, auditd's tools would look the id up on the reader's
    /// machine.
    fn user(&mut self, field: &str, id: u32) {
        match self.users.get(&id).and_then(|name| plain(name)) {
            Some(name) => self.field(field, format_args!("\"{name}\"")),
            None => self.group(field, id),
        }
    }

    /// Writes a group. The log has no groups' names, so most come as `unknown(N)`.
    fn group(&mut self, field: &str, id: u32) {
        match id {
            0 => self.field(field, "\"root\""),
            UNSET => self.field(field, "\"unset\""),
            _ => self.field(field, format_args!("\"unknown({id})\"")),
        }
    }

    fn arguments(&mut self, argv: &[Bytes]) {
        let mut start = self.out.len();
        let mut make_room = |lines: &mut Self, bytes: usize| {
            if lines.out.len() - start + 2 * bytes > 2 * PIECE_BYTES + 500 {
                lines.put("\n");
                start = lines.out.len();
                lines.header("EXECVE");
            }
        };
        self.header("EXECVE");
        self.field("argc", argv.len());
        for (index, argument) in argv.iter().enumerate() {
            if argument.len() <= PIECE_BYTES {
                make_room(self, argument.len());
                self.string(format_args!("a{index}"), argument);
                continue;
            }
            for (number, piece) in argument.chunks(PIECE_BYTES).enumerate() {
                make_room(self, piece.len());
                if number == 0 {
                    self.field(format_args!("a{index}_len"), 2 * argument.len());
                }
                self.hex(format_args!("a{index}[{number}]"), piece);
            }
        }
        self.put("\n");
    }

    /// Writes an `auth` record from its fields, since the sender's own text could forge other
    /// lines.
    fn login(&mut self) {
        let event = self.event;
        let number = event.number(Field::AuditType).unwrap_or_default();
        let kind = user_type(event).map_or(format!("UNKNOWN[{number}]"), String::from);
        self.user_message(kind, |line| {
            line.word("op", event.text(Field::Operation).unwrap_or(event.name.as_str().as_bytes()));
            line.string("acct", event.text(Field::Account).unwrap_or(b"?"));
            if let Some(id) = event.number(Field::AccountId) {
                line.field("id", id);
            }
            if let Some(unit) = event.text(Field::Service) {
                line.word("unit", unit);
            }
            let exe = event.process.as_ref().and_then(|process| process.exe_path());
            line.string("exe", exe.unwrap_or(b"?"));
            if let Some(command) = event.text(Field::Command) {
                line.string("cmd", &command[..command.len().min(PIECE_BYTES)]);
            }
            for (name, field) in [
                ("hostname", Field::Address),
                ("addr", Field::Address),
                ("terminal", Field::Terminal),
            ] {
                line.word(name, event.text(field).unwrap_or(b"?"));
            }
            line.result(event.text(Field::Result) == Some(b"success"));
        });
    }

    /// Writes an event for which auditd has no type. A long message takes several events.
    fn other(&mut self) {
        let event = self.event;
        let kind = match (event.kind, &event.name) {
            (Kind::System, Name::Boot) => "SYSTEM_BOOT",
            (Kind::System, Name::PowerOff | Name::Reset) => "SYSTEM_SHUTDOWN",
            _ => "TRUSTED_APP",
        };
        let mut pieces = event.message.as_deref().unwrap_or_default().chunks(PIECE_BYTES / 2);
        self.user_message(kind, |line| {
            let name = event.op.map_or(event.name.to_string(), |op| format!("io_uring-{op}"));
            let name = format!("{}-{name}", event.kind.name());
            line.word("op", name.trim_end_matches('-').as_bytes());
            line.subjects();
            if let Some(piece) = pieces.next() {
                line.string("data", piece);
            }
            line.result(succeeded(event) != Some(false));
        });
        for piece in pieces {
            self.serial += 1;
            self.user_message(kind, |line| {
                line.field("op", "continued");
                line.string("data", piece);
                line.result(true);
            });
        }
    }

    fn subjects(&mut self) {
        let event = self.event;
        let exe = event.process.as_ref().and_then(|process| process.exe_path());
        for (name, path) in [("exe", exe), ("path", event.path()), ("new", event.path2())] {
            if let Some(path) = path {
                self.string(name, path);
            }
        }
        if let Some(socket) = &event.socket {
            for (host, port, address) in
                [("laddr", "lport", socket.local), ("addr", "rport", socket.remote)]
            {
                if let Some(address) = address {
                    self.field(host, address.ip());
                    self.field(port, address.port());
                }
            }
        }
        for (key, value) in &event.fields {
            let name = format_args!("hk_{}", key.name());
            match value {
                Value::Number(number) => self.field(name, number),
                Value::Signed(number) => self.field(name, number),
                Value::Address(address) => self.field(name, format_args!("{address:#x}")),
                Value::Text(_) | Value::Texts(_) | Value::Pairs(_) => {
                    let text = ValueRef::from(value).to_bytes();
                    self.string(name, &text[..text.len().min(PIECE_BYTES / 4)]);
                }
                Value::Binary(bytes) => self.hex(name, bytes),
                Value::Flag(flag) => self.field(name, if *flag { "yes" } else { "no" }),
            }
        }
    }

    fn user_message(&mut self, kind: impl Display, content: impl FnOnce(&mut Self)) {
        let process = self.event.process.as_deref();
        self.line(kind, |line| {
            line.field("pid", process.map_or(0, |process| process.pid));
            line.field("uid", process.map_or(UNSET, |process| process.uid));
            line.field("auid", process.and_then(|process| process.auid).unwrap_or(UNSET));
            line.field("ses", process.and_then(|process| process.session).unwrap_or(UNSET));
            line.warnings();
            line.put(" msg=");
            let opening = line.out.len();
            content(line);
            // The quote takes the place of the first field's space.
            line.out[opening] = b'\'';
            line.put("'");
            line.enriched(|line| {
                line.user("UID", process.map_or(UNSET, |process| process.uid));
                line.user("AUID", process.and_then(|process| process.auid).unwrap_or(UNSET));
                if let Some(id) = line.event.number(Field::AccountId) {
                    line.user("ID", id as u32);
                }
            });
        });
    }

    fn result(&mut self, succeeded: bool) {
        self.field("res", if succeeded { "success" } else { "failed" });
    }

    fn warnings(&mut self) {
        let event = self.event;
        for (set, warning) in [
            (!event.verified, "hk_unverified"),
            (event.in_doubt, "hk_in_doubt"),
            (event.time_suspect, "hk_time_suspect"),
            (event.spooled, "hk_spooled"),
            (event.truncated, "hk_truncated"),
        ] {
            if set {
                self.field(warning, "yes");
            }
        }
    }

    fn line(&mut self, kind: impl Display, content: impl FnOnce(&mut Self)) {
        self.header(kind);
        content(self);
        self.put("\n");
    }

    fn header(&mut self, kind: impl Display) {
        if self.names_node {
            let name = escaped(self.event.host.name.as_bytes()).replace(' ', "\\x20");
            self.put(format_args!("node={name} "));
        }
        let (millis, serial) = (self.event.time.max(0) / 1_000_000, self.serial);
        self.put(format_args!(
            "type={kind} msg=audit({}.{:03}:{serial}):",
            millis / 1000,
            millis % 1000
        ));
    }

    fn field(&mut self, name: impl Display, value: impl Display) {
        self.put(format_args!(" {name}={value}"));
    }

    /// Writes a value in quotes if that is safe, or else in hexadecimal, which `ausearch -i`
    /// decodes.
    fn string(&mut self, name: impl Display, bytes: &[u8]) {
        match plain(bytes) {
            Some(text) => self.field(name, format_args!("\"{text}\"")),
            None => self.hex(name, bytes),
        }
    }

    /// Writes a value that auditd never quotes.
    fn word(&mut self, name: &str, bytes: &[u8]) {
        match plain(bytes) {
            Some(text) => self.field(name, text),
            None => self.hex(name, bytes),
        }
    }

    fn hex(&mut self, name: impl Display, bytes: &[u8]) {
        self.field(name, "");
        let digit = |nibble: u8| b"0123456789ABCDEF"[usize::from(nibble)];
        self.out.extend(bytes.iter().flat_map(|byte| [digit(byte >> 4), digit(byte & 0xf)]));
    }

    fn put(&mut self, text: impl Display) {
        // Writing to a vector cannot fail.
        _ = write!(self.out, "{text}");
    }
}

/// The bytes as text, if they need no encoding. This is stricter than the kernel's rule, since
/// ausearch finds fields by searching for `name=`, even in quotes.
fn plain(bytes: &[u8]) -> Option<&str> {
    let safe = |byte: &u8| byte.is_ascii_graphic() && !b"\"'=".contains(byte);
    str::from_utf8(bytes).ok().filter(|_| bytes.iter().all(safe))
}

/// The `type` of an `auth` record, such as `USER_LOGIN`.
pub fn user_type(event: &Event) -> Option<&'static str> {
    let number = usize::try_from(event.number(Field::AuditType)?).ok()?;
    USER_TYPES.get(number.checked_sub(FIRST_USER_TYPE)?).copied()
}

/// The `nametype` of a `PATH` line.
pub fn name_type(event: &Event, side: Side) -> &'static str {
    match event.changes().find(|&(changed, _)| changed == side).map(|(_, change)| change) {
        _ if !event.may_have_worked() => "UNKNOWN",
        Some(Change::Made | Change::Linked | Change::MovedIn) => "CREATE",
        Some(Change::Deleted | Change::MovedAway) => "DELETE",
        _ => "NORMAL",
    }
}

/// The `struct sockaddr` that the call named or got.
fn socket_address(event: &Event, call: &Call) -> Option<Vec<u8>> {
    let name = call.syscall()?.name;
    let names_one = matches!(name, "bind" | "connect");
    if !names_one && !matches!(name, "accept" | "accept4" | "sendto" | "sendmsg") {
        return None;
    }
    let Some(socket) = &event.socket else {
        return Some([&[1, 0], event.path().filter(|_| names_one)?, &[0]].concat());
    };
    let address = if name == "bind" { socket.local } else { socket.remote }?;
    let port = &address.port().to_be_bytes()[..];
    Some(match address {
        SocketAddr::V4(address) => [&[2, 0], port, &address.ip().octets(), &[0; 8]].concat(),
        SocketAddr::V6(address) => {
            [&[10, 0], port, &[0; 4], &address.ip().octets(), &[0; 4]].concat()
        }
    })
}
