//! Joins each attempt with its outcome and each DNS question with its answer, by their socket, and
//! remembers which name led to which address.

use std::net::IpAddr;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::decode::dns::{self, Answer, Message, Response};
use crate::decode::fragment::{Stamp, Step};
use crate::decode::weight;
use crate::{Bytes, Cursor, Event, Field, Name, Socket, Value, names};

/// The most memory for waiting events. Past it, they are emitted with no outcome or answer.
const MAX_HELD_BYTES: usize = 32 << 20;
/// The most open questions of one socket. Its close record must have a byte, and so a cursor, for
/// each of them and for its attempt.
const MAX_QUESTIONS: usize = 6;
/// The newest names are kept: at least this many, and at most twice as many.
const NAMES: usize = 65536;

pub(crate) struct Waiting {
    pub event: Event,
    /// Whether a follower has already been given it as a pending event.
    pub announced: bool,
}

impl Waiting {
    /// A copy of the event, marked as unanswered.
    pub fn unanswered(&self) -> Event {
        let mut event = self.event.clone();
        event.push(Field::Unanswered, Value::Flag(true));
        event
    }
}

#[derive(Default)]
struct State {
    attempt: Option<Waiting>,
    /// The open DNS questions, each with its message's id.
    questions: Vec<(u16, Waiting)>,
    /// The incomplete DNS message on a stream: the one being sent, and the one being received.
    streams: [Vec<u8>; 2],
}

impl State {
    fn waiting(&mut self) -> impl Iterator<Item = &mut Waiting> {
        self.attempt.iter_mut().chain(self.questions.iter_mut().map(|(_, question)| question))
    }

    fn weight(&mut self) -> usize {
        let streams = self.streams.iter().map(Vec::len).sum::<usize>();
        streams + self.waiting().map(|waiting| weight::of_event(&waiting.event)).sum::<usize>()
    }
}

/// Hands on the events that one record completes. Each gets the cursor of one of its bytes.
struct Out<'a> {
    stamp: &'a Stamp,
    next: Cursor,
    ready: &'a mut Vec<Event>,
}

impl Out<'_> {
    fn cursor(&mut self) -> Cursor {
        let cursor = self.next;
        self.next.offset += 1;
        cursor
    }

    #[inline]
    fn push(&mut self, mut event: Event) {
        event.cursor = self.cursor();
        event.verified &= self.stamp.verified;
        event.time_suspect |= self.stamp.time_suspect;
        self.ready.push(event);
    }
}

#[derive(Default)]
pub(crate) struct Network {
    /// The sockets on which something waits, by inode.
    sockets: FxHashMap<u64, State>,
    held_bytes: usize,
    /// The name that was resolved to each address, in two maps: the newer entries, and the older.
    names: [FxHashMap<u128, Bytes>; 2],
}

impl Network {
    pub fn take(&mut self, stamp: &Stamp, socket: u64, step: Step, ready: &mut Vec<Event>) {
        let mut out = Out { stamp, next: stamp.cursor, ready };
        let mut state = self.sockets.remove(&socket).unwrap_or_default();
        self.held_bytes -= state.weight();
        let mut is_over = self.held_bytes > MAX_HELD_BYTES;
        let mut close = None;
        match step {
            Step::Attempt(mut event) => {
                self.name_remote(&mut event);
                out.cursor();
                if let Some(earlier) =
                    state.attempt.replace(Waiting { event: *event, announced: false })
                {
                    out.push(earlier.unanswered());
                }
            }
            Step::Outcome(now, result) => {
                if let Some(attempt) = state.attempt.take() {
                    out.push(concluded(attempt.event, now, result));
                }
            }
            Step::Close(event) => (close, is_over) = (Some(event), true),
            Step::Dns { event, is_stream, is_received, data, is_cut } => {
                let messages = match is_stream {
                    true => dns::from_stream(
                        &mut state.streams[usize::from(is_received)],
                        &data,
                        is_cut,
                    ),
                    false => Vec::from_iter(dns::parse(&data)),
                };
                for message in
                    messages.into_iter().filter(|it| it.response.is_some() == is_received)
                {
                    self.take_dns_message(&mut state, &event, message, is_cut, &mut out);
                }
            }
        }
        if is_over {
            std::mem::take(&mut state).waiting().for_each(|waiting| out.push(waiting.unanswered()));
        }
        if let Some(mut event) = close {
            self.name_remote(&mut event);
            out.push(*event);
        }
        if let weight @ 1.. = state.weight() {
            self.held_bytes += weight;
            self.sockets.insert(socket, state);
        }
    }

    fn take_dns_message(
        &mut self,
        state: &mut State,
        base: &Event,
        message: Message,
        is_cut: bool,
        out: &mut Out<'_>,
    ) {
        let Some(response) = message.response else {
            let mut event = Event { cursor: out.cursor(), ..base.clone() };
            event.push(Field::Question, Value::text(message.name));
            event.push(Field::QuestionType, Value::Number(message.record_type.into()));
            state.questions.push((message.id, Waiting { event, announced: false }));
            if state.questions.len() > MAX_QUESTIONS {
                out.push(state.questions.remove(0).1.unanswered());
            }
            return;
        };
        // Anyone can send to a socket, so an answer counts only if it is from the server that was
        // asked.
        let server = |event: &Event| Some(event.socket.as_ref()?.remote?.ip().to_canonical());
        let is_asked = |(id, Waiting { event, .. }): &(u16, Waiting)| {
            *id == message.id
                && event
                    .text(Field::Question)
                    .is_some_and(|it| it.eq_ignore_ascii_case(&message.name))
                && (server(event) == server(base)
                    || server(event).is_some_and(|it| it.is_unspecified()))
        };
        if let Some(index) = state.questions.iter().rposition(is_asked) {
            let mut event = state.questions.remove(index).1.event;
            event.truncated = is_cut;
            self.answer(&mut event, message.name.into(), response);
            out.push(event);
        }
    }

    fn answer(&mut self, event: &mut Event, name: Bytes, Response { code, answers }: Response) {
        let texts = answers.into_iter().map(|answer| match answer {
            Answer::Name(other) => other.into(),
            Answer::Address(address) => {
                if self.names[0].len() >= NAMES {
                    self.names[1] = std::mem::take(&mut self.names[0]);
                }
                self.names[0].insert(bits(address), name.clone());
                address.to_string().as_bytes().into()
            }
        });
        event.push(Field::Answers, Value::Texts(texts.collect()));
        event.push(Field::Rcode, Value::text(code));
    }

    /// Adds the name that was last resolved to the event's peer.
    #[inline]
    pub fn name_remote(&self, event: &mut Event) {
        if self.has_names()
            && let Some(remote) = event.socket.as_ref().and_then(|socket| socket.remote)
            && let Some(name) = self.name_of(remote.ip())
        {
            event.push(Field::RemoteName, Value::Text(name.clone()));
        }
    }

    #[inline]
    pub fn has_names(&self) -> bool {
        !self.names[0].is_empty()
    }

    pub fn name_of(&self, address: IpAddr) -> Option<&Bytes> {
        self.names.iter().find_map(|all| all.get(&bits(address)))
    }

    /// A copy with the resolved names, and with no waiting events.
    pub fn names_only(&self) -> Self {
        Self { names: self.names.clone(), ..Self::default() }
    }

    pub fn waiting(&mut self) -> impl Iterator<Item = &mut Waiting> {
        self.sockets.values_mut().flat_map(State::waiting)
    }

    /// Each event that waits, with its socket's inode and its place among that socket's.
    pub fn unfinished(&self) -> impl Iterator<Item = (u64, usize, &Waiting)> {
        self.sockets.iter().flat_map(|(&inode, State { attempt, questions, .. })| {
            let all = attempt.iter().chain(questions.iter().map(|(_, question)| question));
            all.enumerate().map(move |(place, waiting)| (inode, place, waiting))
        })
    }
}

/// An address as a key, which is the same for IPv4 and for its mapped form in IPv6.
fn bits(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_ipv6_mapped().to_bits(),
        IpAddr::V6(address) => address.to_bits(),
    }
}

fn concluded(mut event: Event, now: Socket, result: i32) -> Event {
    if result == 0
        && let Some(socket) = event.socket.as_mut().map(Arc::make_mut)
    {
        // The kernel may have chosen the local address meanwhile.
        let is_vague =
            socket.local.is_none_or(|local| local.port() == 0 || event.name != Name::Bind);
        socket.local = now.local.filter(|_| is_vague).or(socket.local);
        let [local, _] = now.vsock;
        socket.vsock[0] = local.or(socket.vsock[0].take());
    }
    note_result(&mut event, result);
    event
}

pub(crate) fn note_result(event: &mut Event, result: i32) {
    if result < 0 {
        let name = u16::try_from(result.unsigned_abs()).ok().and_then(names::errno);
        event.push(Field::Error, Value::text(name.map_or(result.to_string(), String::from)));
    }
}
