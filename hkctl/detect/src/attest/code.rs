//! The code that an event says was about to run.

use hk_event::text::escaped;
use hk_event::{Event, Field, Kind, Name, Value};

pub struct Code {
    /// `program`, `interpreter`, `library` or `module`.
    pub role: String,
    pub name: String,
    /// `None` if the host could not hash it, or was told not to.
    pub sha256: Option<String>,
    pub in_memory: bool,
}

/// The digest of a part of a boot, such as `kernel`.
pub fn measurement(boot: &Event, part: &str) -> Option<String> {
    digest(boot, Field::from_name(&format!("{part}_sha256"))?)
}

fn digest(event: &Event, field: Field) -> Option<String> {
    match event.field(field)? {
        Value::Binary(digest) => Some(hex::encode(digest)),
        _ => None,
    }
}

/// Whether the event is an exec that did not fail.
pub fn is_exec(event: &Event) -> bool {
    matches!(event.syscall(), Some("execve" | "execveat"))
        && event.call.as_ref().is_some_and(|call| call.errno().is_none())
        && event.denied_by().is_none()
}

pub fn of(event: &Event) -> Vec<Code> {
    let sha256 = digest(event, Field::Sha256);
    let role = match (event.kind, event.syscall()) {
        (Kind::Attest, _) if event.name == Name::Hash => {
            escaped(event.text(Field::Role).unwrap_or_default())
        }
        // One that has not returned may have yet to find its file.
        _ if is_exec(event)
            && (sha256.is_some() || event.call.as_ref().is_some_and(|call| call.succeeded())) =>
        {
            "program".into()
        }
        (_, Some("init_module" | "finit_module")) if sha256.is_some() => "module".into(),
        (_, Some("mmap" | "mmap2")) if sha256.is_some() => "library".into(),
        _ => return Vec::new(),
    };
    let name =
        escaped(event.resolved_path().or(event.text(Field::Module)).unwrap_or(b"(from memory)"));
    let in_memory = event.file.as_ref().is_some_and(|file| file.in_memory);
    let interpreter = event.text(Field::Interpreter).map(|path| Code {
        role: "interpreter".into(),
        name: escaped(path),
        sha256: digest(event, Field::InterpreterSha256),
        in_memory: false,
    });
    [Code { role, name, sha256, in_memory }].into_iter().chain(interpreter).collect()
}
