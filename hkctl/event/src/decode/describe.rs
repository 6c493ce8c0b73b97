//! A lane's descriptions of threads, files and sockets, and the records that refer to them.

use std::sync::Arc;

use hk_record::{self as record, Address, Body, Slot, UNSET, file_flags, text_flags};
use rustc_hash::FxHashMap;

use crate::decode::focus::Focus;
use crate::decode::fragment::{Code, Denial, Name, Object, Part, Request, Stamp, Subject, joined};
use crate::decode::{container, paths, reached, sockets, standalone, weight};
use crate::{Bytes, File, Host, Kind, Process};

/// The most memory for threads' descriptions. An honest generation stays far below it.
const MAX_THREAD_BYTES: usize = 16 << 20;

/// What every lane of a boot shares.
pub(crate) struct Context {
    pub host: Arc<Host>,
    /// The first clock offset that Linux claimed. It is used for seals from before that claim.
    pub wall_offset: i64,
    pub focus: Focus,
}

#[derive(Default)]
pub(crate) struct Descriptions {
    threads: FxHashMap<u32, Arc<Process>>,
    thread_bytes: usize,
    objects: Vec<Option<Object>>,
    /// The io_uring lookup that the next subject belongs to.
    pub of_lookup: Option<u32>,
    /// The library in which the next edge starts.
    in_library: Option<Object>,
    /// The process that the lane's next records are of.
    pub current: Option<Arc<Process>>,
}

impl Descriptions {
    /// Stores a description, or turns any other record into the parts of a fragment.
    #[inline(always)]
    pub fn resolve(
        &mut self,
        body: &Body<'_>,
        context: &Context,
        stamp: impl FnOnce(&Self) -> Stamp,
    ) -> Option<(Stamp, Part)> {
        let request = |call, args, file| Request { call, args: Some(args), object: self.get(file) };
        let part = match *body {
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
            Body::Message { .. } if !context.focus.has_lines => Part::Nothing,
            Body::Renumbered { old_tid } => Part::Renumbered { old_tid },
            Body::Ended { status } => Part::Ended { status },
            Body::Submit { request, opcode, file } => {
                Part::Submit { request, opcode, object: self.get(file) }
            }
            Body::SubmitName { request, index, base, name } => {
                Part::SubmitName { request, name: self.name(index, base, name) }
            }
            Body::Complete { request, result, more } => Part::Complete { request, result, more },
            Body::Lookup { request, index, lookup } => Part::Lookup { request, index, lookup },
            Body::OfLookup { lookup } => {
                self.of_lookup = Some(lookup);
                return None;
            }
            Body::InLibrary { file } => {
                self.in_library = self.get(Some(file));
                return None;
            }
            Body::KernelExec { name } => Part::KernelExec(self.name(0, None, name)),
            Body::Net(_)
            | Body::Attempt { .. }
            | Body::Outcome { .. }
            | Body::Dns { .. }
            | Body::Question { .. } => {
                let stamp = stamp(self);
                let event = Box::new(stamp.clone().event(&context.host, Kind::Net));
                return Some((stamp, sockets::part(body, |slot| self.peek(Some(slot)), event)?));
            }
            Body::Message { .. }
            | Body::Mapping { .. }
            | Body::Auth { .. }
            | Body::System { .. }
            | Body::Edge(_)
            | Body::Granularity { .. }
            | Body::Trace { .. }
            | Body::Gap { .. } => {
                let stamp = stamp(self);
                let library = self.in_library.take().and_then(Object::into_file);
                let described = |slot| self.get(slot)?.into_file();
                let event =
                    standalone::event(body, described, library, stamp.clone(), &context.host)?;
                return Some((stamp, Part::Whole(event)));
            }
            _ => match (self.of_lookup.take(), self.subject(body)?) {
                (Some(lookup), subject) => Part::OfLookup { lookup, subject },
                (None, subject) => Part::Subject(subject),
            },
        };
        Some((stamp(self), part))
    }

    #[inline]
    pub fn get(&self, slot: Option<Slot>) -> Option<Object> {
        self.peek(slot).cloned()
    }

    #[inline]
    pub fn peek(&self, slot: Option<Slot>) -> Option<&Object> {
        self.objects.get(usize::from(slot?))?.as_ref()
    }

    pub fn forget_objects(&mut self) {
        self.objects.clear();
    }

    fn learn(&mut self, body: &Body<'_>) {
        match body {
            Body::Thread(thread) => {
                let mut process = process(thread);
                if let Some(old) = self.threads.get(&thread.tid)
                    && (process.exe.is_none() && old.started == process.started)
                {
                    // An exiting thread has no executable or folders any more, so keep the old
                    // ones.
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
            Body::Switch { tid } => self.current = self.threads.get(tid).cloned(),
            Body::File(file) => self.set(file.slot, Object::File(self::file(file).into())),
            Body::Socket(socket) => self.set(socket.slot, sockets::object(socket)),
            _ => self.current = None,
        }
    }

    fn set(&mut self, slot: Slot, object: Object) {
        if self.objects.is_empty() {
            self.objects.resize(usize::from(Slot::MAX) + 1, None);
        }
        self.objects[usize::from(slot)] = Some(object);
    }

    fn name(&self, position: u8, base: Option<Slot>, text: &[u8]) -> Name {
        let (base, text) = (self.get(base).and_then(Object::into_file), text.into());
        Name { position, base, text, root: self.current.as_ref().and_then(|it| it.root.clone()) }
    }

    fn unix_address(&self, name: &[u8]) -> Bytes {
        match sockets::unix_name(name) {
            name if name.starts_with(b"@") => name,
            name => paths::absolute(self.current.as_deref(), None, &name).into(),
        }
    }

    fn subject(&self, body: &Body<'_>) -> Option<Subject> {
        Some(match *body {
            Body::Name { arg, base, name } => Subject::Name(self.name(arg, base, name)),
            Body::Descriptor { file, .. } => Subject::Descriptor(self.get(Some(file))?),
            Body::Address(Address::Inet(address)) => Subject::Inet(address),
            Body::Address(Address::Unix(name)) => Subject::Unix(self.unix_address(name)),
            Body::Address(other) => Subject::Vsock(sockets::vsock(other)?),
            Body::Reached { arg, file, name } => Subject::Reached {
                position: arg,
                file: reached::entry(self.get(Some(file))?.into_file()?, name),
            },
            Body::Created => Subject::Created,
            Body::Structure { kind, bytes } => Subject::Structure(kind, bytes.into()),
            Body::MountOption { key, value } => Subject::MountOption(key.into(), value.into()),
            Body::Variable(text) => Subject::Variable {
                pair: joined(text.pieces).into(),
                truncated: text.flags & text_flags::TRUNCATED != 0,
            },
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

fn process(thread: &record::Thread<'_>) -> Process {
    const MAX_NAME_BYTES: usize = 64;
    let some = |bytes: &[u8]| (!bytes.is_empty()).then(|| Bytes::from(bytes));
    let name = |bytes: &[u8]| some(&bytes[..bytes.len().min(MAX_NAME_BYTES)]);
    let exe = record::File { flags: thread.exe_flags, path: thread.exe, ..Default::default() };
    let mut process = Process {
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
        capabilities: thread.capabilities,
        mount_namespace: Some(thread.mount_namespace).filter(|&inode| inode != 0),
        user: name(thread.user),
        login_user: name(thread.login_user),
        ..Process::default()
    };
    container::fill(&mut process, thread);
    process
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
        origin: (!file.origin.is_empty()).then(|| file.origin.into()),
        is_in_lower_layer: file.flags & file_flags::LOWER_LAYER != 0,
    }
}
