//! A call or an io_uring operation, from its first record until it is an event.

use std::sync::Arc;

use crate::decode::fragment::{Object, Request, Stamp, Subject};
use crate::decode::{reached, structures, subjects};
use crate::{Abi, Call, Event, Field, Host, Kind, Name, Outline, Process, Value};

pub(crate) const IO_URING_ENTER: u32 = 426;
pub(crate) const EXECVE: u32 = 221;

pub(crate) fn operation(opcode: u8) -> &'static str {
    hk_record::syscalls::URING_OPERATIONS.get(usize::from(opcode)).copied().unwrap_or("unknown")
}

/// The outline of a call that names nothing but its first descriptor.
#[inline]
pub(crate) fn outline<'a>(
    call: hk_record::Call,
    process: Option<&'a Process>,
    object: Option<&'a Object>,
) -> Outline<'a> {
    let (file, socket) = match object {
        Some(Object::File(file)) => (Some(file), None),
        Some(Object::Socket(socket)) => (None, Some(&**socket)),
        None => (None, None),
    };
    Outline {
        abi: if call.arm32 { Abi::Arm32 } else { Abi::Arm64 },
        number: call.number,
        process,
        path: file.map(|file| &*file.path),
        socket,
        names_more: file.is_some_and(|file| file.origin.is_some()),
    }
}

#[derive(Clone)]
pub(crate) struct OpenCall {
    /// The stamp of its first record.
    pub stamp: Stamp,
    pub request: Request,
    pub op: Option<&'static str>,
    /// Whether it stands for an exec that the kernel itself makes.
    pub is_kernels: bool,
    pub subjects: Vec<Subject>,
    /// Its process when it returned, if the call changed that.
    pub after: Option<Arc<Process>>,
    /// Whether a follower has already been given it as a pending event.
    pub announced: bool,
    /// The bytes that it counts towards the joiner's limit on memory.
    pub weight: usize,
}

impl OpenCall {
    #[inline(always)]
    pub fn new(stamp: Stamp, request: Request) -> Self {
        Self {
            stamp,
            request,
            op: None,
            is_kernels: false,
            subjects: Vec::new(),
            after: None,
            announced: false,
            weight: 0,
        }
    }

    pub fn abi(&self) -> Abi {
        if self.request.call.arm32 { Abi::Arm32 } else { Abi::Arm64 }
    }

    /// Whether it is an open that has made its file, or an `openat` that has emptied it.
    pub fn starts_file(&self) -> bool {
        const OPENAT: hk_record::Call = hk_record::Call { number: 56, arm32: false };
        const O_TRUNC: u64 = 0o1000;
        (self.request.call == OPENAT
            && self.request.args.is_some_and(|args| args[2] & O_TRUNC != 0))
            || self.subjects.iter().any(|subject| matches!(subject, Subject::Created))
    }

    #[inline]
    pub fn outline(&self, returns_object: bool) -> Outline<'_> {
        let Request { call, object, .. } = &self.request;
        let outline = outline(*call, self.stamp.process.as_deref(), object.as_ref());
        let names_more = outline.names_more || returns_object || !self.subjects.is_empty();
        Outline { names_more, ..outline }
    }

    /// Adds its event to `out`, unless the settings exclude it. This uses up the call's contents.
    #[inline(always)]
    pub fn finish<'e>(
        &mut self,
        host: &Arc<Host>,
        (ret, got): (Option<i64>, Option<Object>),
        out: &'e mut Vec<Event>,
    ) -> Option<&'e mut Event> {
        if self.subjects.iter().any(|subject| matches!(subject, Subject::Excluded))
            && !self.subjects.iter().any(|subject| matches!(subject, Subject::Reached { .. }))
        {
            return None;
        }
        let (abi, Request { call, args, .. }) = (self.abi(), &self.request);
        let syscall = hk_record::syscalls::by_number(abi, call.number);
        let call = Call {
            abi,
            number: call.number,
            registers: args.unwrap_or_default(),
            arg_count: args.map_or(0, |_| syscall.map_or(6, |syscall| syscall.args.len() as u8)),
            ret,
            id: self.stamp.mono,
            pending: false,
            open_flags: None,
            clone_flags: None,
            after: self.after.take(),
        };
        // An event is large, so it is built in place and not moved.
        out.extend(std::iter::once_with(|| Event::new(host.clone(), Kind::Syscall)));
        let (event, object) = (out.last_mut()?, self.request.object.take());
        std::mem::take(&mut self.stamp).apply(event);
        (event.op, event.call) = (self.op, Some(call));
        if let Some(object) = object {
            subjects::first(event, object);
        }
        if !self.subjects.is_empty() {
            subjects::apply(event, syscall.filter(|_| self.op.is_none()), &self.subjects);
        }
        if let Some(object) = got {
            subjects::returned(event, object, &self.subjects);
        }
        syscall.inspect(|syscall| structures::name_command(event, syscall.name));
        reached::show_origins(event);
        if self.is_kernels {
            (event.kind, event.name, event.call) = (Kind::System, Name::KernelExec, None);
            match ret {
                Some(0) => {}
                Some(_) => event.push(Field::Error, Value::text("failed")),
                None => event.push(Field::Unanswered, Value::Flag(true)),
            }
        }
        event.truncated |= [&event.file, &event.file2].into_iter().flatten().any(|f| f.truncated);
        Some(event)
    }
}
