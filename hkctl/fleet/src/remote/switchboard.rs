//! Joins clients to hosts that dial in. It carries TLS bytes, and can neither read nor change them.
//!
//! A *call* is a TCP connection that a host has made to us, and each host keeps one waiting. It
//! starts with a token, which is the same for all calls of one agent. A client names its host in
//! its TLS hello, as it does at an external recorder, and gets that host's call. The forwarder's
//! own followers are such clients too.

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

use super::channel::{Channel, is_unknown_peer};
use super::client::client;
use crate::lock;

/// Connections on each port that have not yet said who they are, or whom they want.
const MAX_UNKNOWN: usize = 1024;
/// Clients that may wait for a host at once. Each takes a thread, and none is authenticated yet.
const MAX_WAITING_CLIENTS: usize = 4096;
const HANDSHAKE_TIME: Duration = Duration::from_secs(60);
/// How long a client waits for its host's next call.
const CALL_WAIT: Duration = call::LONGEST_PAUSE.saturating_add(Duration::from_secs(5));
/// How long a token is refused after its handshake failed. At most one refusal is printed in this
/// time.
const REFUSAL_TIME: Duration = Duration::from_secs(10);
/// How long the hosts' keys are cached. A new host or disk then needs no restart.
const KEYS_TIME: Duration = Duration::from_secs(5);

/// The relay between hosts that dial in and their clients.
pub struct Switchboard {
    admin: Admin,
    state: Mutex<State>,
    called: Condvar,
    /// A TLS configuration that accepts every host of the folder, and when it was made.
    client: Mutex<Option<(Instant, Client)>>,
}

#[derive(Default)]
struct State {
    /// The hosts that have dialled in, by their names in TLS.
    callers: HashMap<String, Caller>,
    /// Tokens whose handshake has begun, with the call that came meanwhile.
    unproved: HashMap<Token, Option<TcpStream>>,
    refused: VecDeque<(Token, Instant)>,
    /// When a refusal was last printed.
    complained: Option<Instant>,
    waiting_clients: usize,
}

impl State {
    fn take_call(&mut self, name: &str) -> Option<TcpStream> {
        self.callers.get_mut(name)?.waiting.take().filter(is_open)
    }
}

/// A host that has dialled in.
struct Caller {
    /// The token of the last call that proved the host's key.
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
        let limit = ConnectionLimit::new(MAX_UNKNOWN);
        loop {
            let served = listener.accept().and_then(|(stream, _)| {
                stream.set_nodelay(true)?;
                stream.set_read_timeout(Some(HANDSHAKE_TIME))?;
                hk_wire::tcp::keep_alive(&stream)?;
                let (board, stream) = (self.clone(), Arc::new(stream));
                let permit = limit.enter(&stream);
                thread::Builder::new().spawn(move || handler(&board, stream, permit))
            });
            // With no descriptors or threads left, the next try would fail at once too.
            if served.is_err() {
                thread::sleep(Duration::from_millis(100));
            }
        }
    }

    /// Takes a host's call. The first call with a token is used to learn whose token that is, and
    /// later ones wait for a client.
    fn answer(&self, stream: Arc<TcpStream>, _permit: Permit) -> Result<()> {
        let (mut call, mut tag, mut token) = (stream.try_clone()?, [0; 4], Token::default());
        call.read_exact(&mut tag)?;
        ensure!(tag == call::TAG, "that is no host");
        call.read_exact(&mut token)?;
        {
            let state = &mut *lock(&self.state);
            if let Some(caller) = state.callers.values_mut().find(|caller| caller.token == token) {
                caller.waiting = Some(call);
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
                state.callers.insert(name, Caller { token, waiting });
                self.called.notify_all();
            }
            Err(error) => {
                state.refused.truncate(MAX_UNKNOWN - 1);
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
        let (channel, _) = opened.map_err(|error| match is_unknown_peer(&error) {
            true => {
                anyhow!("{} does not know that host", self.admin.path().display())
            }
            false => error,
        })?;
        channel.peer().map(hk_wire::tls::server_name).context("it proved no key")
    }

    fn client(&self) -> Result<Client> {
        let mut kept = lock(&self.client);
        kept.take_if(|(read, _)| read.elapsed() > KEYS_TIME);
        if let Some((_, client)) = &*kept {
            return Ok(client.clone());
        }
        let client = client(&self.admin, &self.admin.hosts()?)?;
        *kept = Some((Instant::now(), client.clone()));
        Ok(client)
    }

    /// Carries a client's connection to the host that it names, until either ends it.
    fn join(&self, client: Arc<TcpStream>, permit: Permit) -> Result<()> {
        let hello = hk_wire::tcp::read_hello(&client)?;
        // However many hosts are down, those who wait for them must displace no other client.
        drop(permit);
        let Some(host) = hk_wire::tls::asked_name(&hello).and_then(|name| self.wait_for_call(name))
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

    fn wait_for_call(&self, name: &str) -> Option<TcpStream> {
        let mut state = lock(&self.state);
        if state.waiting_clients >= MAX_WAITING_CLIENTS {
            return state.take_call(name);
        }
        state.waiting_clients += 1;
        let mut call = None;
        let waited = self.called.wait_timeout_while(state, CALL_WAIT, |state| {
            call = state.take_call(name);
            call.is_none()
        });
        waited.unwrap_or_else(PoisonError::into_inner).0.waiting_clients -= 1;
        call
    }
}

/// A host says nothing on a call that waits, so anything to read means that it has ended.
fn is_open(call: &TcpStream) -> bool {
    let peeked = call.set_nonblocking(true).and_then(|()| call.peek(&mut [0]));
    peeked.is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
        && call.set_nonblocking(false).is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_past_the_limit_gets_a_call_that_waits_but_does_not_wait_for_one() {
        let folder = tempfile::tempdir().unwrap();
        let (state, called, client) = Default::default();
        let board =
            Switchboard { admin: Admin::open(folder.path()).unwrap(), state, called, client };
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let call = || {
            let waiting = Some(TcpStream::connect(listener.local_addr().unwrap()).unwrap());
            lock(&board.state)
                .callers
                .insert("web".into(), Caller { token: Token::default(), waiting });
            board.called.notify_all();
        };
        // Whether a client gets the call that comes only after it has asked.
        let gets_a_later_call = |others: usize| {
            lock(&board.state).waiting_clients = others;
            thread::scope(|scope| {
                let client = scope.spawn(|| board.wait_for_call("web"));
                while !client.is_finished() && lock(&board.state).waiting_clients == others {
                    thread::yield_now();
                }
                call();
                client.join().unwrap().is_some()
            })
        };
        assert!(gets_a_later_call(MAX_WAITING_CLIENTS - 1));
        assert!(!gets_a_later_call(MAX_WAITING_CLIENTS));
        assert!(board.wait_for_call("web").is_some());
    }
}
