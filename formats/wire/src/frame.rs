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
    [&[VERSION, code][..], &(body.len() as u32).to_le_bytes(), body].concat()
}

/// The code and the body of the one frame that `bytes` are, or `None` while it is incomplete.
pub fn decode(bytes: &[u8], limit: usize) -> Result<Option<(u8, &[u8])>, Error> {
    if let Some(&version) = bytes.first().filter(|&&version| version != VERSION) {
        return Err(Error::Version(version));
    }
    let Some((&[_, code, ref len @ ..], body)) = bytes.split_first_chunk::<6>() else {
        return Ok(None);
    };
    match u32::from_le_bytes(*len) as usize {
        len if len > limit => Err(Error::TooLong { len, limit }),
        len if len < body.len() => Err(Error::OutOfTurn),
        len => Ok((len == body.len()).then_some((code, body))),
    }
}
