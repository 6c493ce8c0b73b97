//! One TLS connection to a daemon, through a Linux that may be hostile.

use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use hk_wire::tls::{Client, Session, VerifyingKey};
use hk_wire::{Reply, Request};

const READ_BYTES: usize = 64 * 1024;

/// Why a host could not be reached: the network failed, or what came over it was not the daemon's
/// TLS.
#[derive(Debug, thiserror::Error)]
pub enum Outage {
    #[error("no answer in {0:?}")]
    Late(Duration),
    #[error("the host hung up")]
    HungUp,
    #[error("the host has not dialled in to that forwarder, or was not named as NAME=ADDRESS")]
    Absent,
    #[error(transparent)]
    Network(#[from] io::Error),
    #[error(transparent)]
    Garbled(hk_wire::tls::Error),
}

/// Whether a host could not be reached, as opposed to its saying no or being another host.
pub fn is_outage(error: &anyhow::Error) -> bool {
    error.is::<Outage>()
}

/// Whether the handshake failed because the other end showed a key that is not pinned.
pub fn is_unknown_peer(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(hk_wire::tls::Error::UnknownPeer))
}

pub struct Channel {
    stream: TcpStream,
    session: Session,
    outgoing: Vec<u8>,
    timeout: Duration,
}

impl Channel {
    /// Connects, and returns the body of the daemon's welcome too.
    pub fn open(endpoint: &str, client: &Client, timeout: Duration) -> Result<(Self, Vec<u8>)> {
        Self::over(hk_wire::tcp::connect(endpoint, timeout).map_err(Outage::from)?, client, timeout)
    }

    /// Like [`Self::open`], on a connection that either end may have made.
    pub fn over(stream: TcpStream, client: &Client, timeout: Duration) -> Result<(Self, Vec<u8>)> {
        stream
            .set_nodelay(true)
            .and(stream.set_write_timeout(Some(timeout)))
            .map_err(Outage::from)?;
        let mut outgoing = Vec::new();
        let session = client.connect(&mut outgoing)?;
        let mut channel = Self { stream, session, outgoing, timeout };
        let welcome = channel.reply()?;
        Ok((channel, welcome))
    }

    /// The key that the daemon has proved.
    pub fn peer(&self) -> Option<&VerifyingKey> {
        self.session.peer()
    }

    /// Sends a request, and returns the body of the reply. The error is an [`Outage`] if the
    /// network failed, and a [`hk_store::Denied`] if the daemon refused.
    pub fn ask(&mut self, request: &Request) -> Result<Vec<u8>> {
        self.session.send(&request.to_frame(), &mut self.outgoing)?;
        self.reply()
    }

    fn reply(&mut self) -> Result<Vec<u8>> {
        // One limit covers the whole reply, so that a relay cannot stall us by sending it slowly.
        let start = Instant::now();
        let (mut plain, mut buffer) = (Vec::new(), vec![0; READ_BYTES]);
        loop {
            self.stream.write_all(&std::mem::take(&mut self.outgoing)).map_err(Outage::from)?;
            let len = self.read(&mut buffer, self.timeout.saturating_sub(start.elapsed()))?;
            match self.session.receive(&buffer[..len], &mut self.outgoing) {
                Ok(more) => plain.extend(more),
                Err(error @ hk_wire::tls::Error::UnknownPeer) => return Err(error.into()),
                Err(_) if buffer[..len] == hk_wire::tcp::call::ABSENT => {
                    return Err(Outage::Absent.into());
                }
                Err(error) => return Err(Outage::Garbled(error).into()),
            }
            match Reply::from_frame(&plain)? {
                Some(Reply::Done(body)) => return Ok(body),
                Some(Reply::Denied(cause)) => return Err(cause.into()),
                Some(Reply::Refused(cause)) => bail!("refused: {}", cause.escape_debug()),
                None => {}
            }
        }
    }

    fn read(&mut self, buffer: &mut [u8], limit: Duration) -> Result<usize, Outage> {
        if limit.is_zero() {
            return Err(Outage::Late(self.timeout));
        }
        self.stream.set_read_timeout(Some(limit))?;
        loop {
            match self.stream.read(buffer).map_err(|error| (error.kind(), error)) {
                Ok(0) => return Err(Outage::HungUp),
                Ok(len) => return Ok(len),
                Err((ErrorKind::Interrupted, _)) => {}
                Err((ErrorKind::WouldBlock, _)) => return Err(Outage::Late(self.timeout)),
                Err((_, error)) => return Err(error.into()),
            }
        }
    }
}
