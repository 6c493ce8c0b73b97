//! An event as one line for people.

use std::io::Write;

use hk_record::syscalls::{Arg, Returns};

use crate::digits::hex;
use crate::{Call, Event, File, Kind, Name, ValueRef, names, time};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    /// Single spaces, for a pipe.
    Plain,
    Aligned,
    /// Aligned, with a terminal's colours.
    Coloured,
}

const DIM: &str = "2";
const BOLD: &str = "1";
const RED: &str = "31";
const ALARM: &str = "1;31";
const SUBJECT: &str = "36";

/// Whether a terminal, an editor or a line splitter would act on a character instead of showing it.
/// All of them are below U+10000.
pub fn is_unsafe(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}')
        || matches!(character, '\u{2060}'..='\u{2069}' | '\u{feff}')
}

/// A host's bytes as harmless text. `printf %b` gives the bytes back.
pub fn escaped(bytes: &[u8]) -> String {
    let mut out = Vec::with_capacity(bytes.len());
    escape(bytes, b"", &mut out);
    String::from_utf8_lossy(&out).into_owned()
}

/// Appends escaped bytes. The `delimiters` are escaped too, so they cannot fake the next column.
fn escape<const N: usize>(bytes: &[u8], delimiters: &[u8; N], out: &mut Vec<u8>) {
    // With no early exit, the compiler can take many bytes at once.
    let is_plain = |byte: u8| {
        let is_delimiter = delimiters.iter().fold(false, |is, &it| is | (it == byte));
        (b' '..=b'~').contains(&byte) & (byte != b'\\') & !is_delimiter
    };
    if bytes.iter().fold(true, |all, &byte| all & is_plain(byte)) {
        return out.extend_from_slice(bytes);
    }
    let as_codes = |bytes: &[u8], out: &mut Vec<u8>| {
        for &byte in bytes {
            out.extend_from_slice(b"\\x");
            hex(&[byte], out);
        }
    };
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            let mut buffer = [0; 4];
            let encoded = character.encode_utf8(&mut buffer).as_bytes();
            match character {
                '\\' => out.extend_from_slice(b"\\\\"),
                '\n' => out.extend_from_slice(b"\\n"),
                '\t' => out.extend_from_slice(b"\\t"),
                _ if is_unsafe(character) || delimiters.contains(&encoded[0]) => {
                    as_codes(encoded, out);
                }
                _ => out.extend_from_slice(encoded),
            }
        }
        as_codes(chunk.invalid(), out);
    }
}

/// Appends the event and a newline.
pub fn write(event: &Event, style: Style, out: &mut Vec<u8>) {
    write_line(event, false, style, out);
}

/// Like [`write`], with the host's name after the time.
pub fn write_with_host(event: &Event, style: Style, out: &mut Vec<u8>) {
    write_line(event, true, style, out);
}

fn write_line(event: &Event, names_host: bool, style: Style, out: &mut Vec<u8>) {
    let mut line = Line { out, style };
    line.painted(DIM, |line| line.out.extend_from_slice(&time::stamp(event.time)));
    line.put(" ");
    if names_host {
        line.column("", 12, |line| escape(event.host.name.as_bytes(), b" ", line.out));
    }
    line.column(kind_colour(event.kind), 9, |line| line.put(event.kind.name()));
    line.column("", 8, |line| match &event.process {
        Some(process) => match &process.user {
            Some(user) => escape(user, b" ", line.out),
            None => ValueRef::Number(process.uid.into()).write(line.out),
        },
        None => line.put("-"),
    });
    line.column("", 20, |line| match &event.process {
        Some(process) => {
            escape(&process.comm, b" [", line.out);
            line.put("[");
            ValueRef::Number(process.pid.into()).write(line.out);
            line.put("]");
        }
        None => line.put(event.origin.name()),
    });
    // Warnings go before the event's own text, so that the host can neither fake nor hide them.
    for (set, warning) in [
        (!event.verified, "UNVERIFIED "),
        (event.in_doubt, "IN-DOUBT "),
        (event.time_suspect, "TIME-SUSPECT "),
        (event.spooled, "SPOOLED "),
    ] {
        if set {
            line.painted(ALARM, |line| line.put(warning));
        }
    }
    line.what(event);
    line.put("\n");
}

/// What happened, without the time and the process: `openat(AT_FDCWD, "/etc/shadow", O_RDONLY) = 3`.
pub fn summary(event: &Event) -> String {
    let mut out = Vec::new();
    Line { out: &mut out, style: Style::Plain }.what(event);
    String::from_utf8_lossy(&out).into_owned()
}

/// What a `kernel_changed` record is about: `sys_call_table+0x568 (data)`.
pub fn kernel_change(event: &Event) -> String {
    use crate::Field::{Address, Cause, Offset, Symbol};
    let show = |field| {
        let mut out = Vec::new();
        event.get(field)?.write(&mut out);
        Some(escaped(&out))
    };
    let named = show(Symbol).zip(show(Offset)).map(|(symbol, offset)| format!("{symbol}+{offset}"));
    let place = named.or_else(|| show(Address)).unwrap_or_default();
    format!("{place} ({})", show(Cause).unwrap_or_default())
}

fn kind_colour(kind: Kind) -> &'static str {
    match kind {
        Kind::Syscall => DIM,
        Kind::App => "32",
        Kind::Net => "34",
        Kind::Auth => "33",
        Kind::System | Kind::Attest => "35",
        Kind::Violation | Kind::Gap => ALARM,
    }
}

struct Line<'a> {
    out: &'a mut Vec<u8>,
    style: Style,
}

impl Line<'_> {
    fn what(&mut self, event: &Event) {
        let mut files = [("path", &event.file), ("path2", &event.file2)]
            .into_iter()
            .filter_map(|(name, file)| Some((name, file.as_deref()?)));
        match (&event.call, event.op) {
            (Some(call), Some(op)) => {
                self.painted(BOLD, |line| line.show(format_args!("io_uring:{op}")));
                self.result(call);
            }
            (Some(call), None) => self.call(call, &mut files),
            _ if event.name == Name::None => self.put("log"),
            _ => self.painted(BOLD, |line| escape(event.name.as_str().as_bytes(), b" ", line.out)),
        }
        for (name, file) in files {
            self.label(name);
            self.file(file);
        }
        if let Some(socket) = &event.socket {
            if let Some(proto) = socket.proto {
                self.put(" ");
                self.put(proto.name());
            }
            for end in [crate::Field::Local, crate::Field::Remote] {
                if let Some(address) = event.get(end) {
                    self.label(end.name());
                    self.painted(SUBJECT, |line| address.write(line.out));
                }
            }
        }
        if let Some(argv) = &event.argv {
            self.put(" argv=");
            self.value(ValueRef::Texts(argv));
        }
        if let Some(message) = &event.message {
            self.put(" ");
            self.quoted(message);
        }
        for (key, value) in &event.fields {
            self.label(key.name());
            self.value(value.into());
        }
        if event.truncated {
            self.put(" (truncated)");
        }
    }

    /// Writes a call. Each argument that is a path takes the next of `files`.
    fn call<'e>(&mut self, call: &Call, files: &mut impl Iterator<Item = (&'e str, &'e File)>) {
        let roles = call.syscall().map_or(&[Arg::Word; 6][..], |syscall| syscall.args);
        let name = call.name();
        self.painted(BOLD, |line| line.put(&name));
        self.put("(");
        // A symbolic link's content is a string to the kernel, and the event's first path.
        let is_path =
            |role| role == Arg::Path || (role == Arg::Text && name.starts_with("symlink"));
        self.listed(roles.iter().zip(call.args()), |line, (&role, &register)| {
            match is_path(role).then(|| files.next()).flatten() {
                Some((_, file)) => line.file(file),
                None => names::write_argument(role, register, line.out),
            }
        });
        self.put(")");
        self.result(call);
    }

    fn result(&mut self, call: &Call) {
        let syscall = call.syscall();
        self.put(" = ");
        match (call.ret, call.errno()) {
            (None, _) => self.put(if call.pending { "pending" } else { "?" }),
            (Some(ret), Some(errno)) => self.painted(RED, |line| match names::errno(errno) {
                Some(name) => line.show(format_args!("-{name}")),
                None => line.show(ret),
            }),
            (Some(ret), None) if syscall.is_some_and(|call| call.returns == Returns::Address) => {
                ValueRef::Address(ret.cast_unsigned()).write(self.out);
            }
            (Some(ret), None) => ValueRef::Signed(ret).write(self.out),
        }
    }

    fn file(&mut self, file: &File) {
        self.painted(SUBJECT, |line| line.quoted(&file.path));
        if file.in_memory {
            self.put(" (in memory)");
        } else if file.deleted {
            self.put(" (deleted)");
        }
    }

    fn value(&mut self, value: ValueRef<'_>) {
        match value {
            ValueRef::Text(text) => self.quoted(text),
            ValueRef::Texts(texts) | ValueRef::Pairs(texts) => {
                self.put("[");
                self.listed(texts.iter(), |line, text| line.quoted(text));
                self.put("]");
            }
            _ => value.write(self.out),
        }
    }

    #[inline(always)]
    fn label(&mut self, name: &str) {
        self.painted(DIM, |line| {
            line.put(" ");
            line.put(name);
            line.put("=");
        });
    }

    fn quoted(&mut self, bytes: &[u8]) {
        self.put("\"");
        escape(bytes, b"\"", self.out);
        self.put("\"");
    }

    fn listed<T>(&mut self, items: impl Iterator<Item = T>, mut each: impl FnMut(&mut Self, T)) {
        for (index, item) in items.enumerate() {
            if index > 0 {
                self.put(", ");
            }
            each(self, item);
        }
    }

    #[inline(always)]
    fn column(&mut self, colour: &str, width: usize, content: impl FnOnce(&mut Self)) {
        self.painted(colour, |line| {
            let start = line.out.len();
            content(line);
            let width = if line.style == Style::Plain { 0 } else { width };
            line.out.resize(line.out.len().max(start + width), b' ');
            line.out.push(b' ');
        });
    }

    #[inline(always)]
    fn painted(&mut self, colour: &str, content: impl FnOnce(&mut Self)) {
        if self.style != Style::Coloured || colour.is_empty() {
            return content(self);
        }
        self.show(format_args!("\x1b[{colour}m"));
        content(self);
        self.put("\x1b[0m");
    }

    #[inline(always)]
    fn put(&mut self, text: &str) {
        self.out.extend_from_slice(text.as_bytes());
    }

    fn show(&mut self, value: impl std::fmt::Display) {
        // Writing to a vector cannot fail.
        _ = write!(self.out, "{value}");
    }
}
