//! A frame: a version, a code, a 32-bit length and a body.

use alloc::vec::Vec;

pub const VERSION: u8 = 1;

/// The limits on a frame's body.
pub const MAX_REQUEST_BYTES: usize = hk_store::order::MAX_BYTES;
pub const MAX_REPLY_BYTES: usize = 128 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("the message is of protocol version {0}, not {VERSION}")]
    Version(u8),
    #[error("a message of {len} bytes is past the limit of {limit}")]
    TooLong { len: usize, limit: usize },
    #[error("a message came out of turn")]
    OutOfTurn,
    #[error("there is no message with code {0}")]
    UnknownCode(u8),
    #[error("cannot read a message: {0}")]
    Body(#[from] hk_store::Error),
}

pub fn encode(code: u8, body: &[u8]) -> Vec<u8> {
    join(code, &[body])
}

/// A frame whose body is these pieces.
pub fn join(code: u8, pieces: &[&[u8]]) -> Vec<u8> {
    let len = pieces.iter().map(|piece| piece.len() as u32).sum::<u32>().to_le_bytes();
    [&[&[VERSION, code][..], &len], pieces].concat().concat()
}

/// The code and the body of the one frame that `bytes` are, or `None` while it is incomplete.
pub fn decode(mut bytes: &[u8], limit: usize) -> Result<Option<(u8, &[u8])>, Error> {
    let frame = take(&mut bytes, limit)?;
    if frame.is_some() && !bytes.is_empty() { Err(Error::OutOfTurn) } else { Ok(frame) }
}

/// Like [`decode`], for the first frame of a stream, which is taken off it.
pub fn take<'a>(bytes: &mut &'a [u8], limit: usize) -> Result<Option<(u8, &'a [u8])>, Error> {
    if let Some(&version) = bytes.first().filter(|&&version| version != VERSION) {
        return Err(Error::Version(version));
    }
    let Some((&[_, code, ref len @ ..], body)) = bytes.split_first_chunk::<6>() else {
        return Ok(None);
    };
    match u32::from_le_bytes(*len) as usize {
        len if len > limit => Err(Error::TooLong { len, limit }),
        len => Ok(body.split_at_checked(len).map(|(body, rest)| {
            *bytes = rest;
            (code, body)
        })),
    }
}
