//! A record, once its lane's descriptions are resolved and before it is joined with others.

use std::borrow::Cow;
use std::sync::Arc;

use hk_record::{Call, CodeRole, Denier, Structure};

use crate::decode::paths;
use crate::{Bytes, Cursor, Event, File, Host, Kind, Process, Socket};

pub(crate) struct Fragment {
    pub stamp: Stamp,
    pub part: Part,
}

/// Takes fragments in order of time.
pub(crate) trait Sink {
    fn take(&mut self, fragment: Fragment);

    /// Says that seals are missing after the one at `last`, or that its boot has ended.
    fn interrupt(&mut self, last: Cursor, ends_boot: bool);
}

/// When a record was made, by whom, and how far it can be trusted.
#[derive(Clone, Default)]
pub(crate) struct Stamp {
    pub mono: u64,
    pub wall_offset: i64,
    pub cursor: Cursor,
    pub verified: bool,
    pub time_suspect: bool,
    pub spooled: bool,
    pub tid: u32,
    pub process: Option<Arc<Process>>,
}

impl Stamp {
    #[inline]
    pub fn time(&self) -> i64 {
        self.wall_offset.saturating_add_unsigned(self.mono)
    }

    #[inline(always)]
    pub fn event(self, host: &Arc<Host>, kind: Kind) -> Event {
        let mut event = Event::new(host.clone(), kind);
        self.apply(&mut event);
        event
    }

    #[inline(always)]
    pub fn apply(self, event: &mut Event) {
        event.boot = self.cursor.boot;
        event.mono = self.mono;
        event.time = self.time();
        event.cursor = self.cursor;
        event.verified = self.verified;
        event.time_suspect = self.time_suspect;
        event.spooled = self.spooled;
        event.tid = self.tid;
        event.process = self.process;
    }

    /// Takes over the other's warnings: an event is only as trustworthy as its worst record.
    #[inline]
    pub fn weaken(&mut self, other: &Self) {
        self.verified &= other.verified;
        self.time_suspect |= other.time_suspect;
        self.spooled |= other.spooled;
    }
}

pub(crate) enum Part {
    Enter(Request),
    Exit {
        call: Call,
        ret: i64,
        object: Option<Object>,
    },
    /// An entry that its exit follows at once: the call, its result, and the exit's offset.
    Call(Request, i64, u32),
    /// A whole call that the focus rejects. It still shows that its thread is in no other call.
    Passed,
    /// Any other record that the focus rejects.
    Nothing,
    Query(Request, i64),
    Denied(Request, Denial),
    Subject(Subject),
    Renumbered {
        old_tid: u32,
    },
    Ended {
        status: u32,
    },
    Submit {
        request: u32,
        opcode: u8,
        object: Option<Object>,
    },
    SubmitName {
        request: u32,
        name: Name,
    },
    Lookup {
        request: u32,
        index: u8,
        lookup: u32,
    },
    OfLookup {
        lookup: u32,
        subject: Subject,
    },
    KernelExec(Name),
    Network {
        socket: u64,
        step: Box<Step>,
    },
    Complete {
        request: u32,
        result: i32,
        more: bool,
    },
    /// An event that needs no other record.
    Whole(Box<Event>),
}

/// One record of a connection or of a DNS exchange.
pub(crate) enum Step {
    Attempt(Box<Event>),
    /// An attempt's outcome: the socket as it then was, and zero or a negative errno.
    Outcome(Socket, i32),
    Close(Box<Event>),
    /// DNS data. `event` is the template for each question in it.
    Dns {
        event: Box<Event>,
        is_stream: bool,
        is_received: bool,
        data: Vec<u8>,
        is_cut: bool,
    },
}

#[derive(Clone)]
pub(crate) struct Request {
    pub call: Call,
    /// The registers, or `None` when the call's entry is missing.
    pub args: Option<[u64; 6]>,
    pub object: Option<Object>,
}

#[derive(Clone, Copy)]
pub(crate) struct Denial {
    pub by: Denier,
    /// What the caller was given as the result.
    pub answer: Option<i64>,
}

/// What a descriptor leads to.
#[derive(Clone)]
pub(crate) enum Object {
    File(Arc<File>),
    Socket(Arc<Socket>),
}

impl Object {
    pub fn into_file(self) -> Option<Arc<File>> {
        match self {
            Self::File(file) => Some(file),
            Self::Socket(_) => None,
        }
    }
}

#[derive(Clone)]
pub(crate) enum Subject {
    Name(Name),
    Descriptor(Object),
    Inet(std::net::SocketAddr),
    /// A Unix socket's path from the host's root, or its abstract name.
    Unix(Bytes),
    Vsock(Bytes),
    Reached {
        position: u8,
        file: Arc<File>,
    },
    /// The id of an io_uring operation's path lookup.
    Lookup(u32),
    Created,
    Structure(Structure, Bytes),
    MountOption(Bytes, Bytes),
    Variable {
        pair: Bytes,
        truncated: bool,
    },
    Target {
        pid: u32,
        tid: u32,
    },
    Module(Bytes),
    Groups(Bytes),
    /// An exec's arguments, which are `None` if the settings leave them out.
    Argv {
        argv: Option<Arc<[Bytes]>>,
        truncated: bool,
    },
    Code(Code),
    Denied(Denial),
    Excluded,
}

#[derive(Clone)]
pub(crate) struct Name {
    pub position: u8,
    pub base: Option<Arc<File>>,
    pub text: Bytes,
    /// The thread's root folder, if it is not the host's.
    pub root: Option<Bytes>,
}

impl Name {
    /// The name as a path from the host's root.
    pub fn path(&self) -> Bytes {
        let base = self.base.as_ref().map_or(&b"/"[..], |base| &base.path);
        if base == b"/" && paths::is_normal(&self.text) {
            return self.text.clone();
        }
        paths::join(base, &self.text, self.root.as_deref()).into()
    }
}

#[derive(Clone)]
pub(crate) struct Code {
    pub role: CodeRole,
    pub file: Option<Arc<File>>,
    pub fresh: bool,
    pub sha256: Option<Bytes>,
}

impl Subject {
    /// Roughly the memory that it keeps alive.
    pub fn weight(&self) -> usize {
        let path = |file: &Option<Arc<File>>| file.as_ref().map_or(0, |file| file.path.len());
        size_of::<Self>()
            + match self {
                Self::Name(name) => name.text.len() + path(&name.base),
                Self::Descriptor(Object::File(file)) | Self::Reached { file, .. } => {
                    file.path.len() + file.origin.as_deref().map_or(0, <[u8]>::len)
                }
                Self::MountOption(key, value) => key.len() + value.len(),
                Self::Structure(_, bytes) | Self::Variable { pair: bytes, .. } => bytes.len(),
                Self::Code(code) => path(&code.file),
                Self::Unix(bytes) | Self::Module(bytes) | Self::Groups(bytes) => bytes.len(),
                Self::Argv { argv: Some(argv), .. } => crate::decode::weight::of_argv(argv),
                _ => 0,
            }
    }
}

/// Joins the pieces of a text. Most texts have one piece, which needs no copy.
pub(crate) fn joined(mut pieces: hk_record::Pieces<'_>) -> Cow<'_, [u8]> {
    let mut bytes = Cow::Borrowed(pieces.next().unwrap_or_default());
    pieces.for_each(|piece| bytes.to_mut().extend_from_slice(piece));
    bytes
}
