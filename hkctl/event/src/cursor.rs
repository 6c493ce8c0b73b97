//! An event's place in the store's order.

use std::fmt;
use std::str::FromStr;

/// Where the record that completed an event lies. Cursors of one host rise in the store's order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Cursor {
    pub boot: u64,
    /// The seal's number within the boot.
    pub sequence: u64,
    /// Orders the events of one seal.
    pub offset: u32,
    /// Where the seal's generation starts in the store. Decoding starts again before that.
    pub resume: u64,
}

impl Cursor {
    /// Whether it lies later in the log than `other`, wherever either says to resume.
    pub fn is_after(self, other: Self) -> bool {
        (self.boot, self.sequence, self.offset) > (other.boot, other.sequence, other.offset)
    }

    pub(crate) fn write(self, out: &mut Vec<u8>) {
        out.extend_from_slice(b"c1");
        for number in [self.boot, self.sequence, self.offset.into(), self.resume] {
            out.push(b'-');
            crate::digits::decimal(number, out);
        }
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = Vec::new();
        self.write(&mut text);
        f.write_str(&String::from_utf8_lossy(&text))
    }
}

#[derive(Debug, PartialEq, Eq)]
pub struct BadCursor;

impl fmt::Display for BadCursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("not a cursor: give the `cursor` field of a JSON record")
    }
}

impl std::error::Error for BadCursor {}

impl FromStr for Cursor {
    type Err = BadCursor;

    fn from_str(text: &str) -> Result<Self, BadCursor> {
        let ["c1", boot, sequence, offset, resume] = text.split('-').collect::<Vec<_>>()[..] else {
            return Err(BadCursor);
        };
        match (boot.parse(), sequence.parse(), offset.parse(), resume.parse()) {
            (Ok(boot), Ok(sequence), Ok(offset), Ok(resume)) => {
                Ok(Self { boot, sequence, offset, resume })
            }
            _ => Err(BadCursor),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cursor_survives_its_text_and_nothing_else_parses() {
        let cursor = Cursor { boot: 3, sequence: u64::MAX, offset: 17, resume: 4096 };
        assert_eq!(cursor.to_string().parse(), Ok(cursor));
        for text in ["", "c1-1-2", "c2-1-2-3-4", "c1-1-2-3-4-5", "c1-1-2-99999999999-4"] {
            assert_eq!(text.parse::<Cursor>(), Err(BadCursor), "{text}");
        }
    }
}
