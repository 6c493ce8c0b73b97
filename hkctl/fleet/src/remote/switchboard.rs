//! Joins clients to hosts that dial in. It carries TLS bytes, and can neither read nor change them.
//!
//! Each host keeps one call waiting here. A client names its host in its TLS hello, as it does at
//! an external recorder, and gets that call. The forwarder's own followers are such clients too.

use std::collections::{HashMap, VecDeque};
use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use hk_evidence::Admin;
use hk_wire::tcp::call::{self, Token};
use hk_wire::tcp::{ConnectionLimit, Permit};
use hk_wire::tls::Client;

use super::channel::Channel;
use super::client::client;
use crate::lock;

/// Connections on each port that are not yet known to lead anywhere.
const MAX_STRANGERS: usize = 1024;
const HANDSHAKE_TIME: Duration = Duration::from_secs(60);
/// A client waits so long for its host's next call.
const CALL_WAIT: Duration = call::LONGEST_PAUSE.saturating_add(Duration::from_secs(5));
/// A token whose handshake failed gets no other for so long, and strangers fill no log.
const REFUSAL_TIME: Duration = Duration::from_secs(10);
/// The folder is read again after this, so that a new host or disk needs no restart.
const KEYS_TIME: Duration = Duration::from_secs(5);

pub struct Switchboard {
    admin: Admin,
    state: Mutex<State>,
    called: Condvar,
    /// Pinned to every host of the folder.
    client: Mutex<Option<(Instant, Client)>>,
}

#[derive(Default)]
struct State {
    /// By the host's name in TLS.
    lines: HashMap<String, Line>,
    /// Tokens whose handshake has begun, with the call that came meanwhile.
    unproved: HashMap<Token, Option<TcpStream>>,
    refused: VecDeque<(Token, Instant)>,
    complained: Option<Instant>,
}

struct Line {
    /// Of the last call that proved the host's key.
    token: Token,
    waiting: Option<TcpStream>,
}

type Handler = fn(&Switchboard, Arc<TcpStream>, Permit) -> Result<()>;

impl Switchboard {
    /// Serves both ports from threads of its own, until the process ends.
    pub fn start(admin: Admin, hosts: TcpListener, clients: TcpListener) -> Result<()> {
        let (state, called, client) = Default::default();
        let board = Arc::new(Self { admin, state, called, client });
        for (listener, handler) in [(hosts, Self::answer as Handler), (clients, Self::join)] {
            let board = board.clone();
            thread::Builder::new().spawn(move || board.accept(&listener, handler))?;
        }
        Ok(())
    }

    fn accept(self: Arc<Self>, listener: &TcpListener, handler: Handler) {
        let strangers = ConnectionLimit::new(MAX_STRANGERS);
        loop {
            let served = listener.accept().and_then(|(stream, _)| {
                stream.set_nodelay(true)?;
                stream.set_read_timeout(Some(HANDSHAKE_TIME))?;
                hk_wire::tcp::keep_alive(&stream)?;
                let (board, stream) = (self.clone(), Arc::new(stream));
                let permit = strangers.enter(&stream);
                thread::Builder::new().spawn(move || handler(&board, stream, permit))
            });
            // With no descriptors or threads left, the next try would fail at once too.
            if served.is_err() {
                thread::sleep(Duration::from_millis(100));
            }
        }
    }

    /// Lets a host's call wait. The first of a token is spent on learning whose it is.
    fn answer(&self, stream: Arc<TcpStream>, _stranger: Permit) -> Result<()> {
        let (mut call, mut tag, mut token) = (stream.try_clone()?, [0; 4], Token::default());
        call.read_exact(&mut tag)?;
        ensure!(tag == call::TAG, "that is no host");
        call.read_exact(&mut token)?;
        {
            let state = &mut *lock(&self.state);
            if let Some(line) = state.lines.values_mut().find(|line| line.token == token) {
                line.waiting = Some(call);
                self.called.notify_all();
                return Ok(());
            }
            if let Some(waiting) = state.unproved.get_mut(&token) {
                *waiting = Some(call);
                return Ok(());
            }
            let is_refused =
                |(it, when): &(Token, Instant)| *it == token && when.elapsed() < REFUSAL_TIME;
            ensure!(!state.refused.iter().any(is_refused), "it was just refused");
            state.unproved.insert(token, None);
        }

        let peer = call.peer_addr();
        let proved = self.identify(call);
        let state = &mut *lock(&self.state);
        let waiting = state.unproved.remove(&token).flatten();
        match proved {
            Ok(name) => {
                state.lines.insert(name, Line { token, waiting });
                self.called.notify_all();
            }
            Err(error) => {
                state.refused.truncate(MAX_STRANGERS - 1);
                state.refused.push_front((token, Instant::now()));
                if state.complained.is_none_or(|last| last.elapsed() > REFUSAL_TIME) {
                    state.complained = Some(Instant::now());
                    eprintln!("hkctl: a call from {} is refused: {error:#}", peer?.ip());
                }
            }
        }
        Ok(())
    }

    /// The TLS name of the host whose daemon answers on `call`.
    fn identify(&self, call: TcpStream) -> Result<String> {
        let opened = Channel::over(call, &self.client()?, HANDSHAKE_TIME);
        let (channel, _) = opened.map_err(|error| match error.downcast_ref() {
            Some(hk_wire::tls::Error::UnknownPeer) => {
                anyhow!("{} does not know that host", self.admin.path().display())
            }
            _ => error,
        })?;
        channel.peer().map(hk_wire::tls::server_name).context("it proved no key")
    }

    fn client(&self) -> Result<Client> {
        let mut kept = lock(&self.client);
        kept.take_if(|(read, _)| read.elapsed() > KEYS_TIME);
        match &*kept {
            Some((_, client)) => Ok(client.clone()),
            None => Ok(kept
                .insert((Instant::now(), client(&self.admin, &self.admin.hosts()?)?))
                .1
                .clone()),
        }
    }

    /// Carries a client's connection to the host that it names, until either ends it.
    fn join(&self, client: Arc<TcpStream>, stranger: Permit) -> Result<()> {
        let hello = hk_wire::tcp::read_hello(&client)?;
        // However many hosts are down, those who wait for them must displace no other client.
        drop(stranger);
        let Some(host) = hk_wire::tls::asked_name(&hello).and_then(|name| self.take_call(name))
        else {
            return Ok((&*client).write_all(&call::ABSENT)?);
        };
        client.set_read_timeout(None)?;
        host.set_read_timeout(None)?;
        (&host).write_all(&hello)?;
        let carry = |mut from: &TcpStream, mut to: &TcpStream| {
            _ = io::copy(&mut from, &mut to);
            _ = to.shutdown(Shutdown::Both);
        };
        thread::scope(|scope| {
            thread::Builder::new().spawn_scoped(scope, || carry(&host, &client))?;
            carry(&client, &host);
            Ok(())
        })
    }

    fn take_call(&self, name: &str) -> Option<TcpStream> {
        let mut call = None;
        let must_wait = |state: &mut State| {
            call = state.lines.get_mut(name).and_then(|line| line.waiting.take()).filter(is_open);
            call.is_none()
        };
        let waited = self.called.wait_timeout_while(lock(&self.state), CALL_WAIT, must_wait);
        drop(waited.unwrap_or_else(PoisonError::into_inner));
        call
    }
}

/// A host says nothing on a call that waits, so anything to read means that it has ended.
fn is_open(call: &TcpStream) -> bool {
    let peeked = call.set_nonblocking(true).and_then(|()| call.peek(&mut [0]));
    peeked.is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
        && call.set_nonblocking(false).is_ok()
}
