//! One TLS connection to a daemon, through a Linux that may be hostile.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use hk_tls::{Client, Session, VerifyingKey};
use hk_wire::{Reply, Request};

const READ_BYTES: usize = 64 * 1024;

pub struct Channel {
    stream: TcpStream,
    session: Session,
    outgoing: Vec<u8>,
    timeout: Duration,
}

impl Channel {
    /// Connects, and returns the body of the daemon's welcome too.
    pub fn open(endpoint: &str, client: &Client, timeout: Duration) -> Result<(Self, Vec<u8>)> {
        let mut stream = Err(io::Error::other("the name has no address"));
        for address in endpoint.to_socket_addrs()? {
            stream = stream.or_else(|_| TcpStream::connect_timeout(&address, timeout));
        }
        let (stream, mut outgoing) = (stream?, Vec::new());
        stream.set_nodelay(true)?;
        stream.set_write_timeout(Some(timeout))?;
        let session = client.connect(&mut outgoing)?;
        let mut channel = Self { stream, session, outgoing, timeout };
        let welcome = channel.reply()?;
        Ok((channel, welcome))
    }

    pub fn peer(&self) -> Option<&VerifyingKey> {
        self.session.peer()
    }

    /// The error is an [`io::Error`] if the network failed, and a [`hk_store::Denied`] if the
    /// daemon said no.
    pub fn ask(&mut self, request: &Request) -> Result<Vec<u8>> {
        self.session.send(&request.to_frame(), &mut self.outgoing)?;
        self.reply()
    }

    fn reply(&mut self) -> Result<Vec<u8>> {
        // One limit for the whole reply, so that a relay cannot keep us by sending it in drips.
        let start = Instant::now();
        let (mut plain, mut buffer) = (Vec::new(), vec![0; READ_BYTES]);
        loop {
            self.stream.write_all(&std::mem::take(&mut self.outgoing))?;
            let len = self.read(&mut buffer, self.timeout.saturating_sub(start.elapsed()))?;
            plain.extend(self.session.receive(&buffer[..len], &mut self.outgoing)?);
            match Reply::from_frame(&plain)? {
                Some(Reply::Done(body)) => return Ok(body),
                Some(Reply::Denied(cause)) => return Err(cause.into()),
                Some(Reply::Refused(cause)) => bail!("refused: {}", cause.escape_debug()),
                None => {}
            }
        }
    }

    fn read(&mut self, buffer: &mut [u8], limit: Duration) -> io::Result<usize> {
        let late =
            || io::Error::new(ErrorKind::TimedOut, format!("no answer in {:?}", self.timeout));
        if limit.is_zero() {
            return Err(late());
        }
        self.stream.set_read_timeout(Some(limit))?;
        loop {
            match self.stream.read(buffer) {
                Ok(0) => return Err(io::Error::new(ErrorKind::UnexpectedEof, "the host hung up")),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Err(late()),
                read => return read,
            }
        }
    }
}
