//! The strings of an event that its host chose.

use std::sync::Arc;

use crate::{Bytes, Event, Field, File, Key, Process, Type, Value, ValueRef, Visitor};

/// The arguments with a space between them.
pub fn command_line(argv: &[Bytes]) -> Vec<u8> {
    argv.join(&b' ')
}

/// Whether a path, the command line, the message, a name or a digest passes the test.
pub(crate) fn any(event: &Event, test: impl Fn(&[u8]) -> bool) -> bool {
    let process = event.process.as_deref();
    let (comm, exe) = (process.map(|p| &*p.comm), process.and_then(|p| p.exe_path()));
    let texts = [event.message.as_deref(), event.path(), event.path2(), comm, exe];
    let is_text =
        |value: &&Value| !matches!(value, Value::Number(_) | Value::Signed(_) | Value::Flag(_));
    let mut fields = event.fields.iter().map(|(_, value)| value).filter(is_text);
    texts.into_iter().flatten().any(&test)
        || fields.any(|value| test(&ValueRef::from(value).to_bytes()))
        || event.argv.as_ref().is_some_and(|argv| test(&command_line(argv)))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// A path, or the name of a process, a user, a terminal or a container.
    Name,
    /// A message or one of the other fields.
    Content,
}

impl Role {
    /// A field's role, or `None` if the host did not choose its value.
    fn of(field: Field) -> Option<Self> {
        match field.of_type() {
            Type::Name => Some(Self::Name),
            Type::Text | Type::Texts | Type::Object => Some(Self::Content),
            Type::Time | Type::Number | Type::Flag | Type::Word | Type::Numbers | Type::Words => {
                None
            }
        }
    }
}

/// Shows `each` the strings that [`rewrite`] can replace.
pub(crate) fn for_each(event: &Event, each: impl FnMut(Role, &[u8])) {
    struct Strings<F>(F);

    impl<F: FnMut(Role, &[u8])> Strings<F> {
        fn show(&mut self, role: Role, value: ValueRef<'_>) {
            value.for_each_item(|item| {
                if let ValueRef::Text(text) = item {
                    self.0(role, text);
                }
            });
        }
    }

    impl<'e, F: FnMut(Role, &[u8])> Visitor<'e> for Strings<F> {
        #[inline(always)]
        fn field(&mut self, field: Field, value: ValueRef<'e>) {
            if let Some(role) = Role::of(field).filter(|_| field != Field::Argv) {
                self.show(role, value);
            }
        }

        fn unlisted(&mut self, _: &'e str, value: ValueRef<'e>) {
            self.show(Role::Content, value);
        }
    }

    let mut strings = Strings(each);
    event.visit(&mut strings);
    if let Some(after) = event.call.as_ref().and_then(|call| call.after.as_ref()) {
        let names = after.names().chain([&after.comm]).map(|name| &**name);
        names.chain(after.exe_path()).for_each(|name| strings.0(Role::Name, name));
    }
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
    let after = event.call.as_mut().and_then(|call| call.after.as_mut());
    for shared in event.process.iter_mut().chain(after) {
        let mut process = Process::clone(shared);
        let mut renamed = replace(Role::Name, &mut process.comm);
        renamed |= rewrite_path(&mut process.exe, &mut replace);
        process.names_mut().for_each(|name| renamed |= replace(Role::Name, name));
        if renamed {
            *shared = Arc::new(process);
        }
    }
    rewrite_path(&mut event.file, &mut replace);
    rewrite_path(&mut event.file2, &mut replace);
    for (key, value) in &mut event.fields {
        let role = match key {
            &mut Key::Listed(field) => Role::of(field),
            Key::Unlisted(_) => Some(Role::Content),
        };
        match (role, value) {
            (Some(role), Value::Text(text)) => _ = replace(role, text),
            (Some(role), Value::Texts(texts) | Value::Pairs(texts)) => {
                Arc::make_mut(texts).iter_mut().for_each(|text| _ = replace(role, text));
            }
            _ => {}
        }
    }
    event.message.iter_mut().for_each(|message| _ = replace(Role::Content, message));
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
