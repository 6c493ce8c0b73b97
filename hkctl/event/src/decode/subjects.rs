//! Turns a call's descriptors and subjects into its event's fields.

use std::sync::Arc;

use hk_record::{CodeRole, MAX_GROUPS};
use hk_syscalls::{Arg, Returns, Syscall};

use crate::decode::fragment::{Code, Denial, Name, Object, Subject};
use crate::decode::paths;
use crate::{Event, Field, File, Socket, Value};

/// What is behind the call's first descriptor.
#[inline]
pub(crate) fn first(event: &mut Event, object: Object) {
    match object {
        Object::File(file) => event.file = Some(file),
        Object::Socket(socket) => event.socket = Some(socket),
    }
}

/// What is behind the descriptor that the call returned.
pub(crate) fn returned(event: &mut Event, object: Object, subjects: &[Subject]) {
    match object {
        Object::File(file) if subjects.iter().any(|s| matches!(s, Subject::Name(_))) => {
            resolve(event, file);
        }
        object => first(event, object),
    }
}

/// `syscall` is `None` for io_uring, whose names are all paths.
pub(crate) fn apply(event: &mut Event, syscall: Option<&Syscall>, subjects: &[Subject]) {
    let name = syscall.map_or(event.op.unwrap_or_default(), |syscall| syscall.name);
    // Names first, since the code that an exec found refines its name. Backwards, so that the
    // kernel's own copy wins over the second reading that a failed call adds.
    for subject in subjects.iter().rev() {
        if let Subject::Name(given) = subject {
            named(event, syscall, given);
        }
    }
    if name.starts_with("symlink") {
        symbolic_link(event, subjects);
    }
    for subject in subjects.iter().cloned() {
        match subject {
            Subject::Name(_) | Subject::Excluded => {}
            Subject::Descriptor(Object::File(file)) => _ = event.file2.get_or_insert(file),
            Subject::Descriptor(Object::Socket(socket)) => _ = event.socket.get_or_insert(socket),
            Subject::Inet(address) => {
                let mut socket = event.socket.as_deref().cloned().unwrap_or_default();
                let Socket { local, remote, .. } = &mut socket;
                *if name == "bind" { local } else { remote } = Some(address);
                event.socket = Some(socket.into());
            }
            Subject::Unix(path) if path.starts_with(b"@") => event.file = Some(File::named(&path)),
            Subject::Unix(path) => event.file = Some(File::named(&absolute(event, None, &path))),
            Subject::Target { pid, tid } if syscall.is_some_and(|s| s.returns == Returns::Pid) => {
                event.set(
                    if pid == tid { Field::Child } else { Field::Thread },
                    Value::Number(tid.into()),
                );
            }
            Subject::Target { pid, tid } => {
                event.set(Field::TargetPid, Value::Number(pid.into()));
                event.set(Field::TargetTid, Value::Number(tid.into()));
            }
            Subject::Module(module) => event.set(Field::Module, Value::Text(module)),
            Subject::Groups(groups) => {
                let asked = event.call.as_ref().and_then(|call| call.args().first());
                event.truncated |= asked.is_some_and(|&count| count as u32 as usize > MAX_GROUPS);
                event.set(Field::Groups, Value::Text(groups));
            }
            Subject::Argv { argv, truncated } => {
                if argv.is_none() {
                    event.set(Field::Omitted, Value::Flag(true));
                }
                event.argv = argv;
                event.truncated |= truncated;
            }
            Subject::Code(code) => ran(event, code),
            Subject::Denied(denial) => denied(event, denial),
        }
    }
    // Its first descriptor is where the data goes.
    if name.starts_with("sendfile") {
        std::mem::swap(&mut event.file, &mut event.file2);
    }
}

/// Only an error becomes `ret`, so that no reader can take the call for a success.
fn denied(event: &mut Event, Denial { by, answer }: Denial) {
    event.set(Field::DeniedBy, Value::text(by.name()));
    let Some(call) = &mut event.call else { return };
    call.ret = answer;
    if call.succeeded()
        && let Some(faked) = call.ret.take()
    {
        event.set(Field::FakeRet, Value::Signed(faked));
    }
}

fn named(event: &mut Event, syscall: Option<&Syscall>, name: &Name) {
    let position = usize::from(name.position);
    let rank = match syscall {
        Some(syscall) => syscall.positions(Arg::Path).position(|other| other == position),
        None => Some(position),
    };
    let Some(rank) = rank else {
        let field = match (syscall.map(|syscall| syscall.name), position) {
            (Some("symlink" | "symlinkat"), _) => return,
            (Some("mount"), 0) => Field::Source,
            (Some("mount"), _) => Field::Filesystem,
            _ => Field::Name,
        };
        return event.set(field, Value::Text(name.text.clone()));
    };
    let file = match &name.base {
        Some(base) if name.text.is_empty() => base.clone(),
        // The call is about its descriptor.
        None if name.text.is_empty() => return,
        base => {
            let truncated = base.as_ref().is_some_and(|base| base.truncated);
            let path =
                absolute(event, Some(base.as_ref().map_or(b"/", |base| &base.path)), &name.text);
            File { path: path.into(), truncated, ..File::default() }.into()
        }
    };
    let as_given = [Field::AsGiven, Field::AsGiven2][rank.min(1)];
    event.remove(as_given);
    if paths::backtracks(&name.text) {
        event.push(as_given, Value::Text(name.text.clone()));
    }
    *if rank == 0 { &mut event.file } else { &mut event.file2 } = Some(file);
}

/// Without a base, from where the process itself would start.
fn absolute(event: &Event, base: Option<&[u8]>, name: &[u8]) -> Vec<u8> {
    let process = event.process.as_deref();
    let root = process.and_then(|process| process.root.as_deref());
    let own = if name.starts_with(b"/") { root } else { process.and_then(|p| p.cwd.as_deref()) };
    paths::join(base.or(own).unwrap_or_default(), name, root)
}

/// As with a hard link, `path` is what is linked to and `path2` the new name.
fn symbolic_link(event: &mut Event, subjects: &[Subject]) {
    let content = subjects.iter().find_map(|subject| match subject {
        Subject::Name(name) if name.position == 0 => Some(&name.text),
        _ => None,
    });
    let Some(content) = content else { return };
    let Some(link) = event.file2.take().or(event.file.take()) else { return };
    let folder = (!content.starts_with(b"/")).then(|| paths::parent(&link.path));
    event.file = Some(File::named(&absolute(event, folder, content)));
    event.file2 = Some(link);
    event.set(Field::Target, Value::Text(content.clone()));
}

fn ran(event: &mut Event, code: Code) {
    let hash = match (code.role, code.file) {
        (CodeRole::Interpreter, file) => {
            if let Some(file) = file {
                event.set(Field::Interpreter, Value::Text(file.path.clone()));
            }
            Field::InterpreterSha256
        }
        (CodeRole::Program, file) => {
            if let Some(file) = file {
                resolve(event, file);
            }
            Field::Sha256
        }
        // The kernel maps the program and its loader during an exec.
        (CodeRole::Library, _) if event.syscall().is_some_and(|call| call.starts_with("exec")) => {
            return;
        }
        (CodeRole::Library | CodeRole::Module, file) => {
            event.file = event.file.take().or(file);
            Field::Sha256
        }
    };
    if let Some(digest) = code.sha256 {
        event.set(hash, Value::Binary(digest));
    }
}

/// Keeps the path that the caller named, with all else from the file that the kernel found.
fn resolve(event: &mut Event, found: Arc<File>) {
    let named = event.file.take().filter(|named| named.path != found.path);
    event.file = Some(match named.filter(|_| event.field(Field::AsGiven).is_none()) {
        Some(named) => {
            event.set(Field::Resolved, Value::Text(found.path.clone()));
            File { path: named.path.clone(), ..File::clone(&found) }.into()
        }
        None => found,
    });
}
