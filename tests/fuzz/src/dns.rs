//! DNS messages as a program sent or received them over TCP.

#[path = "../../../hkctl/event/src/decode/dns.rs"]
mod parser;

use self::parser::{from_stream, parse};
use crate::Seeds;

/// A name is refused once it has 255 bytes, and its last label adds up to 64.
const MAX_NAME_BYTES: usize = 255 + 64;

pub fn check(bytes: &[u8]) {
    let Some((&piece, stream)) = bytes.split_first() else { return };
    let whole = from_stream(&mut Vec::new(), stream, false);
    assert!(whole.iter().all(|message| message.name.len() < MAX_NAME_BYTES));

    // After a malformed message the pieces may find more, by starting afresh.
    let mut waiting = Vec::new();
    let pieces = stream.chunks(usize::from(piece) + 1);
    let split = Vec::from_iter(pieces.flat_map(|data| from_stream(&mut waiting, data, false)));
    assert!(split.starts_with(&whole));

    // A message that the host cut short has the question of the whole one, or none.
    let question = |bytes| parse(bytes).map(|message| (message.name, message.record_type));
    let cut = question(&stream[..stream.len().min(piece.into())]);
    assert!(cut.is_none() || cut == question(stream));
}

pub fn seeds() -> Seeds {
    let query: &[u8] = b"id\x01\0\0\x01\0\0\0\0\0\0\x03www\x07example\0\0\x1c\0\x01";
    let response: &[u8] = b"id\x81\x80\0\x01\0\x02\0\0\0\0\x03www\x07example\0\0\x01\0\x01\
        \xc0\x0c\0\x05\0\x01ttl_\0\x06\x03cdn\xc0\x10\
        \xc0\x29\0\x01\0\x01ttl_\0\x04\xc0\0\x02\x2c";
    let framed = |message: &[u8]| [&[0, message.len() as u8], message].concat();
    vec![[&[40], response].concat(), [vec![6], framed(query), framed(response)].concat()]
}
