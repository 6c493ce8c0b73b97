//! An event as one line of JSON.

use std::io::Write;
use std::net::SocketAddr;

use hk_syscalls::Abi;

use crate::text::{hex, is_unsafe};
use crate::{Bytes, Call, Event, Process, Value, time};

/// The members that [`write`] makes from an event's own fields.
const FIXED: &str = "time host host_id boot mono origin verified cursor kind event pid tid ppid \
    uid euid gid egid auid session comm exe exe_deleted exe_in_memory cwd root tty container user \
    login_user syscall arch args ret errno call_id pending op path inode deleted in_memory path2 \
    proto local remote argv message truncated time_suspect in_doubt";

/// Whether one of [`Event::fields`] may have this name: it needs no escape, and is not taken.
pub fn is_free_name(name: &str) -> bool {
    name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        && !FIXED.split(' ').any(|fixed| fixed == name)
}

/// Appends the event and a newline. The result is always UTF-8, and holds no control character.
pub fn write(event: &Event, out: &mut Vec<u8>) {
    out.extend_from_slice(b"{\"time\":\"");
    out.extend_from_slice(&time::stamp(event.time));
    out.push(b'"');
    let mut object = Object(out);
    object.bytes("host", event.host.name.as_bytes());
    object.bytes("host_id", event.host.id.as_bytes());
    object.number("boot", event.boot);
    object.number("mono", event.mono);
    object.word("origin", event.origin.name());
    object.flag("verified", event.verified);
    object.quoted("cursor", |out| event.cursor.write(out));
    object.word("kind", event.kind.name());
    if !event.name.is_empty() {
        object.bytes("event", event.name.as_bytes());
    }
    if let Some(process) = &event.process {
        object.process(process);
    }
    if event.tid != 0 {
        object.number("tid", event.tid);
    }
    if let Some(call) = &event.call {
        object.call(call, event);
    }
    if let Some(op) = event.op {
        object.word("op", op);
    }
    object.subjects(event);
    object.mark("truncated", event.truncated);
    object.mark("time_suspect", event.time_suspect);
    object.mark("in_doubt", event.in_doubt);
    for (name, value) in &event.fields {
        object.value(name, value);
    }
    out.extend_from_slice(b"}\n");
}

/// An object that has its first member already.
struct Object<'a>(&'a mut Vec<u8>);

impl Object<'_> {
    fn process(&mut self, process: &Process) {
        self.number("pid", process.pid);
        self.number("ppid", process.ppid);
        self.number("uid", process.uid);
        self.number("euid", process.euid);
        self.number("gid", process.gid);
        self.number("egid", process.egid);
        for (name, id) in [("auid", process.auid), ("session", process.session)] {
            if let Some(id) = id {
                self.number(name, id);
            }
        }
        self.bytes("comm", &process.comm);
        if let Some(exe) = &process.exe {
            self.bytes("exe", &exe.path);
            self.mark("exe_deleted", exe.deleted);
            self.mark("exe_in_memory", exe.in_memory);
        }
        self.optional("cwd", &process.cwd);
        self.optional("root", &process.root);
        self.optional("tty", &process.tty);
        self.optional("container", &process.container);
        self.optional("user", &process.user);
        self.optional("login_user", &process.login_user);
    }

    fn call(&mut self, call: &Call, event: &Event) {
        self.word("syscall", &call.name());
        if call.abi == Abi::Arm32 {
            self.word("arch", "arm");
        }
        self.array("args", call.args(), |&arg, out| integer(arg, out));
        if let Some(ret) = call.ret {
            self.number("ret", ret);
        }
        if let Some(name) = call.errno().and_then(crate::names::errno) {
            self.word("errno", name);
        }
        self.quoted("call_id", |out| {
            integer(event.boot, out);
            out.push(b'-');
            integer(event.tid, out);
            out.push(b'-');
            integer(call.id, out);
        });
        self.mark("pending", call.pending);
    }

    fn subjects(&mut self, event: &Event) {
        if let Some(file) = &event.file {
            self.bytes("path", &file.path);
            if file.inode != 0 {
                self.number("inode", file.inode);
            }
            self.mark("deleted", file.deleted);
            self.mark("in_memory", file.in_memory);
        }
        if let Some(file) = &event.file2 {
            self.bytes("path2", &file.path);
        }
        if let Some(socket) = &event.socket {
            if let Some(proto) = socket.proto {
                self.word("proto", proto.name());
            }
            self.address("local", socket.local);
            self.address("remote", socket.remote);
        }
        if let Some(argv) = &event.argv {
            self.array("argv", argv, |arg, out| string(arg, out));
            if argv.iter().any(|arg| str::from_utf8(arg).is_err()) {
                self.array("argv_hex", argv, |arg, out| quoted(out, |out| hex(arg, out)));
            }
        }
        self.optional("message", &event.message);
    }

    fn value(&mut self, name: &str, value: &Value) {
        match value {
            &Value::Number(number) => self.number(name, number),
            &Value::Signed(number) => self.number(name, number),
            Value::Address(address) => self.word(name, &format!("{address:#x}")),
            Value::Text(text) => self.bytes(name, text),
            Value::Binary(bytes) => self.quoted(name, |out| hex(bytes, out)),
            &Value::Flag(flag) => self.flag(name, flag),
        }
    }

    /// `name` is ours, or has passed [`is_free_name`].
    #[inline]
    fn key(&mut self, name: &str) -> &mut Vec<u8> {
        self.0.extend_from_slice(b",\"");
        self.0.extend_from_slice(name.as_bytes());
        self.0.extend_from_slice(b"\":");
        self.0
    }

    #[inline]
    fn number(&mut self, name: &str, number: impl itoa::Integer) {
        integer(number, self.key(name));
    }

    fn flag(&mut self, name: &str, flag: bool) {
        self.key(name).extend_from_slice(if flag { b"true" } else { b"false" });
    }

    /// A flag that is absent unless it is set.
    #[inline]
    fn mark(&mut self, name: &str, set: bool) {
        if set {
            self.flag(name, true);
        }
    }

    #[inline]
    fn word(&mut self, name: &str, word: &str) {
        self.quoted(name, |out| out.extend_from_slice(word.as_bytes()));
    }

    #[inline]
    fn quoted(&mut self, name: &str, content: impl FnOnce(&mut Vec<u8>)) {
        quoted(self.key(name), content);
    }

    #[inline]
    fn bytes(&mut self, name: &str, bytes: &[u8]) {
        string(bytes, self.key(name));
        if !bytes.is_ascii() && str::from_utf8(bytes).is_err() {
            self.quoted(&format!("{name}_hex"), |out| hex(bytes, out));
        }
    }

    #[inline]
    fn optional(&mut self, name: &str, bytes: &Option<Bytes>) {
        if let Some(bytes) = bytes {
            self.bytes(name, bytes);
        }
    }

    fn address(&mut self, name: &str, address: Option<SocketAddr>) {
        if let Some(address) = address {
            self.quoted(name, |out| _ = write!(out, "{address}"));
        }
    }

    fn array<T>(&mut self, name: &str, items: &[T], item: impl Fn(&T, &mut Vec<u8>)) {
        let out = self.key(name);
        out.push(b'[');
        for (index, value) in items.iter().enumerate() {
            if index > 0 {
                out.push(b',');
            }
            item(value, out);
        }
        out.push(b']');
    }
}

#[inline]
fn integer(number: impl itoa::Integer, out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

#[inline]
fn quoted(out: &mut Vec<u8>, content: impl FnOnce(&mut Vec<u8>)) {
    out.push(b'"');
    content(out);
    out.push(b'"');
}

fn string(bytes: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    let plain = |byte: u8| (b' '..=b'~').contains(&byte) & (byte != b'"') & (byte != b'\\');
    if bytes.iter().fold(true, |all, &byte| all & plain(byte)) {
        out.extend_from_slice(bytes);
    } else {
        for character in String::from_utf8_lossy(bytes).chars() {
            match character {
                '"' | '\\' => out.extend_from_slice(&[b'\\', character as u8]),
                '\n' => out.extend_from_slice(b"\\n"),
                '\t' => out.extend_from_slice(b"\\t"),
                _ if is_unsafe(character) => _ = write!(out, "\\u{:04x}", u32::from(character)),
                _ => out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes()),
            }
        }
    }
    out.push(b'"');
}
