//! The relay pages, through which the agent and the daemon's manager take turns.
//!
//! The agent asks, with what one connection brought, and the manager answers, with what to send
//! back on it. Neither keeps anything in the pages between turns, so either can restart. Linux may
//! write to them at any moment: each word is read once, and checked.

use alloc::vec::Vec;
use core::net::{Ipv6Addr, SocketAddr};
use core::ops::Range;
use core::sync::atomic::{AtomicU64, Ordering};

use hk_abi::coded;
use hk_abi::linux::RELAY_BYTES;

const VERSION: u64 = 1;
const WORD_BYTES: usize = size_of::<u64>();

pub const WORDS: usize = RELAY_BYTES / WORD_BYTES;
/// How many connections can be open at once.
pub const SLOTS: usize = 16;
pub const MAX_INBOUND_BYTES: usize = 32 * 1024;
pub const MAX_OUTBOUND_BYTES: usize = 196 * 1024;
pub const MAX_DIRECTIVE_BYTES: usize = 24 * 1024;

const INBOUND: Range<usize> = 512..512 + MAX_INBOUND_BYTES / WORD_BYTES;
const DIRECTIVE: Range<usize> = INBOUND.end..INBOUND.end + MAX_DIRECTIVE_BYTES / WORD_BYTES;
const OUTBOUND: Range<usize> = DIRECTIVE.end..WORDS;
const _: () = assert!((OUTBOUND.end - OUTBOUND.start) * WORD_BYTES == MAX_OUTBOUND_BYTES);

/// The words of the first page.
#[derive(Clone, Copy)]
enum Word {
    Version,
    Asked,
    Slot,
    Event,
    InboundLen,
    Answered,
    State,
    OutboundLen,
    Directives,
    DirectiveLen,
}

const OPENED: u64 = 1;
const RECEIVED: u64 = 2;
const CLOSED: u64 = 3;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    /// A new connection takes the slot. The address is only what Linux says.
    Opened(SocketAddr),
    Received(Vec<u8>),
    Closed,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Question {
    pub slot: usize,
    pub event: Event,
}

coded! {
    /// What the manager makes of a connection.
    pub enum State: u64 {
        /// It is to be closed, once the answer's bytes are sent.
        Closed = 0 => "closed",
        /// It has proved no key yet, and is the first to go when slots run out.
        Stranger = 1 => "stranger",
        Admitted = 2 => "admitted",
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Answer {
    pub state: State,
    pub bytes: Vec<u8>,
}

impl Answer {
    pub const CLOSED: Self = Self { state: State::Closed, bytes: Vec::new() };
}

#[derive(Clone, Copy)]
pub struct Pages<'a>(&'a [AtomicU64; WORDS]);

impl<'a> Pages<'a> {
    pub fn new(words: &'a [AtomicU64; WORDS]) -> Self {
        Self(words)
    }

    /// Posts a question, which has at most [`MAX_INBOUND_BYTES`].
    pub fn ask(self, question: &Question) {
        let address;
        let (code, bytes) = match &question.event {
            Event::Opened(peer) => {
                address = encode_address(*peer);
                (OPENED, &address[..])
            }
            Event::Received(bytes) => (RECEIVED, &bytes[..]),
            Event::Closed => (CLOSED, &[][..]),
        };
        self.set(Word::Version, VERSION);
        self.set(Word::Slot, question.slot as u64);
        self.set(Word::Event, code);
        self.write(INBOUND, Word::InboundLen, bytes);
        self.set(Word::Asked, self.get(Word::Asked).wrapping_add(1));
    }

    /// The answer to the last question, once there is one.
    pub fn answer(self) -> Option<Answer> {
        (self.get(Word::Answered) == self.get(Word::Asked)).then(|| {
            let state = State::from_code(self.get(Word::State));
            let bytes = self.read(OUTBOUND, Word::OutboundLen);
            state.zip(bytes).map_or(Answer::CLOSED, |(state, bytes)| Answer { state, bytes })
        })
    }

    /// Answers the question that is waiting, if one is. `respond` gets `None` for a malformed
    /// one, and returns at most [`MAX_OUTBOUND_BYTES`].
    pub fn serve(self, respond: impl FnOnce(Option<Question>) -> Answer) {
        let turn = self.get(Word::Asked);
        if turn == self.get(Word::Answered) {
            return;
        }
        let answer = respond(self.question());
        self.set(Word::State, answer.state as u64);
        self.write(OUTBOUND, Word::OutboundLen, &answer.bytes);
        self.set(Word::Answered, turn);
    }

    /// Posts an administrator's directive for the collector. The agent looks for one after each
    /// run.
    pub fn post_directive(self, bytes: &[u8]) {
        self.write(DIRECTIVE, Word::DirectiveLen, bytes);
        self.set(Word::Directives, self.get(Word::Directives).wrapping_add(1));
    }

    /// The newest directive, if there have been more than `seen`.
    pub fn directive(self, seen: &mut u64) -> Option<Vec<u8>> {
        let count = self.get(Word::Directives);
        (core::mem::replace(seen, count) != count)
            .then(|| self.read(DIRECTIVE, Word::DirectiveLen))?
    }

    fn question(self) -> Option<Question> {
        let slot = usize::try_from(self.get(Word::Slot)).ok().filter(|&slot| slot < SLOTS)?;
        let bytes = self.read(INBOUND, Word::InboundLen)?;
        let event = match (self.get(Word::Version), self.get(Word::Event)) {
            (VERSION, OPENED) => Event::Opened(decode_address(&bytes)?),
            (VERSION, RECEIVED) => Event::Received(bytes),
            (VERSION, CLOSED) => Event::Closed,
            _ => return None,
        };
        Some(Question { slot, event })
    }

    // Acquire and release, so that whoever sees a turn's number sees that turn's bytes.
    fn get(self, word: Word) -> u64 {
        self.0[word as usize].load(Ordering::Acquire)
    }

    fn set(self, word: Word, value: u64) {
        self.0[word as usize].store(value, Ordering::Release);
    }

    fn read(self, area: Range<usize>, len: Word) -> Option<Vec<u8>> {
        let len = usize::try_from(self.get(len)).ok()?;
        let words = self.0[area].get(..len.div_ceil(WORD_BYTES))?;
        let words = words.iter().map(|word| word.load(Ordering::Relaxed).to_le_bytes());
        let mut bytes = words.collect::<Vec<_>>().into_flattened();
        bytes.truncate(len);
        Some(bytes)
    }

    /// Bytes that do not fit leave a length that the other side refuses.
    fn write(self, area: Range<usize>, len: Word, bytes: &[u8]) {
        let (whole, rest) = bytes.as_chunks::<WORD_BYTES>();
        let mut last = [0; WORD_BYTES];
        last[..rest.len()].copy_from_slice(rest);
        for (word, chunk) in self.0[area].iter().zip(whole.iter().chain([&last])) {
            word.store(u64::from_le_bytes(*chunk), Ordering::Relaxed);
        }
        self.set(len, bytes.len() as u64);
    }
}

fn encode_address(peer: SocketAddr) -> Vec<u8> {
    let address = match peer {
        SocketAddr::V4(peer) => peer.ip().to_ipv6_mapped(),
        SocketAddr::V6(peer) => *peer.ip(),
    };
    [&address.octets()[..], &peer.port().to_le_bytes()].concat()
}

fn decode_address(bytes: &[u8]) -> Option<SocketAddr> {
    let (&address, port) = bytes.split_first_chunk::<16>()?;
    let port = u16::from_le_bytes(port.try_into().ok()?);
    Some(SocketAddr::new(Ipv6Addr::from(address).to_canonical(), port))
}
