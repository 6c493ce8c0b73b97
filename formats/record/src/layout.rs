//! Each record's type and fields, in the order of its bytes. The writer and the parser are both
//! made from this one table, and each has a method for every encoding that it names.

use crate::fields::read::{Error, FieldReader, Result};
use crate::fields::write::{Field, FieldWriter, NUMBER_BYTES, Sink};
use crate::history::History;
use crate::records::*;

/// The type of [`Body::Start`], whose fields set the clock and so are no part of its body.
pub(crate) const START: u8 = 1;
/// The type of [`Body::Enter`], as the table below has it.
pub(crate) const ENTER: u8 = 6;
/// The type of a short [`Body::Exit`], which has neither its call nor a time.
pub(crate) const RETURN: u8 = 63;

/// A body, as a pattern or as an expression.
macro_rules! body {
    ($variant:ident { $($field:ident)* }) => { Body::$variant { $($field),* } };
    ($variant:ident(_) { $field:ident }) => { Body::$variant($field) };
    ($variant:ident($inner:ident) { $($field:ident)* }) => { Body::$variant($inner { $($field),* }) };
}

macro_rules! read_field {
    ($from:ident.args, $history:ident) => {
        $from.args($history)
    };
    ($from:ident.$encoding:ident, $history:ident) => {
        $from.$encoding()
    };
}

macro_rules! layouts {
    ($($tag:literal $variant:ident $(($inner:tt))? { $($field:ident: $encoding:ident),* })+) => {
        #[inline]
        pub(crate) fn is_known(tag: u8) -> bool {
            [$($tag),+].contains(&tag)
        }

        #[inline(always)]
        pub(crate) fn read<'a>(tag: u8, from: &mut FieldReader<'a>, history: &History) -> Result<Body<'a>> {
            match tag {
                $($tag => {
                    $(let $field = read_field!(from.$encoding, history)?;)*
                    Ok(body!($variant $(($inner))? { $($field)* }))
                })+
                _ => Err(Error::Malformed),
            }
        }

        impl Body<'_> {
            /// An upper bound on the length of its record, with the tag and the time.
            #[inline(always)]
            pub fn most_bytes(&self) -> usize {
                match *self {
                    $(body!($variant $(($inner))? { $($field)* }) => {
                        1 + NUMBER_BYTES $(+ Field::most_bytes($field))*
                    })+
                }
            }

            /// A copy that is made field by field, so that the original can stay in registers.
            #[inline(always)]
            pub fn rebuilt(&self) -> Self {
                match *self {
                    $(body!($variant $(($inner))? { $($field)* }) => {
                        body!($variant $(($inner))? { $($field)* })
                    })+
                }
            }
        }

        /// Writes a body's fields, and returns the record's type.
        #[inline(always)]
        pub(crate) fn write(body: &Body<'_>, to: &mut FieldWriter<'_, impl Sink>) -> u8 {
            match *body {
                $(body!($variant $(($inner))? { $($field)* }) => {
                    $(to.$encoding($field);)*
                    $tag
                })+
            }
        }
    };
}

layouts! {
    1 Start {}
    2 Thread(Thread) {
        tid: number, pid: number, ppid: number, started: number,
        uid: number, gid: number, suid: number, sgid: number,
        euid: number, egid: number, fsuid: number, fsgid: number,
        auid: auid, session: number, capabilities: number,
        pid_namespace: number, mount_namespace: number,
        tty: bytes, user: bytes, cgroup: bytes, root: bytes, cwd: bytes,
        exe: bytes, exe_flags: file_flags, comm: bytes, login_user: bytes_if_auid,
        container: bytes_if_more
    }
    3 Switch { tid: number }
    4 File(File) {
        slot: slot, flags: file_flags, mode: number, uid: number, gid: number,
        device: number, inode: number, path: bytes, origin: bytes_if_more
    }
    5 Socket(Socket) {
        slot: slot, inode: number, family: number, socket_type: number, protocol: number,
        local: address, remote: address
    }
    6 Enter { call: call, file: file, args: args }
    7 Exit { call: call, file: file, ret: signed }
    8 Query { call: call, file: file, args: args, ret: signed }
    9 Name { arg: byte, base: file, name: bytes }
    10 Descriptor { arg: byte, file: slot }
    11 Address(_) { address: address }
    12 Target { pid: number, tid: number }
    13 Module { name: bytes }
    14 Groups(_) { groups: pieces }
    15 Argv(_) { arguments: text }
    16 Code(Code) { role: coded, file: file, fresh: flag, sha256: digest }
    17 Excluded {}
    18 Renumbered { old_tid: number }
    19 Ended { status: number }
    20 Submit { request: number, opcode: byte, file: file }
    21 SubmitName { request: number, index: byte, base: file, name: bytes }
    22 Complete { request: number, result: signed, more: flag }
    23 Message { file: slot, text: text }
    24 Net(Net) {
        socket: slot, event: coded, address: address, result: signed, sent: number, received: number
    }
    25 Question { socket: slot, server: address, record_type: number, name: bytes }
    26 Auth { message_type: number, text: bytes }
    27 System { event: coded, value: signed, text: bytes }
    28 Gap { cause: coded, lost: number }
    29 Edge(Edge) { jump: coded, place: coded, file: file, from: number, to: number }
    30 Trace { turn: coded, pid: number, count: number }
    31 Denied { call: call, file: file, args: args, by: coded, answer: optional_signed }
    32 Dns { socket: slot, server: address, is_stream: flag, is_received: flag, data: text }
    33 Reached { arg: byte, file: slot, name: bytes }
    34 Created {}
    35 Structure { kind: coded, bytes: bytes }
    36 MountOption { key: bytes, value: bytes }
    37 Variable(_) { variable: text }
    38 KernelExec { name: bytes }
    39 Mapping { file: slot, offset: number, len: number, sha256: digest }
    40 Lookup { request: number, index: byte, lookup: number }
    41 OfLookup { lookup: number }
    42 Attempt { socket: slot, event: coded, address: address }
    43 Outcome { socket: slot, result: signed }
    44 InLibrary { file: slot }
    45 Granularity { granularity: coded, cause: coded, pid: number, count: number }
}
