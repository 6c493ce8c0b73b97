//! A lane's descriptions of threads, files and sockets, and the records that refer to them.

use std::sync::Arc;

use hk_record::{self as record, Address, Body, Slot, UNSET, file_flags, text_flags};
use rustc_hash::FxHashMap;

use crate::decode::fragment::{Code, Denial, Name, Object, Part, Request, Stamp, Subject};
use crate::decode::{standalone, weight};
use crate::{Bytes, File, Host, Process, Protocol, Socket};

const AF_UNIX: u16 = 1;
const AF_INET: u16 = 2;
const AF_INET6: u16 = 10;
const SOCK_STREAM: u16 = 1;
const SOCK_DGRAM: u16 = 2;
const IPPROTO_MPTCP: u16 = 262;
const S_IFSOCK: u32 = 0o140_000;

/// An honest generation stays far below this.
const MAX_THREAD_BYTES: usize = 16 << 20;

/// What every lane of a boot shares.
pub(crate) struct Context {
    pub host: Arc<Host>,
    /// The first that Linux claimed, for what was sealed before it claimed any.
    pub wall_offset: i64,
}

#[derive(Default)]
pub(crate) struct Descriptions {
    threads: FxHashMap<u32, Arc<Process>>,
    thread_bytes: usize,
    objects: Vec<Option<Object>>,
    /// Whose records these are.
    pub current: Option<Arc<Process>>,
}

impl Descriptions {
    /// Takes in a description, or resolves what another record refers to.
    #[inline]
    pub fn resolve(
        &mut self,
        body: Body<'_>,
        context: &Context,
        stamp: impl FnOnce(&Self) -> Stamp,
    ) -> Option<(Stamp, Part)> {
        let request = |call, args, file| Request { call, args: Some(args), object: self.get(file) };
        let part = match body {
            Body::Enter { call, args, file } => Part::Enter(request(call, args, file)),
            Body::Query { call, args, file, ret } => Part::Query(request(call, args, file), ret),
            Body::Denied { call, args, file, by, answer } => {
                Part::Denied(request(call, args, file), Denial { by, answer })
            }
            Body::Exit { call, ret, file } => Part::Exit { call, ret, object: self.get(file) },
            Body::Start
            | Body::Thread(_)
            | Body::Switch { .. }
            | Body::File(_)
            | Body::Socket(_) => {
                self.learn(body);
                return None;
            }
            Body::Renumbered { old_tid } => Part::Renumbered { old_tid },
            Body::Ended { status } => Part::Ended { status },
            Body::Submit { request, opcode, file } => {
                Part::Submit { request, opcode, object: self.get(file) }
            }
            Body::SubmitName { request, index, base, name } => {
                Part::SubmitName { request, name: self.name(index, base, name) }
            }
            Body::Complete { request, result, more } => Part::Complete { request, result, more },
            Body::Message { .. }
            | Body::Net(_)
            | Body::Dns { .. }
            | Body::Question { .. }
            | Body::Auth { .. }
            | Body::System { .. }
            | Body::Edge(_)
            | Body::Trace { .. }
            | Body::Gap { .. } => {
                let stamp = stamp(self);
                let event = standalone::event(body, self, stamp.clone(), &context.host)?;
                return Some((stamp, Part::Whole(event.into())));
            }
            _ => Part::Subject(self.subject(body)?),
        };
        Some((stamp(self), part))
    }

    #[inline]
    pub fn get(&self, slot: Option<Slot>) -> Option<Object> {
        self.objects.get(usize::from(slot?))?.clone()
    }

    pub fn forget_objects(&mut self) {
        self.objects.clear();
    }

    fn learn(&mut self, body: Body<'_>) {
        match body {
            Body::Thread(thread) => {
                let mut process = process(&thread);
                if let Some(old) = self.threads.get(&thread.tid)
                    && (process.exe.is_none() && old.started == process.started)
                {
                    // An exiting thread has let go of these already.
                    (process.exe, process.cwd) = (old.exe.clone(), old.cwd.clone());
                    process.root = old.root.clone();
                }
                let process = Arc::new(process);
                self.thread_bytes += weight::of_process(&process);
                if self.thread_bytes > MAX_THREAD_BYTES {
                    self.threads.clear();
                    self.thread_bytes = 0;
                }
                if let Some(old) = self.threads.insert(thread.tid, process.clone()) {
                    self.thread_bytes = self.thread_bytes.saturating_sub(weight::of_process(&old));
                }
                self.current = Some(process);
            }
            Body::Switch { tid } => self.current = self.threads.get(&tid).cloned(),
            Body::File(file) => self.set(file.slot, Object::File(self::file(&file).into())),
            Body::Socket(socket) => self.set(socket.slot, self::socket(&socket)),
            _ => self.current = None,
        }
    }

    fn set(&mut self, slot: Slot, object: Object) {
        self.objects.resize(usize::from(Slot::MAX) + 1, None);
        self.objects[usize::from(slot)] = Some(object);
    }

    fn name(&self, position: u8, base: Option<Slot>, text: &[u8]) -> Name {
        Name { position, base: self.get(base).and_then(Object::into_file), text: text.into() }
    }

    fn subject(&self, body: Body<'_>) -> Option<Subject> {
        Some(match body {
            Body::Name { arg, base, name } => Subject::Name(self.name(arg, base, name)),
            Body::Descriptor { file, .. } => Subject::Descriptor(self.get(Some(file))?),
            Body::Address(Address::Inet(address)) => Subject::Inet(address),
            Body::Address(Address::Unix(name)) => Subject::Unix(unix_name(name)),
            Body::Target { pid, tid } => Subject::Target { pid, tid },
            Body::Module { name } => Subject::Module(name.into()),
            Body::Groups(pieces) => {
                let bytes = joined(pieces);
                let ids = bytes.as_chunks().0.iter().map(|&id| u32::from_le_bytes(id).to_string());
                Subject::Groups(ids.collect::<Vec<_>>().join(",").as_bytes().into())
            }
            Body::Argv(text) => {
                let bytes = joined(text.pieces);
                let arguments = bytes.split_inclusive(|&byte| byte == 0);
                let argv = arguments.map(|arg| arg.strip_suffix(b"\0").unwrap_or(arg).into());
                Subject::Argv {
                    argv: (text.flags & text_flags::OMITTED == 0).then(|| argv.collect()),
                    truncated: text.flags & text_flags::TRUNCATED != 0,
                }
            }
            Body::Code(code) => Subject::Code(Code {
                role: code.role,
                file: self.get(code.file).and_then(Object::into_file),
                fresh: code.fresh,
                sha256: code.sha256.map(|digest| digest[..].into()),
            }),
            Body::Excluded => Subject::Excluded,
            _ => return None,
        })
    }
}

pub(crate) fn joined(pieces: record::Pieces<'_>) -> Vec<u8> {
    pieces.collect::<Vec<_>>().concat()
}

fn process(thread: &record::Thread<'_>) -> Process {
    const MAX_NAME_BYTES: usize = 64;
    let some = |bytes: &[u8]| (!bytes.is_empty()).then(|| Bytes::from(bytes));
    let name = |bytes: &[u8]| some(&bytes[..bytes.len().min(MAX_NAME_BYTES)]);
    let exe = record::File { flags: thread.exe_flags, path: thread.exe, ..Default::default() };
    Process {
        pid: thread.pid,
        ppid: thread.ppid,
        started: thread.started,
        uid: thread.uid,
        euid: thread.euid,
        suid: thread.suid,
        fsuid: thread.fsuid,
        gid: thread.gid,
        egid: thread.egid,
        sgid: thread.sgid,
        fsgid: thread.fsgid,
        auid: Some(thread.auid).filter(|&id| id != UNSET),
        session: Some(thread.session).filter(|&id| id != UNSET),
        comm: thread.comm.into(),
        exe: (!thread.exe.is_empty()).then(|| file(&exe).into()),
        cwd: some(thread.cwd),
        root: some(thread.root).filter(|root| **root != *b"/"),
        tty: some(thread.tty),
        container: container(thread.cgroup, thread.pid_namespace),
        user: name(thread.user),
        login_user: name(thread.login_user),
        ..Process::default()
    }
}

/// The id or name that a runtime put in the cgroup's path, or else the pid namespace.
fn container(cgroup: &[u8], pid_namespace: u32) -> Option<Bytes> {
    let is_id = |word: &&[u8]| word.len() == 64 && word.iter().all(u8::is_ascii_hexdigit);
    let id = cgroup.split(|byte| b"/-.:".contains(byte)).find(is_id);
    let name = || {
        cgroup.split(|&byte| byte == b'/').find_map(|part| {
            let between = |start: &[u8], end: &[u8]| part.strip_prefix(start)?.strip_suffix(end);
            between(b"lxc.payload.", b"")
                .or(between(b"machine-", b".scope"))
                .or(between(b"systemd-nspawn@", b".service"))
        })
    };
    let namespace = || format!("pid:[{pid_namespace}]").as_bytes().into();
    id.or_else(name).map(Bytes::from).or_else(|| (pid_namespace != 0).then(namespace))
}

fn file(file: &record::File<'_>) -> File {
    File {
        path: file.path.into(),
        device: file.device,
        inode: file.inode,
        mode: file.mode.into(),
        uid: file.uid,
        gid: file.gid,
        truncated: file.flags & file_flags::TRUNCATED != 0,
        deleted: file.flags & file_flags::DELETED != 0,
        in_memory: file.flags & file_flags::MEMORY != 0,
    }
}

fn socket(socket: &record::Socket<'_>) -> Object {
    if matches!(socket.family, AF_INET | AF_INET6) {
        let proto = match (socket.socket_type, socket.protocol) {
            (SOCK_STREAM, 0 | 6 | IPPROTO_MPTCP) => Some(Protocol::Tcp),
            (SOCK_DGRAM, 0 | 17) => Some(Protocol::Udp),
            _ => None,
        };
        let [local, remote] = [socket.local, socket.remote].map(|address| {
            inet(address).filter(|address| address.port() != 0 || !address.ip().is_unspecified())
        });
        return Object::Socket(Socket { proto, local, remote }.into());
    }
    let path = match (socket.family, socket.remote, socket.local) {
        (AF_UNIX, Address::Unix(name @ [_, ..]), _)
        | (AF_UNIX, _, Address::Unix(name @ [_, ..])) => unix_name(name),
        _ => format!("socket:[{}]", socket.inode).as_bytes().into(),
    };
    Object::File(File { path, inode: socket.inode, mode: S_IFSOCK, ..File::default() }.into())
}

pub(crate) fn inet(address: Address<'_>) -> Option<std::net::SocketAddr> {
    match address {
        Address::Inet(address) => Some(address),
        _ => None,
    }
}

/// An abstract name starts with `@`, as `ss` shows it.
fn unix_name(name: &[u8]) -> Bytes {
    match name {
        [0, name @ ..] => [b"@", name].concat().into(),
        _ => name.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_container_is_known_by_its_runtimes_id_or_else_by_its_namespace() {
        let id = "0123456789abcdef".repeat(4);
        for (cgroup, namespace, expected) in [
            (format!("/system.slice/docker-{id}.scope"), 7, Some(&*id)),
            (format!("/kubepods/burstable/pod12/{id}"), 0, Some(&id)),
            ("/lxc.payload.web/init.scope".into(), 7, Some("web")),
            ("/user.slice".into(), 7, Some("pid:[7]")),
            ("/system.slice/ssh.service".into(), 0, None),
        ] {
            assert_eq!(
                container(cgroup.as_bytes(), namespace).as_deref(),
                expected.map(str::as_bytes)
            );
        }
    }
}
