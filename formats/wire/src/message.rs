//! What each side can say. Bodies are in the encoding of [`Codec`].

use alloc::string::String;
use alloc::vec::Vec;

use hk_store::roster::Member;
use hk_store::{Codec, Denied, Hash, Stream, structure};

use crate::frame::{self, Error, MAX_REPLY_BYTES, MAX_REQUEST_BYTES};

/// The most that one [`Request::Read`] returns.
pub const MAX_READ_BYTES: u32 = 64 * 1024;

const REPORT: u8 = 1;
const SYNC: u8 = 2;
const READ: u8 = 3;
const SKIM: u8 = 4;
const ORDER: u8 = 5;
const ATTEST: u8 = 6;

const DONE: u8 = 0x80;
const DENIED: u8 = 0x81;
const REFUSED: u8 = 0x82;

structure! {
    /// The body of the daemon's first reply, which nothing asks for.
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub struct Welcome {
        pub host: Hash,
        /// Whom the daemon takes the client for.
        pub member: Member,
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Request {
    /// Replies with a [`crate::Report`].
    Report,
    /// Stores and signs all that is sealed, and replies with the [`hk_store::Synced`].
    Sync,
    /// Replies with 1 to `len` durable bytes of a stream.
    Read { stream: Stream, offset: u64, len: u32 },
    /// Replies with the first entries from `from` to `until`, less their bodies.
    Skim { from: u64, until: u64 },
    /// An encoded [`hk_store::order::Order`]. The reply is empty, and comes once it is durable.
    Order(Vec<u8>),
    /// Does what `Sync` does, and replies with a [`crate::Quote`] for this nonce.
    Attest(Hash),
}

impl Request {
    pub fn to_frame(&self) -> Vec<u8> {
        match self {
            Self::Report => frame::encode(REPORT, &[]),
            Self::Sync => frame::encode(SYNC, &[]),
            Self::Read { stream, offset, len } => {
                frame::encode(READ, &[stream.encode(), offset.encode(), len.encode()].concat())
            }
            Self::Skim { from, until } => {
                frame::encode(SKIM, &[from.encode(), until.encode()].concat())
            }
            Self::Order(order) => frame::encode(ORDER, order),
            Self::Attest(nonce) => frame::encode(ATTEST, nonce),
        }
    }

    /// Reads a request, or returns `None` while more bytes are to come.
    pub fn from_frame(bytes: &[u8]) -> Result<Option<Self>, Error> {
        let Some((code, mut body)) = frame::decode(bytes, MAX_REQUEST_BYTES)? else {
            return Ok(None);
        };
        let body = &mut body;
        let request = match code {
            REPORT => Self::Report,
            SYNC => Self::Sync,
            READ => Self::Read {
                stream: Codec::take(body)?,
                offset: Codec::take(body)?,
                len: Codec::take(body)?,
            },
            SKIM => Self::Skim { from: Codec::take(body)?, until: Codec::take(body)? },
            ATTEST => Self::Attest(Codec::take(body)?),
            ORDER => Self::Order(core::mem::take(body).to_vec()),
            _ => return Err(Error::UnknownCode(code)),
        };
        <[u8; 0]>::decode(body)?;
        Ok(Some(request))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reply {
    Done(Vec<u8>),
    /// The request was not carried out, and the connection goes on.
    Denied(Denied),
    /// The connection ends, for this reason.
    Refused(String),
}

impl Reply {
    pub fn to_frame(&self) -> Vec<u8> {
        match self {
            Self::Done(body) => frame::encode(DONE, body),
            Self::Denied(cause) => frame::encode(DENIED, &cause.encode()),
            Self::Refused(cause) => frame::encode(REFUSED, &cause.encode()),
        }
    }

    /// Reads a reply, or returns `None` while more bytes are to come.
    pub fn from_frame(bytes: &[u8]) -> Result<Option<Self>, Error> {
        let Some((code, body)) = frame::decode(bytes, MAX_REPLY_BYTES)? else { return Ok(None) };
        Ok(Some(match code {
            DONE => Self::Done(body.to_vec()),
            DENIED => Self::Denied(Codec::decode(body)?),
            REFUSED => Self::Refused(Codec::decode(body)?),
            _ => return Err(Error::UnknownCode(code)),
        }))
    }
}
