//! One CPU's seals, read as one stream in which each record comes once.

use std::collections::VecDeque;

use hk_abi::note::Note;
use hk_abi::seal::{Method, SealHeader};
use hk_record::{Body, Error, Parser, Record};

use crate::decode::call::outline;
use crate::decode::describe::{Context, Descriptions};
use crate::decode::focus::Focus;
use crate::decode::fragment::{Fragment, Part, Request, Sink, Stamp};
use crate::decode::{Sieve, standalone};
use crate::{Cursor, Origin};

pub(crate) struct Seal {
    pub header: SealHeader,
    pub bytes: Vec<u8>,
    pub boot: u64,
    pub resume: u64,
    pub verified: bool,
}

impl Seal {
    pub fn cursor(&self, offset: usize) -> Cursor {
        let (boot, resume) = (self.boot, self.resume);
        Cursor { boot, sequence: self.header.sequence, offset: offset as u32, resume }
    }

    /// Makes a record's stamp. The time that Linux claims is clamped to the seal's window.
    #[inline(always)]
    fn stamp(&self, offset: usize, claimed: u64, context: &Context) -> Stamp {
        let mono = claimed.max(self.header.opened).min(self.header.sealed);
        Stamp {
            mono,
            wall_offset: match self.header.wall_offset {
                0 => context.wall_offset,
                offset => offset,
            },
            cursor: self.cursor(offset),
            verified: self.verified,
            time_suspect: mono != claimed,
            spooled: self.header.method == Method::Spooled as u8,
            tid: 0,
            process: None,
        }
    }
}

/// How far a snapshot has read into a lane. A later generation's seal may repeat those bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Overlap {
    position: u64,
    reported: Option<u64>,
}

/// Passes one lane's fragments straight to the sink while they are the earliest of all lanes.
pub(crate) struct Run<'a, S> {
    sink: &'a mut S,
    /// The time of the other lanes' earliest fragment.
    before: u64,
    room: usize,
    /// The time of the last fragment that went to the sink.
    pub last_time: Option<u64>,
}

impl<'a, S: Sink> Run<'a, S> {
    /// The longest run. It is short, since a reader acts on the events only between two runs.
    const MAX_FRAGMENTS: usize = 128;

    pub fn new(sink: &'a mut S, before: u64) -> Self {
        Self { sink, before, room: Self::MAX_FRAGMENTS, last_time: None }
    }

    /// Passes a fragment on. If it ends the run, it becomes the `head`, and this returns false.
    #[inline(always)]
    fn offer(&mut self, fragment: Fragment, head: &mut Option<Fragment>) -> bool {
        let goes_on = fragment.stamp.mono < self.before && self.room > 0;
        if goes_on {
            (self.room, self.last_time) = (self.room - 1, Some(fragment.stamp.mono));
            self.sink.take(fragment);
        } else {
            *head = Some(fragment);
        }
        goes_on
    }
}

#[derive(Default)]
pub(crate) struct Lane {
    seals: VecDeque<Seal>,
    /// How far the first seal has been read; `None` before it is begun.
    offset: Option<usize>,
    /// The stream's position up to which records have been read.
    position: u64,
    /// Where the last unreadable bytes began, so that each further snapshot does not report them
    /// again.
    reported: Option<u64>,
    parser: Parser,
    descriptions: Descriptions,
    /// Whether an unverified seal may have made the descriptions that later seals use.
    tainted: bool,
    /// Whether the descriptions were reset. The next seal is then read from its start to get them
    /// again, even if a snapshot has covered that part.
    has_forgotten: bool,
    /// Whether a snapshot has read past the end of the last ordinary seal.
    is_ahead: bool,
    /// The next fragment.
    pub head: Option<Fragment>,
}

impl Lane {
    pub fn after(Overlap { position, reported }: Overlap) -> Self {
        Self { position, reported, has_forgotten: true, is_ahead: true, ..Self::default() }
    }

    pub fn overlap(&self) -> Option<Overlap> {
        self.is_ahead.then_some(Overlap { position: self.position, reported: self.reported })
    }

    pub fn push(&mut self, mut seal: Seal) {
        self.tainted |= !seal.verified;
        seal.verified = !self.tainted;
        self.seals.push_back(seal);
    }

    pub fn forget_descriptions(&mut self) {
        (self.descriptions, self.tainted) = (Descriptions::default(), false);
        self.has_forgotten = true;
    }

    /// The cursor of the first unread record after the head.
    pub fn unread(&self) -> Option<Cursor> {
        Some(self.seals.front()?.cursor(self.offset.unwrap_or(0)))
    }

    /// Reads on until there is a [`Lane::head`] or no seal is left. Returns the head's time.
    #[inline]
    pub fn advance(&mut self, context: &Context, run: &mut Run<'_, impl Sink>) -> u64 {
        while self.head.is_none() && !self.seals.is_empty() {
            if !self.read(context, run) {
                self.seals.pop_front();
                self.offset = None;
            }
        }
        self.head.as_ref().map_or(u64::MAX, |head| head.stamp.mono)
    }

    /// Reads the first seal until the run ends. Returns false once that seal is used up.
    fn read(&mut self, context: &Context, run: &mut Run<'_, impl Sink>) -> bool {
        let seal = &self.seals[0];
        if seal.header.origin != Origin::Linux as u8 {
            self.head = Some(note(seal, context));
            return false;
        }
        let start = seal.header.position;
        let seen = self.position.saturating_sub(start).min(seal.bytes.len() as u64) as usize;
        let first = if std::mem::take(&mut self.has_forgotten) { 0 } else { seen };
        let mut offset = self.offset.unwrap_or(first);
        let Self { parser, descriptions, head, .. } = self;
        let error = loop {
            let (mut rest, record_offset) = (&seal.bytes[offset..], offset);
            let offset_of = |rest: &[u8]| seal.bytes.len() - rest.len();
            let bare_stamp = |mono, tid| Stamp { tid, ..seal.stamp(record_offset, mono, context) };
            let goes_on =
                if let Some(Record { mono, tid, body: Body::Enter { call, args, file } }) =
                    parser.parse_entry(&mut rest)
                {
                    offset = offset_of(rest);
                    if offset <= seen {
                        continue;
                    }
                    let (exit, ret) = (offset as u32, parser.parse_return(&mut rest));
                    offset = offset_of(rest);
                    if context.focus.ignores_thread(tid) {
                        continue;
                    }
                    let (mut stamp, Focus { times, sieve, .. }) =
                        (bare_stamp(mono, tid), &context.focus);
                    let (process, object) = (&descriptions.current, descriptions.peek(file));
                    let request = || Request { call, args: Some(args), object: object.cloned() };
                    let is_sifted =
                        |sieve: &Sieve| sieve(&outline(call, process.as_deref(), object));
                    match ret {
                        None => {
                            stamp.process = process.clone();
                            run.offer(Fragment { stamp, part: Part::Enter(request()) }, head)
                        }
                        Some(ret)
                            if times.contains(&stamp.time())
                                && sieve.as_ref().is_none_or(is_sifted) =>
                        {
                            stamp.process = process.clone();
                            run.offer(
                                Fragment { stamp, part: Part::Call(request(), ret, exit) },
                                head,
                            )
                        }
                        Some(_) => run.offer(Fragment { stamp, part: Part::Passed }, head),
                    }
                } else {
                    // Borrow the record, since a copy would be as large as the largest kind of
                    // record.
                    let parsed = parser.parse(&mut rest);
                    let record = match &parsed {
                        Ok(Some(record)) => record,
                        Ok(None) => break None,
                        &Err(error) => break Some(error),
                    };
                    offset = offset_of(rest);
                    if context.focus.ignores(record, descriptions.of_lookup.is_some()) {
                        continue;
                    }
                    let &Record { mono, tid, ref body } = record;
                    let stamp = |it: &Descriptions| Stamp {
                        process: it.current.clone(),
                        ..bare_stamp(mono, tid)
                    };
                    match descriptions.resolve(body, context, stamp) {
                        Some((stamp, part)) if offset > seen => {
                            run.offer(Fragment { stamp, part }, head)
                        }
                        _ => true,
                    }
                };
            if !goes_on {
                self.offset = Some(offset);
                return true;
            }
        };

        // A snapshot ends where the writer had got to, and a later seal brings the rest.
        let is_snapshot = seal.header.method == Method::Snapshot as u8;
        let stopped = start.saturating_add(offset as u64);
        let unread = seal.bytes.len() - offset;
        let is_damaged = unread > 0 && !(is_snapshot && matches!(error, None | Some(Error::Cut)));
        if is_damaged && self.reported.replace(stopped) != Some(stopped) {
            let cause = error.map_or("records are wiped".into(), |error| error.to_string());
            let stamp = seal.stamp(offset, seal.header.sealed, context);
            self.head = Some(unreadable(unread, &cause, stamp, context));
        }
        let end = if is_snapshot { stopped } else { stopped.saturating_add(unread as u64) };
        self.is_ahead = is_snapshot || end < self.position;
        self.position = self.position.max(end);
        if is_damaged && !is_snapshot {
            // The lost bytes may have given a slot to another file.
            self.descriptions.forget_objects();
        }
        false
    }
}

fn note(seal: &Seal, context: &Context) -> Fragment {
    let stamp = seal.stamp(0, seal.header.sealed, context);
    match Origin::from_code(seal.header.origin).zip(Note::parse(&seal.bytes)) {
        Some((origin, note)) => {
            let event = standalone::note(note, origin, stamp.clone(), &context.host);
            Fragment { stamp, part: Part::Whole(event.into()) }
        }
        None => unreadable(seal.bytes.len(), "a note has an unknown form", stamp, context),
    }
}

fn unreadable(bytes: usize, cause: &str, stamp: Stamp, context: &Context) -> Fragment {
    let event = standalone::unreadable(bytes, cause, stamp.clone(), &context.host);
    Fragment { stamp, part: Part::Whole(event.into()) }
}
