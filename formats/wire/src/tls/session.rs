//! One connection: TLS bytes in and out, plain text in and out.

use alloc::vec::Vec;

use p256::ecdsa::VerifyingKey;
use rustls::client::UnbufferedClientConnection;
use rustls::server::UnbufferedServerConnection;
use rustls::unbuffered::{
    ConnectionState, EncodeError, EncryptError, InsufficientSizeError, UnbufferedStatus,
};
use rustls::{CertificateError, CommonState};

use crate::tls::certificate;

/// The most TLS bytes that may wait for the rest of their message: two whole records.
const MAX_PENDING_BYTES: usize = 34 * 1024;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("the peer's key is not a pinned one")]
    UnknownPeer,
    #[error("a TLS message is longer than {MAX_PENDING_BYTES} bytes")]
    TooLong,
    #[error("the TLS session is not open")]
    NotOpen,
    #[error("TLS failed: {0}")]
    Protocol(rustls::Error),
}

impl From<rustls::Error> for Error {
    fn from(error: rustls::Error) -> Self {
        match error {
            rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer) => Self::UnknownPeer,
            other => Self::Protocol(other),
        }
    }
}

pub(crate) enum Side {
    Client(UnbufferedClientConnection),
    Server(UnbufferedServerConnection),
}

/// One TLS connection, which does no I/O. After an error, every further use fails.
pub struct Session {
    side: Side,
    pending: Vec<u8>,
    peer: Option<VerifyingKey>,
    ended: bool,
    has_failed: bool,
}

/// What a turn of the state machine is to send once it can.
#[derive(Clone, Copy)]
enum Intent<'a> {
    Listen,
    Send(&'a [u8]),
    Close,
}

enum Progress {
    Again,
    Done,
    PeerClosed,
}

impl Session {
    pub(crate) fn new(side: Side) -> Self {
        Self { side, pending: Vec::new(), peer: None, ended: false, has_failed: false }
    }

    /// The key that the peer has proved, once the handshake is over.
    pub fn peer(&self) -> Option<&VerifyingKey> {
        self.peer.as_ref()
    }

    /// Whether the peer has said that it will send no more.
    pub fn has_ended(&self) -> bool {
        self.ended
    }

    /// Takes bytes from the network, and returns the plain text that they complete.
    pub fn receive(&mut self, incoming: &[u8], outgoing: &mut Vec<u8>) -> Result<Vec<u8>, Error> {
        self.pending.extend_from_slice(incoming);
        let plain = self.drive(Intent::Listen, outgoing)?;
        if self.pending.len() > MAX_PENDING_BYTES {
            return Err(Error::TooLong);
        }
        let state: &CommonState = match &self.side {
            Side::Client(connection) => connection,
            Side::Server(connection) => connection,
        };
        if self.peer.is_none() && !state.is_handshaking() {
            let shown = state.peer_certificates().and_then(<[_]>::first);
            self.peer = shown.and_then(|shown| certificate::key_of(shown));
        }
        Ok(plain)
    }

    pub fn send(&mut self, plain: &[u8], outgoing: &mut Vec<u8>) -> Result<(), Error> {
        self.drive(Intent::Send(plain), outgoing).map(drop)
    }

    /// Tells the peer that nothing more will come.
    pub fn close(&mut self, outgoing: &mut Vec<u8>) -> Result<(), Error> {
        self.drive(Intent::Close, outgoing).map(drop)
    }

    fn drive(&mut self, intent: Intent<'_>, outgoing: &mut Vec<u8>) -> Result<Vec<u8>, Error> {
        // rustls must not be run again once it has failed.
        if core::mem::replace(&mut self.has_failed, true) {
            return Err(Error::NotOpen);
        }
        let mut plain = Vec::new();
        loop {
            let (used, progress) = match &mut self.side {
                Side::Client(connection) => {
                    let UnbufferedStatus { discard, state } =
                        connection.process_tls_records(&mut self.pending);
                    (discard, act(state?, intent, &mut plain, outgoing)?)
                }
                Side::Server(connection) => {
                    let UnbufferedStatus { discard, state } =
                        connection.process_tls_records(&mut self.pending);
                    (discard, act(state?, intent, &mut plain, outgoing)?)
                }
            };
            self.pending.drain(..used);
            match progress {
                Progress::Again => {}
                Progress::PeerClosed => self.ended = true,
                Progress::Done => {
                    self.has_failed = false;
                    return Ok(plain);
                }
            }
        }
    }
}

fn act<Data>(
    state: ConnectionState<'_, '_, Data>,
    intent: Intent<'_>,
    plain: &mut Vec<u8>,
    outgoing: &mut Vec<u8>,
) -> Result<Progress, Error> {
    let encrypt_needs = |error| match error {
        EncryptError::InsufficientSize(size) => Some(size),
        EncryptError::EncryptExhausted => None,
    };
    match (state, intent) {
        (ConnectionState::ReadTraffic(mut traffic), _) => {
            while let Some(record) = traffic.next_record() {
                plain.extend_from_slice(record?.payload);
            }
        }
        (ConnectionState::EncodeTlsData(mut data), _) => append(outgoing, |room| {
            data.encode(room).map_err(|error| match error {
                EncodeError::InsufficientSize(size) => Some(size),
                EncodeError::AlreadyEncoded => None,
            })
        })?,
        (ConnectionState::TransmitTlsData(data), _) => data.done(),
        (ConnectionState::PeerClosed, _) => return Ok(Progress::PeerClosed),
        (_, Intent::Listen) => return Ok(Progress::Done),
        (ConnectionState::WriteTraffic(mut traffic), Intent::Send(text)) => {
            append(outgoing, |room| traffic.encrypt(text, room).map_err(encrypt_needs))?;
            return Ok(Progress::Done);
        }
        (ConnectionState::WriteTraffic(mut traffic), Intent::Close) => {
            append(outgoing, |room| traffic.queue_close_notify(room).map_err(encrypt_needs))?;
            return Ok(Progress::Done);
        }
        _ => return Err(Error::NotOpen),
    }
    Ok(Progress::Again)
}

/// Lets `write` add to `outgoing`, with as much room as it asks for.
fn append(
    outgoing: &mut Vec<u8>,
    mut write: impl FnMut(&mut [u8]) -> Result<usize, Option<InsufficientSizeError>>,
) -> Result<(), Error> {
    let start = outgoing.len();
    loop {
        match write(&mut outgoing[start..]) {
            Ok(written) => {
                outgoing.truncate(start + written);
                return Ok(());
            }
            Err(Some(size)) => outgoing.resize(start + size.required_size, 0),
            Err(None) => {
                outgoing.truncate(start);
                return Err(Error::NotOpen);
            }
        }
    }
}
