//! Reads the first question of a DNS message. The host keeps only the message's start, which a
//! parser of whole messages would refuse.

const HEADER_BYTES: usize = 12;
const MAX_LABEL_BYTES: u8 = 63;
/// In the third byte: a response, or an operation other than a query.
const NOT_A_QUERY: u8 = 0xf8;

/// Returns the name in dotted form, and the type of record that is asked for.
pub(crate) fn question(message: &[u8]) -> Option<(Vec<u8>, u16)> {
    let (header, mut rest) = message.split_first_chunk::<HEADER_BYTES>()?;
    if header[2] & NOT_A_QUERY != 0 || header[4..6] == [0, 0] {
        return None;
    }
    let mut labels = Vec::new();
    loop {
        match *rest.split_off_first()? {
            0 => break,
            len @ ..=MAX_LABEL_BYTES => labels.push(rest.split_off(..len.into())?),
            _ => return None,
        }
    }
    let name = if labels.is_empty() { b".".to_vec() } else { labels.join(&b'.') };
    Some((name, u16::from_be_bytes(*rest.first_chunk()?)))
}

#[cfg(test)]
mod tests {
    use super::*;

    const QUERY: &[u8] = b"id\x01\0\0\x01\0\0\0\0\0\0\x03www\x07example\0\0\x1c";

    #[test]
    fn a_question_has_its_name_and_type() {
        assert_eq!(question(QUERY), Some((b"www.example".to_vec(), 28)));
        let root = [&QUERY[..HEADER_BYTES], b"\0\0\x02"].concat();
        assert_eq!(question(&root), Some((b".".to_vec(), 2)));
    }

    #[test]
    fn what_is_cut_short_or_is_no_query_has_none() {
        assert!((0..QUERY.len()).all(|len| question(&QUERY[..len]).is_none()));
        for (at, byte) in [(2, 0x81), (5, 0), (HEADER_BYTES, 0xc0)] {
            let mut other = QUERY.to_vec();
            other[at] = byte;
            assert_eq!(question(&other), None);
        }
    }
}
