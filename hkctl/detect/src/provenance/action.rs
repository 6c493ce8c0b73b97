//! What an event means for the graph.

use std::net::SocketAddr;

use hk_event::search::{is_exec, succeeded};
use hk_event::{Change, Event, Field, Kind, Name, Operation, Side};

use crate::provenance::graph::Relation;

#[derive(Clone, Copy)]
pub enum Object<'e> {
    /// The path that the kernel found, and whether the file had been deleted by then.
    File(&'e [u8], bool),
    Connection(Option<SocketAddr>, SocketAddr),
    /// The Unix socket behind the call's first descriptor, and its name.
    Socket(&'e [u8]),
    Pid(u32),
    Kernel,
}

/// Something that the event's process did, and how many bytes it moved.
pub type Action<'e> = (Relation, Object<'e>, u64);

/// The event's actions. There are at most two: a copy reads one object and writes another.
pub fn actions(event: &Event) -> [Option<Action<'_>>; 2] {
    use Relation::*;
    let on = |relation, object: Option<_>| object.map(|object| (relation, object, 0));
    let first = || file(event, Side::First);
    if event.kind != Kind::Syscall {
        let relation = match event.name {
            Name::Accept => Accepted,
            Name::Connect if succeeded(event) == Some(false) => Attempted,
            Name::Connect => Connected,
            Name::Send => Sent,
            Name::Receive => Received,
            Name::KernelExec if is_exec(event) => {
                return [on(Ran, first()), None];
            }
            _ => return [None, None],
        };
        return [on(relation, connection(event)), None];
    }
    let Some(call) = event.call.as_ref().filter(|_| event.may_have_worked()) else {
        return [None, None];
    };
    let name = event.call_name().unwrap_or_default();
    // `sendmmsg` and `recvmmsg` return a count of messages, not of bytes.
    let bytes = if name.ends_with("mmsg") { 0 } else { call.ret.unwrap_or(0).unsigned_abs() };
    let moved = |relation, object: Option<_>| {
        object.filter(|_| call.ret != Some(0)).map(|object| (relation, object, bytes))
    };
    let peer = || connection(event).or_else(|| socket(event));
    let target = || event.number(Field::TargetPid).map(|pid| Object::Pid(pid as u32));
    let second = || file(event, Side::Second);
    let changed = || {
        let (side, change) = event.changes().last()?;
        let relation = match change {
            Change::Made => Made,
            Change::Opened => return None,
            Change::Emptied => Truncated,
            Change::Written => Wrote,
            Change::Attributes => Changed,
            Change::Linked | Change::MovedIn => Named,
            Change::MovedAway | Change::Deleted => Deleted,
        };
        on(relation, file(event, side))
    };
    match (Operation::named(name), name) {
        (Some(Operation::Read), _) => {
            [moved(Read, first()).or_else(|| moved(Received, peer())), None]
        }
        (Some(Operation::Write), _) => {
            [moved(Wrote, first()).or_else(|| moved(Sent, peer())), None]
        }
        (Some(Operation::Copy), _) => match (&event.file, &event.file2) {
            (Some(_), None) => [moved(Read, first()), moved(Sent, connection(event))],
            (None, Some(_)) => [moved(Received, connection(event)), moved(Wrote, second())],
            _ => [moved(Read, first()), moved(Wrote, second())],
        },
        (Some(Operation::Map), _) => [on(Read, first()), changed()],
        (Some(Operation::Open), _) => {
            let is_folder = event.file.as_ref().is_some_and(|file| file.is_folder());
            let change = changed();
            [
                on(
                    Read,
                    first().filter(|_| !is_folder && change.is_none() && event.opens_to_read()),
                ),
                change,
            ]
        }
        (Some(Operation::Exec), _) => [on(Ran, first()), None],
        (Some(Operation::Link | Operation::Rename), _) => {
            [on(Became, first().filter(|_| second().is_some())), changed()]
        }
        (Some(_), _) => [changed(), None],
        (None, "connect") if event.socket.is_none() => {
            [on(Connected, event.path().map(Object::Socket)), None]
        }
        (None, "init_module" | "finit_module" | "kexec_load" | "kexec_file_load") => {
            [on(Read, first()), on(Loaded, Some(Object::Kernel))]
        }
        (None, "ptrace" | "process_vm_writev") => [on(Controlled, target()), None],
        (None, "kill" | "tkill" | "tgkill" | "pidfd_send_signal") => {
            [on(Signalled, target()), None]
        }
        _ => [None, None],
    }
}

pub fn connection(event: &Event) -> Option<Object<'static>> {
    let plain = |address: SocketAddr| (address.ip().to_canonical(), address.port()).into();
    let socket = event.socket.as_ref()?;
    Some(Object::Connection(socket.local.map(plain), plain(socket.remote?)))
}

fn socket(event: &Event) -> Option<Object<'_>> {
    event.file.as_ref().filter(|file| file.is_socket()).map(|file| Object::Socket(&file.path))
}

/// One of the event's files. Shared ones such as `/dev/null` are left out, since they pass no data
/// on and would link every process to every other.
pub fn file(event: &Event, side: Side) -> Option<Object<'_>> {
    const SHARED: [&str; 12] = [
        "/dev/null",
        "/dev/zero",
        "/dev/random",
        "/dev/urandom",
        "/dev/console",
        "/dev/tty",
        "/dev/pts/",
        "/dev/ptmx",
        "/dev/hvc",
        "/dev/vport",
        "anon_inode:",
        "socket:",
    ];
    const S_IFCHR: u32 = 0o2;
    let file = if side == Side::First { &event.file } else { &event.file2 }.as_deref()?;
    let path = side.resolved(event)?;
    // A regular file always counts, since anyone who can write to /dev can give it such a name.
    let is_plain = file.is_regular() && path.starts_with(b"/");
    // A container's own devices lie below another folder.
    let in_dev = || memchr::memmem::rfind(path, b"/dev/").filter(|_| file.mode >> 12 == S_IFCHR);
    let name = &path[in_dev().unwrap_or(0)..];
    let is_shared = !is_plain && SHARED.iter().any(|start| name.starts_with(start.as_bytes()));
    (!is_shared && !file.is_socket() && !path.is_empty())
        .then_some(Object::File(path, file.deleted))
}
