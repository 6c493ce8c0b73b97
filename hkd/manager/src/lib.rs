//! The daemon's manager: serves administrators over TLS.
//!
//! All that it reads from the relay is hostile until TLS has vouched for it. It never touches the
//! store: it asks the consumer, through a [`Daemon`].

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod connection;
mod directives;
mod journal;
mod ledger;
mod members;

use alloc::string::String;
use alloc::vec::Vec;

use hk_engine::mailbox::{self, Identity};
use hk_relay::{Answer, Event, Pages, Question, SLOTS, State};
use hk_store::keys::SecretKey;
use hk_store::{Codec, Denied, Hash};
use hk_tls::Server;
use hk_wire::Machine;

use crate::connection::Connection;
use crate::directives::Directives;
use crate::journal::Journal;
use crate::members::Members;

/// What the manager needs of the program around it.
pub trait Daemon {
    /// Asks the consumer, and waits for its reply.
    fn call(&mut self, request: mailbox::Request, payload: &[u8]) -> Result<Vec<u8>, Denied>;

    /// Stages an [`hk_abi::note`], and returns whether there was room.
    fn note(&mut self, note: &[u8]) -> bool;

    /// Nanoseconds since the boot.
    fn now(&self) -> u64;

    fn machine(&self) -> Machine;

    /// The boot image's settings, as TOML.
    fn settings(&self) -> String;

    /// How much of both contexts' heaps is in use.
    fn heap_bytes(&self) -> u64;
}

fn ask<T: Codec>(daemon: &mut impl Daemon, request: mailbox::Request) -> Result<T, Denied> {
    T::decode(&daemon.call(request, &[])?).map_err(|_| Denied::Malformed)
}

/// What the connections share.
struct Office<D> {
    daemon: D,
    host: Hash,
    key: SecretKey,
    members: Members,
    directives: Directives,
    journal: Journal,
}

pub struct Manager<D> {
    office: Office<D>,
    server: Server,
    connections: [Option<Connection>; SLOTS],
}

impl<D: Daemon> Manager<D> {
    pub fn new(mut daemon: D) -> Result<Self, Denied> {
        let identity: Identity = ask(&mut daemon, mailbox::Request::Identity)?;
        let key = SecretKey::from_secret(&identity.tls_key).map_err(|_| Denied::Malformed)?;
        let members = Members::load(&mut daemon)?;
        let (directives, journal) = (Directives::load(&mut daemon), Journal::default());
        Ok(Self {
            server: Server::new(&key.0, identity.seed.expose()),
            office: Office { daemon, host: identity.host, key, members, directives, journal },
            connections: [const { None }; SLOTS],
        })
    }

    /// Answers the relay's question, if it has one. Returns the nanoseconds after which to call
    /// again even without a question, or zero.
    pub fn serve(&mut self, relay: Pages<'_>) -> u64 {
        relay.serve(|question| question.map_or(Answer::CLOSED, |question| self.answer(question)));
        self.office.directives.post(relay);
        self.office.journal.settle(&mut self.office.daemon)
    }

    fn answer(&mut self, Question { slot, event }: Question) -> Answer {
        let (office, slot) = (&mut self.office, &mut self.connections[slot]);
        let (answer, successor) = match (event, slot.as_mut()) {
            (Event::Received(bytes), Some(connection)) => {
                match connection.receive(&bytes, office) {
                    answer @ Answer { state: State::Closed, .. } => (answer, None),
                    answer => return answer,
                }
            }
            (Event::Opened(peer), _) => match self.server.accept() {
                Ok(session) => (
                    Answer { state: State::Stranger, bytes: Vec::new() },
                    Some(Connection::new(session, peer)),
                ),
                Err(_) => (Answer::CLOSED, None),
            },
            (Event::Received(_), None) | (Event::Closed, _) => (Answer::CLOSED, None),
        };
        if let Some(ended) = core::mem::replace(slot, successor) {
            ended.finish(office);
        }
        answer
    }
}
