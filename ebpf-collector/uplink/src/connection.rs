//! One TLS connection to the recorder. It blocks or not, as its socket does.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;

use anyhow::{Result, bail};
use hk_wire::link::{FromHost, FromRecorder};
use hk_wire::tls::{Client, Session};

pub struct Connection {
    pub stream: TcpStream,
    session: Session,
    /// Messages that wait for the end of the handshake.
    early: Vec<u8>,
    outgoing: Vec<u8>,
    incoming: Vec<u8>,
}

impl Connection {
    pub fn new(stream: TcpStream, client: &Client) -> Result<Self> {
        stream.set_nodelay(true)?;
        let mut outgoing = Vec::new();
        let session = client.connect(&mut outgoing)?;
        Ok(Self { stream, session, early: Vec::new(), outgoing, incoming: Vec::new() })
    }

    /// Whether the recorder has proved its key.
    pub fn is_open(&self) -> bool {
        self.session.peer().is_some()
    }

    /// The bytes that the socket has not yet taken.
    pub fn unsent(&self) -> usize {
        self.outgoing.len()
    }

    pub fn send(&mut self, message: &FromHost<'_>) -> Result<()> {
        if self.is_open() {
            self.session.send(&message.to_frame(), &mut self.outgoing)?;
        } else {
            self.early.extend(message.to_frame());
        }
        self.flush()
    }

    pub fn flush(&mut self) -> Result<()> {
        while !self.outgoing.is_empty() {
            match self.stream.write(&self.outgoing) {
                Ok(len) => drop(self.outgoing.drain(..len)),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    /// The next message, or `None` if the socket has none in time. A refusal is an error.
    pub fn receive(&mut self) -> Result<Option<FromRecorder>> {
        let mut buffer = [0; 4096];
        loop {
            let mut rest = &self.incoming[..];
            if let Some(message) = FromRecorder::take(&mut rest)? {
                self.incoming.drain(..self.incoming.len() - rest.len());
                if let FromRecorder::Refused(cause) = message {
                    bail!("the recorder refuses: {}", cause.replace(char::is_control, " "));
                }
                return Ok(Some(message));
            }
            let len = match self.stream.read(&mut buffer) {
                Ok(0) => bail!("the recorder hung up"),
                Ok(len) => len,
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(None),
                Err(error) => return Err(error.into()),
            };
            match self.session.receive(&buffer[..len], &mut self.outgoing) {
                Err(hk_wire::tls::Error::UnknownPeer) => {
                    bail!("what answers there is not the token's recorder")
                }
                plain => self.incoming.extend(plain?),
            }
            if self.is_open() && !self.early.is_empty() {
                self.session.send(&std::mem::take(&mut self.early), &mut self.outgoing)?;
            }
            self.flush()?;
        }
    }
}
