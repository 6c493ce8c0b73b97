//! The daemon's manager: serves administrators over TLS.
//!
//! All that it reads from the relay is hostile until TLS has vouched for it. It never touches the
//! store: it asks the consumer, through a [`Daemon`].

mod access_log;
mod connection;
mod daemon;
mod directives;
mod ledger;
mod members;

use alloc::vec::Vec;
use core::net::SocketAddr;

use hk_store::Denied;
use hk_store::keys::{PublicKey, SecretKey};
use hk_wire::relay::{Answer, Event, Pages, Question, SLOTS, State};
use hk_wire::tls::Server;

use crate::engine::mailbox::{self, Identity};
use crate::manager::access_log::AccessLog;
pub use crate::manager::connection::Connection;
use crate::manager::connection::Shared;
pub use crate::manager::daemon::Daemon;
use crate::manager::daemon::ask;
use crate::manager::directives::Directives;
use crate::manager::members::Members;

/// Serves the connections of one host's administrators.
pub struct Manager<D> {
    shared: Shared<D>,
    server: Server,
    connections: [Option<Connection>; SLOTS],
}

impl<D: Daemon> Manager<D> {
    pub fn new(mut daemon: D) -> Result<Self, Denied> {
        let identity: Identity = ask(&mut daemon, mailbox::Request::Identity)?;
        let key = SecretKey::from_secret(&identity.tls_key).map_err(|_| Denied::Malformed)?;
        let members = Members::load(&mut daemon)?;
        let (directives, access_log) = (Directives::load(&mut daemon), AccessLog::default());
        Ok(Self {
            server: Server::new(&key.0, identity.seed.expose()),
            shared: Shared { daemon, host: identity.host, key, members, directives, access_log },
            connections: [const { None }; SLOTS],
        })
    }

    /// Answers the relay's question, if it has one. Returns the nanoseconds after which to call
    /// again even without a question, or zero.
    pub fn serve(&mut self, relay: Pages<'_>) -> u64 {
        relay.serve(|question| question.map_or(Answer::CLOSED, |question| self.answer(question)));
        self.take_directive().inspect(|bytes| relay.post_directive(bytes));
        self.record_due()
    }

    /// The public half of the host's TLS key.
    pub fn public_key(&self) -> PublicKey {
        self.shared.key.public()
    }

    /// Starts a connection that the caller keeps, and must hand to [`Manager::finish`].
    pub fn accept(&self, peer: SocketAddr) -> Option<Connection> {
        self.server.accept().ok().map(|session| Connection::new(session, peer))
    }

    pub fn receive(&mut self, connection: &mut Connection, bytes: &[u8]) -> Answer {
        connection.receive(bytes, &mut self.shared)
    }

    pub fn finish(&mut self, connection: Connection) {
        connection.finish(&mut self.shared);
    }

    /// Records what is due. Returns the nanoseconds after which to call again, or zero.
    pub fn record_due(&mut self) -> u64 {
        self.shared.access_log.record_due(&mut self.shared.daemon)
    }

    /// Takes the newest directive for the collector, if it has not been taken yet.
    pub fn take_directive(&mut self) -> Option<Vec<u8>> {
        self.shared.directives.take()
    }

    /// Has [`Manager::take_directive`] give the policy in force again, for a new boot's collector.
    pub fn repeat_policy(&mut self) {
        self.shared.directives = Directives::load(&mut self.shared.daemon);
    }

    fn answer(&mut self, Question { slot, event }: Question) -> Answer {
        let (answer, successor) = match (event, self.connections[slot].as_mut()) {
            (Event::Received(bytes), Some(connection)) => {
                match connection.receive(&bytes, &mut self.shared) {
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
