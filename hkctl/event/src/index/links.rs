//! What ties a fragment to earlier and later ones, which may lie in other blocks.

use std::net::IpAddr;

use rustc_hash::FxHashSet;

use crate::decode::dns::{self, Answer};
use crate::decode::fragment::{Fragment, Object, Part, Step, Subject};
use crate::decode::join::is_unaddressed;
use crate::index::bloom::{Bloom, mix};
use crate::index::terms::Term;
use crate::{Event, Kind, Name, Socket};

/// A key under which the joiner keeps state between fragments.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Link {
    Thread(u32),
    Operation(u32),
    Lookup(u32),
    Socket(u64),
    /// A log's unfinished line, by device and inode.
    Line(u32, u64),
    /// The name that was resolved to an address.
    Name(IpAddr),
    /// The command line of a process that may be an account tool.
    Tool(u32),
}

/// What a fragment does to that state.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Effect {
    /// It replaces the state.
    Begins,
    Continues,
    Ends,
    /// It clears the state, and depends on none.
    Resets,
    Reads,
}

impl Link {
    /// The link's hash in the index. The numbers are part of the index's format.
    #[inline]
    pub fn hash(self) -> u64 {
        match self {
            Self::Thread(tid) => mix(1, tid.into()),
            Self::Operation(request) => mix(2, request.into()),
            Self::Lookup(lookup) => mix(3, lookup.into()),
            Self::Socket(inode) => mix(4, inode),
            Self::Line(device, inode) => mix(mix(5, device.into()), inode),
            Self::Name(address) => mix(6, Term::address(address)),
            Self::Tool(pid) => mix(7, pid.into()),
        }
    }

    /// Whether an event can be waiting for a later fragment of this link.
    pub fn is_awaited(self) -> bool {
        !matches!(self, Self::Line(..) | Self::Name(_) | Self::Tool(_))
    }

    pub fn peer(socket: &Socket) -> Option<Self> {
        Some(Self::Name(socket.remote?.ip().to_canonical()))
    }

    pub fn peer_behind(object: Option<&Object>) -> Option<Self> {
        let Some(Object::Socket(socket)) = object else { return None };
        Self::peer(socket)
    }
}

#[inline]
pub(crate) fn for_each(Fragment { stamp, part }: &Fragment, mut each: impl FnMut(Link, Effect)) {
    use Effect::*;
    let thread = Link::Thread(stamp.tid);
    let mut on = |link, effect, object: Option<&Object>| {
        each(link, effect);
        Link::peer_behind(object).into_iter().for_each(|peer| each(peer, Reads));
    };
    match part {
        Part::Enter(request) => on(thread, Begins, request.object.as_ref()),
        Part::Call(request, ..) => on(thread, Resets, request.object.as_ref()),
        Part::Passed => each(thread, Resets),
        Part::Nothing => {}
        Part::Query(request, _) | Part::Denied(request, _) => {
            on(thread, Ends, request.object.as_ref());
        }
        Part::Exit { object, .. } => on(thread, Ends, object.as_ref()),
        Part::Ended { .. } => each(thread, Ends),
        Part::KernelExec(_) => each(thread, Begins),
        Part::Subject(Subject::Descriptor(object)) => on(thread, Continues, Some(object)),
        Part::Subject(subject) => {
            each(thread, Continues);
            match (subject, &stamp.process) {
                (Subject::Inet(address), _) => each(Link::Name(address.ip().to_canonical()), Reads),
                (Subject::Argv { argv: Some(_), .. }, Some(it)) => each(Link::Tool(it.pid), Begins),
                _ => {}
            }
        }
        &Part::Renumbered { old_tid } => {
            each(thread, Continues);
            each(Link::Thread(old_tid), Ends);
        }
        Part::Submit { request, object, .. } => {
            on(thread, Continues, object.as_ref());
            each(Link::Operation(*request), Begins);
        }
        &Part::SubmitName { request, .. } => each(Link::Operation(request), Continues),
        &Part::Lookup { request, lookup, .. } => {
            each(Link::Operation(request), Continues);
            each(Link::Lookup(lookup), Begins);
        }
        &Part::OfLookup { lookup, .. } => each(Link::Lookup(lookup), Continues),
        &Part::Complete { request, more, .. } => {
            each(Link::Operation(request), if more { Continues } else { Ends });
        }
        Part::Network { socket, step } => of_step(*socket, step, &mut each),
        Part::Whole(event) => of_event(event, &mut each),
    }
}

fn of_step(socket: u64, step: &Step, each: &mut impl FnMut(Link, Effect)) {
    let is_close = matches!(step, Step::Close(_));
    each(Link::Socket(socket), if is_close { Effect::Ends } else { Effect::Continues });
    match step {
        Step::Attempt(event) | Step::Close(event) => {
            let peer = event.socket.as_deref().and_then(Link::peer);
            peer.into_iter().for_each(|peer| each(peer, Effect::Reads));
        }
        Step::Dns { is_received: true, is_stream, data, is_cut, .. } => {
            // On a stream, a message's length may have been read by itself.
            let mut messages = Vec::from_iter(dns::parse(data));
            if *is_stream {
                messages.extend(dns::from_stream(&mut Vec::new(), data, *is_cut));
            }
            for answer in
                messages.into_iter().filter_map(|it| it.response).flat_map(|it| it.answers)
            {
                if let Answer::Address(address) = answer {
                    // The answer counts only if it fits a question, which may lie in another block.
                    each(Link::Name(address.to_canonical()), Effect::Continues);
                }
            }
        }
        Step::Dns { .. } | Step::Outcome(..) => {}
    }
}

fn of_event(event: &Event, each: &mut impl FnMut(Link, Effect)) {
    match (event.kind, &event.file, &event.socket) {
        (Kind::App, Some(file), _) => {
            let is_whole = event.message.as_ref().is_none_or(|text| text.ends_with(b"\n"));
            let effect = if is_whole { Effect::Ends } else { Effect::Continues };
            each(Link::Line(file.device, file.inode), effect);
            if is_unaddressed(event) {
                each(Link::Thread(event.tid), Effect::Continues);
            }
        }
        (Kind::Auth, ..) => {
            event.pid().into_iter().for_each(|pid| each(Link::Tool(pid), Effect::Reads))
        }
        (Kind::Net, _, Some(socket)) => {
            Link::peer(socket).into_iter().for_each(|peer| each(peer, Effect::Reads));
        }
        _ => {}
    }
}

/// The sockets that were accepted in this block and have had no step since, so that nothing waits
/// on them. Most of a server's sockets are such.
#[derive(Default)]
pub(crate) struct Accepted(FxHashSet<u64>);

impl Accepted {
    /// Tracks a fragment. Returns whether it closes such a socket.
    #[inline]
    pub fn observe(&mut self, part: &Part) -> bool {
        match part {
            Part::Whole(event) if event.name == Name::Accept => {
                self.0.extend(event.socket.as_ref().map(|it| it.inode).filter(|&inode| inode != 0));
                false
            }
            Part::Network { socket, step } => {
                self.0.remove(socket) && matches!(**step, Step::Close(_))
            }
            _ => false,
        }
    }
}

/// Collects the links whose state one block changes.
#[derive(Default)]
pub(crate) struct Links {
    changed: FxHashSet<u64>,
    accepted: Accepted,
    /// Whether seals are missing inside the block, which ends every call.
    pub is_broken: bool,
}

impl Links {
    /// The filter's bytes for each link. A false positive costs reading a block, and one search may
    /// look up thousands of links.
    const BYTES_EACH: usize = 5;

    #[inline]
    pub fn add(&mut self, fragment: &Fragment) {
        self.is_broken |= !fragment.stamp.verified;
        if !self.accepted.observe(&fragment.part) {
            for_each(fragment, |link, effect| {
                if effect != Effect::Reads {
                    self.changed.insert(link.hash());
                }
            });
        }
    }

    pub fn finish(self, max_bytes: usize) -> Bloom {
        let bytes = ((self.changed.len() + 1) * Self::BYTES_EACH).min(max_bytes);
        Bloom::new(self.changed, if self.is_broken { 0 } else { bytes })
    }
}
