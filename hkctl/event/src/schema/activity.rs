//! What both schemas need to know of an event, beyond its fields.

use crate::{Alarm, Change, Event, Field, File, Kind, Name, Operation, Side, ValueRef};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    Launch,
    Fork,
    Exit,
    /// An action on a file, and which of the event's files that is.
    File(FileAction, Side),
    LoadModule,
    UnloadModule,
    /// Any other system call.
    Call,
    Network,
    Dns,
    Logon,
    Logoff,
    SessionStart,
    Account,
    Group,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileAction {
    Create,
    Open,
    Read,
    Update,
    SetAttributes,
    Rename,
    Delete,
}

impl Activity {
    pub fn of(event: &Event) -> Self {
        use Name::*;
        match (event.kind, &event.name) {
            (Kind::Syscall, _) => Self::of_call(event),
            (Kind::System, KernelExec) => Self::Launch,
            (Kind::System, ProcessKilled) => Self::Exit,
            (Kind::Net, Dns) => Self::Dns,
            (Kind::Net, _) => Self::Network,
            (Kind::Auth, Authenticate | Login) => Self::Logon,
            (Kind::Auth, Logout | SessionEnd) => Self::Logoff,
            (Kind::Auth, SessionStart) => Self::SessionStart,
            (Kind::Auth, UserAdd | UserDelete | AccountChange | PasswordChange) => Self::Account,
            (Kind::Auth, AccountLock | AccountUnlock) => Self::Account,
            (Kind::Auth, GroupAdd | GroupDelete) => Self::Group,
            _ => Self::Other,
        }
    }

    fn of_call(event: &Event) -> Self {
        let (action, side) = match event.operation() {
            Some(Operation::Exec) => return Self::Launch,
            Some(Operation::Fork) if event.field(Field::Child).is_some() => return Self::Fork,
            Some(Operation::Exit) => return Self::Exit,
            Some(Operation::Open) => match event.changes().next() {
                Some((_, Change::Made)) => (FileAction::Create, Side::First),
                Some((_, Change::Emptied)) => (FileAction::Update, Side::First),
                _ => (FileAction::Open, Side::First),
            },
            Some(Operation::Read) => (FileAction::Read, Side::First),
            Some(Operation::Write | Operation::Truncate | Operation::Allocate) => {
                (FileAction::Update, Side::First)
            }
            Some(Operation::Copy) => (FileAction::Update, Side::Second),
            Some(Operation::Make) => (FileAction::Create, Side::First),
            Some(Operation::Link) => (FileAction::Create, Side::Second),
            Some(Operation::Rename) => (FileAction::Rename, Side::First),
            Some(Operation::Delete) => (FileAction::Delete, Side::First),
            Some(Operation::SetAttributes) => (FileAction::SetAttributes, Side::First),
            _ => {
                return match event.syscall() {
                    Some("init_module" | "finit_module") => Self::LoadModule,
                    Some("delete_module") => Self::UnloadModule,
                    _ => Self::Call,
                };
            }
        };
        if file(event, side).is_some() { Self::File(action, side) } else { Self::Call }
    }
}

pub fn file(event: &Event, side: Side) -> Option<&File> {
    match side {
        Side::First => event.file.as_deref(),
        Side::Second => event.file2.as_deref(),
    }
}

pub fn last_part(path: &[u8]) -> &[u8] {
    path.rsplit(|&byte| byte == b'/').find(|part| !part.is_empty()).unwrap_or(path)
}

/// Whether the peer began the connection. A `close` does not say.
pub fn is_inbound(event: &Event) -> Option<bool> {
    match event.name {
        Name::Accept | Name::Receive | Name::Bind | Name::Listen => Some(true),
        Name::Connect | Name::Send | Name::Dns => Some(false),
        _ => None,
    }
}

/// The name of its call, or of its event, or else its kind.
pub fn action(event: &Event) -> ValueRef<'_> {
    let name = [Field::Op, Field::Syscall, Field::Event].into_iter().find_map(|it| event.get(it));
    name.unwrap_or(ValueRef::Text(event.kind.name().as_bytes()))
}

/// The severity: from 0, for a record that is no alert or alarm, to 4, for a critical one.
pub fn severity(event: &Event) -> usize {
    match (event.get(Field::Rule).and(event.text(Field::Level)), Alarm::of(event)) {
        (Some(b"critical"), _)
        | (None, Some(Alarm::Tamper | Alarm::Violation | Alarm::KernelChanged)) => 4,
        (Some(b"high"), _) | (None, Some(_)) => 3,
        (Some(b"medium"), _) => 2,
        (Some(b"low"), _) => 1,
        _ => 0,
    }
}

/// An alert's ATT&CK techniques, such as `T1505.003`.
pub fn techniques(event: &Event) -> Vec<String> {
    let Some(ValueRef::Texts(tags)) = event.get(Field::Tags) else { return Vec::new() };
    let numbers = tags.iter().filter_map(|tag| str::from_utf8(tag).ok()?.strip_prefix("attack.t"));
    numbers
        .filter(|n| n.starts_with(|c: char| c.is_ascii_digit()))
        .map(|n| format!("T{n}"))
        .collect()
}

/// Names a process among those of all hosts and boots.
pub fn process_id(event: &Event) -> Option<String> {
    let process = event.process.as_ref()?;
    Some(format!("{:.16}-{}-{}-{}", event.host.id, event.boot, process.pid, process.started))
}
