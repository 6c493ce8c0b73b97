//! Calls a forwarder, for a host that nobody can connect to.
//!
//! One call always waits there. When a client speaks on it, it becomes a connection like any that
//! was accepted, and the next call is made.

use std::collections::HashSet;
use std::io::{self, ErrorKind, PipeReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use hk_wire::tcp::call::{LONGEST_PAUSE, TAG, Token};

const CONNECT_TIME: Duration = Duration::from_secs(10);
const FIRST_PAUSE: Duration = Duration::from_millis(500);
/// The back-off starts afresh after this long without a failure.
const SETTLED: Duration = Duration::from_secs(60);

/// The calls on which a client has spoken.
pub struct Calls {
    streams: Receiver<(TcpStream, SocketAddr)>,
    /// A pipe with a byte for each of them, to poll.
    pub(crate) readable: PipeReader,
}

impl Calls {
    /// Calls the forwarder, whose addresses `resolve` gives, from a thread of its own. `complain`
    /// hears of each kind of failure once.
    pub fn start(
        resolve: impl Fn() -> io::Result<Vec<SocketAddr>> + Send + 'static,
        complain: impl Fn(io::Error) + Send + 'static,
    ) -> io::Result<Self> {
        let ((readable, mut ring), (hand_over, streams)) = (io::pipe()?, mpsc::sync_channel(1));
        let mut caller = Caller { resolve, token: None, reached: None };
        thread::Builder::new().spawn(move || {
            let (mut pause, mut failed, mut to_module) =
                (FIRST_PAUSE, Instant::now(), HashSet::new());
            loop {
                match caller.call() {
                    Ok(call) => {
                        if hand_over.send(call).is_err() || ring.write_all(&[0]).is_err() {
                            return;
                        }
                    }
                    Err(error) => {
                        if failed.elapsed() > SETTLED {
                            pause = FIRST_PAUSE;
                        }
                        if to_module.insert(error.kind()) {
                            complain(error);
                        }
                        thread::sleep(pause);
                        (pause, failed) = (LONGEST_PAUSE.min(2 * pause), Instant::now());
                    }
                }
            }
        })?;
        Ok(Self { streams, readable })
    }

    /// Takes a call, once the pipe is readable.
    pub(crate) fn take(&self) -> io::Result<(TcpStream, SocketAddr)> {
        (&self.readable).read_exact(&mut [0])?;
        self.streams.recv().map_err(io::Error::other)
    }
}

struct Caller<Resolve> {
    resolve: Resolve,
    /// Made at the first call, since early in a boot that may have to wait for randomness.
    token: Option<Token>,
    /// Tried before the name, since a full log disk may hold up the host's resolver.
    reached: Option<SocketAddr>,
}

impl<Resolve: Fn() -> io::Result<Vec<SocketAddr>>> Caller<Resolve> {
    /// Returns once a client has spoken.
    fn call(&mut self) -> io::Result<(TcpStream, SocketAddr)> {
        let token = *self.token.insert(self.token.map_or_else(new_token, Ok)?);
        let known = self.reached.take().and_then(|it| hk_wire::tcp::connect(it, CONNECT_TIME).ok());
        let mut stream = known
            .map_or_else(|| hk_wire::tcp::connect(&(self.resolve)()?[..], CONNECT_TIME), Ok)?;
        let peer = stream.peer_addr()?;
        hk_wire::tcp::keep_alive(&stream)?;
        stream.write_all(&[&TAG[..], &token].concat())?;
        loop {
            match stream.peek(&mut [0]) {
                Ok(0) => return Err(io::Error::new(ErrorKind::UnexpectedEof, "it hung up")),
                Ok(_) => break,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        self.reached = Some(peer);
        Ok((stream, peer))
    }
}

fn new_token() -> io::Result<Token> {
    let mut token = Token::default();
    getrandom::fill(&mut token).map(|()| token).map_err(|error| io::Error::other(error.to_string()))
}
