//! Terms: the hashes that the index stores for a block, and that a filter looks up.
//!
//! Terms come from single fragments, so a block's terms depend on no other block. Whenever an event
//! matches a pattern, one of its fragments has one of that pattern's terms.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::decode::call::IO_URING_ENTER;
use crate::decode::fragment::{self, Fragment, Object, Part, Request, Step, Subject};
use crate::event::COMM_BYTES;
use crate::index::bloom::{hash, mix};
use crate::search::login_address;
use crate::{Abi, Event, File, Name, Process, Socket, Value};

/// An event can match only if it has one of these terms.
#[derive(Clone, Debug, Default)]
pub struct Clause {
    pub(crate) terms: Vec<u64>,
    /// Byte strings of which a block with one of those terms must hold one, if any are known.
    pub(crate) needles: Option<Vec<Vec<u8>>>,
}

impl Clause {
    pub(crate) fn new(terms: impl IntoIterator<Item = u64>) -> Self {
        Self { terms: terms.into_iter().collect(), needles: None }
    }

    pub(crate) fn with_needles(self, needles: &[&[u8]]) -> Self {
        Self { needles: Some(needles.iter().copied().map(Vec::from).collect()), ..self }
    }

    pub(crate) fn of_comm(name: &[u8]) -> Self {
        let name = &name[..name.len().min(COMM_BYTES)];
        Self::new([Term::Comm.text(name)]).with_needles(&[name])
    }

    /// The union of clauses. It is `None` if there are none, or if one of them is `None`.
    pub(crate) fn any(clauses: impl IntoIterator<Item = Option<Self>>) -> Option<Self> {
        let clauses = clauses.into_iter().collect::<Option<Vec<_>>>()?;
        clauses.into_iter().reduce(|left, right| Self {
            terms: [left.terms, right.terms].concat(),
            needles: left.needles.zip(right.needles).map(|(left, right)| [left, right].concat()),
        })
    }
}

/// A kind of term. The numbers are part of the index's format.
#[derive(Clone, Copy)]
pub(crate) enum Term {
    /// A path, or a folder above it.
    Path = 1,
    /// Any one component of a path.
    PathName = 2,
    /// A component of what may be a symbolic link's target, whose folder is not known.
    LinkName = 3,
    Exe = 4,
    ExeName = 5,
    Comm = 6,
    /// The first four bytes of a digest.
    Digest = 7,
    Address = 8,
    Port = 9,
    Pid = 10,
    Session = 11,
    UserId = 12,
    UserName = 13,
    Call = 14,
    Event = 15,
}

impl Term {
    #[inline]
    pub fn number(self, number: impl Into<u64>) -> u64 {
        mix(self as u64, number.into())
    }

    #[inline]
    pub fn text(self, text: &[u8]) -> u64 {
        self.number(hash(text))
    }

    pub fn path(self, path: &[u8]) -> u64 {
        names(path).map(hash).fold(self as u64, mix)
    }

    pub fn address(address: IpAddr) -> u64 {
        match address.to_canonical() {
            IpAddr::V4(address) => Self::Address.number(address.to_bits()),
            IpAddr::V6(address) => Self::Address.text(&address.octets()),
        }
    }

    #[inline]
    pub fn call(abi: Abi, number: u32) -> u64 {
        Self::Call.number((abi as u64) << 32 | u64::from(number))
    }

    /// The term that every io_uring operation has.
    pub fn operation() -> u64 {
        Self::call(Abi::Arm64, IO_URING_ENTER)
    }
}

fn names(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    path.split(|&byte| byte == b'/')
}

/// Calls a test on each term of a fragment, and says whether it held for any.
pub(crate) struct Terms<F> {
    test: F,
    /// Cached results for descriptions, by address. Holding the `Arc` keeps the address from reuse.
    processes: FxHashMap<usize, (Arc<Process>, bool)>,
    files: FxHashMap<usize, (Arc<File>, bool)>,
}

impl<F: FnMut(u64) -> bool> Terms<F> {
    /// The most cached results, since a hostile kernel can make any number of descriptions.
    const MAX_REMEMBERED: usize = 4096;

    pub fn new(test: F) -> Self {
        Self { test, processes: FxHashMap::default(), files: FxHashMap::default() }
    }

    #[inline]
    pub fn fragment(&mut self, Fragment { stamp, part }: &Fragment) -> bool {
        let by_process = stamp.process.as_ref().is_some_and(|process| self.process(process));
        by_process
            | match part {
                Part::Enter(request)
                | Part::Call(request, ..)
                | Part::Query(request, _)
                | Part::Denied(request, _) => {
                    let Request { call, object, .. } = request;
                    self.call(*call) | self.object(object.as_ref())
                }
                Part::Exit { call, object, .. } => self.call(*call) | self.object(object.as_ref()),
                Part::Subject(subject) | Part::OfLookup { subject, .. } => self.subject(subject),
                Part::Submit { object, .. } => {
                    (self.test)(Term::operation()) | self.object(object.as_ref())
                }
                Part::SubmitName { name, .. } => self.name(name),
                Part::KernelExec(name) => self.event_name(&Name::KernelExec) | self.name(name),
                Part::Ended { status } => {
                    status & 0x7f != 0 && self.event_name(&Name::ProcessKilled)
                }
                Part::Network { step, .. } => match &**step {
                    Step::Attempt(event) | Step::Close(event) | Step::Dns { event, .. } => {
                        self.event(event)
                    }
                    Step::Outcome(socket, _) => self.socket(socket),
                },
                Part::Whole(event) => self.event(event),
                Part::Renumbered { .. } | Part::Lookup { .. } | Part::Complete { .. } => false,
                Part::Passed | Part::Nothing => false,
            }
    }

    fn any(&mut self, terms: impl IntoIterator<Item = u64>) -> bool {
        terms.into_iter().fold(false, |held, term| held | (self.test)(term))
    }

    fn call(&mut self, call: hk_record::Call) -> bool {
        (self.test)(Term::call(if call.arm32 { Abi::Arm32 } else { Abi::Arm64 }, call.number))
    }

    fn event_name(&mut self, name: &Name) -> bool {
        (self.test)(Term::Event.text(name.as_str().as_bytes()))
    }

    fn tree(&mut self, [whole, each]: [Term; 2], path: &[u8]) -> bool {
        let mut above = whole as u64;
        self.any(names(path).map(hash).flat_map(|name| {
            above = mix(above, name);
            [above, each.number(name)]
        }))
    }

    fn path(&mut self, path: &[u8]) -> bool {
        self.tree([Term::Path, Term::PathName], path)
    }

    #[inline]
    fn process(&mut self, process: &Arc<Process>) -> bool {
        if let Some(&(_, held)) = self.processes.get(&Arc::as_ptr(process).addr()) {
            return held;
        }
        let ids = [process.uid, process.euid].into_iter().chain(process.auid);
        let users = [&process.user, &process.host_user, &process.login_user].into_iter().flatten();
        let held = self.any([Term::Pid.number(process.pid), Term::Comm.text(&process.comm)])
            | self.any(process.session.map(|session| Term::Session.number(session)))
            | self.any(ids.map(|id| Term::UserId.number(id)))
            | self.any(users.map(|name| Term::UserName.text(name)))
            | process.exe_path().is_some_and(|exe| self.tree([Term::Exe, Term::ExeName], exe));
        if self.processes.len() == Self::MAX_REMEMBERED {
            self.processes.clear();
        }
        self.processes.insert(Arc::as_ptr(process).addr(), (process.clone(), held));
        held
    }

    fn file(&mut self, file: &Arc<File>) -> bool {
        if let Some(&(_, held)) = self.files.get(&Arc::as_ptr(file).addr()) {
            return held;
        }
        let held = self.path(&file.path) | file.origin.as_ref().is_some_and(|it| self.path(it));
        if self.files.len() == Self::MAX_REMEMBERED {
            self.files.clear();
        }
        self.files.insert(Arc::as_ptr(file).addr(), (file.clone(), held));
        held
    }

    fn address(&mut self, address: SocketAddr) -> bool {
        self.any([Term::address(address.ip()), Term::Port.number(address.port())])
    }

    fn socket(&mut self, socket: &Socket) -> bool {
        socket.local.is_some_and(|it| self.address(it))
            | socket.remote.is_some_and(|it| self.address(it))
    }

    #[inline]
    fn object(&mut self, object: Option<&Object>) -> bool {
        match object {
            Some(Object::File(file)) => self.file(file),
            Some(Object::Socket(socket)) => self.socket(socket),
            None => false,
        }
    }

    fn digest(&mut self, digest: &[u8]) -> bool {
        digest.get(..4).is_some_and(|start| (self.test)(Term::Digest.text(start)))
    }

    fn name(&mut self, name: &fragment::Name) -> bool {
        let is_relative =
            !name.text.starts_with(b"/") || name.base.is_some() || name.root.is_some();
        let as_link = name.position == 0 && is_relative && {
            let root = name.root.as_ref().is_some_and(|root| self.path(root));
            let from_root = crate::decode::paths::join(b"/", &name.text, None);
            root | self.path(&from_root)
                | self.any(names(&name.text).map(|name| Term::LinkName.text(name)))
        };
        as_link
            | match &name.base {
                Some(base) if name.text.is_empty() => self.file(base),
                _ => self.path(&name.path()),
            }
    }

    fn subject(&mut self, subject: &Subject) -> bool {
        match subject {
            Subject::Name(name) => self.name(name),
            Subject::Descriptor(object) => self.object(Some(object)),
            &Subject::Inet(address) => self.address(address),
            Subject::Unix(path) => self.path(path),
            Subject::Reached { file, .. } => self.file(file),
            Subject::Code(code) => {
                code.file.as_ref().is_some_and(|file| self.file(file))
                    | code.sha256.as_ref().is_some_and(|digest| self.digest(digest))
                    | (code.fresh && self.event_name(&Name::Hash))
            }
            Subject::Vsock(_)
            | Subject::Lookup(_)
            | Subject::Created
            | Subject::Structure(..)
            | Subject::MountOption(..)
            | Subject::Variable { .. }
            | Subject::Target { .. }
            | Subject::Module(_)
            | Subject::Groups(_)
            | Subject::Argv { .. }
            | Subject::Denied(_)
            | Subject::Excluded => false,
        }
    }

    fn event(&mut self, event: &Event) -> bool {
        let mut held = self.event_name(&event.name)
            | event.file.as_ref().is_some_and(|file| self.file(file))
            | event.socket.as_ref().is_some_and(|socket| self.socket(socket))
            | login_address(event).is_some_and(|address| self.address(address));
        for (_, value) in &event.fields {
            held |= matches!(value, Value::Binary(digest) if self.digest(digest));
        }
        held
    }
}
