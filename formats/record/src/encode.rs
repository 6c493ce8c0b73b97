//! Writes records as the kernel module does, for tests and benchmarks of what reads them.

use alloc::vec::Vec;

use crate::history::History;
use crate::{MAX_PIECE_BYTES, TAG_ARM32, TAG_FILE, UNSET, VERSION, records::*};

/// One lane, on a clock that ticks once a nanosecond.
#[derive(Clone, Debug, Default)]
pub struct Encoder {
    bytes: Vec<u8>,
    /// Where the record under way starts.
    header: usize,
    mono: u64,
    history: History,
}

impl Encoder {
    /// The first record of a seal must be a [`Body::Start`].
    pub fn push(&mut self, mono: u64, body: Body<'_>) -> &mut Self {
        if body == Body::Start {
            self.mono = mono;
            self.history.forget();
        }
        self.body(body);
        let elapsed = mono.wrapping_sub(core::mem::replace(&mut self.mono, mono));
        self.number(elapsed.wrapping_add(1))
    }

    /// The bytes pushed since the last call.
    pub fn take(&mut self) -> Vec<u8> {
        core::mem::take(&mut self.bytes)
    }

    fn body(&mut self, body: Body<'_>) -> &mut Self {
        match body {
            Body::Start => {
                let ticks = self.mono;
                self.tag(Tag::Start).byte(VERSION).number(1u64 << 32).number(ticks)
            }
            Body::Thread(thread) => self.tag(Tag::Thread).thread(&thread),
            Body::Switch { tid } => self.tag(Tag::Switch).number(tid),
            Body::File(File { slot, flags, mode, uid, gid, device, inode, path }) => {
                self.tag(Tag::File).byte(slot).byte(flags).number(mode);
                self.numbers(&[uid, gid, device]).number(inode).bytes(path)
            }
            Body::Socket(Socket { slot, family, socket_type, protocol, inode, local, remote }) => {
                self.tag(Tag::Socket).byte(slot).number(inode);
                self.numbers(&[family, socket_type, protocol]);
                self.bytes(&local.to_sockaddr()).bytes(&remote.to_sockaddr())
            }
            Body::Enter { call, args, file } => {
                self.tag(Tag::Enter).call(call).file(file).args(call, args)
            }
            Body::Exit { call, ret, file } => self.tag(Tag::Exit).call(call).file(file).signed(ret),
            Body::Query { call, args, file, ret } => {
                self.tag(Tag::Query).call(call).file(file).args(call, args).signed(ret)
            }
            Body::Denied { call, args, file, by, answer } => {
                self.tag(Tag::Denied).call(call).file(file).args(call, args).byte(by as u8);
                match answer {
                    Some(answer) => self.byte(1).signed(answer),
                    None => self.byte(0),
                }
            }
            Body::Name { arg, base, name } => self.tag(Tag::Name).byte(arg).file(base).bytes(name),
            Body::Descriptor { arg, file } => self.tag(Tag::Descriptor).byte(arg).byte(file),
            Body::Address(address) => self.tag(Tag::Address).bytes(&address.to_sockaddr()),
            Body::Target { pid, tid } => self.tag(Tag::Target).numbers(&[pid, tid]),
            Body::Module { name } => self.tag(Tag::Module).bytes(name),
            Body::Groups(groups) => self.tag(Tag::Groups).pieces(groups),
            Body::Argv(text) => self.tag(Tag::Argv).pieces(text.pieces).byte(text.flags),
            Body::Code(Code { role, file, fresh, sha256 }) => {
                self.tag(Tag::Code).byte(role as u8).file(file).byte(fresh.into());
                self.bytes(sha256.map_or(&[], |digest| digest))
            }
            Body::Excluded => self.tag(Tag::Excluded),
            Body::Renumbered { old_tid } => self.tag(Tag::Renumbered).number(old_tid),
            Body::Ended { status } => self.tag(Tag::Ended).number(status),
            Body::Submit { request, opcode, file } => {
                self.tag(Tag::Submit).number(request).byte(opcode).file(file)
            }
            Body::SubmitName { request, index, base, name } => {
                self.tag(Tag::SubmitName).number(request).byte(index).file(base).bytes(name)
            }
            Body::Complete { request, result, more } => {
                self.tag(Tag::Complete).number(request).signed(result.into()).byte(more.into())
            }
            Body::Message { file, text } => {
                self.tag(Tag::Message).byte(file).pieces(text.pieces).byte(text.flags)
            }
            Body::Net(Net { event, socket, address, result, sent, received }) => {
                self.tag(Tag::Net).byte(socket).byte(event as u8).bytes(&address.to_sockaddr());
                self.signed(result.into()).numbers(&[sent, received])
            }
            Body::Question { socket, server, record_type, name } => {
                self.tag(Tag::Question).byte(socket).bytes(&server.to_sockaddr());
                self.number(record_type).bytes(name)
            }
            Body::Auth { message_type, text } => {
                self.tag(Tag::Auth).number(message_type).bytes(text)
            }
            Body::System { event, value, text } => {
                self.tag(Tag::System).byte(event as u8).signed(value).bytes(text)
            }
            Body::Edge(Edge { is_return, place, file, from, to }) => {
                self.tag(Tag::Edge).byte(is_return.into()).byte(place as u8);
                self.file(file).numbers(&[from, to])
            }
            Body::Trace { turn, pid, count } => {
                self.tag(Tag::Trace).byte(turn as u8).number(pid).number(count)
            }
            Body::Gap { cause, lost } => self.tag(Tag::Gap).byte(cause as u8).number(lost),
        }
    }

    fn thread(&mut self, t: &Thread<'_>) -> &mut Self {
        self.numbers(&[t.tid, t.pid, t.ppid]).number(t.started);
        self.numbers(&[t.uid, t.gid, t.suid, t.sgid, t.euid, t.egid, t.fsuid, t.fsgid]);
        self.numbers(&[t.auid, t.session]).number(t.capabilities);
        self.numbers(&[t.pid_namespace, t.mount_namespace]);
        for text in [t.tty, t.user, t.cgroup, t.root, t.cwd, t.exe] {
            self.bytes(text);
        }
        self.byte(t.exe_flags).bytes(t.comm);
        if t.auid == UNSET { self } else { self.bytes(t.login_user) }
    }

    fn tag(&mut self, tag: Tag) -> &mut Self {
        self.header = self.bytes.len();
        self.byte(tag as u8)
    }

    fn call(&mut self, call: Call) -> &mut Self {
        if call.arm32 {
            self.bytes[self.header] |= TAG_ARM32;
        }
        self.number(call.number)
    }

    fn file(&mut self, file: Option<Slot>) -> &mut Self {
        let Some(slot) = file else { return self };
        self.bytes[self.header] |= TAG_FILE;
        self.byte(slot)
    }

    fn args(&mut self, call: Call, args: [u64; 6]) -> &mut Self {
        let last = self.history.last(call);
        self.history.remember(call, args);
        let changed = (0..args.len()).filter(|&index| args[index] != last[index]);
        self.byte(changed.clone().map(|index| 1 << index).sum());
        changed.fold(self, |out, index| out.signed(args[index].wrapping_sub(last[index]) as i64))
    }

    fn pieces(&mut self, pieces: Pieces<'_>) -> &mut Self {
        pieces.flat_map(|piece| piece.chunks(MAX_PIECE_BYTES)).fold(self, Self::bytes).byte(0)
    }

    fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.number(bytes.len() as u64).bytes.extend_from_slice(bytes);
        self
    }

    fn signed(&mut self, number: i64) -> &mut Self {
        self.number(((number << 1) ^ (number >> 63)) as u64)
    }

    fn numbers(&mut self, numbers: &[impl Into<u64> + Copy]) -> &mut Self {
        numbers.iter().fold(self, |out, &number| out.number(number))
    }

    fn number(&mut self, number: impl Into<u64>) -> &mut Self {
        let mut number = number.into();
        while number >= 0x80 {
            self.byte(number as u8 | 0x80);
            number >>= 7;
        }
        self.byte(number as u8)
    }

    fn byte(&mut self, byte: u8) -> &mut Self {
        self.bytes.push(byte);
        self
    }
}
