//! One connection from a host. All that it can do is append to that host's ring.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use hk_abi::note::Value::{Bytes, Text};
use hk_store::keys::PublicKey;
use hk_wire::link::{BatchHeader, End, FromHost, FromRecorder, Hello, HostTag, Token, Welcome};
use hk_wire::tcp::Permit;
use hk_wire::tls::{Server, Session};

use crate::clock::MAX_NANOS;
use crate::host::Host;
use crate::lock;
use crate::registry::Registry;

const READ_BYTES: usize = 64 * 1024;
/// The limit on a connection's first message.
const MAX_GREETING_BYTES: usize = 1024;
/// How long a link may be silent. A host sends something every second.
const IDLE: Duration = Duration::from_secs(30);
/// How long to listen to a link before another boot may replace it. If it is heard, the other is a
/// clone.
const CLONE_CHECK: Duration = Duration::from_secs(3);
const KEY_CHECK: Duration = Duration::from_secs(3);

struct Channel {
    stream: Arc<TcpStream>,
    session: Session,
    buffer: Vec<u8>,
    peer: String,
}

impl Channel {
    fn read(&mut self, plain: &mut Vec<u8>) -> Result<()> {
        let len = (&*self.stream).read(&mut self.buffer).context("the network failed")?;
        ensure!(len > 0, "the host hung up");
        let mut outgoing = Vec::new();
        plain.append(&mut self.session.receive(&self.buffer[..len], &mut outgoing)?);
        Ok((&*self.stream).write_all(&outgoing)?)
    }

    fn send(&mut self, message: &FromRecorder) -> Result<()> {
        let mut outgoing = Vec::new();
        self.session.send(&message.to_frame(), &mut outgoing)?;
        (&*self.stream).write_all(&outgoing).context("the network failed")
    }
}

pub fn serve(
    registry: &Registry,
    tls: &Server,
    stream: Arc<TcpStream>,
    stranger: Permit,
) -> Result<()> {
    stream.set_read_timeout(Some(IDLE))?;
    stream.set_write_timeout(Some(IDLE))?;
    let (session, peer) = (tls.accept()?, stream.peer_addr()?);
    let peer = std::net::SocketAddr::new(peer.ip().to_canonical(), peer.port()).to_string();
    let mut channel = Channel { stream, session, buffer: vec![0; READ_BYTES], peer };
    greet(registry, &mut channel, stranger)
        .or_else(|cause| channel.send(&FromRecorder::Refused(format!("{cause:#}"))))
}

fn greet(registry: &Registry, channel: &mut Channel, stranger: Permit) -> Result<()> {
    let mut plain = Vec::new();
    while FromHost::take(&mut &plain[..])?.is_none() {
        ensure!(plain.len() <= MAX_GREETING_BYTES, "the first message is too long");
        channel.read(&mut plain)?;
    }
    let key = PublicKey::from_p256(channel.session.peer().context("no key is proved")?);
    let find = |tag: &HostTag| registry.host_by_tag(tag).context("this recorder has no such host");
    match FromHost::take(&mut &plain[..])? {
        Some(FromHost::Enrol(token)) => {
            Link { host: &*find(&token.host)?, channel, key }.enrol(&token)
        }
        Some(FromHost::Hello(hello)) => {
            let mut link = Link { host: &*find(&hello.host)?, channel, key };
            link.check_key().inspect_err(|cause| link.note_refusal(cause))?;
            drop(stranger);
            link.run(&hello)
        }
        _ => bail!("a message came out of turn"),
    }
}

struct Link<'a> {
    host: &'a Host,
    channel: &'a mut Channel,
    key: PublicKey,
}

impl Link<'_> {
    fn check_key(&self) -> Result<()> {
        ensure!(
            self.host.shared.folder.key()? == Some(self.key),
            "the key is not enrolled for this host"
        );
        Ok(())
    }

    fn note(&self, event: &str, cause: Option<&anyhow::Error>) {
        let (fingerprint, cause) =
            (self.key.fingerprint(), cause.map(|cause| format!("{cause:#}")));
        let mut fields =
            vec![("peer", Text(&self.channel.peer)), ("fingerprint", Bytes(&fingerprint))];
        fields.extend(cause.as_deref().map(|cause| ("cause", Text(cause))));
        self.host.shared.note(event, &fields);
    }

    fn note_refusal(&self, cause: &anyhow::Error) {
        if lock(&self.host.rate_limits).may_note_refusal() {
            self.note("link_refused", Some(cause));
        }
    }

    fn welcome(&mut self, received: u64) -> Result<()> {
        let terms = self.host.shared.terms.clone();
        self.channel.send(&FromRecorder::Welcome(Welcome { terms, received }))
    }

    /// Enrols the key. A host that missed the answer asks again, with the key that is by then its
    /// own.
    fn enrol(&mut self, token: &Token) -> Result<()> {
        match self.host.shared.folder.enrol(token, &self.key) {
            Ok(()) => self.note("host_enrolled", None),
            Err(_) if self.check_key().is_ok() => {}
            Err(cause) => {
                self.note_refusal(&cause);
                return Err(cause);
            }
        }
        self.welcome(0)
    }

    /// Whether the hello is of the boot that the store is in. A host that was put back to a
    /// snapshot has that boot's id, but not all of its seals.
    fn goes_on(&self, hello: &Hello) -> bool {
        let ring = lock(&self.host.shared.ring);
        ring.boot.id == Some(hello.boot) && (hello.is_past || ring.received <= hello.sent)
    }

    fn check_for_clone(&self) -> Result<()> {
        if !self.host.link.is_empty() {
            let before = lock(&self.host.shared.liveness).messages;
            thread::sleep(CLONE_CHECK);
            let is_alive =
                lock(&self.host.shared.liveness).messages > before && !self.host.link.is_empty();
            ensure!(!is_alive, "another machine is connected with this host's key");
        }
        Ok(())
    }

    fn run(&mut self, hello: &Hello) -> Result<()> {
        let (host, shared) = (self.host, &self.host.shared);
        ensure!(hello.now < MAX_NANOS, "the host's clock is out of range");
        if hello.is_past && lock(&shared.ring).boot.earlier.contains(&hello.boot) {
            // The store has left that boot, so the host can only let go of it.
            return self.welcome(u64::MAX);
        }
        let greeting = host.greeting.try_lock().ok().context("another link is being set up")?;
        if !self.goes_on(hello) {
            self.check_for_clone().inspect_err(|cause| self.note_refusal(cause))?;
        }
        let permit = host.link.enter(&self.channel.stream);
        let _feeding = lock(&host.feeding);
        drop(greeting);
        if !self.goes_on(hello) {
            lock(&host.rate_limits).count_boot().inspect_err(|cause| self.note_refusal(cause))?;
            shared.begin_boot(hello)?;
            lock(&host.manager).repeat_policy();
        }
        lock(&shared.ring).boot.is_shut_down = false;
        shared.sync();
        ensure!(lock(&shared.ring).is_durable(), "the store is full or fails");
        self.note("link_up", None);
        let received = lock(&shared.ring).received;
        let end = self.welcome(received).and_then(|()| self.feed(hello.is_past));
        let end = end.inspect_err(|cause| self.note("link_lost", Some(cause)))?;
        // The host's next boot follows at once, and must not be taken for a clone.
        drop(permit);
        self.finish(end)
    }

    fn feed(&mut self, is_past: bool) -> Result<End> {
        let (mut plain, mut key_checked) = (Vec::new(), Instant::now());
        self.answer(is_past)?;
        loop {
            self.channel.read(&mut plain)?;
            let (mut rest, mut is_asked) = (&plain[..], false);
            while let Some(message) = FromHost::take(&mut rest)? {
                match message {
                    FromHost::Batch(batch, run) => {
                        self.stage(batch, run, is_past)?;
                        is_asked |= batch.asks;
                    }
                    FromHost::Leaving => {
                        self.host.shared.expect_reboot();
                        self.note("host_leaving", None);
                    }
                    FromHost::End(end) => return Ok(end),
                    FromHost::Enrol(_) | FromHost::Hello(_) => bail!("a message came out of turn"),
                }
            }
            plain.drain(..plain.len() - rest.len());
            if plain.is_empty() {
                plain.shrink_to(READ_BYTES);
            }
            if is_asked {
                self.answer(is_past)?;
            }
            if key_checked.elapsed() >= KEY_CHECK {
                key_checked = Instant::now();
                self.check_key()?;
            }
        }
    }

    fn stage(&self, batch: BatchHeader, run: &[u8], is_past: bool) -> Result<()> {
        let shared = &self.host.shared;
        shared.on_message(batch.heartbeats);
        shared.with_ring(|ring| {
            let staged = ring.receive(batch, run, (!is_past).then_some(shared.terms.wait_nanos));
            if !is_past {
                ring.check_clock();
            }
            staged
        })
    }

    fn answer(&mut self, is_past: bool) -> Result<()> {
        let progress = lock(&self.host.shared.ring).acknowledge();
        self.channel.send(&FromRecorder::Progress(progress))?;
        // An administrator's thread may have the manager for long, and the next answer will do.
        let manager = self.host.manager.try_lock().ok().filter(|_| !is_past);
        match manager.and_then(|mut manager| manager.take_directive()) {
            Some(directive) => self.channel.send(&FromRecorder::Direct(directive)),
            None => Ok(()),
        }
    }

    fn finish(&mut self, End { last, is_clean }: End) -> Result<()> {
        let shared = &self.host.shared;
        shared.with_ring(|ring| {
            if last > ring.received {
                ring.expect(last.saturating_add(1))?;
            }
            if is_clean {
                ring.boot.is_shut_down = true;
                ring.note("host_shut_down", &[]);
            }
            anyhow::Ok(())
        })?;
        if is_clean {
            shared.expect_reboot();
        }
        shared.sync();
        ensure!(lock(&shared.ring).is_durable(), "the store is full or fails");
        self.channel.send(&FromRecorder::Ended)
    }
}
