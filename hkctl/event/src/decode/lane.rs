//! One CPU's seals, read as one stream in which each record comes once.

use std::collections::VecDeque;

use hk_abi::note::Note;
use hk_abi::seal::{Method, SealHeader};
use hk_record::{Body, Error, Parser};

use crate::decode::call::outline;
use crate::decode::describe::{Context, Descriptions};
use crate::decode::focus::Focus;
use crate::decode::fragment::{Fragment, Part, Request, Stamp};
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

    /// Holds Linux's claim of a time to the seal's window.
    #[inline]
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

/// How far a snapshot has shown a lane, which a later generation's seal may show again.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Overlap {
    position: u64,
    reported: Option<u64>,
}

#[derive(Default)]
pub(crate) struct Lane {
    seals: VecDeque<Seal>,
    /// How far the first seal has been read; `None` before it is begun.
    offset: Option<usize>,
    /// The stream's position up to which records have been read.
    position: u64,
    /// Where the last unreadable bytes began, which each further snapshot shows again.
    reported: Option<u64>,
    parser: Parser,
    descriptions: Descriptions,
    /// An unverified seal may have made the descriptions that later ones use.
    tainted: bool,
    /// The next seal is read from its start for its descriptions, even if a snapshot has shown that.
    has_forgotten: bool,
    /// The last seal was a snapshot.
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

    /// Where reading goes on, behind the head.
    pub fn unread(&self) -> Option<Cursor> {
        Some(self.seals.front()?.cursor(self.offset.unwrap_or(0)))
    }

    /// Reads on until there is a [`Lane::head`] or no seal is left.
    #[inline]
    pub fn fill(&mut self, context: &Context) {
        while self.head.is_none() && !self.seals.is_empty() {
            if !self.read(context) {
                self.seals.pop_front();
                self.offset = None;
            }
        }
    }

    /// Reads the first seal up to its next fragment. False when the seal is done with.
    #[inline]
    fn read(&mut self, context: &Context) -> bool {
        let seal = &self.seals[0];
        if seal.header.origin != Origin::Linux as u8 {
            self.head = Some(note(seal, context));
            return false;
        }
        let start = seal.header.position;
        let seen = self.position.saturating_sub(start).min(seal.bytes.len() as u64) as usize;
        let first = if std::mem::take(&mut self.has_forgotten) { 0 } else { seen };
        let mut offset = self.offset.unwrap_or(first);
        let error = loop {
            let mut rest = &seal.bytes[offset..];
            let record = match self.parser.parse(&mut rest) {
                Ok(Some(record)) => record,
                Ok(None) => break None,
                Err(error) => break Some(error),
            };
            let record_offset = std::mem::replace(&mut offset, seal.bytes.len() - rest.len());
            if context.focus.ignores(&record, self.descriptions.of_lookup.is_some()) {
                continue;
            }
            let bare_stamp =
                || Stamp { tid: record.tid, ..seal.stamp(record_offset, record.mono, context) };
            if let Body::Enter { call, args, file } = record.body
                && offset > seen
                && let Some(ret) = self.parser.parse_return(&mut rest)
            {
                let (mut stamp, Focus { times, sieve, .. }) = (bare_stamp(), &context.focus);
                let (process, object) = (&self.descriptions.current, self.descriptions.peek(file));
                let is_sifted = |sieve: &Sieve| sieve(&outline(call, process.as_deref(), object));
                let mut part = Part::Passed;
                if times.contains(&stamp.time()) && sieve.as_ref().is_none_or(is_sifted) {
                    let request = Request { call, args: Some(args), object: object.cloned() };
                    (stamp.process, part) =
                        (process.clone(), Part::Call(request, ret, offset as u32));
                }
                self.head = Some(Fragment { stamp, part });
                self.offset = Some(seal.bytes.len() - rest.len());
                return true;
            }
            let stamp = |it: &Descriptions| Stamp { process: it.current.clone(), ..bare_stamp() };
            if let Some((stamp, part)) = self.descriptions.resolve(record.body, context, stamp)
                && offset > seen
            {
                (self.head, self.offset) = (Some(Fragment { stamp, part }), Some(offset));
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
