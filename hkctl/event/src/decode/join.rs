//! Joins the fragments of calls, which it is given in order of time.

use std::sync::Arc;

use hk_abi::seal;
use hk_record::syscalls::Returns;
use hk_record::{ADDRESS_ARG, Call, UNSET};
use rustc_hash::FxHashMap;

use crate::decode::call::{self, EXECVE, IO_URING_ENTER, OpenCall};
use crate::decode::fragment::{Code, Fragment, Object, Part, Request, Stamp, Subject};
use crate::decode::lines::Lines;
use crate::decode::login::AccountTools;
use crate::decode::network::Network;
use crate::decode::{reached, weight};
use crate::{Cursor, Event, Field, File, Host, Kind, Name, Outline, Value, names};

/// The most memory for open calls: enough for some 80,000 blocked threads. Past it, entries and
/// results become separate events.
const MAX_HELD_BYTES: usize = 48 << 20;

/// The most subjects of one call. A signal to a large group has more, but an event shows only one.
const MAX_SUBJECTS: usize = 128;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Key {
    /// The call that this thread is in.
    Thread(u32),
    /// Subjects that came before their call's only record, as those of a query do.
    Early(u32),
    Operation(u32),
}

/// A quick test of a call, before its event is made. Making unwanted events would take most of a
/// search's time.
pub type Sieve = Arc<dyn Fn(&Outline<'_>) -> bool + Send + Sync>;

pub(crate) struct Joiner {
    host: Arc<Host>,
    open: FxHashMap<Key, Box<OpenCall>>,
    /// The operation that each thread in `io_uring_enter` submitted last.
    submitting: FxHashMap<u32, u32>,
    /// The operation that each lookup is for, and which of its paths that is.
    lookups: FxHashMap<u32, (u32, u8)>,
    held_bytes: usize,
    lines: Lines,
    tools: AccountTools,
    pub network: Network,
    pub sieve: Option<Sieve>,
    pub ready: Vec<Event>,
}

impl Joiner {
    pub fn new(host: Arc<Host>) -> Self {
        let (open, submitting, lookups, lines, tools, network, ready) = Default::default();
        Self {
            host,
            open,
            submitting,
            lookups,
            held_bytes: 0,
            lines,
            tools,
            network,
            sieve: None,
            ready,
        }
    }

    /// Takes the next fragment. A record completes at most two events and has at least two bytes,
    /// so each event gets a cursor of its own.
    #[inline(always)]
    pub fn take(&mut self, Fragment { stamp, part }: Fragment) {
        match part {
            Part::Call(request, ret, exit) => {
                self.leave_calls(&stamp);
                let mut call = OpenCall::new(stamp, request);
                call.stamp.cursor.offset = exit;
                self.make_event(&mut call, Some(ret), None);
            }
            Part::Passed => self.leave_calls(&stamp),
            Part::Enter(request) => {
                self.release(Key::Early(stamp.tid));
                self.begin(Key::Thread(stamp.tid), OpenCall::new(stamp, request).into());
            }
            part => self.take_other(stamp, part),
        }
    }

    fn take_other(&mut self, stamp: Stamp, part: Part) {
        let tid = stamp.tid;
        match part {
            Part::Call(..) | Part::Passed | Part::Enter(_) | Part::Nothing => {}
            Part::Whole(mut event) => {
                match event.kind {
                    Kind::App => {
                        self.address_line(&mut event);
                        self.lines.follow(&mut event);
                    }
                    Kind::Auth => self.tools.name_account(&mut event),
                    Kind::Net => self.network.name_remote(&mut event),
                    _ => {}
                }
                reached::show_origins(&mut event);
                self.ready.push(*event);
            }
            Part::Exit { call, ret, object } => self.exit(stamp, call, ret, object),
            Part::Query(request, ret) => {
                let mut call = self.claim_subjects(stamp, request);
                self.emit(&mut call, Some(ret), None);
            }
            Part::Denied(request, denial) => {
                let mut call = self.claim_subjects(stamp, request);
                call.subjects.push(Subject::Denied(denial));
                self.emit(&mut call, None, None);
            }
            Part::Subject(subject) => self.subject(stamp, subject),
            Part::Renumbered { old_tid } => {
                self.abandon(Key::Thread(tid), stamp.cursor);
                if let Some(call) = self.release(Key::Thread(old_tid)) {
                    self.hold(Key::Thread(tid), call);
                }
            }
            Part::Ended { status } => self.ended(stamp, status),
            Part::Submit { request, opcode, object } => {
                if self.open.contains_key(&Key::Thread(tid)) {
                    self.submitting.insert(tid, request);
                }
                let call = Call { number: IO_URING_ENTER, arm32: false };
                let mut call = OpenCall::new(stamp, Request { call, args: None, object });
                call.op = Some(call::operation(opcode));
                self.begin(Key::Operation(request), call.into());
            }
            Part::SubmitName { request, name } => {
                self.add(Key::Operation(request), &stamp, Subject::Name(name));
            }
            Part::Lookup { request, index, lookup } => {
                if self.add(Key::Operation(request), &stamp, Subject::Lookup(lookup)) {
                    self.lookups.insert(lookup, (request, index));
                }
            }
            Part::OfLookup { lookup, mut subject } => {
                let Some(&(request, index)) = self.lookups.get(&lookup) else { return };
                if let Subject::Reached { position, .. } = &mut subject {
                    *position = index;
                }
                self.add(Key::Operation(request), &stamp, subject);
            }
            Part::KernelExec(name) => {
                let call = Call { number: EXECVE, arm32: false };
                let call = OpenCall::new(stamp.clone(), Request { call, args: None, object: None });
                self.begin(Key::Thread(tid), OpenCall { is_kernels: true, ..call }.into());
                self.add(Key::Thread(tid), &stamp, Subject::Name(name));
            }
            Part::Network { socket, step } => {
                self.network.take(&stamp, socket, *step, &mut self.ready)
            }
            Part::Complete { request, result, more } => {
                let key = Key::Operation(request);
                let call = if more { self.open.get(&key).cloned() } else { self.release(key) };
                if let Some(call) = call {
                    self.emit(&mut completed(call, &stamp), Some(result.into()), None);
                }
            }
        }
    }

    /// Emits every open call with no result. Their cursors lie above `last`'s records, and depend
    /// on no other open call. Connections stay open until the boot ends, since a search skips the
    /// blocks that have no part of them.
    pub fn abandon_all(&mut self, last: Cursor, ends_boot: bool) {
        let mut previous = seal::MAX_BYTES as u32;
        let mut cursor = |rank: u32| {
            previous = (seal::MAX_BYTES as u32 + rank).max(previous + 1);
            Cursor { offset: previous, ..last }
        };
        let ranked = |(key, call)| match key {
            Key::Thread(tid) => Some((tid % (1 << 29), call)),
            Key::Operation(request) => Some(((1 << 29) + request % (1 << 29), call)),
            Key::Early(_) => None,
        };
        let mut calls: Vec<(u32, Box<OpenCall>)> = self.open.drain().filter_map(ranked).collect();
        calls.sort_unstable_by_key(|(rank, call)| (*rank, call.stamp.cursor));
        for (rank, mut call) in calls {
            call.stamp.cursor = cursor(rank);
            self.emit(&mut call, None, None);
        }
        if ends_boot {
            let network = std::mem::take(&mut self.network);
            let mut events = Vec::from_iter(network.unfinished().map(|(inode, place, waiting)| {
                ((1 << 30) + (inode % (1 << 27)) as u32 * 8 + place as u32, waiting.unanswered())
            }));
            events.sort_unstable_by_key(|(rank, event)| (*rank, event.cursor));
            for (rank, event) in events {
                self.ready.push(Event { cursor: cursor(rank), ..event });
            }
            (self.lines, self.tools) = Default::default();
        }
        self.submitting.clear();
        self.lookups.clear();
        self.held_bytes = 0;
    }

    pub fn open_calls(&self) -> impl Iterator<Item = (Key, &OpenCall)> {
        self.open.iter().map(|(&key, call)| (key, &**call))
    }

    pub fn call_of(&self, tid: u32) -> Option<&OpenCall> {
        self.open.get(&Key::Thread(tid)).map(|call| &**call)
    }

    /// The calls that are under way and have not been shown as pending.
    pub fn unannounced(&mut self) -> impl Iterator<Item = &mut OpenCall> {
        let calls = self.open.iter_mut().filter(|(key, _)| !matches!(key, Key::Early(_)));
        calls.map(|(_, call)| &mut **call).filter(|call| !call.announced)
    }

    /// Abandons the thread's open call, since a whole new call shows that it has ended.
    #[inline(always)]
    fn leave_calls(&mut self, stamp: &Stamp) {
        if !self.open.is_empty() {
            self.release(Key::Early(stamp.tid));
            self.abandon(Key::Thread(stamp.tid), stamp.cursor);
        }
    }

    /// Makes the call whose only record comes after its subjects.
    #[inline]
    fn claim_subjects(&mut self, stamp: Stamp, request: Request) -> OpenCall {
        let tid = stamp.tid;
        self.abandon(Key::Thread(tid), stamp.cursor);
        let mut call = OpenCall::new(stamp, request);
        if let Some(early) = self.release(Key::Early(tid)) {
            call.stamp.weaken(&early.stamp);
            call.subjects = early.subjects;
        }
        call
    }

    #[inline]
    fn begin(&mut self, key: Key, mut call: Box<OpenCall>) {
        self.abandon(key, call.stamp.cursor);
        let syscall = hk_record::syscalls::by_number(call.abi(), call.request.call.number);
        if syscall.is_some_and(|syscall| syscall.returns == Returns::Never)
            || self.held_bytes > MAX_HELD_BYTES
        {
            return self.emit(&mut call, None, None);
        }
        call.weight = size_of::<OpenCall>()
            + call.stamp.process.as_deref().map_or(0, weight::of_process)
            + match &call.request.object {
                Some(Object::File(file)) => file.path.len(),
                _ => 0,
            };
        self.hold(key, call);
    }

    #[inline]
    fn exit(&mut self, stamp: Stamp, call: Call, ret: i64, object: Option<Object>) {
        let key = Key::Thread(stamp.tid);
        match self.release(key) {
            Some(mut open) if call.number == UNSET || open.request.call == call => {
                if let (Some(before), Some(after)) = (&open.stamp.process, &stamp.process) {
                    open.after =
                        (!Arc::ptr_eq(before, after) && before != after).then(|| after.clone());
                }
                if let Some(Object::File(file)) = &object
                    && !self.lines.is_empty()
                    && open.starts_file()
                {
                    self.lines.take(file);
                }
                return self.emit(&mut completed(open, &stamp), Some(ret), object);
            }
            Some(other) => self.emit(&mut displaced(other, stamp.cursor), None, None),
            None => {}
        }
        let early = self.release(Key::Early(stamp.tid));
        if call.number != UNSET {
            let mut orphan = OpenCall::new(stamp, Request { call, args: None, object: None });
            orphan.subjects = early.map(|early| early.subjects).unwrap_or_default();
            self.emit(&mut orphan, Some(ret), object);
        }
    }

    fn subject(&mut self, stamp: Stamp, subject: Subject) {
        if let Subject::Code(code @ Code { fresh: true, sha256: Some(digest), .. }) = &subject {
            let mut event = stamp.clone().event(&self.host, Kind::Attest);
            (event.name, event.file) = (Name::Hash, code.file.clone());
            event.push(Field::Role, Value::text(code.role.name()));
            event.push(Field::Sha256, Value::Binary(digest.clone()));
            reached::show_origins(&mut event);
            self.ready.push(event);
        }
        if let (Subject::Argv { argv: Some(argv), .. }, Some(process)) = (&subject, &stamp.process)
        {
            self.tools.note_exec(process, argv);
        }
        let is_address = matches!(
            subject,
            Subject::Inet(_)
                | Subject::Unix(_)
                | Subject::Vsock(_)
                | Subject::Reached { position: ADDRESS_ARG, .. }
        );
        let key = match self.submitting.get(&stamp.tid) {
            Some(&request) if is_address => Key::Operation(request),
            _ if self.open.contains_key(&Key::Thread(stamp.tid)) => Key::Thread(stamp.tid),
            // No query runs code or sends a signal: these came outside any recorded call.
            _ if matches!(subject, Subject::Code(_) | Subject::Target { .. }) => return,
            _ => Key::Early(stamp.tid),
        };
        if matches!(key, Key::Early(_))
            && !self.open.contains_key(&key)
            && self.held_bytes <= MAX_HELD_BYTES
        {
            let request = Request { call: Call::default(), args: None, object: None };
            let early = OpenCall::new(Stamp { process: None, ..stamp.clone() }, request);
            self.hold(key, OpenCall { weight: size_of::<OpenCall>(), ..early }.into());
        }
        self.add(key, &stamp, subject);
    }

    /// Gives a line that was sent on an unconnected socket the address that its call named.
    fn address_line(&self, line: &mut Event) {
        let call = self.call_of(line.tid).filter(|_| is_unaddressed(line));
        if let Some(Subject::Unix(path)) = call.and_then(|call| call.subjects.last()) {
            line.file = Some(File::named(path));
        }
    }

    /// Adds a subject to an open call. Returns false if there is no such call, or no room.
    fn add(&mut self, key: Key, stamp: &Stamp, subject: Subject) -> bool {
        let Some(call) = self.open.get_mut(&key) else { return false };
        let has_room = call.subjects.len() < MAX_SUBJECTS && self.held_bytes <= 2 * MAX_HELD_BYTES;
        if has_room {
            let weight = subject.weight();
            call.stamp.weaken(stamp);
            call.subjects.push(subject);
            call.weight += weight;
            self.held_bytes += weight;
        }
        has_room
    }

    fn ended(&mut self, stamp: Stamp, status: u32) {
        if let Some(call) = self.release(Key::Thread(stamp.tid)) {
            // The kernel ends its thread if the program cannot be started.
            let ret = call.is_kernels.then_some(-1);
            self.emit(&mut displaced(call, stamp.cursor), ret, None);
        }
        self.release(Key::Early(stamp.tid));
        let signal = status & 0x7f;
        if signal != 0 && stamp.process.as_ref().is_some_and(|process| process.pid == stamp.tid) {
            let mut event = stamp.event(&self.host, Kind::System);
            let name = names::signal(signal.into()).map_or(signal.to_string(), String::from);
            event.name = Name::ProcessKilled;
            event.push(Field::Signal, Value::text(name));
            self.ready.push(event);
        }
    }

    /// Emits a call with no result, since a later record shows that it will never have one.
    #[inline]
    fn abandon(&mut self, key: Key, later: Cursor) {
        if let Some(call) = self.release(key) {
            self.emit(&mut displaced(call, later), None, None);
        }
    }

    #[inline]
    pub fn hold(&mut self, key: Key, call: Box<OpenCall>) {
        self.held_bytes += call.weight;
        self.open.insert(key, call);
    }

    #[inline]
    pub fn release(&mut self, key: Key) -> Option<Box<OpenCall>> {
        if let Key::Thread(tid) = key
            && !self.submitting.is_empty()
        {
            self.submitting.remove(&tid);
        }
        if self.open.is_empty() {
            return None;
        }
        let call = self.open.remove(&key)?;
        self.held_bytes -= call.weight;
        if let Key::Operation(request) = key {
            for subject in &call.subjects {
                // The next operation may have reused the lookup's id already.
                if let Subject::Lookup(lookup) = subject
                    && self.lookups.get(lookup).is_some_and(|&(owner, _)| owner == request)
                {
                    self.lookups.remove(lookup);
                }
            }
        }
        Some(call)
    }

    /// Whether the sieve lets the call through. With `names_more`, it may have further paths.
    #[inline]
    pub fn passes(&self, call: &OpenCall, names_more: bool) -> bool {
        self.sieve.as_ref().is_none_or(|sieve| {
            call.op.is_some() || call.is_kernels || sieve(&call.outline(names_more))
        })
    }

    fn emit(&mut self, call: &mut OpenCall, ret: Option<i64>, object: Option<Object>) {
        if self.passes(call, object.is_some()) {
            self.make_event(call, ret, object);
        }
    }

    #[inline(always)]
    fn make_event(&mut self, call: &mut OpenCall, ret: Option<i64>, object: Option<Object>) {
        if let Some(event) = call.finish(&self.host, (ret, object), &mut self.ready) {
            self.network.name_remote(event);
        }
    }
}

/// Whether a line was sent on a socket that has no name.
pub(crate) fn is_unaddressed(line: &Event) -> bool {
    line.path().is_some_and(|path| path.starts_with(b"socket:["))
}

#[inline]
fn completed(mut call: Box<OpenCall>, last: &Stamp) -> Box<OpenCall> {
    call.stamp.weaken(last);
    call.stamp.cursor = last.cursor;
    call
}

fn displaced(mut call: Box<OpenCall>, later: Cursor) -> Box<OpenCall> {
    call.stamp.cursor = Cursor { offset: later.offset + 1, ..later };
    call
}
