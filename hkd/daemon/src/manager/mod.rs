//! The daemon's manager: serves administrators over TLS.
//!
//! All that it reads from the relay is hostile until TLS has vouched for it. It never touches the
//! store: it asks the consumer, through a [`Daemon`].

mod connection;
mod directives;
mod journal;
mod ledger;
mod members;

use alloc::string::String;
use alloc::vec::Vec;
use core::net::SocketAddr;

use hk_store::keys::{PublicKey, SecretKey};
use hk_store::{Codec, Denied, Hash};
use hk_wire::Machine;
use hk_wire::relay::{Answer, Event, Pages, Question, SLOTS, State};
use hk_wire::tls::Server;

use crate::engine::mailbox::{self, Identity};
pub use crate::manager::connection::Connection;
use crate::manager::directives::Directives;
use crate::manager::journal::Journal;
use crate::manager::members::Members;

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
        self.take_directive().inspect(|bytes| relay.post_directive(bytes));
        self.settle()
    }

    /// The key that it shows to clients.
    pub fn public_key(&self) -> PublicKey {
        self.office.key.public()
    }

    /// Starts a connection that the caller keeps, and must hand to [`Manager::finish`].
    pub fn accept(&self, peer: SocketAddr) -> Option<Connection> {
        self.server.accept().ok().map(|session| Connection::new(session, peer))
    }

    pub fn receive(&mut self, connection: &mut Connection, bytes: &[u8]) -> Answer {
        connection.receive(bytes, &mut self.office)
    }

    pub fn finish(&mut self, connection: Connection) {
        connection.finish(&mut self.office);
    }

    /// Records what is due. Returns the nanoseconds after which to call again, or zero.
    pub fn settle(&mut self) -> u64 {
        self.office.journal.settle(&mut self.office.daemon)
    }

    /// The newest directive for the collector, once.
    pub fn take_directive(&mut self) -> Option<Vec<u8>> {
        self.office.directives.take()
    }

    /// Has [`Manager::take_directive`] give the policy in force again, for a new boot's collector.
    pub fn repeat_policy(&mut self) {
        self.office.directives = Directives::load(&mut self.office.daemon);
    }

    fn answer(&mut self, Question { slot, event }: Question) -> Answer {
        let (answer, successor) = match (event, self.connections[slot].as_mut()) {
            (Event::Received(bytes), Some(connection)) => {
                match connection.receive(&bytes, &mut self.office) {
                    answer @ Answer { state: State::Closed, .. } => (answer, None),
                    answer => return answer,
                }
            }
            (Event::Opened(peer), _) => match self.accept(peer) {
                None => (Answer::CLOSED, None),
                opened => (Answer { state: State::Stranger, bytes: Vec::new() }, opened),
            },
            (Event::Received(_), None) | (Event::Closed, _) => (Answer::CLOSED, None),
        };
        if let Some(ended) = core::mem::replace(&mut self.connections[slot], successor) {
            self.finish(ended);
        }
        answer
    }
}
