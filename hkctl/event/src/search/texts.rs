//! The strings of an event that its host chose.

use std::sync::Arc;

use crate::{Bytes, Event, File, Value};

/// The arguments with a space between them.
pub fn command_line(argv: &[Bytes]) -> Vec<u8> {
    argv.join(&b' ')
}

/// Whether a path, the command line, the message or a name passes the test.
pub(crate) fn any(event: &Event, test: impl Fn(&[u8]) -> bool) -> bool {
    let process = event.process.as_deref();
    let (comm, exe) = (process.map(|p| &*p.comm), process.and_then(|p| p.exe_path()));
    let fields = event.fields.iter().filter_map(|(_, value)| match value {
        Value::Text(text) => Some(&**text),
        _ => None,
    });
    let texts = [event.message.as_deref(), event.path(), event.path2(), comm, exe];
    texts.into_iter().flatten().chain(fields).any(&test)
        || event.argv.as_ref().is_some_and(|argv| test(&command_line(argv)))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// A path, or the name of a process, a user, a terminal or a container.
    Name,
    /// A message or one of the other fields.
    Content,
}

/// Shows `each` the strings that [`rewrite`] can replace.
pub(crate) fn for_each(event: &Event, mut each: impl FnMut(Role, &[u8])) {
    if let Some(process) = &event.process {
        let crate::Process { comm, cwd, root, tty, container, user, login_user, .. } = &**process;
        let names = [cwd, root, tty, container, user, login_user].into_iter().flatten();
        let names = names.chain([comm]).map(|name| &**name).chain(process.exe_path());
        names.for_each(|name| each(Role::Name, name));
    }
    [event.path(), event.path2()].into_iter().flatten().for_each(|path| each(Role::Name, path));
    for (_, value) in &event.fields {
        if let Value::Text(text) = value {
            each(Role::Content, text);
        }
    }
    event.message.iter().for_each(|message| each(Role::Content, message));
}

/// Replaces each string, other than an argument, for which `change` gives another. Returns whether
/// any was replaced. Descriptions that other events share stay as they were.
pub fn rewrite(event: &mut Event, mut change: impl FnMut(Role, &[u8]) -> Option<Bytes>) -> bool {
    let mut changed = false;
    let mut replace = |role, text: &mut Bytes| {
        let new = change(role, text).map(|new| *text = new).is_some();
        changed |= new;
        new
    };
    if let Some(shared) = &mut event.process {
        let mut process = (**shared).clone();
        let mut renamed = replace(Role::Name, &mut process.comm);
        renamed |= rewrite_path(&mut process.exe, &mut replace);
        let crate::Process { cwd, root, tty, container, user, login_user, .. } = &mut process;
        for name in [cwd, root, tty, container, user, login_user].into_iter().flatten() {
            renamed |= replace(Role::Name, name);
        }
        if renamed {
            *shared = Arc::new(process);
        }
    }
    rewrite_path(&mut event.file, &mut replace);
    rewrite_path(&mut event.file2, &mut replace);
    let fields = event.fields.iter_mut().filter_map(|(_, value)| match value {
        Value::Text(text) => Some(text),
        _ => None,
    });
    for text in fields.chain(&mut event.message) {
        replace(Role::Content, text);
    }
    changed
}

fn rewrite_path(
    file: &mut Option<Arc<File>>,
    replace: &mut impl FnMut(Role, &mut Bytes) -> bool,
) -> bool {
    let Some(file) = file else { return false };
    let mut path = file.path.clone();
    let replaced = replace(Role::Name, &mut path);
    if replaced {
        Arc::make_mut(file).path = path;
    }
    replaced
}
