//! Turns a call's descriptors and subjects into its event's fields.

use std::sync::Arc;

use hk_record::syscalls::{Arg, Returns, Syscall};
use hk_record::{ADDRESS_ARG, CodeRole, MAX_GROUPS};

use crate::decode::fragment::{Code, Denial, Name, Object, Subject};
use crate::decode::reached::resolve;
use crate::decode::{paths, structures};
use crate::value::split_pair;
use crate::{Bytes, Event, Field, File, Side, Socket, Value};

/// Sets the event's file or socket from the call's first descriptor.
#[inline]
pub(crate) fn first(event: &mut Event, object: Object) {
    match object {
        Object::File(file) => event.file = Some(file),
        Object::Socket(socket) => event.socket = Some(socket),
    }
}

/// Sets the event's file or socket from the descriptor that the call returned.
pub(crate) fn returned(event: &mut Event, object: Object, subjects: &[Subject]) {
    match object {
        // Another thread can replace a descriptor, so the path lookup's result is preferred.
        Object::File(_) if subjects.iter().any(|s| matches!(s, Subject::Reached { .. })) => {}
        Object::File(file) if subjects.iter().any(|s| matches!(s, Subject::Name(_))) => {
            resolve(event, Side::First, file);
        }
        object => first(event, object),
    }
}

/// Adds a call's subjects to its event. `syscall` is `None` for io_uring, whose names are all
/// paths.
pub(crate) fn apply(event: &mut Event, syscall: Option<&Syscall>, subjects: &[Subject]) {
    let name = syscall.map_or(event.op.unwrap_or_default(), |syscall| syscall.name);
    // Names first, since the code that an exec found refines its name. Backwards, so that the
    // kernel's own copy wins over the second reading that a failed call adds.
    for subject in subjects.iter().rev() {
        if let Subject::Name(given) = subject {
            named(event, syscall, given);
        }
    }
    let is_symlink = name.starts_with("symlink") && symbolic_link(event, subjects).is_some();
    if (name.starts_with("mkdir") || name.starts_with("mknod"))
        && event.call_succeeded() == Some(true)
    {
        event.set(Field::Created, Value::Flag(true));
    }
    for subject in subjects.iter().filter(|it| !matches!(it, Subject::Name(_))).cloned() {
        match subject {
            Subject::Name(_) | Subject::Lookup(_) | Subject::Excluded => {}
            Subject::Reached { file, .. } if is_symlink => resolve(event, Side::Second, file),
            Subject::Reached { position, file } => reached(event, syscall, position, file),
            Subject::Created => event.set(Field::Created, Value::Flag(true)),
            Subject::Structure(kind, bytes) => _ = structures::apply(event, kind, &bytes),
            Subject::MountOption(key, value) => mount_option(event, name, key, value),
            Subject::Variable { pair, truncated } => {
                variable(event, pair);
                event.truncated |= truncated;
            }
            Subject::Vsock(address) => {
                let socket = Arc::make_mut(event.socket.get_or_insert_default());
                socket.vsock[usize::from(name != "bind")] = Some(address);
            }
            Subject::Descriptor(Object::File(file)) => _ = event.file2.get_or_insert(file),
            Subject::Descriptor(Object::Socket(socket)) => _ = event.socket.get_or_insert(socket),
            Subject::Inet(address) => {
                let mut socket = event.socket.as_deref().cloned().unwrap_or_default();
                let Socket { local, remote, .. } = &mut socket;
                *if name == "bind" { local } else { remote } = Some(address);
                event.socket = Some(socket.into());
            }
            Subject::Unix(path) => event.file = Some(File::named(&path)),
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
    // `sendfile` takes its destination first, but `path` is always the source.
    if name.starts_with("sendfile") {
        std::mem::swap(&mut event.file, &mut event.file2);
    }
}

/// Records a denial. Only an error becomes `ret`, so that no reader takes the call for a success.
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

/// Which of the event's files an argument names, if it is a path.
fn side_of(syscall: Option<&Syscall>, position: u8) -> Option<Side> {
    let position = usize::from(position);
    let rank = match syscall {
        Some(syscall) => syscall.positions(Arg::Path).position(|other| other == position),
        None => Some(position),
    };
    rank.map(Side::of_rank)
}

fn reached(event: &mut Event, syscall: Option<&Syscall>, position: u8, file: Arc<File>) {
    const MS_BIND_OR_MOVE: u64 = 0x3000;
    let takes_source = |flags: &u64| flags & MS_BIND_OR_MOVE != 0;
    if position == ADDRESS_ARG {
        resolve(event, Side::First, file);
    } else if let Some(side) = side_of(syscall, position) {
        resolve(event, side, file);
    } else if event.call.as_ref().and_then(|call| call.args().get(3)).is_some_and(takes_source) {
        event.file2 = Some(file);
    }
}

fn mount_option(event: &mut Event, call: &str, key: Bytes, value: Bytes) {
    if call == "fsconfig" {
        event.set(Field::Name, Value::Text(key));
        if !value.is_empty() {
            event.set(Field::Value, Value::Text(value));
        }
    } else if call == "mount" && *key != *b"source" {
        let option = if value.is_empty() { key.to_vec() } else { [key, value].join(&b'=') };
        let all = event.text(Field::Options).into_iter().chain([&*option]);
        event.set(Field::Options, Value::text(Vec::from_iter(all).join(&b',')));
    }
}

/// Adds an environment variable. Repeats are joined with colons, like the dynamic linker's lists.
fn variable(event: &mut Event, pair: Bytes) {
    let mut pairs = match event.field(Field::Env) {
        Some(Value::Pairs(pairs)) => pairs.to_vec(),
        _ => Vec::new(),
    };
    let (name, value) = split_pair(&pair);
    match pairs.iter_mut().find(|other| split_pair(other).0 == name) {
        Some(other) => *other = [&**other, value].join(&b':').into(),
        None => pairs.push(pair),
    }
    event.set(Field::Env, Value::Pairs(pairs.into()));
}

fn named(event: &mut Event, syscall: Option<&Syscall>, name: &Name) {
    let Some(side) = side_of(syscall, name.position) else {
        let field = match (syscall.map(|syscall| syscall.name), name.position) {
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
            File { path: name.path(), truncated, ..File::default() }.into()
        }
    };
    let as_given = side.as_given();
    event.remove(as_given);
    if paths::backtracks(&name.text) {
        event.push(as_given, Value::Text(name.text.clone()));
    }
    *side.file_mut(event) = Some(file);
}

/// Sets a symlink call's files. As for a hard link, `path` is the target and `path2` the new name.
fn symbolic_link(event: &mut Event, subjects: &[Subject]) -> Option<()> {
    let content = subjects.iter().find_map(|subject| match subject {
        Subject::Name(name) if name.position == 0 => Some(&name.text),
        _ => None,
    })?;
    let link = event.file2.take().or(event.file.take())?;
    let folder = (!content.starts_with(b"/")).then(|| paths::parent(&link.path));
    event.file = Some(File::named(&paths::absolute(event.process.as_deref(), folder, content)));
    event.file2 = Some(link);
    event.set(Field::Target, Value::Text(content.clone()));
    Some(())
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
                resolve(event, Side::First, file);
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
