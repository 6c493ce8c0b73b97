//! Reads one lane's records without copying them. The bytes may be hostile.

use core::fmt;

use hk_abi::clock::Clock;

use crate::history::History;
use crate::{Address, TAG_ARM32, TAG_FILE, TAG_MASK, UNSET, VERSION, records::*};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Error {
    /// The bytes end inside the record, as a snapshot's may.
    Cut,
    Malformed,
    UnknownVersion(u8),
    /// No [`Body::Start`] has come, so the record's time and arguments are unknown.
    NotStarted,
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cut => out.write_str("a record is cut short"),
            Self::Malformed => out.write_str("a record is malformed"),
            Self::UnknownVersion(version) => write!(out, "records have unknown version {version}"),
            Self::NotStarted => out.write_str("records lack their start"),
        }
    }
}

impl core::error::Error for Error {}

type Result<T> = core::result::Result<T, Error>;

/// Where bytes of a lane are missing, go on with a new parser.
#[derive(Clone, Debug, Default)]
pub struct Parser {
    clock: Option<Clock>,
    ticks: u64,
    tid: u32,
    history: History,
}

impl Parser {
    /// Takes a record off the front of `bytes`. `None` is their end, or a record that was never
    /// committed. Only a record changes `bytes` or the parser.
    #[inline]
    pub fn parse<'a>(&mut self, bytes: &mut &'a [u8]) -> Result<Option<Record<'a>>> {
        let Some((&header @ 1.., rest)) = bytes.split_first() else { return Ok(None) };
        let mut fields = Fields { header, rest };
        let tag = Tag::from_code(header & TAG_MASK).ok_or(Error::Malformed)?;
        let (clock, ticks) = match tag {
            Tag::Start => fields.start()?,
            _ => (self.clock.ok_or(Error::NotStarted)?, self.ticks),
        };
        let body = fields.body(tag, &self.history)?;
        let elapsed = fields.number::<u64>()?.checked_sub(1).ok_or(Error::Malformed)?;

        self.ticks = ticks.wrapping_add(elapsed);
        match body {
            Body::Start => {
                (self.clock, self.tid) = (Some(clock), 0);
                self.history.forget();
            }
            Body::Thread(Thread { tid, .. }) | Body::Switch { tid } => self.tid = tid,
            Body::Enter { call, args, .. }
            | Body::Query { call, args, .. }
            | Body::Denied { call, args, .. } => self.history.remember(call, args),
            _ => {}
        }
        *bytes = fields.rest;
        Ok(Some(Record { mono: clock.nanos(self.ticks), tid: self.tid, body }))
    }
}

impl<'a> Iterator for Pieces<'a> {
    type Item = &'a [u8];

    fn next(&mut self) -> Option<&'a [u8]> {
        let mut fields = Fields { header: 0, rest: self.rest };
        let piece = core::mem::replace(&mut self.next, fields.bytes().unwrap_or_default());
        self.rest = fields.rest;
        Some(piece).filter(|piece| !piece.is_empty())
    }
}

struct Fields<'a> {
    header: u8,
    rest: &'a [u8],
}

impl<'a> Fields<'a> {
    #[inline]
    fn body(&mut self, tag: Tag, history: &History) -> Result<Body<'a>> {
        Ok(match tag {
            Tag::Start => Body::Start,
            Tag::Thread => Body::Thread(self.thread()?),
            Tag::Switch => Body::Switch { tid: self.number()? },
            Tag::File => Body::File(File {
                slot: self.byte()?,
                flags: self.byte()?,
                mode: self.number()?,
                uid: self.number()?,
                gid: self.number()?,
                device: self.number()?,
                inode: self.number()?,
                path: self.bytes()?,
            }),
            Tag::Socket => Body::Socket(Socket {
                slot: self.byte()?,
                inode: self.number()?,
                family: self.number()?,
                socket_type: self.number()?,
                protocol: self.number()?,
                local: self.address()?,
                remote: self.address()?,
            }),
            Tag::Enter => {
                let (call, file) = (self.call()?, self.file()?);
                Body::Enter { call, file, args: self.args(history.last(call))? }
            }
            Tag::Exit => Body::Exit { call: self.call()?, file: self.file()?, ret: self.signed()? },
            Tag::Query => {
                let (call, file) = (self.call()?, self.file()?);
                Body::Query {
                    call,
                    file,
                    args: self.args(history.last(call))?,
                    ret: self.signed()?,
                }
            }
            Tag::Denied => {
                let (call, file) = (self.call()?, self.file()?);
                Body::Denied {
                    call,
                    file,
                    args: self.args(history.last(call))?,
                    by: self.coded(Denier::from_code)?,
                    answer: if self.byte()? == 0 { None } else { Some(self.signed()?) },
                }
            }
            Tag::Name => Body::Name { arg: self.byte()?, base: self.file()?, name: self.bytes()? },
            Tag::Descriptor => Body::Descriptor { arg: self.byte()?, file: self.byte()? },
            Tag::Address => Body::Address(self.address()?),
            Tag::Target => Body::Target { pid: self.number()?, tid: self.number()? },
            Tag::Module => Body::Module { name: self.bytes()? },
            Tag::Groups => Body::Groups(self.pieces()?),
            Tag::Argv => Body::Argv(self.text()?),
            Tag::Code => Body::Code(Code {
                role: self.coded(CodeRole::from_code)?,
                file: self.file()?,
                fresh: self.byte()? != 0,
                sha256: self.bytes()?.try_into().ok(),
            }),
            Tag::Excluded => Body::Excluded,
            Tag::Renumbered => Body::Renumbered { old_tid: self.number()? },
            Tag::Ended => Body::Ended { status: self.number()? },
            Tag::Submit => {
                Body::Submit { request: self.number()?, opcode: self.byte()?, file: self.file()? }
            }
            Tag::SubmitName => Body::SubmitName {
                request: self.number()?,
                index: self.byte()?,
                base: self.file()?,
                name: self.bytes()?,
            },
            Tag::Complete => Body::Complete {
                request: self.number()?,
                result: self.signed()?,
                more: self.byte()? != 0,
            },
            Tag::Message => Body::Message { file: self.byte()?, text: self.text()? },
            Tag::Net => Body::Net(Net {
                socket: self.byte()?,
                event: self.coded(NetEvent::from_code)?,
                address: self.address()?,
                result: self.signed()?,
                sent: self.number()?,
                received: self.number()?,
            }),
            Tag::Question => Body::Question {
                socket: self.byte()?,
                server: self.address()?,
                record_type: self.number()?,
                name: self.bytes()?,
            },
            Tag::Auth => Body::Auth { message_type: self.number()?, text: self.bytes()? },
            Tag::System => Body::System {
                event: self.coded(SystemEvent::from_code)?,
                value: self.signed()?,
                text: self.bytes()?,
            },
            Tag::Edge => Body::Edge(Edge {
                is_return: self.byte()? != 0,
                place: self.coded(Place::from_code)?,
                file: self.file()?,
                from: self.number()?,
                to: self.number()?,
            }),
            Tag::Trace => Body::Trace {
                turn: self.coded(TraceTurn::from_code)?,
                pid: self.number()?,
                count: self.number()?,
            },
            Tag::Gap => Body::Gap { cause: self.coded(GapCause::from_code)?, lost: self.number()? },
        })
    }

    fn start(&mut self) -> Result<(Clock, u64)> {
        match self.byte()? {
            1..=VERSION => Ok((Clock { origin: 0, scale: self.number()? }, self.number()?)),
            other => Err(Error::UnknownVersion(other)),
        }
    }

    fn thread(&mut self) -> Result<Thread<'a>> {
        let thread = Thread {
            tid: self.number()?,
            pid: self.number()?,
            ppid: self.number()?,
            started: self.number()?,
            uid: self.number()?,
            gid: self.number()?,
            suid: self.number()?,
            sgid: self.number()?,
            euid: self.number()?,
            egid: self.number()?,
            fsuid: self.number()?,
            fsgid: self.number()?,
            auid: self.number()?,
            session: self.number()?,
            capabilities: self.number()?,
            pid_namespace: self.number()?,
            mount_namespace: self.number()?,
            tty: self.bytes()?,
            user: self.bytes()?,
            cgroup: self.bytes()?,
            root: self.bytes()?,
            cwd: self.bytes()?,
            exe: self.bytes()?,
            exe_flags: self.byte()?,
            comm: self.bytes()?,
            login_user: b"",
        };
        Ok(if thread.auid == UNSET {
            thread
        } else {
            Thread { login_user: self.bytes()?, ..thread }
        })
    }

    #[inline]
    fn call(&mut self) -> Result<Call> {
        Ok(Call { number: self.number()?, arm32: self.header & TAG_ARM32 != 0 })
    }

    #[inline]
    fn args(&mut self, mut args: [u64; 6]) -> Result<[u64; 6]> {
        let mut changed = self.byte()?;
        while changed != 0 {
            let arg = args.get_mut(changed.trailing_zeros() as usize).ok_or(Error::Malformed)?;
            *arg = arg.wrapping_add_signed(self.signed()?);
            changed &= changed - 1;
        }
        Ok(args)
    }

    #[inline]
    fn file(&mut self) -> Result<Option<Slot>> {
        if self.header & TAG_FILE == 0 { Ok(None) } else { self.byte().map(Some) }
    }

    fn text(&mut self) -> Result<Text<'a>> {
        Ok(Text { pieces: self.pieces()?, flags: self.byte()? })
    }

    fn pieces(&mut self) -> Result<Pieces<'a>> {
        let next = self.bytes()?;
        let rest = self.rest;
        while !next.is_empty() && !self.bytes()?.is_empty() {}
        Ok(Pieces { next, rest: &rest[..rest.len() - self.rest.len()] })
    }

    fn address(&mut self) -> Result<Address<'a>> {
        self.bytes().map(Address::parse)
    }

    fn coded<T>(&mut self, from_code: fn(u8) -> Option<T>) -> Result<T> {
        from_code(self.byte()?).ok_or(Error::Malformed)
    }

    fn bytes(&mut self) -> Result<&'a [u8]> {
        let len: usize = self.number()?;
        self.rest.split_off(..len).ok_or(Error::Cut)
    }

    #[inline]
    fn signed<T: TryFrom<i64>>(&mut self) -> Result<T> {
        let zigzag: u64 = self.number()?;
        T::try_from((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64)).map_err(|_| Error::Malformed)
    }

    #[inline]
    fn number<T: TryFrom<u64>>(&mut self) -> Result<T> {
        let (mut number, mut shift) = (0, 0);
        while shift < u64::BITS {
            let byte = self.byte()?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return T::try_from(number).map_err(|_| Error::Malformed);
            }
            shift += 7;
        }
        Err(Error::Malformed)
    }

    #[inline]
    fn byte(&mut self) -> Result<u8> {
        self.rest.split_off_first().copied().ok_or(Error::Cut)
    }
}
