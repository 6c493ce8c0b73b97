//! What an event means for the graph.

use std::net::SocketAddr;

use hk_event::{Event, Field, File, Kind, Name};

use crate::provenance::graph::Relation;

const O_ACCESS: u64 = 0o3;
const O_WRONLY: u64 = 0o1;
const O_CREAT: u64 = 0o100;
const O_TRUNC: u64 = 0o1000;
const O_DIRECTORY: u64 = 0o4_0000;
const O_PATH: u64 = 0o1000_0000;
const PROT_WRITE: u64 = 2;
const MAP_SHARED: u64 = 1;
const S_IFMT: u32 = 0o17_0000;
const S_IFDIR: u32 = 0o4_0000;

#[derive(Clone, Copy)]
pub enum Object<'e> {
    /// The path that the kernel found, and whether the file had been deleted by then.
    File(&'e [u8], bool),
    Connection(Option<SocketAddr>, SocketAddr),
    Pid(u32),
    Kernel,
}

/// Something that the event's process did, and how many bytes it moved.
pub type Action<'e> = (Relation, Object<'e>, u64);

/// At most two: a copy reads one thing and writes another.
pub fn actions(event: &Event) -> [Option<Action<'_>>; 2] {
    use Relation::*;
    let plain = |address: SocketAddr| (address.ip().to_canonical(), address.port()).into();
    let connection = event
        .socket
        .as_ref()
        .and_then(|s| Some(Object::Connection(s.local.map(plain), plain(s.remote?))));
    let on = |relation, object: Option<_>| object.map(|object| (relation, object, 0));
    if event.kind == Kind::Net {
        let relation = match event.name {
            Name::Accept => Accepted,
            Name::Connect => Connected,
            Name::Send => Sent,
            Name::Receive => Received,
            _ => return [None, None],
        };
        return [on(relation, connection), None];
    }
    // A call that never returned, such as the one that loads a hostile module, may have worked.
    let call = event.call.as_ref().filter(|_| event.denied_by().is_none());
    let Some(call) = call.filter(|call| call.errno().is_none()) else {
        return [None, None];
    };
    let name = event.op.or(event.syscall()).unwrap_or_default();
    let first = event.file.as_deref().and_then(|first| file(first, event.text(Field::Resolved)));
    let second = event.file2.as_deref().and_then(|second| file(second, None));
    let bytes = call.ret.unwrap_or(0).unsigned_abs();
    // These two return a count of messages.
    let moved = |relation, object: Option<_>| {
        let counted = if name.contains("mmsg") { 0 } else { bytes };
        object.filter(|_| call.ret != Some(0)).map(|object| (relation, object, counted))
    };
    let input = || moved(Read, first).or(moved(Received, connection));
    let output = |file| moved(Wrote, file).or(moved(Sent, connection));
    let target = event.number(Field::TargetPid).map(|pid| Object::Pid(pid as u32));
    let argument = |index: usize| call.args().get(index).copied().unwrap_or(0);
    match name.trim_end_matches("64") {
        "read" | "readv" | "pread" | "preadv" | "preadv2" | "read_fixed" | "recv" | "recvfrom"
        | "recvmsg" | "recvmmsg" => [input(), None],
        "write" | "writev" | "pwrite" | "pwritev" | "pwritev2" | "write_fixed" | "send"
        | "sendto" | "sendmsg" | "sendmmsg" | "send_zc" | "sendmsg_zc" => [output(first), None],
        "copy_file_range" | "sendfile" | "splice" | "tee" => match (&event.file, &event.file2) {
            (Some(_), None) => [moved(Read, first), moved(Sent, connection)],
            (None, Some(_)) => [moved(Received, connection), moved(Wrote, second)],
            _ => [moved(Read, first), moved(Wrote, second)],
        },
        "mmap" | "mmap2" => {
            let writes = argument(2) & PROT_WRITE != 0 && argument(3) & MAP_SHARED != 0;
            [on(Read, first), on(Wrote, first.filter(|_| writes))]
        }
        "open" | "openat" | "openat2" | "creat" => {
            let flags = event.open_flags().unwrap_or(0);
            let is_folder = event.file.as_ref().is_some_and(|file| file.mode & S_IFMT == S_IFDIR);
            let first = first.filter(|_| !is_folder && flags & (O_DIRECTORY | O_PATH) == 0);
            let change = if flags & O_TRUNC != 0 { Truncated } else { OpenedToWrite };
            [
                on(Read, first.filter(|_| flags & O_ACCESS != O_WRONLY && flags & O_TRUNC == 0)),
                on(change, first.filter(|_| flags & (O_CREAT | O_TRUNC) != 0)),
            ]
        }
        "execve" | "execveat" => [on(Ran, first), None],
        "truncate" | "ftruncate" if argument(1) == 0 => [on(Truncated, first), None],
        "truncate" | "ftruncate" | "fallocate" | "connect" => [on(Wrote, first), None],
        "mkdir" | "mkdirat" | "mknod" | "mknodat" => [on(Named, first), None],
        "rename" | "renameat" | "renameat2" | "link" | "linkat" | "symlink" | "symlinkat" => {
            [on(Became, first.filter(|_| second.is_some())), on(Named, second)]
        }
        "unlink" | "unlinkat" | "rmdir" => [on(Deleted, first), None],
        "chmod" | "fchmod" | "fchmodat" | "fchmodat2" | "chown" | "chown32" | "fchown"
        | "fchown32" | "fchownat" | "lchown" | "setxattr" | "fsetxattr" | "lsetxattr"
        | "utimensat" => [on(Changed, first), None],
        "init_module" | "finit_module" | "kexec_load" | "kexec_file_load" => {
            [on(Read, first), on(Loaded, Some(Object::Kernel))]
        }
        "ptrace" | "process_vm_writev" => [on(Controlled, target), None],
        "kill" | "tkill" | "tgkill" | "pidfd_send_signal" => [on(Signalled, target), None],
        _ => [None, None],
    }
}

/// Leaves out what everything shares without passing data on, which would link everything.
fn file<'e>(file: &'e File, resolved: Option<&'e [u8]>) -> Option<Object<'e>> {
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
    let path = resolved.unwrap_or(&file.path);
    // Anyone who can write to /dev can name a plain file so.
    let is_plain = file.mode & S_IFMT == 0o10_0000 && path.starts_with(b"/");
    let is_shared = !is_plain && SHARED.iter().any(|start| path.starts_with(start.as_bytes()));
    (!is_shared && !path.is_empty()).then_some(Object::File(path, file.deleted))
}
