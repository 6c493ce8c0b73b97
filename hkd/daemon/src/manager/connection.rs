//! One administrator's connection: its handshake, its requests, and the notes about them.

use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::net::SocketAddr;
use core::ops::Range;

use hk_abi::note::Value;
use hk_store::checkpoint::{self, Checkpoint};
use hk_store::keys::{PublicKey, SecretKey};
use hk_store::roster::Member;
use hk_store::{Codec, Denied, Hash, Status, Stream, Synced};
use hk_wire::relay::{Answer, State};
use hk_wire::tls::Session;
use hk_wire::{Claims, MAX_READ_BYTES, Reply, Report, Request, Welcome};

use crate::engine::mailbox;
use crate::manager::access_log::AccessLog;
use crate::manager::daemon::{Daemon, ask};
use crate::manager::directives::Directives;
use crate::manager::members::Members;

/// What the connections share.
pub(super) struct Shared<D> {
    pub daemon: D,
    pub host: Hash,
    pub key: SecretKey,
    pub members: Members,
    pub directives: Directives,
    pub access_log: AccessLog,
}

/// One client's TLS session, and what it has done so far.
pub struct Connection {
    session: Session,
    /// The client's address, as Linux reports it.
    peer: String,
    /// The key that the client has proved, and the name that the key has or had on this host.
    key: Option<PublicKey>,
    name: Option<String>,
    /// The bytes of a request that is not yet complete.
    request: Vec<u8>,
    reading: Option<Reading>,
    refusal: Option<String>,
}

/// How much of the entries a client was given, and from where to where.
struct Reading {
    bytes: u64,
    span: Range<u64>,
}

impl Connection {
    pub(super) fn new(session: Session, peer: SocketAddr) -> Self {
        Self {
            session,
            peer: peer.to_string(),
            key: None,
            name: None,
            request: Vec::new(),
            reading: None,
            refusal: None,
        }
    }

    pub(super) fn receive(&mut self, incoming: &[u8], shared: &mut Shared<impl Daemon>) -> Answer {
        let mut bytes = Vec::new();
        if let Err(error) = self.exchange(incoming, &mut bytes, shared) {
            self.refusal = Some(error.to_string());
        }
        let state = match self.key {
            _ if self.refusal.is_some() || self.session.has_ended() => State::Closed,
            Some(_) => State::Admitted,
            None => State::Stranger,
        };
        Answer { state, bytes }
    }

    fn exchange(
        &mut self,
        incoming: &[u8],
        outgoing: &mut Vec<u8>,
        shared: &mut Shared<impl Daemon>,
    ) -> Result<(), hk_wire::tls::Error> {
        let plain = self.session.receive(incoming, outgoing)?;
        let Some(key) = self.session.peer().map(PublicKey::from_p256) else { return Ok(()) };
        let is_first_message = self.key.replace(key).is_none();
        // The key is looked up each time, so that a revocation ends its open connections too.
        let Some(member) = shared.members.find(&key).cloned() else {
            self.name = shared.members.former_name(&key, &mut shared.daemon);
            let cause = if self.name.is_some() { "was revoked" } else { "is not known here" };
            return self.refuse(["the key ", cause].concat(), outgoing);
        };
        if is_first_message {
            self.name = Some(member.name.clone());
            let welcome = Welcome { host: shared.host, member: member.clone() };
            self.session.send(&Reply::Done(welcome.encode()).to_frame(), outgoing)?;
        }
        self.request.extend(plain);
        match Request::from_frame(&self.request) {
            Ok(None) => Ok(()),
            Ok(Some(request)) => {
                self.request = Vec::new();
                let reply = self.carry_out(request, &member, shared);
                self.session
                    .send(&reply.map_or_else(Reply::Denied, Reply::Done).to_frame(), outgoing)
            }
            Err(error) => self.refuse(error.to_string(), outgoing),
        }
    }

    fn refuse(&mut self, cause: String, outgoing: &mut Vec<u8>) -> Result<(), hk_wire::tls::Error> {
        self.session.send(&Reply::Refused(cause.clone()).to_frame(), outgoing)?;
        self.refusal = Some(cause);
        self.session.close(outgoing)
    }

    fn carry_out(
        &mut self,
        request: Request,
        member: &Member,
        shared: &mut Shared<impl Daemon>,
    ) -> Result<Vec<u8>, Denied> {
        let daemon = &mut shared.daemon;
        match request {
            Request::Report => {
                // The vitals come first, so that none of their times is later than the store's
                // `now`.
                let (machine, settings) = (daemon.machine(), daemon.settings());
                let store = ask::<Synced>(daemon, mailbox::Request::Status)?.status;
                Ok(Report { store, machine, settings, heap_bytes: daemon.heap_bytes() }.encode())
            }
            Request::Attest(nonce) => {
                let machine = daemon.machine();
                let Status { host, boot, now, signed, disk_failed, .. } =
                    ask::<Synced>(daemon, mailbox::Request::Sync)?.status;
                let len = checkpoint::BYTES as u32;
                let newest = mailbox::Request::Read {
                    stream: Stream::Entries,
                    offset: signed.saturating_sub(len.into()),
                    len,
                };
                let checkpoint =
                    Checkpoint::parse(&daemon.call(newest, &[])?).map_err(|_| Denied::Malformed)?;
                Ok(Claims { nonce, host, boot, now, machine, checkpoint, disk_failed }
                    .sign(&shared.key)
                    .encode())
            }
            Request::Sync => daemon.call(mailbox::Request::Sync, &[]),
            Request::Skim { from, until } => {
                let heads = daemon.call(mailbox::Request::Skim { from, until }, &[])?;
                self.count_read(from, 0, member, shared);
                Ok(heads)
            }
            Request::Read { stream, offset, len } => {
                let len = len.min(MAX_READ_BYTES);
                let bytes = daemon.call(mailbox::Request::Read { stream, offset, len }, &[])?;
                if stream == Stream::Entries {
                    self.count_read(offset, bytes.len() as u64, member, shared);
                }
                Ok(bytes)
            }
            Request::Order(order) => {
                let outcome = if member.role.gives_orders() {
                    daemon.call(mailbox::Request::Order, &order)
                } else {
                    Err(Denied::NotAdministrator)
                };
                shared.members.reload(daemon);
                shared.directives.reload(daemon);
                outcome.inspect_err(|cause| self.note_refusal("admin_denied", cause.name(), shared))
            }
        }
    }

    /// Counts a read. Only a connection's first is recorded at once: a client that follows the log
    /// would read each such record, and so cause another.
    fn count_read(
        &mut self,
        offset: u64,
        len: u64,
        member: &Member,
        shared: &mut Shared<impl Daemon>,
    ) {
        let reading = self.reading.get_or_insert_with(|| {
            let fields = [
                ("key", Value::Text(&member.name)),
                ("peer", Value::Text(&self.peer)),
                ("from", Value::Number(offset)),
            ];
            shared.access_log.record(&mut shared.daemon, "admin_read", &fields);
            Reading { bytes: 0, span: offset..offset }
        });
        reading.bytes += len;
        reading.span = reading.span.start.min(offset)..reading.span.end.max(offset + len);
    }

    fn note_refusal(&self, event: &str, cause: &str, shared: &mut Shared<impl Daemon>) {
        let fingerprint = self.key.map(|key| key.fingerprint());
        let mut fields =
            Vec::from([("peer", Value::Text(&self.peer)), ("cause", Value::Text(cause))]);
        fields.extend(self.name.as_deref().map(|name| ("key", Value::Text(name))));
        fields.extend(fingerprint.as_ref().map(|digest| ("fingerprint", Value::Bytes(digest))));
        shared.access_log.refusal(&mut shared.daemon, event, &fields);
    }

    /// Records how the connection ended.
    pub(super) fn finish(self, shared: &mut Shared<impl Daemon>) {
        if let (Some(Reading { bytes, span }), Some(name)) = (&self.reading, &self.name) {
            let fields = [
                ("key", Value::Text(name)),
                ("peer", Value::Text(&self.peer)),
                ("from", Value::Number(span.start)),
                ("until", Value::Number(span.end)),
                ("bytes", Value::Number(*bytes)),
            ];
            shared.access_log.record(&mut shared.daemon, "admin_read_end", &fields);
        }
        let unproven = self.key.is_none().then_some("it ended before it proved a key");
        if let Some(cause) = self.refusal.as_deref().or(unproven) {
            self.note_refusal("admin_refused", cause, shared);
        }
    }
}
