//! Reads a DNS message. The host keeps only the start of a long one, which a parser of whole
//! messages would refuse.

use std::net::IpAddr;

const HEADER_BYTES: usize = 12;
const MAX_LABEL_BYTES: u8 = 63;
const MAX_NAME_BYTES: usize = 255;
const POINTER: u8 = 0xc0;
/// The masks of the QR bit and the opcode, in the header's third byte.
const RESPONSE: u8 = 0x80;
const OPERATION: u8 = 0x78;
const RESPONSE_CODES: [&str; 6] =
    ["NOERROR", "FORMERR", "SERVFAIL", "NXDOMAIN", "NOTIMP", "REFUSED"];

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Message {
    pub id: u16,
    /// The name in the first question, in dotted form.
    pub name: Vec<u8>,
    pub record_type: u16,
    /// The answers, or `None` in a query.
    pub response: Option<Response>,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Response {
    pub code: String,
    pub answers: Vec<Answer>,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Answer {
    Address(IpAddr),
    Name(Vec<u8>),
}

fn number(rest: &mut &[u8]) -> Option<u16> {
    Some(u16::from_be_bytes(rest.split_off(..2)?.try_into().ok()?))
}

/// Takes a name off the front. A part of it may lie elsewhere in the message.
fn name<'a>(message: &'a [u8], rest: &mut &'a [u8]) -> Option<Vec<u8>> {
    let (mut name, mut elsewhere) = (Vec::new(), None);
    // The loop is bounded, since compression pointers can form a cycle.
    for _ in 0..MAX_NAME_BYTES {
        let labels: &mut &[u8] = elsewhere.as_mut().unwrap_or(&mut *rest);
        match *labels.first()? {
            0 => {
                labels.split_off_first();
                return Some(name.get(1..).unwrap_or(b".").to_vec());
            }
            len @ ..=MAX_LABEL_BYTES if name.len() < MAX_NAME_BYTES => {
                name.push(b'.');
                name.extend(&labels.split_off(..=usize::from(len))?[1..]);
            }
            POINTER.. => {
                let offset = number(labels)? & !u16::from_be_bytes([POINTER, 0]);
                elsewhere = Some(message.get(offset.into()..)?);
            }
            _ => return None,
        }
    }
    None
}

/// Takes one answer. The outer `None` means that no more can be read, and the inner that the record
/// is of another type.
fn answer<'a>(message: &'a [u8], rest: &mut &'a [u8]) -> Option<Option<Answer>> {
    name(message, rest)?;
    let record_type = number(rest)?;
    // Skip the class and the time to live.
    rest.split_off(..6)?;
    let len = number(rest)?;
    let data = rest.split_off(..len.into())?;
    let name_at = |offset| name(message, &mut data.get(offset..)?).map(Answer::Name);
    Some(match record_type {
        1 => <[u8; 4]>::try_from(data).ok().map(|address| Answer::Address(address.into())),
        28 => <[u8; 16]>::try_from(data).ok().map(|address| Answer::Address(address.into())),
        // These are NS, CNAME, PTR and DNAME, then MX, and then SRV.
        2 | 5 | 12 | 39 => name_at(0),
        15 => name_at(2),
        33 => name_at(6),
        _ => None,
    })
}

pub(crate) fn parse(message: &[u8]) -> Option<Message> {
    let (header, mut rest) = message.split_first_chunk::<HEADER_BYTES>()?;
    let word = |at: usize| u16::from_be_bytes([header[at], header[at + 1]]);
    let (questions, answers) = (word(4), word(6));
    if header[2] & OPERATION != 0 || questions == 0 {
        return None;
    }
    let (name, record_type) = (name(message, &mut rest)?, number(&mut rest)?);
    let response = (header[2] & RESPONSE != 0).then(|| {
        let code = header[3] & 0xf;
        let code = RESPONSE_CODES.get(usize::from(code)).map_or(code.to_string(), |&it| it.into());
        // Skip the question's class. No server answers more than one question.
        let mut rest = rest.get(2..).filter(|_| questions == 1).unwrap_or_default();
        let answers = (0..answers).map_while(|_| answer(message, &mut rest)).flatten().collect();
        Response { code, answers }
    });
    Some(Message { id: word(0), name, record_type, response })
}

/// Adds what came next on a stream, and returns the messages that are now whole. If the data
/// `is_cut`, the last message comes as far as it goes, and the next data must start a new one.
pub(crate) fn from_stream(waiting: &mut Vec<u8>, data: &[u8], is_cut: bool) -> Vec<Message> {
    waiting.extend(data);
    let (mut rest, mut messages) = (&waiting[..], Vec::new());
    while let Some((&len, after)) = rest.split_first_chunk() {
        let whole = after.split_at_checked(u16::from_be_bytes(len).into());
        let Some((bytes, next)) = whole.or(is_cut.then_some((after, &[][..]))) else { break };
        // After bytes that are no DNS message, the place of the next length is unknown.
        rest = parse(bytes).map(|message| messages.push(message)).map_or(&[], |()| next);
    }
    let used = if is_cut { waiting.len() } else { waiting.len() - rest.len() };
    waiting.drain(..used);
    messages
}

#[cfg(test)]
mod tests {
    use super::*;

    const QUERY: &[u8] = b"id\x01\0\0\x01\0\0\0\0\0\0\x03www\x07example\0\0\x1c";
    const RESPONSE: &[u8] = b"id\x81\x80\0\x01\0\x03\0\0\0\0\x03www\x07example\0\0\x01\0\x01\
        \xc0\x0c\0\x05\0\x01ttl_\0\x06\x03cdn\xc0\x10\
        \xc0\x0c\0\x10\0\x01ttl_\0\x02\x01t\
        \xc0\x29\0\x01\0\x01ttl_\0\x04\xc0\0\x02\x2c";

    fn question(message: &[u8]) -> Option<(Vec<u8>, u16)> {
        parse(message).map(|message| (message.name, message.record_type))
    }

    #[test]
    fn a_question_has_its_name_and_type() {
        assert_eq!(question(QUERY), Some((b"www.example".to_vec(), 28)));
        let root = [&QUERY[..HEADER_BYTES], b"\0\0\x02"].concat();
        assert_eq!(question(&root), Some((b".".to_vec(), 2)));
    }

    #[test]
    fn what_is_cut_short_or_is_no_query_or_loops_has_none() {
        assert!((0..QUERY.len()).all(|len| question(&QUERY[..len]).is_none()));
        for (at, byte) in [(2, 0x28), (5, 0), (HEADER_BYTES, 0x80)] {
            let mut other = QUERY.to_vec();
            other[at] = byte;
            assert_eq!(question(&other), None);
        }
        assert_eq!(question(&[&QUERY[..HEADER_BYTES], b"\xc0\x0c\0\x01"].concat()), None);
    }

    #[test]
    fn a_response_has_the_names_and_addresses_that_are_whole() {
        let answers = |len| parse(&RESPONSE[..len]).unwrap().response.unwrap().answers;
        let alias = || Answer::Name(b"cdn.example".into());
        assert_eq!(answers(RESPONSE.len()), [alias(), Answer::Address([192, 0, 2, 44].into())]);
        assert_eq!(answers(RESPONSE.len() - 1), [alias()]);
    }

    #[test]
    fn a_stream_gives_the_same_messages_however_it_is_split() {
        let stream = [&[0, QUERY.len() as u8], QUERY].concat().repeat(2);
        for size in 1..=stream.len() {
            let mut waiting = Vec::new();
            let messages =
                stream.chunks(size).flat_map(|data| from_stream(&mut waiting, data, false));
            assert_eq!(Vec::from_iter(messages), [parse(QUERY).unwrap(), parse(QUERY).unwrap()]);
        }
    }
}
