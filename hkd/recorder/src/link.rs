//! One connection from a host. All that it can do is append to that host's ring.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use hk_abi::note::Value::{Bytes, Text};
use hk_store::keys::PublicKey;
use hk_wire::link::{End, FromHost, FromRecorder, Hello, HostTag, Pulse, Token, Welcome};
use hk_wire::tcp::Ticket;
use hk_wire::tls::Session;

use crate::clock::MAX_NANOS;
use crate::host::Host;
use crate::{Recorder, lock};

const READ_BYTES: usize = 64 * 1024;
/// No first message is longer.
const MAX_GREETING_BYTES: usize = 1024;
/// A host sends something every second.
const IDLE: Duration = Duration::from_secs(30);
/// A link that is heard within this time is alive, so a newcomer of another boot is a clone.
const CLONE_CHECK: Duration = Duration::from_secs(3);
const KEY_CHECK: Duration = Duration::from_secs(3);
const MINUTE: Duration = Duration::from_secs(60);
/// Each boot takes room in the ledger. After so many in a row, there is one a minute.
const QUICK_BOOTS: u32 = 32;

/// Keeps a host, or whoever claims to be it, from filling its ledger or its log by connecting.
#[derive(Default)]
pub struct Manners {
    last_refusal: Option<Instant>,
    /// Each boot puts this a minute later.
    boots_until: Option<Instant>,
}

impl Manners {
    fn may_note_refusal(&mut self) -> bool {
        let may = self.last_refusal.is_none_or(|last| last.elapsed() >= MINUTE);
        self.last_refusal = may.then(Instant::now).or(self.last_refusal);
        may
    }

    fn count_boot(&mut self) -> Result<()> {
        let now = Instant::now();
        let until = self.boots_until.map_or(now, |until| until.max(now)) + MINUTE;
        ensure!(
            until <= now + QUICK_BOOTS * MINUTE,
            "the host boots too often: try again in a minute"
        );
        self.boots_until = Some(until);
        Ok(())
    }
}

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

pub fn serve(recorder: &Recorder, stream: Arc<TcpStream>, stranger: Ticket) -> Result<()> {
    stream.set_read_timeout(Some(IDLE))?;
    stream.set_write_timeout(Some(IDLE))?;
    let (session, peer) = (recorder.tls.accept()?, stream.peer_addr()?);
    let peer = std::net::SocketAddr::new(peer.ip().to_canonical(), peer.port()).to_string();
    let mut channel = Channel { stream, session, buffer: vec![0; READ_BYTES], peer };
    greet(recorder, &mut channel, stranger)
        .or_else(|cause| channel.send(&FromRecorder::Refused(format!("{cause:#}"))))
}

fn greet(recorder: &Recorder, channel: &mut Channel, stranger: Ticket) -> Result<()> {
    let mut plain = Vec::new();
    while FromHost::take(&mut &plain[..])?.is_none() {
        ensure!(plain.len() <= MAX_GREETING_BYTES, "the first message is too long");
        channel.read(&mut plain)?;
    }
    let key = PublicKey::from_p256(channel.session.peer().context("no key is proved")?);
    let find = |tag: &HostTag| recorder.host_by_tag(tag).context("this recorder has no such host");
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
            self.host.core.folder.key()? == Some(self.key),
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
        self.host.core.note(event, &fields);
    }

    fn note_refusal(&self, cause: &anyhow::Error) {
        if lock(&self.host.manners).may_note_refusal() {
            self.note("link_refused", Some(cause));
        }
    }

    fn welcome(&mut self, received: u64) -> Result<()> {
        let terms = self.host.core.terms.clone();
        self.channel.send(&FromRecorder::Welcome(Welcome { terms, received }))
    }

    /// A host that missed the answer asks again, with the key that is by then its own.
    fn enrol(&mut self, token: &Token) -> Result<()> {
        match self.host.core.folder.enrol(token, &self.key) {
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
        let ring = lock(&self.host.core.ring);
        ring.boot.id == Some(hello.boot) && (hello.is_past || ring.received <= hello.sent)
    }

    fn check_for_clone(&self) -> Result<()> {
        if !self.host.link.is_empty() {
            let before = lock(&self.host.core.watch).messages;
            thread::sleep(CLONE_CHECK);
            let is_alive =
                lock(&self.host.core.watch).messages > before && !self.host.link.is_empty();
            ensure!(!is_alive, "another machine is connected with this host's key");
        }
        Ok(())
    }

    fn run(&mut self, hello: &Hello) -> Result<()> {
        let (host, core) = (self.host, &self.host.core);
        ensure!(hello.now < MAX_NANOS, "the host's clock is out of range");
        if hello.is_past && lock(&core.ring).boot.earlier.contains(&hello.boot) {
            // The store has left that boot, so the host can only let go of it.
            return self.welcome(u64::MAX);
        }
        let greeting = host.greeting.try_lock().ok().context("another link is being set up")?;
        if !self.goes_on(hello) {
            self.check_for_clone().inspect_err(|cause| self.note_refusal(cause))?;
        }
        let seat = host.link.enter(&self.channel.stream);
        let _feeding = lock(&host.feeding);
        drop(greeting);
        if !self.goes_on(hello) {
            lock(&host.manners).count_boot().inspect_err(|cause| self.note_refusal(cause))?;
            core.begin_boot(hello)?;
            lock(&host.manager).repeat_policy();
        }
        lock(&core.ring).boot.is_shut_down = false;
        core.sync();
        ensure!(lock(&core.ring).is_durable(), "the store is full or fails");
        self.note("link_up", None);
        let received = lock(&core.ring).received;
        let end = self.welcome(received).and_then(|()| self.feed(hello.is_past));
        let end = end.inspect_err(|cause| self.note("link_lost", Some(cause)))?;
        // The host's next boot follows at once, and must not be taken for a clone.
        drop(seat);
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
                    FromHost::Batch(pulse, run) => {
                        self.stage(pulse, run, is_past)?;
                        is_asked |= pulse.asks;
                    }
                    FromHost::Leaving => {
                        self.host.core.excuse();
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

    fn stage(&self, pulse: Pulse, run: &[u8], is_past: bool) -> Result<()> {
        let core = &self.host.core;
        core.hear(pulse.heartbeats);
        core.with_ring(|ring| {
            let staged = ring.receive(pulse, run, (!is_past).then_some(core.terms.wait_nanos));
            if !is_past {
                ring.watch_clock();
            }
            staged
        })
    }

    fn answer(&mut self, is_past: bool) -> Result<()> {
        let progress = lock(&self.host.core.ring).acknowledge();
        self.channel.send(&FromRecorder::Progress(progress))?;
        // An administrator's thread may have the manager for long, and the next answer will do.
        let manager = self.host.manager.try_lock().ok().filter(|_| !is_past);
        match manager.and_then(|mut manager| manager.take_directive()) {
            Some(directive) => self.channel.send(&FromRecorder::Direct(directive)),
            None => Ok(()),
        }
    }

    fn finish(&mut self, End { last, is_clean }: End) -> Result<()> {
        let core = &self.host.core;
        core.with_ring(|ring| {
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
            core.excuse();
        }
        core.sync();
        ensure!(lock(&core.ring).is_durable(), "the store is full or fails");
        self.channel.send(&FromRecorder::Ended)
    }
}
